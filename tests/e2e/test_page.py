"""The HTML page, in real Chromium and with no network."""

import random
import re

import pytest

import scenes
from browser import Browser
from history import at, busy, chunk, frame, report_json, samples, write


@pytest.fixture(scope="module")
def hour(tmp_path_factory):
    return scenes.hour(tmp_path_factory.mktemp("hour") / "hour.perfd.zst")


def figures(page):
    return dict(zip(page.texts("#figures span"), page.texts("#figures b")))


def table(page):
    """{function: (self, total)}, in the page's order. A diff and waits have `own` first."""
    rows = page.evaluate("""[...document.querySelectorAll('#rows tr')].map((row) => [
        [...row.querySelector('button').childNodes].find((node) => node instanceof Text).data,
        ...[...row.querySelectorAll('.figure')].map((cell) => cell.textContent)])""")
    return {name: tuple(cells) for name, *cells in rows}


def pointed(page):
    """The name and the share of the frame in the status line."""
    name, _, amounts = page.texts("#status > *")
    return name, amounts.split(" · ")[0]


def frame_at(page, depth, fraction):
    page.point_at(*page.frame_point(depth, fraction))
    return pointed(page)


def colors_at(page, depth, fraction):
    """Of eight pixels in a row, near the frame's upper edge."""
    data = page.evaluate(f"""(() => {{
        const canvas = document.getElementById('flame-canvas');
        return [...canvas.getContext('2d')
            .getImageData(canvas.width * {fraction}, 18 * {depth} + 1, 8, 1).data];
    }})()""")
    return {tuple(data[i:i + 4]) for i in range(0, len(data), 4)}


def test_the_page_opens_with_its_totals_losses_and_cuts(show):
    page = show(scenes.incident, zone="Asia/Tokyo")
    assert page.texts("h1") == ["CPU time on alpha"]
    assert page.texts("#windows") == ["2025-12-25 03:00:00.000 to 03:00:20.000 UTC (20 s)"]
    assert figures(page) == {"of 4 cores": "2.00", "CPU time": "40 s", "samples": "4,000",
                             "lost": "7", "of stacks cut": "7.5%", "of stacks joined": "2.5%"}
    assert "7 samples were lost" in page.texts("#notes")[0]
    functions = table(page)
    assert list(functions)[:3] == ["scan", "memcpy", "vfs_write"]
    assert functions["memcpy"] == ("32.5%", "32.5%") and functions["parse"] == ("0.0%", "25.0%")

    api = 0 if frame_at(page, 1, 0.1)[0] == "api" else 0.5
    assert frame_at(page, 2, api + 0.45) == ("[truncated]", "7.5% of all")
    assert "copy-ended" in page.texts("#tip")[0]
    assert len(colors_at(page, 2, api + 0.46)) > 1, "a mark is striped"
    assert len(colors_at(page, 2, api + 0.3)) == 1
    assert frame_at(page, 2, api + 0.49) == ("[joined]", "2.5% of all")


def test_the_mouse_selects_filters_and_zooms(show):
    page = show(scenes.incident)
    page.drag_timeline(0.502, 0.752)
    assert page.texts("#windows") == ["2025-12-25 03:00:10.000 to 03:00:15.100 UTC (5.1 s)"]
    assert figures(page)["of 4 cores"] == "3.00" and table(page)["scan"][0][:3] == "66."
    page.click("#reset")
    page.click("#process-key button", "api")
    assert page.texts("h1") == ["CPU time of api on alpha"] and "scan" not in table(page)

    page.click_at(*page.frame_point(4, 0.7))
    assert frame_at(page, 5, 0.02) == frame_at(page, 5, 0.98) == ("vfs_write", "100.0% of write")
    page.reload()
    assert frame_at(page, 5, 0.5) == ("vfs_write", "100.0% of write"), "the address keeps it"
    page.click_at(*page.frame_point(0, 0.5))
    assert frame_at(page, 5, 0.1) == ("parse", "50.0% of api")


def test_search_counts_a_sample_once_and_inversion_shows_callers(show):
    page = show(scenes.incident)
    plain = colors_at(page, 1, 0.3)
    page.fill("#search", "PARSE|^memcpy$")
    assert page.texts("#matched") == ["32.5% of all · 13 s · 0.650 cores · 1,300 samples"]
    assert list(table(page)) == ["memcpy", "parse"] and colors_at(page, 1, 0.3) != plain
    page.fill("#search", "parse(")
    assert "unterminated group" in page.texts("#matched")[0]
    page.click("#invert")
    assert [frame_at(page, depth, 0.8) for depth in range(1, 5)] == [
        ("memcpy", "32.5% of all"),
        *((name, "7.5% of all") for name in ("deep", "[truncated]", "api"))]


def test_the_keyboard_does_it_all(show):
    page = show(scenes.incident, scheme="dark")
    page.press("t", "ArrowRight", *["Shift+ArrowRight"] * 3, "ArrowRight")
    assert "03:00:00.500 to 03:00:02.500" in page.texts("#windows")[0]
    page.press("f", *["ArrowDown"] * 4, "ArrowRight")
    assert pointed(page) == ("write", "30.0% of the selection")
    page.press("Enter", "ArrowRight")
    assert pointed(page)[0] == "write", "it now fills its row"
    page.press("Escape", "Escape", "/", *"guess", "Enter")
    assert pointed(page) == ("guess", "2.5% of all")
    page.press("0", "i", "ArrowDown")
    assert pointed(page) == ("scan", "50.0% of all")
    page.press("Tab", "Tab", "Enter", "Tab", "ArrowDown", "Enter")
    assert list(table(page))[:2] == ["main", "scan"] and page.texts("#matched")[0][:5] == "50.0%"
    page.press("p", "ArrowDown")
    assert figures(page)["samples"] == "2,000"

    background = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]"
    assert int(page.evaluate(background)) < 40
    page.press("d")
    assert int(page.evaluate(background)) > 220, "keys work in the list of processes too"


def test_events_show_in_their_own_units(show):
    page = show(scenes.several_events)
    for label, rate, total, function in [
            ("page-faults", "50/s", "500", "touch"), ("off-cpu", "300 ms/s", "3 s", "wait"),
            ("kmem: allocated", "410 B/s", "4 KiB", "kmalloc")]:
        page.choose("#measure", label)
        assert (figures(page)["rate"], figures(page)["in all"]) == (rate, total)
        assert table(page) == {function: ("100.0%", "100.0%"), "main": ("0.0%", "100.0%")}


def test_a_diff_is_colored_by_change(show, tmp_path):
    before, after = scenes.regression(tmp_path)
    page = show(before, after, verb="diff")
    assert [figures(page)[key] for key in ("cores before", "cores after", "change")] == [
        "1.50", "1.92", "+0.420"]
    assert [(name, own) for name, (own, *_) in table(page).items()][:3] == [
        ("slow", "+0.800"), ("gone", "−0.400"), ("steady", "(+0.020)")]
    redness = {frame_at(page, 3, x)[0]: red - blue for x in (0.3, 0.8, 0.97)
               for red, _, blue, _ in colors_at(page, 3, x)}
    assert redness["slow"] > 60 and redness["gone"] < -60 and abs(redness["steady"]) < 12
    page.drag_timeline(0.001, 0.499)
    assert "Before: 2025-12-25 03:00:00.000 to 03:00:10.000" in page.texts("#windows")[0]
    assert figures(page)["cores before"] == "1.50"


def test_names_stay_text_on_the_page(show):
    page = show(scenes.hostile)
    assert set(table(page)) == set(scenes.HOSTILE)
    assert page.texts("h1") == [f"CPU time on {scenes.HOSTILE[0]}"]
    count = len(scenes.HOSTILE)
    assert {frame_at(page, 1, (i + 0.5) / count)[0] for i in range(count)} == set(scenes.HOSTILE)
    assert len(page.texts("script")) == 3 and not page.texts("img")


def test_an_empty_window_and_a_gap_say_so(show, tmp_path):
    page = show(scenes.incident, "--comm", "</script>")
    assert "nothing matched --comm </script>" in page.texts("#notes")[0].replace("'", "")
    page.press("i", "ArrowDown", "Enter", "t", "ArrowRight", "n")
    assert page.shows("#nothing")

    page = show(scenes.incident, "--vs", tmp_path / "in.perfd.zst", "--since", at(99), verb="diff")
    page.drag_timeline(0.2, 0.4, index=1)
    assert figures(page)["change"] == "−2.00" and "No samples" in page.texts("#notes")[0]

    source = write(tmp_path / "gap.perfd.zst", chunk(0, 10, samples("a", busy(0, 10))),
                   chunk(30, 40, samples("a", busy(30, 40))))
    page = show(source, "--since", at(0))
    assert "a gap of 20s" in page.texts("#notes")[0] and figures(page)["of 4 cores"] == "1.00"


def test_a_huge_tree_is_merged_and_says_so(show, tmp_path):
    choose = random.Random(1).choice
    paths = (";".join(choose("abcdefgh") for _ in range(40)) for _ in range(8000))
    rare = [samples(f"main;{path};leaf", [i / 1000]) for i, path in enumerate(paths)]
    deep = samples(";".join(["main", *["again"] * 4000]), busy(0, 10, 2))
    page = show(write(tmp_path / "a.perfd.zst", chunk(0, 10, deep, *rare)))
    assert "[merged]" in page.texts("#notes")[0] and figures(page)["samples"] == "10,000"
    assert table(page)["leaf"] == ("80.0%", "80.0%") and table(page)["again"][1] == "20.0%"
    page.evaluate("document.getElementById('flame').scrollTop = 1e6")
    assert frame_at(page, 10, 0.1) == ("again", "20.0% of all")


def lanes(page):
    """{name: its figure}"""
    return {name: text.split(" · ")[0]
            for name, text in zip(page.texts(".lane button"), page.texts(".lane span"))}


def tip_at(page, fraction, index=0, y=30):
    page.point_at(*page.timeline_point(fraction, index, y))
    return page.texts("#tip > *")


def drawn_texts(page, action):
    """What the action writes on canvases."""
    page.evaluate("""window.drawn = [];
        window.fill ??= CanvasRenderingContext2D.prototype.fillText;
        CanvasRenderingContext2D.prototype.fillText = function (...values) {
          drawn.push(values[0]);
          fill.apply(this, values);
        }; 0""")
    action()
    return page.evaluate("drawn")


def go(page, steps):
    """As the browser's Back and Forward do."""
    page.evaluate(f"""new Promise((resolve) => {{
        addEventListener('popstate', () => resolve(), {{ once: true }});
        history.go({steps});
    }})""")


def test_the_page_opens_on_the_largest_change(show, hour):
    page = show(hour, fragment="")
    assert page.texts("#findings button") == [
        "1 03:30:00 to 03:32:00 check_address in api 0.020 → 0.220 cores",
        "2 03:40:30 to 03:40:30 hog 900 MiB → 0 resident (killed for lack of memory)",
        "3 03:50:00 to 04:00:00 scan in db 0.100 → 0.200 cores",
        "4 03:30:00 to 04:00:00 api 100 MiB → 300 MiB resident"]
    assert [change["process"] for change in report_json(hour, verb="changes")["changes"]] == [
        "api", "hog", "db", "api"]
    assert "300 MiB resident" in tip_at(page, 0.9, index=2, y=6)[0]
    assert page.texts("h1") == ["Change in CPU time of api on alpha"]
    assert "03:30:00 to 03:32:00 UTC (2 min), compared with the rest" in page.texts("#windows")[0]
    assert pointed(page) == ("check_address", "0.020 → 0.220 cores")
    assert list(table(page).items())[0] == ("check_address", ("+0.200", "(+0.000)", "+0.200"))
    assert "a gap of 5min" in page.texts("#notes")[0] and figures(page)["lost"] == "9"

    assert "scan in db" in tip_at(page, 0.9, y=6)[0]
    page.click_at(*page.timeline_point(0.9, y=6))
    assert pointed(page) == ("scan", "0.100 → 0.200 cores")
    page.click("#reset")
    page.reload()
    assert page.texts("h1") == ["CPU time on alpha"]


def test_the_page_opens_on_a_wait_and_scrolls_to_its_culprit(show, tmp_path):
    deep = ";".join(f"layer{i}" for i in range(20))
    path = write(tmp_path / "a.perfd.zst", chunk(
        0, 120, samples("main;serve", busy(0, 120, 0.2), "api"),
        scenes.waits(f"{deep};read_request;[network]", 0, 120, "api", 100),
        scenes.waits(f"{deep};take_lock;[lock]", 60, 80, "api", 100, threads=8),
        scenes.resident(0, "api", 100, 100)))
    page = show(path, fragment="")
    assert page.texts("#findings button") == [
        "1 03:01:00 to 03:01:20 take_lock in api <0.001 → 8.00 threads waiting"]
    assert page.texts("h1") == ["Change in waiting time of api on alpha"]
    assert "take_lock" in tip_at(page, 0.6, index=1, y=6)[0]
    flame, cursor = page.box("#flame"), page.box("#cursor")
    assert pointed(page)[0] == "take_lock" and flame["top"] <= cursor["top"] < flame["bottom"]


def test_a_steady_page_has_no_changes_and_opens_whole(show):
    page = show(scenes.several_events, fragment="")
    assert not page.shows("#changes") and page.texts("h1") == ["CPU time on alpha"]


def test_cpu_waits_and_memory_share_one_window(show, hour):
    page = show(hour)
    page.drag_timeline(0.501, 0.532, index=1)
    assert lanes(page) == {"CPU time": "0.500 cores on average",
                           "Waiting time": "6.00 threads on average",
                           "Resident memory": "800 MiB at most, +200 MiB"}
    assert tip_at(page, 0.3, index=2)[1:] == ["Nothing was sampled then"]
    assert tip_at(page, 0.677, index=2, y=6) == ["hog was killed for lack of memory"]

    page.click(".lane button", "Waiting time")
    assert "03:30:00 to 03:32:00" in page.texts("#windows")[0], "the window stays"
    assert figures(page)["threads on average"] == "6.00" and "asleep" in page.texts("#meaning")[0]
    assert {name: own for name, (own, *_) in list(table(page).items())[:3]} == {
        "take_lock": "8 min", "flush": "2 min", "serve": "2 min"}
    assert not re.search(r"off_cpu|runnable|s/s", page.evaluate("document.body.innerText"))
    page.choose("#measure", "Time waiting for a CPU")
    assert figures(page)["threads on average"] == "1.00" and "quota" in page.texts("#meaning")[0]
    page.choose("#measure", "Waiting time of idle threads")
    assert figures(page)["threads on average"] == "40.00" and list(table(page))[0] == "spare"


def test_an_anonymized_page_has_changes_but_no_process_names(show, hour):
    page = show(hour, "--anonymize", fragment="")
    assert pointed(page)[1] == "0.020 → 0.220 cores"
    assert not re.search(r"\b(api|db|hog|alpha)\b", page.texts("#data")[0])


def test_the_timeline_draws_matches_and_rescales_to_a_process(show, hour):
    page = show(hour)
    page.fill("#search", "check_")
    assert [tip_at(page, x)[-1] for x in (0.1, 0.51)] == ["matches: 0.020 cores",
                                                          "matches: 0.220 cores"]
    labels = drawn_texts(page, lambda: page.click("#process-key button", "db"))
    assert {"0.2 cores", "1 thread", "500 MiB"} <= set(labels) and "0.6 cores" not in labels


def test_a_selection_is_compared_with_the_rest(show):
    page = show(scenes.incident)
    assert page.element("#compare", "it.disabled")
    page.drag_timeline(0.001, 0.249)
    page.click("#compare")
    assert [figures(page)[key] for key in ("cores in the rest", "cores in the selection")] == [
        "2.33", "1.00"]
    assert list(table(page).items())[0] == ("scan", ("−1.33",) * 3)
    assert "Change in cores" in page.texts("#caption")[0]
    page.click_at(*page.timeline_point(0.8))
    assert figures(page)["of 4 cores"] == "2.00"


def test_shares_follow_the_zoom_and_the_window_and_say_so(show):
    page = show(scenes.incident)
    assert "db (50.0% of all)" in page.texts("option")
    page.drag_timeline(0.501, 0.999)
    assert "db (66.7% of the selection)" in page.texts("option")
    page.click_at(*page.frame_point(1, 0.9))
    frame_at(page, 4, 0.1)
    assert page.texts("#status .figures")[0].startswith("50.0% of api · 16.7% of the selection")
    assert page.texts("#caption") == ["Shares of api (10 s)."]
    assert table(page)["memcpy"] == ("65.0%", "65.0%") and "scan" not in table(page)


def test_one_view_has_all_callers_and_callees_of_a_function(show, tmp_path):
    page = show(write(tmp_path / "a.perfd.zst", chunk(
        0, 10, samples("main;load;parse;parse;lex", busy(0, 10, 0.6)),
        samples("main;reload;parse;alloc", busy(0, 10, 0.3)),
        samples("main;reload;parse", busy(0, 10, 0.1)), samples("main;other", busy(0, 10)))))
    page.click("#rows button", "parse")
    page.click("#center")
    assert frame_at(page, 3, 0.5) == ("parse", "50.0% of all")
    assert [frame_at(page, row, x) for row in (2, 4) for x in (0.3, 0.7)] == [
        ("load", "60.0% of parse"), ("reload", "40.0% of parse"),
        ("parse", "60.0% of parse"), ("alloc", "30.0% of parse")]
    page.click_at(*page.frame_point(2, 0.7))
    assert "All callers of reload" in page.texts("#about")[0]
    page.press("ArrowUp")
    assert pointed(page) == ("main", "100.0% of reload")
    page.press("i")
    assert "callers of that self time only" in page.texts("#about")[0]


def test_back_undoes_a_step(show, hour):
    page = show(hour, fragment="")
    assert "The address holds this view" in page.evaluate("document.body.innerText")
    page.press("0", "/", *"scan", "Enter", "i")
    go(page, -1)
    assert page.element("#search", "it.value") == "scan"
    assert "Inverted" not in page.texts("#about")[0]
    go(page, -1)
    assert page.element("#search", "it.value") == "" and page.texts("h1") == ["CPU time on alpha"]
    go(page, -1)
    assert pointed(page)[0] == "check_address"
    go(page, 3)
    assert "Inverted" in page.texts("#about")[0]


def test_search_finds_libraries_and_takes_brackets_as_text(show, hour):
    page = show(hour)
    for text, found in [("[kernel]", {"vfs_write"}), ("LIBC.so", {"memcpy", "write"}),
                        ("[vdso]", set()), ("^re[np]", {"render", "reply"})]:
        page.fill("#search", text)
        assert set(table(page)) == found


@pytest.mark.parametrize("keys", [[], ["i"]])
def test_every_match_can_be_reached(show, tmp_path, keys):
    deep = ";".join(f"level{i}" for i in range(80))
    page = show(write(tmp_path / "a.perfd.zst", chunk(
        0, 10, samples("main;hot", busy(0, 10, 4)), samples("main;rare;needle;leaf", [5]),
        samples(f"main;{deep};needle;{deep}", busy(0, 10, 0.5)))))
    page.press(*keys)
    page.click_at(*page.frame_point(1 if keys else 3, 0.1))
    page.fill("#search", "needle")
    assert "No match within hot" in page.texts("#matched")[0]
    for position, count in [("1 of 2", "500 samples"), ("2 of 2", "1 sample")]:
        page.click("#next")
        assert pointed(page)[0] == "needle" and page.texts("#status .figures")[0].endswith(count)
        cursor, view = page.box("#cursor"), page.box("#flame")
        assert view["top"] <= cursor["top"] < view["bottom"] and cursor["width"] > 20
        assert page.texts("#position") == [position]


def test_a_diff_opens_on_the_culprit_and_not_on_nameless_code(show, tmp_path):
    def side(name, cores):
        def under(caller, *callees):
            return [frame("main"), frame(caller, kind="interpreted", object="/app.py"), *callees]
        nameless, memcpy = frame("", start=64), frame("memcpy", object=scenes.LIBC)
        return write(tmp_path / name, chunk(0, 10, *(
            samples(under(caller, callee), busy(0, 10, each))
            for caller, callee, each in [("check", nameless, cores), ("check", memcpy, cores),
                                         ("render", nameless, 0.5)])))
    page = show(side("a.perfd.zst", 0.05), side("b.perfd.zst", 0.4), verb="diff")
    assert list(table(page).items())[0] == ("check", ("+0.700", "(+0.000)", "+0.700"))
    assert page.texts("#caption")[0].startswith("Change in cores.")


def test_the_picture_says_what_it_shows(show, tmp_path):
    page = show(scenes.incident, width=390)
    page.press("i", "ArrowDown", "ArrowRight", "Enter", "/", *"parse", "Enter")
    text = " ".join(drawn_texts(page, lambda: page.download("s", tmp_path / "view.png")))
    for part in ["Inverted", "Zoomed into memcpy.", "Found “parse” 76.9% of memcpy · 25.0% of all",
                 "Outlined: parse app 76.9% of memcpy", "7 samples were lost"]:
        assert part in text
    assert (tmp_path / "view.png").read_bytes()[1:4] == b"PNG"


CLIPPED = """[...document.querySelectorAll(
    '#figures b, #matched, #status .figures, #legend span, #findings span, .lane span, td.figure')]
  .filter((each) => {
    const range = document.createRange();
    range.selectNodeContents(each);
    const text = range.getBoundingClientRect();
    const room = each.closest('td, footer, .panel, body').getBoundingClientRect();
    return each.tagName === 'TD' && !text.width ? false
      : !text.width || text.left < room.left - 1 || text.right > room.right + 1
        || text.bottom > room.bottom + 1;
  }).map((each) => each.textContent)"""


@pytest.mark.parametrize("width", [360, 900, 1120])
def test_no_figure_is_clipped_on_a_narrow_page(show, hour, width):
    page = show(hour, fragment="", width=width)
    assert page.evaluate(CLIPPED) == [] and page.shows("#legend")
    page.press("0", *["ArrowDown"] * 3, "Enter", "/", *"memcpy", "Enter")
    assert page.evaluate(CLIPPED) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    page = show(scenes.several_events, "--event", "kmem", "--column", "allocated", width=width)
    page.drag_timeline(0.001, 0.15)
    page.press("r", "/", "k")
    assert "B/s" in table(page)["kmalloc"][-1] and page.evaluate(CLIPPED) == []


def test_a_finger_scrolls_over_the_timeline_and_selects_along_it(show):
    page = show(scenes.incident, width=390, height=600, phone=True)
    page.swipe(page.timeline_point(0.1), page.timeline_point(0.6))
    selected = page.texts("#windows")
    assert "(20 s)" not in selected[0]
    x, y = page.timeline_point(0.8)
    page.swipe((x, y), (x, y - 150))
    page.wait_until("scrollY > 0")
    assert page.texts("#windows") == selected


@pytest.mark.parametrize("html", ["<script>missing()</script>", "<img src=other.png>",
                                  "<script>console.error('x')</script>"])
def test_these_tests_would_notice_a_fault(tool, tmp_path, html):
    (tmp_path / "faulty.html").write_text(html)
    with Browser(tool("chromium")) as browser:
        browser.open(tmp_path / "faulty.html")
        assert browser.take_problems()

"""The HTML page and the SVG flame graph, in real Chromium and with no network."""

import random
import re
from xml.etree import ElementTree

import pytest

import scenes
from browser import Browser
from history import at, busy, chunk, report, samples, write


@pytest.fixture(scope="module")
def chromium(tool):
    with Browser(tool("chromium")) as browser:
        yield browser


@pytest.fixture
def show(chromium, tmp_path):
    """show(scene, *flags) opens its page. An error, a dialog or a request fails the test."""
    def open_page(source, *flags, name="x.html", verb="report", **options):
        path = source(tmp_path / "in.perfd.zst") if callable(source) else source
        report(path, *flags, "-o", tmp_path / name, verb=verb)
        assert chromium("problems") == []
        chromium.open(tmp_path / name, **options)
        return chromium
    yield open_page
    assert chromium("problems") == []


def figures(page):
    return dict(zip(page.texts("#figures span"), page.texts("#figures b")))


def table(page):
    """{function: (self, total)}, in the page's order."""
    rows = page("evaluate", """[...document.querySelectorAll('#rows tr')].map((row) => [
        [...row.querySelector('button').childNodes].find((node) => node instanceof Text).data,
        row.cells[0].textContent, row.cells[1].textContent])""")
    return {name: (own, total) for name, own, total in rows}


def pointed(page):
    """The name and the share of the frame in the status line."""
    name, _, amounts = page.texts("#status > *")
    return name, amounts.split(" · ")[0]


def frame_at(page, depth, fraction):
    page("mouse.move", *page.frame_point(depth, fraction))
    return pointed(page)


def colors_at(page, depth, fraction):
    """Of eight pixels in a row, near the frame's upper edge."""
    data = page("evaluate", f"""(() => {{
        const canvas = document.getElementById('flame-canvas');
        return [...canvas.getContext('2d')
            .getImageData(canvas.width * {fraction}, 18 * {depth} + 1, 8, 1).data];
    }})()""")
    return {tuple(data[i:i + 4]) for i in range(0, len(data), 4)}


def test_the_page_opens_with_its_totals_losses_and_cuts(show):
    page = show(scenes.incident, timezoneId="Asia/Tokyo")
    assert page.texts("h1") == ["CPU time on alpha"]
    assert page.texts("#windows") == ["2025-12-25 03:00:00.000 to 03:00:20.000 UTC (20 s)"]
    assert figures(page) == {"of 4 cores": "2.00", "CPU time": "40 s", "samples": "4,000",
                             "lost": "7", "stacks cut": "7.5%", "joined": "2.5%"}
    assert "7 samples were lost" in page.texts("#notes")[0]
    functions = table(page)
    assert list(functions)[:3] == ["scan", "memcpy", "vfs_write"]
    assert functions["memcpy"] == ("32.5%", "32.5%") and functions["parse"] == ("0.0%", "25.0%")

    api = 0 if frame_at(page, 1, 0.1)[0] == "api" else 0.5
    assert frame_at(page, 2, api + 0.45) == ("[truncated]", "7.5%")
    assert "copy-ended" in page.texts("#tip")[0]
    assert len(colors_at(page, 2, api + 0.46)) > 1, "a mark is striped"
    assert len(colors_at(page, 2, api + 0.3)) == 1
    assert frame_at(page, 2, api + 0.49) == ("[joined]", "2.5%")


def test_the_mouse_selects_filters_and_zooms(show):
    page = show(scenes.incident)
    page.drag_timeline(0.502, 0.752)
    assert page.texts("#windows") == ["2025-12-25 03:00:10.000 to 03:00:15.100 UTC (5.1 s)"]
    assert figures(page)["of 4 cores"] == "3.00" and table(page)["scan"][0][:3] == "66."
    page("click", "#reset")
    page("click", "#process-key >> text=api")
    assert page.texts("h1") == ["CPU time of api on alpha"] and "scan" not in table(page)

    page("mouse.click", *page.frame_point(4, 0.7))
    assert frame_at(page, 5, 0.02) == frame_at(page, 5, 0.98) == ("vfs_write", "30.0%")
    page("reload")
    page("waitForSelector", "body:not([aria-busy])")
    assert frame_at(page, 5, 0.5) == ("vfs_write", "30.0%"), "the address keeps the view"
    page("mouse.click", *page.frame_point(0, 0.5))
    assert frame_at(page, 5, 0.1) == ("parse", "50.0%")


def test_search_counts_a_sample_once_and_inversion_shows_callers(show):
    page = show(scenes.incident)
    plain = colors_at(page, 1, 0.3)
    page("fill", "#search", "PARSE|^memcpy$")
    assert page.texts("#matched") == ["32.5% · 13 s · 0.650 cores · 1,300 samples"]
    assert list(table(page)) == ["memcpy", "parse"] and colors_at(page, 1, 0.3) != plain
    page("fill", "#search", "parse(")
    assert "unterminated group" in page.texts("#matched")[0]
    page("click", "#invert")
    assert [frame_at(page, depth, 0.8) for depth in range(1, 5)] == [
        ("memcpy", "32.5%"), ("deep", "7.5%"), ("[truncated]", "7.5%"), ("api", "7.5%")]


def test_the_keyboard_does_it_all(show, tmp_path):
    page = show(scenes.incident, colorScheme="dark")
    page.press("t", "ArrowRight", *["Shift+ArrowRight"] * 3, "ArrowRight")
    assert "03:00:00.500 to 03:00:02.500" in page.texts("#windows")[0]
    page.press("f", *["ArrowDown"] * 4, "ArrowRight")
    assert pointed(page) == ("write", "30.0%")
    page.press("Enter", "ArrowRight")
    assert pointed(page)[0] == "write", "it now fills its row"
    page.press("Escape", "Escape", "/", *"guess", "Enter")
    assert pointed(page) == ("guess", "2.5%")
    page.press("0", "i", "ArrowDown")
    assert pointed(page) == ("scan", "50.0%")
    page.press("Tab", "Tab", "Enter", "Tab", "ArrowDown", "Enter")
    assert list(table(page))[:2] == ["main", "scan"] and page.texts("#matched")[0][:5] == "50.0%"
    page.press("p", "ArrowDown")
    assert figures(page)["samples"] == "2,000"

    background = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]"
    assert int(page("evaluate", background)) < 40
    page.press("Tab", "Escape", "d")
    assert int(page("evaluate", background)) > 220
    page("download", "s", str(tmp_path / "view.png"))
    assert (tmp_path / "view.png").read_bytes()[1:4] == b"PNG"


def test_events_show_in_their_own_units(show):
    page = show(scenes.several_events)
    for label, rate, total, function in [
            ("page-faults", "50/s", "500", "touch"), ("off-cpu", "300 ms/s", "3 s", "wait"),
            ("kmem: allocated", "410 B/s", "4 KiB", "kmalloc")]:
        page("selectOption", "#measure", {"label": label})
        assert (figures(page)["rate"], figures(page)["in all"]) == (rate, total)
        assert table(page) == {function: ("100.0%", "100.0%"), "main": ("0.0%", "100.0%")}


def test_a_diff_is_colored_by_change(show, tmp_path):
    before, after = scenes.regression(tmp_path)
    page = show(before, after, verb="diff")
    assert [figures(page)[key] for key in ("cores before", "cores after", "change")] == [
        "1.50", "1.92", "+0.420"]
    assert [(name, own) for name, (own, _) in table(page).items()][:3] == [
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
    assert page("isVisible", "#nothing")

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
    page("evaluate", "document.getElementById('flame').scrollTop = 1e6")
    assert frame_at(page, 10, 0.1) == ("again", "20.0%")


def svg_frames(path):
    """{title: attributes of its rectangle}"""
    groups = ElementTree.parse(path).iterfind("{*}g")
    return {group.findtext("{*}title"): group.find("{*}rect").attrib for group in groups}


def test_svg_is_a_flame_graph_whose_labels_fit(show, tmp_path):
    page = show(scenes.incident, name="x.svg")
    frames = svg_frames(tmp_path / "x.svg")
    assert float(frames["vfs_write (600 samples, 6s, 15.00%)"]["width"]) == 0.15 * 1180 - 0.5
    assert frames["[truncated] (300 samples, 3s, 7.50%)"]["fill"] == "url(#mark)"
    assert any("7 samples were lost" in text for text in page.texts("text"))
    assert page("evaluate", """[...document.querySelectorAll('g text')].every((text) =>
        text.getBBox().width < text.previousSibling.getBBox().width)""")


def test_svg_names_stay_text(show):
    page = show(scenes.hostile, name="x.svg")
    names = {title.rsplit(" (", 1)[0] for title in page.texts("title")}
    assert names == {"all", *scenes.HOSTILE} and not page.texts("script, img, parsererror")


def test_svg_of_a_diff_is_colored_by_change(tmp_path):
    report(*scenes.regression(tmp_path), "-o", tmp_path / "x.svg", verb="diff")
    fills = {title: re.findall(r"\d+", rect["fill"])[:2]
             for title, rect in svg_frames(tmp_path / "x.svg").items()}
    assert fills["slow (0.100 to 0.900 cores)"] == ["6", "85"]
    assert fills["gone (0.400 to 0.000 cores)"] == ["212", "85"]
    assert fills["steady (1.000 to 1.020 cores, within noise)"][1] == "0"


@pytest.mark.parametrize("name", ["x.html", "x.svg", "x.speedscope.json", "x.firefox.json",
                                  "x.txt", "x.json"])
@pytest.mark.parametrize("unit", ["api.service", "api.service.that.matches.nothing"])
def test_an_anonymized_title_has_no_names(tmp_path, name, unit):
    source = scenes.incident(tmp_path / "in.perfd.zst")
    report(source, "--anonymize", "--unit", unit, "-o", tmp_path / name)
    assert not re.search(r"api\.service|\balpha\b", (tmp_path / name).read_text())

"""perfctl changes, the culprits of a diff, and reports that lead with a language's functions."""

import random
import shlex

import pytest
from history import at, chunk, folded, frame, ns, report, report_json, samples, write
from scenes import resident, waits

LIBC = {"object": "/usr/lib/x86_64-linux-gnu/libc.so.6"}
EVAL = frame("_PyEval_EvalFrameDefault", object="/usr/bin/python3.11")


def python(name, file="/srv/api/app.py", line=1):
    return {"name": name, "kind": "interpreted", "object": "[python]", "file": file, "line": line}


SERVE = [EVAL, python("<module>"), python("serve", line=12)]
USUAL = [
    (0.5, [*SERVE, python("render", line=20), frame("memcpy", **LIBC)]),
    (0.3, [*SERVE, python("loads", "/usr/lib/python3.11/json/__init__.py")]),
    (0.2, [*SERVE, python("store", line=30), frame("write", **LIBC), frame("ksys_write_[k]")]),
]
GUILTY = [*SERVE, python("check_address", line=41),
          python("match", "/usr/lib/python3.11/re/__init__.py"), frame("memcpy", **LIBC)]


def draw(rng, seconds, mix, **members):
    """Samples of a service that has `mix(time)`, a list of (cores, stack), at each moment."""
    times = {}
    for tick in range(round(seconds[0] * 100), round(seconds[1] * 100)):
        left = rng.random()
        for cores, stack in mix(tick / 100):
            if (left := left - cores) < 0:
                times.setdefault(repr(stack), (stack, []))[1].append(tick / 100)
                break
    return [samples(stack, each, **members) for stack, each in times.values()]


def saturated(share, *spans):
    """A worker that is always busy, and in these spans gives `share` of its time to GUILTY."""
    def mix(time):
        taken = share * any(since <= time < until for since, until in spans)
        return [(taken, GUILTY)] + [(cores * (1 - taken), stack) for cores, stack in USUAL]
    return mix


def history(tmp_path, length, *services):
    return write(tmp_path / "a.perfd.zst", chunk(0, length, *sum(services, [])))


def changes(*args):
    return report_json(*args, verb="changes")["changes"]


def seconds(finding):
    return [(finding[key] - ns(0)) / 1e9 for key in ("since_ns", "until_ns")]


def test_a_burst_under_a_flat_total_is_named_and_its_command_shows_it(tmp_path):
    path = history(tmp_path, 120, draw(random.Random(1), (0, 120), saturated(0.4, (65, 80)),
                                       process="api", unit="api.service"))
    [found] = changes(path)
    assert seconds(found) == pytest.approx([65, 80], abs=1)
    assert [found[key] for key in ("event", "process", "function", "unit", "line", "lasts")] == [
        "cpu-clock", "api", "check_address", "cores", 41, False]
    assert [found["before"], found["after"]] == pytest.approx([0, 0.4], abs=0.03)
    text = report(path, verb="changes").stdout
    assert "03:01:05 to 03:01:20  api.service (api)  check_address (app.py:41)  0.00 -> 0." in text
    _, verb, *args = shlex.split(found["command"])
    first = report(*args, verb=verb).stdout.split("Culprits")[1].splitlines()[2]
    assert "check_address (app.py), mostly in match" in first


@pytest.mark.parametrize("seed", range(10))
def test_a_tenth_is_found_and_a_steady_window_has_nothing(tmp_path, seed):
    rng = random.Random(seed)
    since = rng.uniform(130, 200)
    path = history(tmp_path, 240, draw(rng, (0, 240), saturated(0.1, (since, since + 30))))
    [found] = changes(path)
    assert found["function"] == "check_address"
    assert seconds(found) == pytest.approx([since, since + 30], abs=2)
    assert changes(path, "--until", at(125)) == []


@pytest.mark.parametrize("own, library, library_file", [
    ("shop/Cart.java", "java.util.regex.Matcher.match", "java/util/regex/Matcher.java"),
    ("/srv/cart.js", "match", "/srv/node_modules/re/index.js")])
def test_compiling_and_inlining_are_no_change(tmp_path, own, library, library_file):
    def mix(time):
        def call(name, file=own):
            kind = ("interpreted", "jit", "inlined")[int(time // 25) % 3]
            return {"name": name, "kind": kind, "object": file, "file": file, "line": 1}
        taken = 0.4 * (65 <= time < 85)
        return [(taken, [call("serve"), call("check"), call(library, library_file)]),
                (1 - taken, [call("serve"), call("render")])]
    [found] = changes(history(tmp_path, 120, draw(random.Random(1), (0, 120), mix)))
    assert found["function"] == "check" and seconds(found) == pytest.approx([65, 85], abs=1)


@pytest.mark.parametrize("length, expected", [(1, []), (10, ["[unknown]"])])
def test_code_that_was_not_named_before_an_exit_is_no_change(tmp_path, length, expected):
    unread = [(1, [{"name": "[unknown]", "kind": "jit", "object": "[jit]"}])]
    service = draw(random.Random(1), (0, 60), lambda t: unread if t >= 60 - length else USUAL)
    assert [found["function"] for found in changes(history(tmp_path, 60, service))] == expected


def test_a_step_lasts_and_the_largest_comes_first(tmp_path):
    rng = random.Random(2)
    path = history(
        tmp_path, 200, draw(rng, (0, 200), saturated(0.2, (50, 200)), process="small"),
        draw(rng, (0, 200), lambda t: [(0.2, "main;idle"), (0.7 * (120 <= t < 150), "main;a;b")],
             process="large", pid=7))
    large, small = changes(path)
    assert (large["process"], large["function"], large["lasts"]) == ("large", "b", False)
    assert (small["function"], small["lasts"]) == ("check_address", True)
    assert seconds(small) == pytest.approx([50, 200], abs=2)
    assert [each["process"] for each in changes(path, "--comm", "small")] == ["small"]


def test_two_bursts_are_two_findings_and_a_timers_are_none(tmp_path):
    twice = draw(random.Random(3), (0, 120), saturated(0.4, (20, 35), (55, 70)))
    found = sorted(seconds(each) for each in changes(history(tmp_path, 120, twice)))
    assert found == [pytest.approx(span, abs=1) for span in ([20, 35], [55, 70])]
    timer = saturated(0.8, *((start, start + 2) for start in range(10, 300, 30)))
    assert changes(history(tmp_path, 300, draw(random.Random(4), (0, 300), timer))) == []


def test_a_load_that_always_wavers_has_no_finding(tmp_path):
    rng = random.Random(5)
    levels = [rng.uniform(0.3, 0.9) for _ in range(300)]
    load = draw(rng, (0, 300), lambda t: [(cores * levels[int(t)], s) for cores, s in USUAL])
    assert changes(history(tmp_path, 300, load)) == []


def test_a_hog_and_its_victim_are_one_finding(tmp_path):
    rng = random.Random(6)
    path = history(
        tmp_path, 120, draw(rng, (40, 70), lambda t: [(1, "main;squeeze")], process="xz", pid=5),
        draw(rng, (0, 120), lambda t: [(0.4 if 40 <= t < 70 else 0.9, "main;serve")]))
    [found] = changes(path)
    assert (found["process"], found["function"]) == ("xz", "squeeze")
    assert [each["process"] for each in found["with_it"]] == ["app"]


def test_a_restart_on_a_new_build_is_noted(tmp_path):
    def build(build_id, *mix):
        return lambda t: [(cores, [frame(name, build_id=build_id) for name in stack.split(";")])
                          for cores, stack in mix]
    rng = random.Random(7)
    path = history(
        tmp_path, 200, draw(rng, (0, 100), build("aa11", (0.5, "main;serve"))),
        draw(rng, (103, 200), build("bb22", (0.5, "main;serve"), (0.3, "main;audit")), pid=101))
    found = changes(path)[0]
    assert [found[key] for key in ("function", "restarted", "new_build_id")] == [
        "audit", True, "bb22"]
    assert "A new build of /usr/bin/app" in report(path, verb="changes").stdout


def test_a_lock_is_the_cause_of_the_hole_in_cpu_time(tmp_path):
    rng = random.Random(11)
    path = history(
        tmp_path, 120, draw(rng, (0, 120), lambda t: [(0.8 * (not 60 <= t < 80), "main;query")],
                            process="db"),
        [waits("main;read_request;[network]", *span, "db", pid)
         for span in ((0, 60), (80, 120)) for pid in range(8)],
        [waits("main;query;lock_table;[lock]", 60, 80, "db", pid) for pid in range(8)],
        [waits("main;pool;[idle condition]", 0, 120, "db", pid) for pid in range(8, 300)])
    [found] = changes(path)
    assert [found[key] for key in ("event", "function", "mostly_in", "unit")] == [
        "off-cpu", "lock_table", "[lock]", "threads"]
    assert [*seconds(found), found["after"]] == pytest.approx([60, 80, 8], abs=1)
    assert [each["unit"] for each in found["with_it"]] == ["cores"]
    _, verb, *args = shlex.split(found["command"])
    assert "lock_table" in report(*args, verb=verb).stdout


def test_a_leak_and_a_kill_are_found_and_a_heaps_sawtooth_is_not(tmp_path):
    path = history(
        tmp_path, 600, [samples("f", [1])],
        [resident(t, "leak", 1, 100 + max(t - 300, 0)) for t in range(0, 600, 5)],
        [resident(t, "heap", 2, 100 + 5 * (t % 60)) for t in range(0, 600, 5)],
        [resident(0, "hog", 3, 900), resident(90, "hog", 3, 900, "oom-kill"),
         resident(90.5, "hog", 3, 0)])
    kill, leak = changes(path)
    assert (kill["process"], kill["oom_killed"], seconds(kill)[0]) == ("hog", True, 90)
    assert (leak["process"], leak["unit"], leak["before"]) == ("leak", "bytes", 100 << 20)
    assert seconds(leak) == pytest.approx([300, 600], abs=10)
    _, verb, *args = shlex.split(leak["command"])
    assert "leak" in report(*args, verb=verb).stdout


def test_a_restart_well_before_a_change_is_not_said_to_be_at_its_time(tmp_path):
    rng, mix = random.Random(5), saturated(0.4, (240, 270))
    path = history(tmp_path, 300, draw(rng, (0, 210), mix, pid=1),
                   draw(rng, (210, 300), mix, pid=2))
    [found] = changes(path)
    assert (found["function"], found["restarted"]) == ("check_address", False)


def test_idle_threads_are_no_culprit_of_a_diff(tmp_path):
    path = history(tmp_path, 120, [
        waits("main;query;lock_table;[lock]", 0, 60, "db", 1),
        waits("main;query;lock_table;[lock]", 60, 120, "db", 1, threads=5),
        waits("main;pool;[idle condition]", 60, 120, "db", 2, threads=50)])
    text = report(path, "--off-cpu", "--until", at(60), "--vs", "--since", at(60),
                  verb="diff").stdout
    [_, row] = text.split("Culprits, with all that they call (threads)\n")[1].split(
        "\n\n")[0].splitlines()
    assert row.split()[0] == "+4.000" and "lock_table" in row


def test_a_stripped_interpreters_plumbing_is_not_where_the_time_went(tmp_path):
    native = {"object": "/usr/bin/python3.11"}
    slow = [*GUILTY[:-1], frame("PyObject_Vectorcall", **native), frame("", start=64, **native)]
    path = history(tmp_path, 120, draw(random.Random(3), (0, 120),
                                       lambda time: [(0.4 * (60 <= time < 80), slow), *USUAL]))
    [found] = changes(path)
    assert (found["function"], found["mostly_in"]) == ("check_address", "match")


def test_a_step_is_found_in_a_window_that_is_mostly_a_gap(tmp_path):
    path = history(tmp_path, 240, draw(
        random.Random(4), (0, 240), lambda time: [(0.15 if time < 185 else 0.45, "main;scan")]))
    [found] = changes(path, "--since", at(-3000), "--until", at(400))
    assert found["function"] == "scan" and found["lasts"]
    assert seconds(found)[0] == pytest.approx(185, abs=3)


def test_a_gap_in_history_is_no_change(tmp_path):
    rng = random.Random(8)
    path = write(tmp_path / "a.perfd.zst",
                 *(chunk(*span, *draw(rng, span, saturated(0))) for span in ((0, 60), (100, 160))))
    assert changes(path) == []


def test_names_stay_text(tmp_path):
    name = "a'b \x1b[2J$(x)"
    path = history(tmp_path, 60, draw(random.Random(9), (0, 60), saturated(0.5, (30, 45)),
                                      process=name))
    assert "\x1b" not in report(path, verb="changes").stdout
    words = shlex.split(changes(path)[0]["command"])
    assert words[words.index("--comm") + 1] == name.replace("\x1b", r"\x1b")


@pytest.fixture
def regression(tmp_path):
    return history(tmp_path, 60, draw(random.Random(10), (0, 60), saturated(0.4, (30, 60))))


def test_a_diffs_tree_leads_to_the_change(regression):
    text = report(regression, "--until", at(30), "--vs", "--since", at(30), "--tree",
                  verb="diff").stdout
    tree = text.split("WHAT IT CALLS")[1]
    assert tree.index("check_address") < tree.index("render")
    [line] = (line for line in tree.splitlines() if "check_address" in line)
    assert [float(word) for word in line.split()[:3]] == pytest.approx([0.4, 0, 0.4], abs=0.03)


def test_the_report_charges_a_language_function_with_its_native_time(regression):
    text = report(regression, "--until", at(30)).stdout
    rows = [line.split() for line in text.split("Language functions")[1].splitlines()[2:5]]
    assert [row[4] for row in rows] == ["render", "loads", "store"]
    assert rows[0][1] == rows[0][2] and rows[1][2] == "0.0%"


def test_no_native_keeps_every_sample(regression):
    stacks = folded(regression, "--no-native")
    assert sum(stacks.values()) == sum(folded(regression).values())
    assert "app;<module>_[j];serve_[j];render_[j]" in stacks
    assert not any("memcpy" in stack or "_[k]" in stack for stack in stacks)


def test_a_long_window_that_ends_before_the_first_whole_minute_has_no_samples(tmp_path):
    write(tmp_path / "a.perfd.zst", chunk(10, 20, samples(SERVE, range(10, 20))))
    text = report(tmp_path, "--since", at(-200000), "--until", at(20), verb="changes").stdout
    assert "No samples in" in text

"""What `perfctl report` and `diff` make of known samples."""

import json
import re
import subprocess

import pytest

from harness import BUILD
from history import (at, busy, chunk, count, folded, frame, report, report_json, samples, write)

WEB = {"cgroup": "/system.slice/web.service/workers", "unit": "web.service"}
DB = {"cgroup": "/kubepods/pod1/abc", "container": "postgres", "container_id": "abc123" * 10,
      "pod": "db-0", "namespace": "shop"}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Ten seconds in which web uses 1.0 cores and db 0.5."""
    return write(tmp_path_factory.mktemp("shop") / "shop.perfd.zst", chunk(
        0, 10,
        samples("main;serve;parse", busy(0, 10, 0.4), "web", 100, **WEB),
        samples("main;serve;walk;walk;walk", busy(0, 10, 0.3), "web", 100, tid=101,
                thread="web-worker", cpu=1, **WEB),
        samples("main;serve;write;sys_write_[k];copy_[k]", busy(0, 10, 0.2), "web", 100, **WEB),
        samples("deep;parse", busy(0, 10, 0.1), "web", 100, end="copy-ended", **WEB),
        samples([frame("query", object="/usr/bin/db", build_id="feed01")], busy(0, 10, 0.5),
                "a-very-long-nam", 200, cpu=2, **DB)))


def rows(path, keys):
    return report_json(path, "--sort", keys)["rows"]


def line_with(text, *words):
    found = [line.split() for line in text.splitlines() if set(words) <= set(line.split())]
    assert found, f"no line has {words} in:\n{text}"
    return found[0]


def test_folded_marks_kinds_and_ends_and_names_the_nameless(tmp_path):
    nameless = [frame("", start=0x1200, offset=offset) for offset in (4, 9)]
    path = write(tmp_path / "a.perfd.zst", chunk(
        0, 1, samples("main;js_[j];tiny_[i];irq_[k]", [0]), samples("f", [0, 0], end="joined"),
        samples("f", [0], end="no-rule"), samples("f", [0], end="too-deep"),
        samples([], [0], end="no-user-stack"), *(samples([each], [0]) for each in nameless)))
    assert folded(path) == {"app;main;js_[j];tiny_[i];irq_[k]": 1, "app;[joined];f": 2,
                            "app;[truncated];f": 2, "app;[truncated]": 1, "app;app+0x1200": 2}


def test_folded_counts_are_scaled_to_one_rate(tmp_path):
    path = write(tmp_path / "a.perfd.zst", chunk(
        0, 2, samples("fast", busy(0, 1)), samples("slow", busy(1, 2, 0.25), period=40_000_000)))
    assert folded(path) == {"app;fast": 100, "app;slow": 100}
    assert folded(path, "--weight") == {"app;fast": 10**9, "app;slow": 10**9}
    assert report_json(path)["events"][0]["samples"] == 125


def test_json_has_events_and_stacks_with_their_ends(shop):
    document = report_json(shop)
    event, = document["events"]
    assert (event["name"], event["samples"], event["weight"]) == ("cpu-clock", 1500, 15 * 10**9)
    assert event["cores"] == pytest.approx(1.5)
    assert sum(event["timeline"]) == event["weight"]
    cut, = (stack for stack in document["stacks"] if stack["end"] != "complete")
    assert (cut["end"], cut["samples"], cut["task"]["unit"]) == ("copy-ended", 100, "web.service")
    assert [each["function"] for each in cut["frames"]] == ["deep", "parse"]


def test_text_tells_window_cores_units_processes_functions_and_cuts_in_order(shop):
    text = report(shop).stdout
    parts = ["2025-12-25 03:00:00 to 03:00:10 UTC", "1.50 cores used of 4", "web.service",
             "Busiest processes", "Hottest functions", "Hottest stacks", "6.7% cut"]
    assert [text.index(part) for part in parts] == sorted(text.index(part) for part in parts)
    assert line_with(text, "100", "web") == ["1.000", "66.7%", "100", "web", "web.service"]
    assert line_with(text, "200")[-2:] == ["postgres", "db-0"]
    assert line_with(text, "app", "parse") == ["0.500", "33.3%", "33.3%", "app", "parse"]
    assert line_with(text, "app", "serve") == ["0.900", "0.0%", "60.0%", "app", "serve"]
    assert line_with(text, "copy-ended:")[:3] == ["100", "6.7%", "/usr/bin/app"]


def test_many_short_processes_share_a_row(tmp_path):
    path = write(tmp_path / "a.perfd.zst", chunk(
        0, 1, *(samples("main", [0.5], "cc1", pid) for pid in range(1000, 1100))))
    assert line_with(report(path).stdout, "×") == ["1.000", "100.0%", "100", "×", "cc1"]


def test_steal_time_and_throttling_show_where_there_was_any(tmp_path, shop):
    path = write(tmp_path / "a.perfd.zst", chunk(
        0, 10, samples("main", busy(0, 10), **WEB),
        counters=[("steal_ns", "", 2 * 10**9), ("throttled_ns", WEB["cgroup"], 4 * 10**9)]))
    text = report(path).stdout
    cores, bars, *_ = line_with(text, "steal")
    assert cores == "0.200" and len(set(bars)) == 1 and len(bars) > 20
    assert f"4s throttled: {WEB['cgroup']}" in text
    assert "2s throttled" in report(path, "--until", at(5)).stdout
    assert not re.search("steal|throttled", report(shop).stdout)


def test_a_recursive_function_is_credited_once_per_sample(shop):
    walk, = (row for row in rows(shop, "function") if row["function"] == "walk")
    assert walk["self"]["samples"] == walk["total"]["samples"] == 300


@pytest.mark.parametrize("keys, column, expected", [
    ("process", "pid", {100: 1000, 200: 500}),
    ("thread", "tid", {100: 700, 101: 300, 200: 500}),
    ("unit", "unit", {"web.service": 1000, None: 500}),
    ("container", "container", {"postgres": 500, None: 1000}),
    ("CPU", "cpu", {0: 700, 1: 300, 2: 500}),
    ("object", "object", {"app": 800, "[kernel]": 200, "db": 500}),
])
def test_sort_by_one_key(shop, keys, column, expected):
    assert {row.get(column): row["self"]["samples"] for row in rows(shop, keys)} == expected


def test_sort_by_task_and_frame_together(shop):
    totals = {(row["tid"], row["function"]): row["total"]["samples"]
              for row in rows(shop, "thread,function")}
    assert (totals[100, "serve"], totals[101, "serve"]) == (600, 300)


@pytest.mark.parametrize("flags, expected", [
    ("--pid 100", 1000), ("--pid 100 --pid 200", 1500), ("--pid 100,200", 1500),
    ("--pid 200 --unit web", 0), ("--thread 101", 300), ("--thread web-worker", 300),
    ("--comm a-very-long-name-indeed", 500), ("--comm we", 0), ("--unit system.slice", 1000),
    ("--cgroup /system.slice/web.service/", 1000), ("--cgroup /system.slice/web", 0),
    ("--cgroup /sys/fs/cgroup/kubepods", 500), ("--cpu 1-2", 800), ("--container postgres", 500),
    ("--container abc123abc123", 500), ("--pod db-0", 500), ("--namespace shop", 500),
    ("--namespace sho", 0), ("--build-id FEED", 500), ("--focus ^serve$", 900),
    ("--focus parse --focus query", 1000), ("--ignore walk|query", 700),
    ("--focus serve --ignore parse", 500),
])
def test_selection(shop, flags, expected):
    assert count(shop, *flags.split()) == expected


def test_user_and_kernel_keep_one_side(shop):
    assert folded(shop, "--kernel") == {"web;sys_write_[k];copy_[k]": 200}
    user = folded(shop, "--user")
    assert user["web;main;serve;write"] == 200 and sum(user.values()) == 1500


def tree(path, *flags):
    text = report(path, "--comm", "web", *flags).stdout.split("\n\n", 1)[1].split("\nStacks:")[0]
    return [(line.split()[0], line.split()[-1]) for line in text.splitlines()[1:] if line]


def test_tree_from_the_callers_side(shop):
    assert tree(shop, "--tree", "--depth", "3", "--min-percent", "25") == [
        ("100.0%", "web"), ("90.0%", "main"), ("90.0%", "serve"), ("40.0%", "parse"),
        ("30.0%", "walk")]


def test_an_optional_value_may_follow_a_space(shop):
    assert tree(shop, "--tree", "callers") == tree(shop, "--tree=callers") != tree(shop, "--tree")
    assert folded("--anonymize", "md5", shop) == folded("--anonymize=md5", shop) != folded(shop)


def test_tree_from_the_callees_side(shop):
    assert tree(shop, "--tree=callers", "--depth", "2", "--min-percent", "10")[:5] == [
        ("50.0%", "parse"), ("40.0%", "serve"), ("10.0%", "deep"), ("30.0%", "walk"),
        ("30.0%", "walk")]


def test_samples_read_as_perf_script_output(shop):
    stacks = {}
    for block in report(shop, "--samples").stdout.split("\n\n")[:-1]:
        heading, *lines = block.split("\n")
        comm = re.match(r"(\S.+?)\s+(\d+)/*(\d+)*\s+\[\d+\] [\d.]+:\s+\d+ cpu-clock:", heading)[1]
        names = [re.match(r"\s*\w+\s*(.+)\+0x[0-9a-f]+ \(\S*\)|\s*0 (.+) \(\S*\)", line)
                 for line in lines]
        path = ";".join([comm] + [name[1] or name[2] for name in reversed(names)])
        stacks[path] = stacks.get(path, 0) + 1
    assert stacks == {path.replace("_[k]", ""): n for path, n in folded(shop).items()}


def test_samples_as_json_lines_are_in_time_order(shop):
    lines = [json.loads(line) for line in report(shop, "--samples", "--json").stdout.splitlines()]
    times = [line["time_ns"] for line in lines]
    assert len(lines) == 1500 and times == sorted(times)
    assert lines[0]["time"] == "2025-12-25T03:00:00.000Z"


def test_each_event_shows_in_its_own_unit(tmp_path):
    values = [("allocated", "bytes", 2048), ("requested", "bytes", 1024)]
    path = write(tmp_path / "a.perfd.zst", chunk(
        0, 1, samples("spin", busy(0, 1)), samples("grow", [0.5] * 3, event="kmem", values=values)))
    assert line_with(report(path).stdout, "app", "grow")[:4] == ["6.0K", "100.0%", "100.0%", "3.0K"]
    assert folded(path, "--event", "kmem", "--column", "requested") == {"app;grow": 3072}
    assert "leaves out kmem" in report(path, "--format", "folded").stderr


def test_summed_samples_count_as_many(tmp_path):
    path = write(tmp_path / "a.perfd.zst", chunk(
        0, 1, samples("f", [0, 0.5], count=3_000_000_000, period=3 * 10**16)))
    assert folded(path) == {"app;f": 6_000_000_000}


def test_a_snapshot_of_a_selection_reads_back_the_same(shop, tmp_path):
    flags = ["--unit", "web", "--since", at(2), "--until", at(9)]
    report(shop, *flags, "-o", tmp_path / "part.perfd.zst")
    again = report(tmp_path / "part.perfd.zst", "--samples", "--json")
    assert sorted(again.stdout.splitlines()) == sorted(
        report(shop, *flags, "--samples", "--json").stdout.splitlines())
    assert again.stderr == ""
    assert report_json(tmp_path / "part.perfd.zst")["window"]["sampled_ns"] == 7 * 10**9


@pytest.mark.parametrize("name", ["</script>", "a;b", "two\\x0alines", "\\x1b[2J", "bad\\xff\\xc3"])
@pytest.mark.parametrize("flags", ["", "--tree", "--tree=callers", "--sort thread,unit,function",
                                   "--samples", "--format folded", "--json", "--samples --json"])
def test_hostile_names_stay_text(tmp_path, name, flags):
    path = write(tmp_path / "a.perfd.zst", chunk(
        0, 1, samples([frame(name, object=name)], [0], name, unit=name, end="no-rule")), host=name)
    text = report(path, *flags.split(), text=False).stdout.decode("utf-8")
    assert not re.search(r"[\x00-\x08\x0b-\x1f]|^lines", text, re.MULTILINE)
    if "json" in flags:
        document = json.loads(text)
        assert document.get("stacks", [document])[0]["frames"][0]["function"] == name
    elif "folded" in flags:
        assert text == "{0};[truncated];{0} 1\n".format(name.replace(";", "\\x3b"))


@pytest.mark.parametrize("flags, named", [
    ("--since soon", "soon"), ("--since 25:61", "25:61"), ("--since 2026-02-30", "calendar"),
    ("--since @2 --until @1", "earlier"), ("--focus (", "regular expression"),
    ("--sort colour", "colour"), ("--format gif", "gif"), ("--pid nginx", "--comm"),
    ("--frob", "--frob"), ("--secs 3", "--secs"), ("--peak", "--peak"), ("--cpu 3-1", "3-1"),
    ("--user --kernel", "--kernel"), ("--tree=up", "up"), ("--label role", "KEY=VALUE"),
])
def test_wrong_usage_names_the_fault(shop, flags, named):
    result = report(shop, *flags.split(), check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert named in result.stderr and result.stderr.count("\n") == 1


def test_a_failure_leaves_the_old_output_alone(shop, tmp_path):
    output = tmp_path / "out.json"
    output.write_text("old")
    assert report(tmp_path / "missing", "-o", output, check=False).returncode == 1
    subprocess.run(["sh", "-c", 'ulimit -f 1; exec "$@"', "-", BUILD / "perfctl", "report", shop,
                    "--samples", "-o", output], check=False, capture_output=True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.json", "old")]
    full = report(shop, "-o", "/dev/full", check=False)
    assert full.returncode == 1 and "No space left" in full.stderr


def test_a_closed_pipe_is_quiet(shop):
    with subprocess.Popen([BUILD / "perfctl", "report", shop, "--samples"],
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def release(since, until, build_id, start, parse, nameless):
    def stack(name, **members):
        return [frame(name, object=f"/opt/{build_id}/app", build_id=build_id, **members)]
    return chunk(since, until, samples(stack("parse", start=start), busy(since, until, parse)),
                 samples(stack("steady"), busy(since, until, 0.5 + since / 2000)),
                 samples(stack("", start=start + 64), busy(since, until, nameless)))


def changes(*args):
    return {row["function"]: row["self"] for row in report_json(*args, verb="diff")["rows"]}


def test_a_culprit_is_a_change_though_each_of_its_callees_is_noise(tmp_path):
    steady = samples("main;work", busy(0, 10, 0.5))
    callees = [samples(f"main;extra;leaf{i}", [0.1 * i + 0.005]) for i in range(90)]
    old = write(tmp_path / "old.perfd.zst", chunk(0, 10, steady))
    new = write(tmp_path / "new.perfd.zst", chunk(0, 10, steady, *callees))
    text = report(old, new, verb="diff").stdout
    assert "extra" in text.split("Culprits")[1] and "That leaves out callees" in text


def test_diff_matches_builds_and_marks_noise(tmp_path):
    old = write(tmp_path / "old.perfd.zst", release(0, 10, "aa", 0x1000, 0.2, 0.6))
    new = write(tmp_path / "new.perfd.zst", release(10, 30, "bb", 0x5000, 1.0, 0.2))
    found = changes(old, new)
    assert list(found) == ["parse", "app+0x*", "steady"]
    assert [row["change"] for row in found.values()] == pytest.approx([0.8, -0.4, 0.005])
    assert [row["noise"] for row in found.values()] == [False, False, True]

    assert changes(tmp_path, "--until", at(10), "--vs", "--since", at(10)) == found
    by_build = changes(tmp_path, "--shares", "--build-id", "aa", "--vs", "--build-id", "bb")
    assert by_build["parse"]["before"] == pytest.approx(0.2 / 1.3)
    text = report(old, new, verb="diff").stdout
    assert line_with(text, "parse")[:4] == ["+0.800", "×5.0", "0.200", "1.000"]
    assert line_with(text, "steady")[1] == "noise"
    assert "app;parse 400 2000\n" in report(old, new, "--format", "folded", verb="diff").stdout

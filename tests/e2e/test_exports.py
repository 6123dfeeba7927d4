"""pprof, speedscope and Firefox Profiler files, read by their own tools where those can run."""

import base64
import collections
import gzip
import json
import re

import pytest

import scenes
from browser import Browser
from harness import ROOT, run
from history import T0, at, chunk, folded, frame, report, samples, write

MS = 10**6


@pytest.fixture
def export(tmp_path):
    def write_as(source, name, *flags):
        path = source(tmp_path / "in.perfd.zst") if callable(source) else source
        report(path, "-o", tmp_path / name, *flags)
        return tmp_path / name
    return write_as


@pytest.fixture
def pprof(tool):
    def call(path, *flags):
        # A newer Go compiles pprof at its first use.
        result = run(tool("go"), "tool", "pprof", *flags, path, env={"TZ": "UTC"}, timeout=600)
        assert not re.sub("tagfocus:Interpreted.*\n", "", result.stderr)
        return result.stdout
    return call


def top(text):
    """{function: (flat, cumulative)}"""
    rows = re.findall(r"^ *(\d+)\S* +\S+% +\S+% +(\d+)\S* +\S+%  (.*)$", text, re.MULTILINE)
    return {name: (int(flat), int(cumulative)) for flat, cumulative, name in rows}


def test_pprof_has_the_cpu_time_of_each_function(export, pprof):
    text = pprof(export(scenes.incident, "x.pb.gz"), "-top", "-unit=ms")
    times = ("Dec 25, 2025 at 3:00am (UTC)", "2025-12-25 03:00:00 UTC")  # by Go's version
    assert any(f"Type: cpu\nTime: {time}\nDuration: 20s" in text for time in times)
    assert "Total samples = 40000ms" in text and "7 samples were lost" in text
    functions = top(text)
    assert functions["main"] == (0, 37000) and functions["parse"] == (0, 10000)
    assert functions["memcpy"] == (13000, 13000) and functions["vfs_write"] == (6000, 6000)


@pytest.mark.parametrize("label, count", [
    ("end=copy-ended", 300), ("end=joined", 100), ("end=complete", 3600), ("comm=db", 2000),
    ("pid=200", 2000), ("unit=api.service", 1600), ("region=eu", 4000), ("host=alpha", 4000)])
def test_pprof_selects_by_label(export, pprof, label, count):
    text = pprof(export(scenes.incident, "x.pb.gz"), "-top", "-sample_index=samples",
                 f"-tagfocus={label}")
    assert sum(flat for flat, _ in top(text).values()) == count


def test_pprof_has_every_column_in_its_unit(export, pprof):
    path = export(scenes.several_events, "x.pb.gz")
    types, *lines = pprof(path, "-raw").split("Samples:\n")[1].split("Locations")[0].splitlines()
    rows = [map(int, line.split(":")[0].split()) for line in lines if "[" not in line]
    assert dict(zip(types.split(), map(sum, zip(*rows)))) == {
        "samples/count": 1000, "cpu/nanoseconds[dflt]": 10**10,
        "page-faults:samples/count": 10, "page-faults/count": 500,
        "off-cpu:samples/count": 2, "off-cpu/nanoseconds": 3 * 10**9,
        "kmem:samples/count": 4, "kmem:requested/bytes": 4000, "kmem:allocated/bytes": 4096}
    path = export(scenes.several_events, "y.pb.gz", "--event", "kmem", "--column", "allocated")
    assert "Type: kmem:allocated" in pprof(path, "-top")


def test_pprof_has_mappings_lines_and_inlined_frames(export, pprof, tmp_path):
    place = {"object": "/opt/app", "build_id": "ab12", "start": 0x1000, "offset": 0x23}
    stack = [frame("_ZN3app3runEv", file="app.cc", line=7, **place),
             frame("outer_[i]", file="app.h", line=20, **place),
             frame("inner_[i]", file="app.h", line=31, **place), frame("", object="/lib/libx.so")]
    source = write(tmp_path / "a.perfd.zst", chunk(0, 1, samples(stack, [0])))
    text = pprof(export(source, "x.pb.gz"), "-raw")
    assert re.search(r"0x1023 M=1 inner app.h:31(:0)? .*\n +outer app.h:20(:0)? .*\n"
                     r" +app::run\S* app.cc:7(:0)? s=0\(_ZN3app3runEv\)", text)
    assert re.search(r"^1: \S+ /opt/app ab12 \[FN\]\[FL\]\[LN\]\[IN\]$", text, re.MULTILINE)
    assert "M=2 libx.so+0x0" in text


def test_pprof_names_stay_text(export, pprof):
    path = export(scenes.hostile, "x.pb.gz")
    assert set(top(pprof(path, "-top"))) == set(scenes.HOSTILE)
    raw = pprof(path, "-raw")
    assert all(f"comm:[{name}]" in raw for name in scenes.HOSTILE)
    assert b"\xff\xc3" not in gzip.decompress(path.read_bytes())


def test_pprof_of_a_real_capture_agrees_with_the_report(perfd, spinner, export, pprof, tmp_path):
    perfd.cgroup.run(spinner, 1)
    perfd.ctl("report", "-o", tmp_path / "real.perfd.zst")
    path = export(tmp_path / "real.perfd.zst", "x.pb.gz")
    counts = folded(tmp_path / "real.perfd.zst")
    functions = top(pprof(path, "-top", "-sample_index=samples", "-nodefraction=0"))
    assert sum(flat for flat, _ in functions.values()) == sum(counts.values())
    assert functions["inner"][1] == sum(n for stack, n in counts.items() if ";inner" in stack) > 50

    raw = pprof(path, "-raw")
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", spinner).stdout)[1]
    address = re.search(r"(0x\w+) M=\d+ inner ", raw)[1]
    assert f"{spinner} {build_id}" in raw
    assert run("addr2line", "-f", "-e", spinner, address).stdout.startswith("inner\n")


def without_suffixes(counts, scale):
    return {stack.replace("_[k]", ""): count * scale for stack, count in counts.items()}


@pytest.fixture(scope="module")
def through_speedscope(tool):
    """Opens a file as speedscope's command does, and gives what speedscope then saves."""
    tool(ROOT / "node_modules/.bin/speedscope")
    with Browser(tool("chromium")) as browser:
        def load(path):
            loader, saved = path.with_suffix(".js"), path.with_suffix(".saved")
            content = base64.b64encode(path.read_bytes()).decode()
            loader.write_text(f'speedscope.loadFileFromBase64("{path.name}", "{content}")')
            browser.open(ROOT / "node_modules/speedscope/dist/release/index.html",
                         f"#localProfilePath={loader}", width=600, height=300)
            browser.wait_until("document.body.innerText.includes('Left Heavy')")
            browser.download("Control+s", saved)
            return json.loads(saved.read_text())
        yield load


def replay(document, profile):
    """{stack: weight} of one of speedscope's evented profiles."""
    weights, stack, last = collections.Counter(), [], 0
    for event in profile["events"]:
        weights[";".join(stack)] += event["at"] - last
        last = event["at"]
        if event["type"] == "O":
            stack.append(document["shared"]["frames"][event["frame"]]["name"])
        else:
            stack.pop()
    return +weights


def test_speedscope_reads_every_stack(export, through_speedscope, tmp_path):
    saved = through_speedscope(export(scenes.incident, "x.speedscope.json"))
    [profile] = saved["profiles"]
    assert profile["unit"] == "nanoseconds" and saved["name"].startswith("alpha, 2025-12-25")
    assert replay(saved, profile) == without_suffixes(folded(tmp_path / "in.perfd.zst"), 10 * MS)


def test_speedscope_reads_every_column_in_its_unit(export, through_speedscope):
    saved = through_speedscope(export(scenes.several_events, "x.speedscope.json"))
    assert {p["name"]: (p["unit"], sum(replay(saved, p).values())) for p in saved["profiles"]} == {
        "CPU time": ("nanoseconds", 10**10), "page-faults": ("none", 500),
        "off-cpu": ("nanoseconds", 3 * 10**9), "kmem: requested": ("bytes", 4000),
        "kmem: allocated": ("bytes", 4096)}


def test_speedscope_names_stay_text(export, through_speedscope):
    saved = through_speedscope(export(scenes.hostile, "x.speedscope.json"))
    assert {each["name"] for each in saved["shared"]["frames"]} == set(scenes.HOSTILE)


# The tables of version 48 of the processed format. A column names what it indexes.
FIREFOX_TABLES = {
    "samples": {"stack": "stackTable", "time": None, "weight": None},
    "stackTable": {"frame": "frameTable", "prefix": "stackTable", "category": "categories",
                   "subcategory": None},
    "frameTable": {"func": "funcTable", "category": "categories", "nativeSymbol": "nativeSymbols",
                   **dict.fromkeys(["address", "inlineDepth", "subcategory", "innerWindowID",
                                    "implementation", "line", "column"])},
    "funcTable": {"name": "strings", "fileName": "strings", "resource": "resourceTable",
                  **dict.fromkeys(["isJS", "relevantForJS", "lineNumber", "columnNumber"])},
    "resourceTable": {"lib": "libs", "name": "strings", "host": "strings", "type": None},
    "nativeSymbols": dict.fromkeys(["libIndex", "address", "name", "functionSize"]),
    "markers": dict.fromkeys(["data", "name", "startTime", "endTime", "phase", "category"]),
}


def read_firefox(path):
    document = json.loads(path.read_text())
    meta, threads = document["meta"], document["threads"]
    assert meta["preprocessedProfileVersion"] == 48 and meta["categories"][0]["color"] == "grey"
    assert len({thread["tid"] for thread in threads}) == len(threads)
    for thread in threads:
        assert isinstance(thread["pid"], str) and isinstance(thread["isMainThread"], bool)
        sizes = {"strings": len(thread["stringArray"]), "libs": len(document["libs"]),
                 "categories": len(meta["categories"]),
                 **{table: thread[table]["length"] for table in FIREFOX_TABLES}}
        for table, columns in FIREFOX_TABLES.items():
            for column, target in columns.items():
                values, none = thread[table][column], -1 if column == "resource" else None
                assert len(values) == sizes[table]
                assert not target or all(v == none or 0 <= v < sizes[target] for v in values)
        assert all(p is None or p < i for i, p in enumerate(thread["stackTable"]["prefix"]))
        assert thread["samples"]["time"] == sorted(thread["samples"]["time"])
    return document


def firefox_stacks(document):
    weights = collections.Counter()
    for thread in document["threads"]:
        for stack, weight in zip(thread["samples"]["stack"], thread["samples"]["weight"]):
            names = []
            while stack is not None:
                function = thread["frameTable"]["func"][thread["stackTable"]["frame"][stack]]
                names.insert(0, thread["stringArray"][thread["funcTable"]["name"][function]])
                stack = thread["stackTable"]["prefix"][stack]
            weights[";".join([thread["processName"], *names])] += weight
    return weights


def test_firefox_has_every_sample_at_its_time(export, tmp_path):
    document = read_firefox(export(scenes.incident, "x.firefox.json"))
    assert (document["meta"]["startTime"], document["meta"]["interval"]) == (T0 * 1000, 10)
    assert firefox_stacks(document) == without_suffixes(folded(tmp_path / "in.perfd.zst"), 1)
    [db] = [thread for thread in document["threads"] if thread["name"] == "db"]
    assert db["samples"]["time"] == list(range(10000, 20000, 5))


def test_firefox_weighs_each_event_in_its_unit(export):
    threads = read_firefox(export(scenes.several_events, "x.firefox.json"))["threads"]
    tables = {thread["name"]: thread["samples"] for thread in threads}
    assert {name: (each["weightType"], sum(each["weight"])) for name, each in tables.items()} == {
        "app": ("samples", 1000), "app (page-faults)": ("samples", 500),
        "app (off-cpu)": ("tracing-ms", 3000), "app (kmem: requested)": ("bytes", 4000)}


def test_firefox_counts_time_where_the_rate_changed(export, tmp_path):
    source = write(tmp_path / "a.perfd.zst", chunk(
        0, 1, samples("main", [0.1]), samples("main", [0.2], period=25 * MS + 500)))
    [thread] = read_firefox(export(source, "x.firefox.json"))["threads"]
    assert thread["samples"]["weightType"] == "tracing-ms"
    assert thread["samples"]["weight"] == [10, 25.0005]


def test_firefox_names_stay_text(export):
    document = read_firefox(export(scenes.hostile, "x.firefox.json"))
    assert set(firefox_stacks(document)) == {f"{name};{name}" for name in scenes.HOSTILE}


def test_an_empty_window_gives_valid_files(export, pprof):
    window = ["--since", at(100), "--until", at(200)]
    assert "No samples" in pprof(export(scenes.incident, "x.pb.gz", *window), "-comments")
    assert read_firefox(export(scenes.incident, "x.firefox.json", *window))["threads"] == []
    document = json.loads(export(scenes.incident, "x.speedscope.json", *window).read_text())
    assert document["profiles"][0]["samples"] == []

"""For every event, column, window and format, the parts sum to the whole."""

import base64
import gzip
import json
import random
import re

import pytest

from history import at, chunk, report, report_json, samples, write

MS = 10**6
SECONDS = 20
WAIT = ("time", "sleeping", "runnable")
EVENTS = {"cpu-clock": ("nanoseconds", ("cpu",)), "kmem": ("bytes", ("requested", "allocated")),
          "off-cpu": ("nanoseconds", WAIT), "wall": ("nanoseconds", (*WAIT, "running"))}
MEASURES = [(event, column) for event, (_, columns) in EVENTS.items() for column in columns]


def draw_values(rng, event, start_ms):
    """Each wait is of one kind and whole milliseconds, so its part in a window is exact."""
    columns = EVENTS[event][1]
    if columns[0] != "time":
        return {column: rng.randrange(1, 30) * MS for column in columns}
    kind = rng.choice(columns[1:])
    length = rng.randrange(1, min(10 if kind == "running" else 4000, SECONDS * 1000 - start_ms))
    return {column: length * MS * (column in ("time", kind)) for column in columns}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A snapshot, and its samples as (event, millisecond, values)."""
    rng = random.Random(12)
    drawn, described = [], []
    for event in [*EVENTS] * 150:
        start_ms = rng.randrange(SECONDS * 1000 - 10)
        values = draw_values(rng, event, start_ms)
        drawn.append((event, start_ms, values))
        described.append(samples(
            f"main;f{rng.randrange(3)};g{rng.randrange(3)}", [start_ms / 1000], event=event,
            pid=rng.randrange(1, 4), end=rng.choice(["complete", "copy-ended"]),
            values=[(name, EVENTS[event][0], value) for name, value in values.items()]))
    path = tmp_path_factory.mktemp("sums") / "a.perfd.zst"
    return write(path, chunk(0, SECONDS, *described)), drawn


def part_within(values, column, start_ms, since_ms, until_ms):
    if not (values.get("sleeping") or values.get("runnable")):
        return values[column] * (since_ms <= start_ms < until_ms)
    overlap_ms = min(start_ms + values["time"] // MS, until_ms) - max(start_ms, since_ms)
    return max(overlap_ms, 0) * MS * bool(values[column])


def varints(data):
    number = shift = 0
    for byte in data:
        number |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            yield number
            number = shift = 0


def page_total(page):
    """Of its first measure."""
    data, packed = re.findall(r'<script type="application/[^>]*>(.*?)</script>', page, re.S)
    data = json.loads(data)
    numbers = list(varints(gzip.decompress(base64.b64decode(packed))))
    series = data["measures"][0]["series"][0]
    cells = series["cells"]
    start = 2 * len(data["names"]) + 2 * (data["nodes"] - 1) + 2 * cells
    counts, rest = numbers[start:start + cells], numbers[start + cells:start + 2 * cells]
    return sum(counts) * series["usual"] + sum(rest)


def totals(path, flags, event, column, directory):
    """What each format's parts add up to."""
    def text(*more):
        return report(path, *flags, *more).stdout

    def value(row):
        return row["values"][column] if "values" in row else row["weight"]

    index = EVENTS[event][1].index(column)
    whole = report_json(path, *flags)
    yield "total", whole["events"][0]["columns"][index]["total"]
    yield "stacks", sum(map(value, whole["stacks"]))
    if index == 0:
        yield "timeline", sum(whole["events"][0]["timeline"])
    for key in ("function", "process"):
        rows = report_json(path, *flags, "--sort", key)["rows"]
        yield key, sum(row["self"]["weight"] for row in rows)
    yield "samples", sum(value(json.loads(line))
                         for line in text("--samples", "--json").splitlines())
    yield "folded", sum(map(int, text("-f", "folded", "--weight").split()[1::2]))
    yield "page", page_total(text("-f", "html"))
    speedscope = json.loads(text("-f", "speedscope"))
    yield "speedscope", sum(speedscope["profiles"][speedscope["activeProfileIndex"]]["weights"])
    scale = MS if EVENTS[event][0] == "nanoseconds" else 1
    yield "firefox", round(scale * sum(sum(thread["samples"]["weight"]) for thread
                                       in json.loads(text("-f", "firefox"))["threads"]))
    text("-o", directory / "copy.perfd.zst")
    copy = report_json(directory / "copy.perfd.zst")
    yield "snapshot", copy["events"][0]["columns"][index]["total"]


@pytest.mark.parametrize("event, column", MEASURES)
def test_the_parts_sum_to_the_whole(scene, tmp_path, event, column):
    path, drawn = scene
    rng = random.Random(f"{event} {column}")
    cut = rng.randrange(5000, 15000)
    for since, until in (0, SECONDS * 1000), (rng.randrange(3000), cut), (cut, cut + 3333):
        flags = ("--event", event, "--column", column,
                 "--since", at(since / 1000), "--until", at(until / 1000))
        expected = sum(part_within(values, column, start, since, until)
                       for name, start, values in drawn if name == event)
        found = dict(totals(path, flags, event, column, tmp_path))
        assert found == dict.fromkeys(found, expected)


def test_shares_of_quality_go_by_weight(tmp_path):
    def waits(stack, times, ms, **members):
        return samples(stack, times, event="off-cpu", **members, values=[
            (name, "nanoseconds", ms * MS * (name != "runnable")) for name in WAIT])
    path = write(tmp_path / "a.perfd.zst", chunk(
        0, 10, waits("main;poll", [i / 100 for i in range(700)], 10),
        waits("sleep", [1], 3000, end="copy-ended")))
    assert "70.0% complete, 30.0% cut" in report(path).stdout


def test_a_second_recording_in_a_file_is_not_dropped_in_silence(tmp_path):
    path = tmp_path / "perf.data"
    report(write(tmp_path / "a.perfd.zst", chunk(0, 1, samples("main", [0]))), "-o", path)
    assert "second recording" not in report(path).stderr
    path.write_bytes(2 * path.read_bytes())
    assert "second recording" in report(path).stderr


def test_an_export_that_drops_frames_says_so(tmp_path):
    path = write(tmp_path / "a.perfd.zst", chunk(0, 1, samples("main;work_[j]", [0])))
    assert "lacks interpreted" in report(path, "-o", tmp_path / "perf.data").stderr

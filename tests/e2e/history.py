"""Snapshots with known samples, for tests of perfctl that need no daemon. Times are seconds after
T0, which is 2025-12-25 03:00:00 UTC."""

import json

from harness import BUILD, parse_folded, perfctl, run

T0 = 1766631600
PERIOD_NS = 10_000_000
KINDS = {"_[k]": "kernel", "_[j]": "jit", "_[i]": "inlined"}


def ns(seconds):
    return T0 * 10**9 + round(seconds * 1000) * 10**6


def at(seconds):
    """As an argument of --since or --until."""
    return f"@{T0 + seconds:.3f}"


def frame(name, **members):
    """A name may end as in a folded line. Members: object, build_id, start, offset, file, line,
    and shift, by which the object's addresses exceed its offsets."""
    kind = KINDS.get(name[-4:])
    return {"name": name[:-4] if kind else name, "kind": kind or "native",
            "object": "[kernel]" if kind == "kernel" else "/usr/bin/app", **members}


def samples(stack, times, process="app", pid=100, period=PERIOD_NS, **members):
    """`stack` is "main;work" or a list of frames. Members: a task's texts, tid, cpu, end, count,
    and event with values, a list of (name, unit, value)."""
    frames = [frame(name) for name in stack.split(";")] if isinstance(stack, str) else stack
    values = members.pop("values", [("cpu", "nanoseconds", period)])
    return {"frames": frames, "times": [ns(time) for time in times], "process": process,
            "thread": process, "pid": pid, "tid": pid, "event": "cpu-clock", "count": 1,
            "values": [dict(zip(("name", "unit", "value"), value)) for value in values], **members}


def busy(since, until, cores=1.0):
    """The times of the samples of something that uses so many cores."""
    count = round((until - since) * cores * 100)
    return [since + (until - since) * i / count for i in range(count)]


def chunk(since, until, *contents, counters=(), **members):
    """`counters` are (kind, subject, value). Members: new_segment, wall_offset."""
    return {"since": ns(since), "until": ns(until), "samples": contents,
            "counters": [dict(zip(("kind", "subject", "value"), each)) for each in counters],
            **members}


def write(path, *chunks, host="alpha", labels=""):
    description = json.dumps({"host": host, "labels": labels, "cpus": 4, "chunks": chunks})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(run(BUILD / "tools/write_history", input=description.encode(),
                         text=False).stdout)
    return path


def report(*args, verb="report", **options):
    return perfctl(verb, *args, env={"TZ": "UTC"}, **options)


def report_json(*args, **options):
    return json.loads(report(*args, "--json", **options).stdout)


def folded(*args):
    """{"comm;outer;inner": count}, which also checks that no line is there twice."""
    text = report(*args, "--format", "folded").stdout
    counts = {path: int(count) for path, count in (line.rsplit(" ", 1)
                                                   for line in text.splitlines())}
    assert len(counts) == len(parse_folded(text))
    return counts


def count(*args):
    return sum(folded(*args).values())

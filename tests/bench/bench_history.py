"""Reports over a day of history for 8 busy CPUs, beside `zstd -t` and `perf report`."""

import collections
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from harness import BUILD, Cgroup, Perfd, run
from loads import MIXED
from meter import MB, SCALE
from table import Row

CPUS = 8
SINCE = 1766620800
DAY = 24 * 3600

Cost = collections.namedtuple("Cost", "seconds cpu_seconds peak_bytes")


def cost_of(*argv, repeats=3):
    """The best of a few runs."""
    costs = []
    for _ in range(repeats):
        start = time.monotonic()
        process = subprocess.Popen([str(arg) for arg in argv], stdout=subprocess.DEVNULL,
                                   stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, f"{argv[:3]} failed"
        costs.append(Cost(time.monotonic() - start, usage.ru_utime + usage.ru_stime,
                          usage.ru_maxrss * 1024))
    return min(costs)


def record_seed(path):
    """The mixed load, sampled so fast that the seed has a good part of one file's stacks."""
    with Cgroup() as load, Perfd(load, frequency=4999) as perfd:
        load.start(*MIXED)
        load.wait_for_cpu(30 * min(SCALE, 1))
        load.kill()
        perfd.ctl("report", "-o", path)


def perf_report_seconds_per_sample(directory):
    data = directory / "perf.data"
    with Cgroup() as load:
        load.run("perf", "record", "--quiet", "--no-buildid", "--no-bpf-event", "-e", "cpu-clock",
                 "-F", 999, "--call-graph", "dwarf,65528", "-o", data, "--",
                 "timeout", 5 * min(SCALE, 1), *MIXED, check=False)
    samples = len(run("perf", "script", "-i", data, "-G", "-F", "tid").stdout.splitlines())
    return cost_of("perf", "report", "--stdio", "--no-inline", "-i", data,
                   repeats=1).seconds / samples


def measure():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        seed, history = directory / "seed.perfd.zst", directory / "history"
        length = int(DAY * min(SCALE, 1))
        record_seed(seed)
        run(BUILD / "tools/stretch_history", seed, history, SINCE, length, CPUS, timeout=1800)
        report = [BUILD / "perfctl", "report", history]
        totals = json.loads(run(*report, "--json", "--sort", "host").stdout)
        samples = totals["events"][0]["samples"]
        assert abs(samples - length * CPUS * 99) < 100

        zstd = cost_of("zstd", "-t", *history.iterdir())
        day = cost_of(*report)
        # The end of a file, where the most rows must be decoded first.
        end = SINCE + length // 1200 * 600 + 600
        minute = cost_of(*report, "--since", f"@{end - 60}", "--until", f"@{end}")
        yield Row("report of the day, beside zstd -t", day.seconds, zstd.seconds, "s",
                  at_most=3, of_peer=True)
        yield Row("its CPU time, beside zstd -t", day.cpu_seconds, zstd.cpu_seconds, "s")
        yield Row("its peak memory", day.peak_bytes / MB, unit="MB", at_most=256)
        yield Row("report of a minute, beside the day", minute.seconds, day.seconds, "s",
                  at_most=1 / 30 if length == DAY else None, of_peer=True)
        yield Row("time per sample, beside perf report", day.seconds / samples * 1e9,
                  perf_report_seconds_per_sample(directory) * 1e9, "ns", at_most=1 / 50,
                  of_peer=True)

"""Reports over a day and a week of history for 8 busy CPUs, beside `zstd -t` and `perf report`."""

import collections
import json
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import BUILD, Cgroup, Perfd, cpu_seconds, run
from loads import MIXED
from meter import MB, SCALE
from table import Row

CPUS = 8
SINCE = 1766620800
HOUR = 3600
DAY = 24 * HOUR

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


def write_changing_hours(seed, directory, count):
    def write_hour(hour):
        run(BUILD / "tools/stretch_history", "--changing", seed, directory, SINCE + hour * HOUR,
            HOUR, CPUS, timeout=1800)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write_hour, range(count)))
    for path in sorted(directory.iterdir()):
        path.touch()


def make_sums(history, count):
    """Has a perfd make them. Returns the CPU time of its workers, and its own."""
    with Cgroup() as idle:
        perfd = Perfd(idle, "Storage.MaxSize=100G", "Storage.KeepFree=1M")
        shutil.copytree(history, perfd.state, copy_function=os.link)
        with perfd:
            while len(list(perfd.state.glob("sums/2*"))) < count:
                assert "no sums" not in perfd.log(), perfd.log()
                perfd.ctl("vacuum")
                time.sleep(0.5)
            shutil.move(perfd.state / "sums", history)
            own = cpu_seconds(perfd.process.pid)
            return perfd.home.cpu_seconds() - own, own


def measure_week(seed, history):
    """The window cuts its first hour, and the last half hour has no sums yet, as in a live one."""
    hours = max(round(7 * 24 * min(SCALE, 1)), 8)
    write_changing_hours(seed, history, hours + 1)
    files = sorted(history.iterdir())
    for path in files[-3:]:
        path.unlink()
    del files[-3:]
    workers, own = make_sums(history, hours + 1)
    max((history / "sums").iterdir()).unlink()
    profiled = (hours + 0.5) * HOUR * CPUS
    yield Row("making sums, of the profiled CPU time", 100 * workers / profiled, unit="%")
    yield Row("the same in perfd itself", 100 * own / profiled, unit="%")
    yield Row("their size, beside the snapshots'",
              *(sum(path.stat().st_size for path in paths) / MB
                for paths in ((history / "sums").iterdir(), files)), "MB")

    zstd = cost_of("zstd", "-t", *files)
    window = [history, "--since", f"@{SINCE + HOUR // 2 + 7}"]
    for verb in ("report", "changes"):
        cost = cost_of(BUILD / "perfctl", verb, *window)
        yield Row(f"{verb} of {hours} changing hours, beside zstd -t", cost.seconds, zstd.seconds,
                  "s", at_most=1 / 5 if SCALE >= 1 else None, of_peer=True)
        yield Row("its CPU time, beside zstd -t", cost.cpu_seconds, zstd.cpu_seconds, "s")
        yield Row("its peak memory", cost.peak_bytes / MB, unit="MB")
    found = json.loads(run(BUILD / "perfctl", "changes", *window, "--json").stdout)["changes"]
    assert found and all(change["function"].startswith("burst_") for change in found)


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
        shutil.rmtree(history)
        yield from measure_week(seed, directory / "week")

"""perfctl import on recordings of the mixed load; the peer is perf script."""

import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import perf_data
from harness import BUILD, Cgroup
from loads import MIXED
from meter import MB, SCALE
from table import Row

RUNS = 3


@dataclass(order=True)
class Cost:
    seconds: float
    peak_bytes: int


def record(home, call_graph, frequency, seconds):
    path = home / f"{seconds}.data"
    with Cgroup() as load:
        recorder = subprocess.Popen(
            ["perf", "record", "--quiet", "--no-bpf-event", "-e", "cpu-clock", "-F", str(frequency),
             "--call-graph", call_graph, "-o", path, "--",
             *load.command(*MIXED)],
            env={**os.environ, "HOME": str(home)}, stderr=subprocess.DEVNULL)
        load.wait_for_cpu(seconds)
        load.kill()
        recorder.wait()
    return path


def cost(home, *argv):
    """A process's peak is at least its parent's at the fork, so GNU time starts it, not Python."""
    start = time.monotonic()
    subprocess.run(["/usr/bin/time", "-f", "%M", "-o", home / "peak", *argv], check=True,
                   stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                   env={**os.environ, "HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")})
    return Cost(time.monotonic() - start, int((home / "peak").read_text()) * 1024)


def import_cost(home, path, cold=False):
    if cold:
        shutil.rmtree(home / "cache", ignore_errors=True)
    return cost(home, BUILD / "perfctl", "import", path, "-o", home / "out.perfd.zst")


def compare(name, call_graph, frequency, seconds, times_faster):
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory)
        large = record(home, call_graph, frequency, seconds)
        small = record(home, call_graph, frequency, seconds / 10)
        samples = sum(count for count, _ in perf_data.totals(large).values())
        # Inlined frames would have perf run addr2line, which perfd does only on request.
        peer = min(cost(home, "perf", "script", "--no-inline", "-i", large) for _ in range(RUNS))
        cold = min(import_cost(home, large, cold=True) for _ in range(RUNS))
        warm = min(import_cost(home, large) for _ in range(RUNS))
        import_cost(home, small)
        tenth = import_cost(home, small)

        yield Row(f"import {name}, {samples:,} samples, no indexes yet", cold.seconds, peer.seconds,
                  "s", at_most=1 / times_faster, of_peer=True)
        yield Row("  again", warm.seconds, peer.seconds, "s", at_most=1 / times_faster,
                  of_peer=True)
        yield Row(f"  peak memory, file of {small.stat().st_size / MB:,.0f} MB",
                  tenth.peak_bytes / MB, unit="MB")
        yield Row(f"  peak memory, file of {large.stat().st_size / MB:,.0f} MB",
                  warm.peak_bytes / MB, peer.peak_bytes / MB, "MB")


def measure():
    yield from compare("dwarf", "dwarf,16384", 999, 40 * min(SCALE, 2), 5)
    yield from compare("frame pointer", "fp", 4999, 40 * SCALE, 2)

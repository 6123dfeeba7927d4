"""python3, sqlite3 and a g++ loop together; the peer is perf record plus perf script."""

import time

import meter
from harness import Cgroup, Perfd, share, total, wait_for
from loads import MIXED
from meter import MB, RELEASE, SCALE
from peer import run_perf
from table import Row

WARM_UP_S = 8  # the loop has by then run each of its programs


def reaches_libc_start(stack):
    return any(frame.startswith("__libc_start_") for frame in stack.frames[:3])


def run_perfd(frequency, seconds):
    """From a cold start. Returns readings of the whole run and of its part after the warm-up."""
    with Cgroup() as cgroup, Perfd(cgroup, frequency=frequency) as perfd:
        cgroup.start(*MIXED)
        time.sleep(WARM_UP_S)
        wait_for(lambda: perfd.status()["samples"]["waiting"] == 0, "the indexes")
        cold = meter.read(perfd)
        time.sleep(seconds)
        whole = meter.read(perfd)
        peak = meter.peak_resident_bytes(perfd.process.pid)
        cgroup.kill()
        return whole, whole - cold, peak, perfd.report("--since", "-1d")


def at_default_rate():
    whole, warm, peak, stacks = run_perfd(99, 60 * SCALE)
    perf = run_perf(MIXED, 99, 20 * SCALE)
    yield Row("share of the profiled CPU time, 99 Hz", 100 * warm.cpu_seconds / warm.load_seconds,
              100 * perf.cpu_seconds / perf.load_seconds, "%", at_most=0.1)
    yield Row("CPU time of the cold start", whole.cpu_seconds - warm.cpu_seconds, unit="s")
    yield Row("peak resident memory, 99 Hz", peak / MB, perf.peak_bytes / MB, "MB", at_most=16)
    yield Row("stacks that reach the start, from cold",
              100 * share(stacks, lambda stack: stack.mark != "truncated"), unit="%", at_least=99)
    yield Row("  joined", 100 * share(stacks, lambda stack: stack.mark == "joined"), unit="%")
    yield Row("  with libc's start-up code at the root", 100 * share(stacks, reaches_libc_start),
              100 * share(perf.stacks, reaches_libc_start), "%")
    yield Row("samples against CPU time used", 100 * whole.samples / 99 / whole.load_seconds,
              100 * total(perf.stacks) / 99 / perf.load_seconds, "%", at_least=95, at_most=105)
    yield Row(f"bytes per sample, 99 Hz, file of {whole.samples:,}",
              whole.disk_bytes / whole.samples, perf.file_bytes / total(perf.stacks), "B",
              at_most=10)


def at_high_rate():
    whole, warm, peak, _ = run_perfd(999, 30 * SCALE)
    perf = run_perf(MIXED, 999, min(10 * SCALE, 10))  # it writes 130 MB a second
    yield Row("CPU per sample, 999 Hz", 1e6 * warm.cpu_seconds / warm.samples,
              1e6 * perf.cpu_seconds / total(perf.stacks), "µs", at_most=1 / 10, of_peer=True)
    yield Row("peak resident memory, 999 Hz", peak / MB, perf.peak_bytes / MB, "MB")
    yield Row(f"bytes per sample, 999 Hz, file of {whole.samples:,}",
              whole.disk_bytes / whole.samples, perf.file_bytes / total(perf.stacks), "B",
              at_most=10)


def beside_the_release():
    """Both sample one load at the same time."""
    with Cgroup() as cgroup, Perfd(cgroup) as ours, Perfd(cgroup, build=RELEASE) as theirs:
        both = (ours, theirs)
        cgroup.start(*MIXED)
        time.sleep(WARM_UP_S)
        for perfd in both:
            wait_for(lambda: perfd.status()["samples"]["waiting"] == 0, "the indexes")
        cold = [meter.read(perfd) for perfd in both]
        time.sleep(60 * SCALE)
        warm = [meter.read(perfd) - then for perfd, then in zip(both, cold)]
        peaks = [meter.peak_resident_bytes(perfd.process.pid)
                 + perfd.status()["usage"].get("worker_resident_bytes", 0) for perfd in both]
    yield Row("beside the release: share of the profiled CPU time",
              *(100 * each.cpu_seconds / each.load_seconds for each in warm), "%",
              at_most=1, of_peer=True)
    yield Row("  peak resident memory, with the users' workers", *(peak / MB for peak in peaks),
              "MB", at_most=1, of_peer=True)


def measure():
    if RELEASE:
        yield from beside_the_release()
    yield from at_default_rate()
    yield from at_high_rate()

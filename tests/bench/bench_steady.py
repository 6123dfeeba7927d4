"""perfd with nothing to sample, and then with one steady python3 service, at 99 Hz."""

import time

import meter
from harness import Cgroup, Perfd
from loads import start_python
from meter import MB, SCALE
from table import Row


def idle(perfd):
    pid, seconds = perfd.process.pid, 20 * SCALE
    time.sleep(2)
    wakeups, cpu_seconds = meter.wakeups(pid), perfd.home.cpu_seconds()
    time.sleep(seconds)
    yield Row("idle: wake-ups", (meter.wakeups(pid) - wakeups) / seconds, unit="/s", at_most=1)
    yield Row("idle: CPU", 1e6 * (perfd.home.cpu_seconds() - cpu_seconds) / seconds, unit="µs/s")
    yield Row("idle: peak resident memory", meter.peak_resident_bytes(pid) / MB, unit="MB")


def steady(perfd):
    start_python(perfd.cgroup)
    time.sleep(30 * SCALE)
    first = meter.read(perfd)
    time.sleep(30 * SCALE)
    whole = meter.read(perfd)
    later = whole - first
    yield Row("service: share of its CPU time", 100 * later.cpu_seconds / later.load_seconds,
              unit="%", at_most=0.2)
    yield Row(f"service: bytes per sample, file of {whole.samples:,}",
              whole.disk_bytes / whole.samples, unit="B", at_most=4)
    yield Row("  in its second half", later.disk_bytes / later.samples, unit="B")


def measure():
    with Cgroup() as cgroup, Perfd(cgroup) as perfd:
        yield from idle(perfd)
        yield from steady(perfd)

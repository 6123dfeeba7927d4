"""History's waits: how true they are, and what the looks at threads cost."""

import math
import os
import statistics
import tempfile
import time
from pathlib import Path

from blocking import SOURCE, compile_java, known_waits, start_ready, wait_for_looks, waited
from harness import ROOT, Cgroup, Perfd, compile_program, wait_for
from meter import MB, SCALE
from table import Row

OFF = "Waits.Enabled=no"
FILE_SECONDS = 600  # each file has its tasks and stacks anew


def waits(perfd, *window):
    return perfd.report("--off-cpu", "--weight", *window)


def accuracy(program, java):
    with Cgroup() as cgroup, Perfd(cgroup) as perfd:
        known = known_waits(program, java)
        for command, _ in known.values():
            cgroup.start(*command, 6)
        truth = cgroup.run(program, "alternate", max(60 * SCALE, 10)).stdout.split()
        looks = perfd.status()["waits"]["looks"]
        stacks = waits(perfd)
    for language, (_, frame) in known.items():
        yield Row(f"a 6 s wait in {language}: error", abs(waited(stacks, frame) - 6), unit="s",
                  at_most=1)
    short, long = waited(stacks, "short_wait"), waited(stacks, "long_wait")
    share = int(truth[1]) / (int(truth[1]) + int(truth[3]))
    deviation = (share * (1 - share) / looks) ** 0.5
    yield Row("share of short waits: error, in standard deviations",
              abs(short / (short + long) - share) / deviation, at_most=3)


def ping_pong(program):
    """Its own CPU time, in many short turns with looks and without: the machine's speed drifts."""
    command = ["taskset", "-c", max(os.sched_getaffinity(0)), program, "ping-pong", 10000]
    with Cgroup() as on, Cgroup() as off, Perfd(on), Perfd(off, OFF):
        def cpu_ns(cgroup):
            return int(cgroup.run(*command).stdout.split()[-1])

        def slowdown():
            first, without, last = cpu_ns(on), cpu_ns(off) + cpu_ns(off), cpu_ns(on)
            return 100 * math.log((first + last) / without)
        turns = [slowdown() for _ in range(max(int(120 * SCALE), 10))]
    yield Row("ping-pong: slowed by", statistics.mean(turns), unit="%", at_most=1)
    yield Row("  its standard error", statistics.stdev(turns) / len(turns) ** 0.5, unit="%")


def disk_bytes(perfd):
    return sum(path.stat().st_size for path in perfd.snapshots())


def thousand_threads(program):
    seconds = max(120 * SCALE, 10)
    with Cgroup() as cgroup, Perfd(cgroup) as perfd, Perfd(cgroup, OFF) as without, \
            Cgroup() as idle, Perfd(idle) as of_idle:
        start_ready(cgroup, program, "pool", 900, 100)
        start_ready(idle, program, "pool", 900)
        wait_for_looks(perfd, 3)
        of_idle.ctl("rotate")
        first_bytes = disk_bytes(of_idle)
        used, base = perfd.home.cpu_seconds(), without.home.cpu_seconds()
        time.sleep(seconds)
        used, base = perfd.home.cpu_seconds() - used, without.home.cpu_seconds() - base
        of_idle.ctl("rotate")
        file_bytes = disk_bytes(of_idle) - first_bytes
    yield Row("1,000 threads, 100 of them waking: all of perfd, of a core", 100 * used / seconds,
              unit="%", at_most=0.3)
    yield Row("the same with no looks", 100 * base / seconds, unit="%")
    yield Row("900 idle threads: history a day, with a new file this often",
              file_bytes * 86400 / min(seconds, FILE_SECONDS) / MB, unit="MB", at_most=20)


def many_threads(program):
    """Half of the machine's PIDs, if those are too few."""
    count = min(int(50000 * min(SCALE, 1)), int(Path("/proc/sys/kernel/pid_max").read_text()) // 2)
    seconds = max(30 * SCALE, 10)
    with Cgroup() as cgroup, Perfd(cgroup) as perfd:
        start_ready(cgroup, program, "pool", count)
        wait_for_looks(perfd, 5)
        start, used = time.time(), perfd.home.cpu_seconds()
        time.sleep(seconds)
        used = perfd.home.cpu_seconds() - used
        wait_for(lambda: perfd.status()["waits"]["threads"] > count, "every thread", 300)
        time.sleep(5 + seconds)
        errors = []
        for since in (start, time.time() - seconds):
            stacks = waits(perfd, "--since", f"@{since:.3f}", "--until", f"@{since + seconds:.3f}")
            errors.append(100 * abs(waited(stacks, "pool_member") / count / seconds - 1))
        interval_ns = perfd.status()["waits"]["interval_ns"]
    yield Row(f"{count:,} threads: of a core", 100 * used / seconds, unit="%",
              at_most=10 + os.cpu_count())
    yield Row("their looks come every", interval_ns / 1e9, unit="s")
    yield Row("their weight while looks take a part: error", errors[0], unit="%", at_most=3)
    yield Row("and once all are known", errors[1], unit="%", at_most=3)


def measure():
    with tempfile.TemporaryDirectory() as directory:
        program = compile_program(SOURCE, Path(directory, "blocked"))
        yield from accuracy(program, compile_java(directory))
        yield from ping_pong(compile_program(ROOT / "tests/e2e/programs/waits.c",
                                             Path(directory, "waits")))
        yield from thousand_threads(program)
        yield from many_threads(program)

"""Growth that is blamed on a known leak, and what keeping resident memory in history costs."""

import tempfile
import time
from pathlib import Path

import leaks
from harness import PYTHON, Cgroup, Perfd, compile_program, share, total
from meter import SCALE
from table import Row

ROUNDS = max(int(100 * SCALE), 20)
PROCESSES, CGROUPS = 1000, 100


def blame(name, *command):
    with Cgroup() as cgroup, Perfd(cgroup) as perfd:
        stacks = leaks.capture_growth(perfd, leaks.start(cgroup, *command, ROUNDS))
    yield Row(f"{name}: blamed on the leak", 100 * share(stacks, leaks.is_leak), unit="%",
              at_least=90)
    yield Row(f"{name}: error of the total", 100 * abs(total(stacks) / ROUNDS / leaks.MIB - 1),
              unit="%", at_most=15)


def history():
    seconds = max(60 * SCALE, 10)
    with Cgroup() as cgroup:
        for i in range(CGROUPS):
            cgroup.child(f"{i}.service").run(
                "sh", "-c", "sleep 3600 >/dev/null 2>&1 &" * (PROCESSES // CGROUPS))
        with Perfd(cgroup, "Sampling.Memory=no") as without, Perfd(cgroup) as keeping:
            time.sleep(45)  # for the first round, in which every process is new
            added = without.home.cpu_seconds() - keeping.home.cpu_seconds()
            time.sleep(seconds)
            added += keeping.home.cpu_seconds() - without.home.cpu_seconds()
    yield Row(f"history of {PROCESSES} processes: share of a CPU", 100 * added / seconds, unit="%")


def measure():
    with tempfile.TemporaryDirectory() as directory:
        program = compile_program(leaks.C_SOURCE, Path(directory, "leak"))
        yield from blame("C", program, "churn")
        yield from blame("Python", PYTHON, leaks.PYTHON_SOURCE)
        yield from blame("C, reusing freed pages", program, "churn-one-heap")
    yield from history()

"""Replays of simulated machines, from a pipe; CPU time includes reading it, and the workers.

The usual machine has 256 busy CPUs at 99 Hz, 50,000 threads, 5,000 binaries and 2,000 new
processes a second. Most of this module's time goes to indexing ten times as many binaries.
"""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from meter import MB, SCALE
from simulation import Machine, Simulation
from table import Row

DAY = 24 * 3600
USUAL = Machine(binaries=round(5000 * min(SCALE, 1)))
SERVER = Machine(threads=5000, binaries=50, births_per_second=100)
AXES = {"cpus": "CPUs", "threads": "threads", "births_per_second": "new processes"}


def replay(simulation, machine):
    """With the daemon's table for that many CPUs. It counts only if every stack is whole."""
    table = min(4 + machine.cpus // 2, 1024)
    result = simulation.replay(machine, f"Limits.StackTable={table}M")
    counts = simulation.counts()
    assert counts == (result.generated, 0, 0), (machine, result, counts)
    return result


def growth(name, tenfold, usual):
    yield Row(f"10 times the {name}: CPU time", tenfold.cpu_seconds / usual.cpu_seconds,
              unit="times", at_most=10)
    yield Row("  peak memory", tenfold.peak_bytes / usual.peak_bytes, unit="times", at_most=10)


def steady(simulation, name, machine):
    """The cost of going on, without that of meeting each process and loading its index."""
    short = replay(simulation, machine)
    extra_seconds = max(round(30 * SCALE), 5)
    long = replay(simulation, replace(machine, seconds=machine.seconds + extra_seconds))
    yield Row(f"256 busy CPUs, {name}", (long.cpu_seconds - short.cpu_seconds) / extra_seconds,
              unit="cores", at_most=0.25)
    yield Row("  peak memory", long.peak_bytes / MB, unit="MB")
    return short


def week(simulation):
    """Two CPUs at 1 Hz, a process a second, and a new binary and cgroup every five minutes. The
    stack table is first full on the second day."""
    machine = Machine(cpus=2, threads=200, binaries=20, births_per_second=1, hz=1,
                      seconds=2 * DAY, churn_seconds=300)
    two = replay(simulation, machine)
    yield Row("peak memory in two days of churn", two.peak_bytes / MB, unit="MB")
    seven = replay(simulation, replace(machine, seconds=7 * DAY))
    yield Row("  in a week", seven.peak_bytes / two.peak_bytes, unit="times", at_most=1.1)


def measure():
    with tempfile.TemporaryDirectory() as directory:
        simulation = Simulation(Path(directory))
        cold = replay(simulation, USUAL)
        yield from steady(simulation, "50 binaries", SERVER)
        usual = yield from steady(simulation, "the usual machine", USUAL)
        for axis, name in AXES.items():
            tenfold = replace(USUAL, **{axis: 10 * getattr(USUAL, axis)})
            yield from growth(name, replay(simulation, tenfold), usual)

        lossy = simulation.replay(replace(SERVER, lose_one_in=100))
        counts = simulation.counts()
        yield Row("samples neither stored nor counted as lost",
                  abs(lossy.generated - counts.stored - counts.lost), at_most=0)
        yield from week(simulation)

        shutil.rmtree(simulation.cache)
        tenfold = replay(simulation, replace(USUAL, binaries=10 * USUAL.binaries))
        yield from growth("binaries, none indexed yet", tenfold, cold)

"""Off-CPU captures beside perf's sched_switch samples, and what idle triggers cost."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from harness import ROOT, Cgroup, Perfd, compile_program, total
from meter import SCALE
from table import Row
from varlink_client import Capture

ROUND_TRIPS = 20000
RUNS = 7


def measured(result):
    return {name: int(value) for name, value in map(str.split, result.stdout.splitlines())}


def under_capture(perfd, *command):
    capture = Capture(perfd, off_cpu=True, secs=600)
    truth = measured(perfd.cgroup.run(*command))
    perfd.call("io.perfd.Stop", id=capture.batches[0]["id"])
    return truth, capture.finish().stacks(column=0)


def accuracy(perfd, program):
    truth, stacks = under_capture(perfd, program, "naps", int(500 * SCALE))
    errors = [abs(total(stacks, lambda stack: name in stack.frames) / ns - 1)
              for name, ns in truth.items()]
    yield Row("known sleeps: worst error of a stack", 100 * max(errors), unit="%", at_most=3)


def ping_pong(perfd, program, data):
    """On one CPU, where a switch costs least and so the profiler's part is largest.

    The measure is the program's own CPU time, which leaves out what either profiler's process uses.
    """
    command = ["taskset", "-c", max(os.sched_getaffinity(0)), program, "ping-pong", ROUND_TRIPS]
    perf = ["unshare", "--mount", "sh", "-c",
            'mount -t tracefs none /sys/kernel/tracing 2>/dev/null; exec "$@"', "-",
            "perf", "record", "--quiet", "--no-buildid", "--no-bpf-event",
            "-e", "sched:sched_switch", "--call-graph", "dwarf", "-o", data, "--"]
    runs = []
    with Cgroup() as apart:
        for _ in range(RUNS):
            times = (measured(apart.run(*command)), under_capture(perfd, *command)[0],
                     measured(apart.run(*perf, *command)))
            runs.append([each["cpu"] / ROUND_TRIPS for each in times])
            data.unlink()
            time.sleep(0.5)  # for the programs to be unloaded
    alone, ours, theirs = map(statistics.median, zip(*runs))
    yield Row("ping-pong: a round trip alone", alone / 1000, unit="µs")
    yield Row("ping-pong: slowed by", 100 * (ours / alone - 1), 100 * (theirs / alone - 1),
              unit="%", at_most=0.5, of_peer=True)


def idle_triggers():
    seconds = 20 * SCALE
    with Cgroup() as cgroup:
        config = "".join(f"[Trigger {when}]\nWhen={when}\nCgroup={cgroup.name}\nAbove=90%\n"
                         for when in ("cpu-pressure", "memory-pressure", "io-pressure", "cpu-use"))
        with Perfd(cgroup) as without, Perfd(cgroup, config=config) as watching:
            time.sleep(2)
            added = without.home.cpu_seconds() - watching.home.cpu_seconds()
            time.sleep(seconds)
            added += watching.home.cpu_seconds() - without.home.cpu_seconds()
    yield Row("four idle triggers: share of a CPU", 100 * added / seconds, unit="%", at_most=0.05)


def measure():
    with tempfile.TemporaryDirectory() as directory, Cgroup() as cgroup, Perfd(cgroup) as perfd:
        program = compile_program(ROOT / "tests/e2e/programs/waits.c", Path(directory, "waits"))
        yield from accuracy(perfd, program)
        yield from ping_pong(perfd, program, Path(directory, "perf.data"))
    yield from idle_triggers()

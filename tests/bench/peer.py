"""The peer: `perf record --call-graph dwarf,65528`, then `perf script`."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness import Cgroup, Stack


@dataclass
class PerfRun:
    stacks: list  # one for each sample
    cpu_seconds: float  # of both programs
    load_seconds: float
    peak_bytes: int  # of the larger one
    file_bytes: int


def parse_script(lines):
    """Stacks from `perf script -F comm,ip,sym`."""
    comm, frames = None, []
    for line in lines:
        if line.startswith("\t"):
            frames.append(line.strip().partition(" ")[2])
        elif line.strip():
            comm, frames = line.strip(), []
        else:
            yield Stack(comm, None, frames[::-1], 1)


def peak_bytes(process):
    return os.wait4(process.pid, 0)[2].ru_maxrss * 1024


def run_perf(command, frequency, seconds):
    """Profiles the command, which is killed after that long."""
    with Cgroup() as home, Cgroup() as load, tempfile.TemporaryDirectory() as directory:
        data, text = Path(directory, "perf.data"), Path(directory, "perf.txt")
        record = home.start(
            "perf", "record", "--quiet", "--no-buildid", "--no-bpf-event", "-e", "cpu-clock",
            "-F", frequency, "--call-graph", "dwarf,65528", "-o", data, "--",
            *load.command(*command))
        load.wait_for_cpu(0.01)
        time.sleep(seconds)
        load.kill()
        peak = peak_bytes(record)
        # Inlined frames would have perf run addr2line, which perfd does only on request.
        with open(text, "w") as output:
            script = home.start("perf", "script", "-i", data, "--no-inline", "--max-stack", 2048,
                                "-F", "comm,ip,sym", stdout=output, stderr=subprocess.DEVNULL)
        peak = max(peak, peak_bytes(script))
        with open(text, errors="replace") as lines:
            stacks = list(parse_script(lines))
        assert stacks, "perf gave no samples"
        return PerfRun(stacks, home.cpu_seconds(), load.cpu_seconds(), peak, data.stat().st_size)

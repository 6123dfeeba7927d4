"""What a running perfd has used, read from the kernel rather than from its own account."""

import os
import re
from dataclasses import astuple, dataclass
from pathlib import Path

# BENCH_SCALE=10 makes the runs as long as a whole snapshot; 0.2 is enough while tuning.
SCALE = float(os.environ.get("BENCH_SCALE") or 1)
# The build directory of an earlier release, to measure beside this one.
RELEASE = Path(os.environ["BENCH_RELEASE"]) if os.environ.get("BENCH_RELEASE") else None
MB = 1e6


@dataclass
class Reading:
    cpu_seconds: float  # of perfd and its workers
    load_seconds: float
    samples: int
    disk_bytes: int

    def __sub__(self, earlier):
        return Reading(*(now - then for now, then in zip(astuple(self), astuple(earlier))))


def read(perfd):
    perfd.call("io.perfd.Flush")
    load_seconds = perfd.cgroup.cpu_seconds()
    samples = perfd.call("io.perfd.Status")["parameters"]["samples"]["recorded"]
    return Reading(perfd.home.cpu_seconds(), load_seconds, samples,
                   sum(path.stat().st_size for path in perfd.snapshots()))


def kilobytes(text, key):
    return int(re.search(rf"^{key}:\s+(\d+) kB", text, re.MULTILINE)[1])


def peak_resident_bytes(pid):
    """With the whole of each ring: newer kernels leave those out of a process's resident size."""
    mappings = re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text())
    unseen = sum(kilobytes(mapping, "Size") - kilobytes(mapping, "Rss")
                 for mapping in mappings if "[perf_event]" in mapping)
    return (kilobytes(Path(f"/proc/{pid}/status").read_text(), "VmHWM") + unseen) * 1024


def wakeups(pid):
    """How often any of its threads has got a CPU."""
    return sum(int(path.read_text().split()[2])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))

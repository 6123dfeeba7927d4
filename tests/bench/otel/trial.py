"""Runs in the guest: `trial.py LOAD LEAD ROUNDS [UNIT]` has a load do LEAD rounds and then ROUNDS
more. It prints what those cost the guest, and the memory of the profiler in UNIT, as JSON."""

import json
import re
import sys
import time
from pathlib import Path

UNITS = Path("/sys/fs/cgroup/system.slice")


def number(text, key):
    return int(re.search(rf"^{key}:?\s+(\d+)", text, re.MULTILINE)[1])


def work(load, rounds):
    Path(f"/run/{load}.in").write_text(f"{rounds}\n")
    with open(f"/run/{load}.out") as answers:
        assert answers.readline() == "ready\n"


def busy_seconds():
    """Of the only CPU, with its interrupts. /proc/stat has the same in steps of 10 ms."""
    text = Path("/proc/timer_list").read_text()
    idle_ns = sum(map(int, re.findall(r"\.(?:idle|iowait)_sleeptime\s*: (\d+)", text)))
    return (number(text, "now at") - idle_ns) / 1e9


def cpu_seconds(unit):
    path = UNITS / f"{unit}.service/cpu.stat"
    return number(path.read_text(), "usage_usec") / 1e6 if path.exists() else 0


def read(load, unit):
    return {"busy": busy_seconds() - cpu_seconds("load-receiver"), "own": cpu_seconds(unit),
            "load": cpu_seconds(f"load-{load}")}


def memory(unit):
    """The cgroup is charged for BPF maps, mapped or not, but not for perf's rings."""
    cgroup = UNITS / f"{unit}.service"
    charged = (cgroup / "memory.stat").read_text()
    kernel, resident = number(charged, "kernel") - number(charged, "slab_reclaimable"), 0
    for pid in (cgroup / "cgroup.procs").read_text().split():
        for mapping in re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text()):
            if "[perf_event]" in mapping:
                kernel += 1024 * number(mapping, "Size")
            elif mapping and "anon_inode:bpf-map" not in mapping:
                resident += 1024 * number(mapping, "Rss")
    return {"kernel": kernel, "resident": resident}


def main(load, lead, rounds, unit=None):
    work(load, lead)
    before, since = read(load, unit), time.time()
    work(load, rounds)
    until, after = time.time(), read(load, unit)
    print(json.dumps({"since": since, "until": until, **(memory(unit) if unit else {}),
                      **{key: after[key] - before[key] for key in after}}))


main(*sys.argv[1:])

"""perfd beside the OpenTelemetry eBPF profiler, each sampling the whole of an emulated guest.

BENCH_OTEL names a static build of its ebpf-profiler. The guest has one CPU, whose clock counts
instructions, so the host's other work changes no figure. docs/performance.md has the method.
"""

import base64
import json
import math
import os
import shutil
import sys
from pathlib import Path

import otlp
from harness import PYTHON, ROOT, run
from meter import MB, SCALE
from otel_judge import Judge
from table import Row

sys.path.append(str(ROOT / "tests/vm"))
from image import CHECKOUT, Image, make_filesystem  # noqa: E402
from machine import Guest  # noqa: E402

PEER = os.environ.get("BENCH_OTEL")
QEMU_OPTIONS = ["-smp", "1,maxcpus=1", "-icount", "shift=2"]  # 4 ns an instruction
FREQUENCY = 99
SECONDS = 15 * SCALE  # of the guest's time, for each load under each profiler
WARM_SECONDS = 2
REPORT_SECONDS = 7  # the peer sends its samples every 4 to 6 s
PORT = 4317
SOURCES = f"{CHECKOUT}/tests/bench/otel"
PROGRAMS = f"{CHECKOUT}/build/otel"
LOADS = {
    "native": f"{PROGRAMS}/mails",
    "Python": f"env PYTHONHASHSEED=0 {PYTHON} {SOURCES}/mails.py",
    "Java": f"java -cp {PROGRAMS} Mails",
    "build": f"{SOURCES}/build.sh",
}
# Rounds to warm up, and then to learn their speed. The JVM compiles a method anew at 5,000 calls.
WARM_ROUNDS = {"native": (1, 100), "Python": (10, 30), "Java": (8000, 500), "build": (1, 1)}
BUILD_TOOLS = {"build.sh", "seq", "gcc", "cc1", "as", "collect2", "ld", "sed", "grep", "rm"}


def build_image():
    image = Image()
    image.update_root()
    image.build_checkout()
    programs = image.checkout / "build/otel"
    programs.mkdir(exist_ok=True)
    shutil.copy(PEER, programs / "ebpf-profiler")
    image.chroot(f"gcc -O2 -I. -o {PROGRAMS}/mails {SOURCES}/mails.c")
    run("javac", "--release", 17, "-d", programs, ROOT / "tests/bench/otel/Mails.java")
    make_filesystem(image.checkout.parent, image.source_disk, "2G")
    return image


class Load:
    """One process for all profilers, so that each meets the same compiled code."""

    def __init__(self, guest, name):
        self.guest, self.name = guest, name
        guest.run(f"mkfifo /run/{name}.in /run/{name}.out")
        self.pid = guest.start(
            name, f"sh -c 'exec {LOADS[name]} <>/run/{name}.in 1<>/run/{name}.out'")
        warm_up, timed = WARM_ROUNDS[name]
        self.rate = timed / self._trial(warm_up, timed)["busy"]

    def _rounds(self, seconds):
        return math.ceil(seconds * self.rate)

    def _trial(self, lead, rounds, unit=""):
        return json.loads(self.guest.output(
            f"{PYTHON} -BS {SOURCES}/trial.py {self.name} {lead} {rounds} {unit}", timeout=3600))

    def half_alone(self):
        return self._trial(1, self._rounds(SECONDS / 2))

    def under(self, unit):
        """A profiler first gets to see the load, and all the time that it wants to prepare."""
        for _ in range(2):
            self._trial(0, self._rounds(WARM_SECONDS))
            wait_until_quiet(self.guest, unit)
        if unit == "perfd":  # a lowered rate would flatter it
            self.guest.wait_until(lambda: self.guest.status()["sampling"]["frequency_hz"]
                                  == FREQUENCY, "the whole rate")
        return self._trial(self._rounds(1), 2 * self._rounds(SECONDS / 2), unit)

    def owns(self, sample):
        return sample.thread in BUILD_TOOLS if self.name == "build" else sample.pid == self.pid


def wait_until_quiet(guest, unit):
    guest.run(f"""used() {{ read -r _ now </sys/fs/cgroup/system.slice/{unit}.service/cpu.stat; }}
                  used; while before=$now; sleep 1; used; ((now - before > 50000)); do :; done""",
              timeout=3600)


def perfd_samples(guest, trial):
    report = guest.output(f"perfctl report --format json --since @{trial['since']:.3f} "
                          f"--until @{trial['until']:.3f}")
    for stack in json.loads(report)["stacks"]:
        frames = [otlp.Frame(Path(frame.get("object", "")).name, int(frame.get("offset", "0"), 16),
                             frame["function"], frame.get("file", ""))
                  for frame in stack["frames"] if frame["kind"] != "kernel"]
        task = stack["task"]
        yield from [otlp.Sample(task.get("pid"), task.get("thread") or task.get("comm"),
                                frames)] * stack["samples"]


def under_perfd(guest, loads):
    guest.run("make install")
    guest.configure(f"[Sampling]\nFrequency={FREQUENCY}\n")
    trials = [load.under("perfd") for load in loads]
    for trial in trials:
        trial["samples"] = list(perfd_samples(guest, trial))
    print(guest.output("journalctl -u perfd -p warning -o short-monotonic -q"), flush=True)
    guest.run("systemctl stop perfd.socket perfd")
    return trials


def under_peer(guest, loads):
    guest.run("mkdir -p /run/otlp")
    guest.start("receiver", f"{PYTHON} -BS {SOURCES}/receiver.py {PORT} /run/otlp")
    guest.wait_for(f"grep -q ':{PORT:04X} ' /proc/net/tcp")
    guest.start("peer", f"{PROGRAMS}/ebpf-profiler -collection-agent=127.0.0.1:{PORT} "
                        f"-disable-tls -samples-per-second={FREQUENCY}")
    wait_until_quiet(guest, "load-peer")
    guest.wait_for("test -e /run/otlp/0")
    trials = [load.under("load-peer") for load in loads]
    guest.run(f"sleep {REPORT_SECONDS}; systemctl stop load-peer load-receiver")
    bodies = guest.output("for file in /run/otlp/*; do base64 -w0 $file; echo; done").split()
    samples = [timed for body in bodies for timed in otlp.samples(base64.b64decode(body))]
    for trial in trials:
        trial["samples"] = [sample for time, sample in samples
                            if trial["since"] <= time < trial["until"]]
    return trials


def rows(load, judge, before, after, *trials):
    alone = before["busy"] + after["busy"]

    def row(measure, figure, unit, **target):
        return Row(f"{load.name}: {measure}", *map(figure, trials), unit=unit, **target,
                   of_peer=bool(target))

    def samples(trial):
        return list(filter(load.owns, trial["samples"]))

    yield row("the guest's extra CPU time", lambda t: 100 * (t["busy"] / alone - 1), "%",
              at_most=1 / 2)
    yield row("  in the profiler's processes", lambda t: 100 * t["own"] / alone, "%")
    yield Row(f"{load.name}:   noise: the two halves with no profiler differ by",
              200 * abs(after["busy"] - before["busy"]) / alone, unit="%")
    yield row("memory", lambda t: (t["resident"] + t["kernel"]) / MB, "MB", at_most=1 / 4)
    yield row("  in the kernel, with BPF maps", lambda t: t["kernel"] / MB, "MB")
    yield row("samples, of those due", lambda t: 100 * len(samples(t)) / t["load"] / FREQUENCY, "%")
    # Truer means by more than the noise of a thousand samples.
    yield row("true stacks, of those samples", lambda t: 100 * judge.share(load.name, samples(t)),
              "%", at_least=1.01)


def measure():
    if not PEER:
        print("Skipped: BENCH_OTEL does not name the OpenTelemetry eBPF profiler's binary.")
        return
    image = build_image()
    guest = Guest(image, QEMU_OPTIONS)
    guest.boot()
    try:
        loads = [Load(guest, name) for name in LOADS]
        before = [load.half_alone() for load in loads]
        ours, theirs = under_perfd(guest, loads), under_peer(guest, loads)
        after = [load.half_alone() for load in loads]
    finally:
        guest.cut_power()
    judge = Judge(image.root, image.checkout / "build/otel/mails")
    for trial in ours:
        trial["samples"] = list(map(judge.with_addresses, trial["samples"]))
    for load, *trials in zip(loads, before, after, ours, theirs):
        yield from rows(load, judge, *trials)

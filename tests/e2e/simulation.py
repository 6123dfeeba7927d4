"""Replays a simulated machine: tests/tools/simulate_machine.c, piped into `perfd --replay -`."""

import collections
import json
import subprocess
from dataclasses import astuple, dataclass

from harness import BUILD, ROOT, compile_program, perfctl, run

Counts = collections.namedtuple("Counts", "stored cut lost")


@dataclass(frozen=True)
class Machine:
    """All its CPUs are busy. Stacks are 13 to 44 frames deep, and about 6 KB."""

    cpus: int = 256
    threads: int = 50_000
    binaries: int = 5_000  # each is run by a lasting process, and is sampled
    births_per_second: int = 2_000  # of processes that exec and live for 50 ms
    hz: int = 99
    seconds: int = 5
    churn_seconds: int = 0  # how often new processes turn to a new binary and a new cgroup
    lose_one_in: int = 0  # how often a LOST record stands in a sample's place

    def files(self):
        has_churn = self.churn_seconds and self.births_per_second
        return self.binaries + (1 + self.seconds // self.churn_seconds if has_churn else 0)


@dataclass
class Replay:
    generated: int  # with those that were lost
    lost: int
    cpu_seconds: float  # of perfd and its workers
    peak_bytes: int


class Simulation:
    """Keeps the binaries, their indexes and the latest snapshot in a directory."""

    def __init__(self, directory):
        self.directory = directory.resolve()
        self.snapshot = self.directory / "out.perfd.zst"
        self.cache = self.directory / "cache"
        self.binaries = self.directory / "binaries"
        self.binaries.mkdir()
        self.image = compile_program(
            ROOT / "tests/e2e/programs/call_chains.c", self.binaries / "0.so", "-shared", "-fPIC",
            "-nostdlib", "-fno-stack-protector", "-Wl,-z,noseparate-code,-z,norelro").read_bytes()
        self.copies = 1

    def replay(self, machine, *settings, wrapper=()):
        while self.copies < machine.files():
            (self.binaries / f"{self.copies}.so").write_bytes(self.image)
            self.copies += 1
        usage = self.directory / "usage"
        with subprocess.Popen(
                [BUILD / "tools/simulate_machine", self.binaries, *map(str, astuple(machine))],
                stdout=subprocess.PIPE, stderr=subprocess.PIPE) as source:
            # A process's peak is at least its parent's at the fork, so GNU time starts it.
            run(*wrapper, "/usr/bin/time", "-f", "%U %S %M", "-o", usage, BUILD / "perfd",
                "--replay", "-", "--symfs", "/", "-o", self.snapshot,
                *(f"--set={setting}" for setting in settings),
                stdin=source.stdout, env={"XDG_CACHE_HOME": str(self.cache)}, timeout=3600)
            generated, lost = map(int, source.stderr.read().split())
        user, system, peak_kilobytes = map(float, usage.read_text().split())
        return Replay(generated, lost, user + system, int(peak_kilobytes) * 1024)

    def counts(self):
        """The snapshot's samples, those of them that do not reach _start, and its lost ones."""
        [verdict] = json.loads(perfctl("verify", self.snapshot, "--json").stdout)
        rest = json.loads(perfctl("report", self.snapshot, "--json", "--ignore", "^_start$").stdout)
        return Counts(verdict["samples"], rest["events"][0]["samples"], rest["lost"])

"""Real programs of each runtime, at 99 Hz and once warm; the peer for Ruby is rbspy.

To add a program, append a row to PROGRAMS. RUNTIMES=puma,prometheus runs only those.
"""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

import conda
import meter
import servers
from harness import Cgroup, Perfd, parse_folded, share, total
from meter import SCALE
from table import Row

WARM_SECONDS, SECONDS = 3, max(3, round(30 * SCALE))


@dataclass
class Program:
    start: Callable  # (cgroup, directory); returns work(cpu_seconds), which loads it for that long
    first_frames: list = ()  # a whole stack has one of these, if they are known
    evaluator: str = None  # samples in it are judged, and those with frames of the language
    judges_all: bool = False
    peer: Callable = None  # (cgroup, directory); returns its CPU seconds per sample


def served(start_server):
    def start(cgroup, directory):
        server = start_server(cgroup, directory)
        return lambda seconds: servers.load(server, cgroup, seconds)
    return start


def repeated(cgroup, *argv, env=None):
    """Each run is a new process, so all its code is new to perfd."""
    def work(seconds):
        goal = cgroup.cpu_seconds() + seconds
        while cgroup.cpu_seconds() < goal:
            cgroup.run(*argv, env=env)
    return work


def start_csc(cgroup, directory):
    home, source = conda.fetch("dotnet-sdk=10.0.401") / "lib/dotnet", directory / "Large.cs"
    source.write_text("using System.Linq;\n" + "".join(
        f"class C{n} {{ int F(int[] a) => a.Where(x => x > {n}).Select(x => x * 2).Sum(); }}\n"
        for n in range(3000)))
    [compiler] = home.glob("sdk/*/Roslyn/bincore/csc.dll")
    [libraries] = home.glob("shared/Microsoft.NETCore.App/*")
    return repeated(
        cgroup, home / "dotnet", compiler, "-target:library", f"-out:{directory}/Large.dll", source,
        *(f"-r:{libraries}/System.{name}.dll" for name in ("Private.CoreLib", "Runtime", "Linq")),
        env={"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"})


def start_erlc(cgroup, directory):
    source = directory / "large.erl"
    source.write_text("-module(large). -compile([export_all, nowarn_export_all]).\n" + "".join(
        f"f{n}(#{{a := A}}, [B | C]) when A > {n} -> [X + B || X <- C]; f{n}(_, <<D:{n}>>) -> D.\n"
        for n in range(1500)))
    return repeated(cgroup, "/usr/bin/erlc", "-o", directory, source)


def start_pod2man(cgroup, directory):
    cgroup.start("/usr/bin/pod2man", *[servers.write_pod(directory, 20000), "/dev/null"] * 999)
    return cgroup.wait_for_cpu


def start_prometheus(cgroup, directory):
    address = servers.start_prometheus(cgroup, directory)

    def work(seconds):
        goal = cgroup.cpu_seconds() + seconds
        while cgroup.cpu_seconds() < goal:
            servers.query_prometheus(address)
    return work


def rbspy_seconds_per_sample(cgroup, directory):
    spy, output = conda.fetch("rbspy") / "bin/rbspy", directory / "spy"
    [pid] = cgroup.pids()

    def record(seconds):
        with Cgroup() as home:
            process = home.start(spy, "record", "--silent", "--nonblocking", "--rate", 99,
                                 "--duration", seconds, "--pid", pid, "--format", "collapsed",
                                 "--file", output, "--raw-file", directory / "raw",
                                 stderr=subprocess.DEVNULL)
            while process.poll() is None:
                servers.get(directory / "http")
            lines = "".join(f"ruby;{line}\n" for line in output.read_text().splitlines())
            return home.cpu_seconds(), total(parse_folded(lines))

    # The difference of two runs leaves out its start, as perfd's is left out.
    (start_seconds, start_samples), (seconds, samples) = record(1), record(1 + SECONDS)
    return (seconds - start_seconds) / (samples - start_samples)


PROGRAMS = {
    "gunicorn": Program(served(servers.start_gunicorn), ["<module>_[j]"],
                        "_PyEval_EvalFrameDefault"),
    "prometheus": Program(start_prometheus, ["runtime.goexit", "runtime.mcall", "runtime.morestack",
                                             "runtime.mstart"], judges_all=True),
    "puma": Program(served(servers.start_puma),
                    ["block in spawn_thread_[j]", "block in run_[j]", "<main>_[j]"], "rb_vm_exec",
                    peer=rbspy_seconds_per_sample),
    "php-fpm": Program(served(servers.start_php_fpm), ["{main}_[j]"], "execute_ex"),
    "pod2man": Program(start_pod2man, ["(main)_[j]"], "Perl_runops_standard"),
    "csc": Program(start_csc),
    "erlc": Program(start_erlc),
}


def is_whole(program, stack):
    return (stack.mark is None and "[unknown]_[j]" not in stack.frames
            and (not program.first_frames or {*program.first_frames} & {*stack.frames}))


def measure_program(name, program, cgroup, directory):
    with Perfd(cgroup) as perfd:
        work = program.start(cgroup, directory)
        work(WARM_SECONDS)
        first, since = meter.read(perfd), time.time()
        work(SECONDS)
        used = meter.read(perfd) - first
        stacks = [stack for stack in perfd.report("--since", f"@{since:.0f}")
                  if program.judges_all
                  or any(f == program.evaluator or f.endswith("_[j]") for f in stack.frames)]
    yield Row(f"{name}: whole chains, of {total(stacks):,} samples"
              + ("" if program.judges_all else " in its language"),
              100 * share(stacks, lambda stack: is_whole(program, stack)), unit="%", at_least=99)
    yield Row("  share of its CPU time", 100 * used.cpu_seconds / used.load_seconds, unit="%",
              at_most=0.3)
    if program.peer:
        yield Row("  CPU per sample", 1e6 * used.cpu_seconds / used.samples,
                  1e6 * program.peer(cgroup, directory), "µs", at_most=1 / 10, of_peer=True)


def measure():
    for name in os.environ.get("RUNTIMES", ",".join(PROGRAMS)).split(","):
        with tempfile.TemporaryDirectory() as directory, Cgroup() as cgroup:
            os.chmod(directory, 0o755)
            yield from measure_program(name, PROGRAMS[name], cgroup, Path(directory))

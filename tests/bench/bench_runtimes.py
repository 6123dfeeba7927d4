"""Real programs of each runtime, at 99 Hz and once warm; the peer for Ruby is rbspy."""

import subprocess
import tempfile
import time
from pathlib import Path

import conda
import meter
import servers
from harness import Cgroup, Perfd, parse_folded, share, total
from meter import SCALE
from table import Row

WARM_SECONDS, SECONDS = 3, max(3, round(30 * SCALE))


def warm_rows(name, perfd, work, first_frame, evaluator):
    """`work(seconds)` loads the program. Returns what perfd used."""
    work(WARM_SECONDS)
    first, since = meter.read(perfd), time.time()
    work(SECONDS)
    used = meter.read(perfd) - first
    running = [stack for stack in perfd.report("--since", f"@{since:.0f}")
               if any(frame == evaluator or frame.endswith("_[j]") for frame in stack.frames)]
    yield Row(f"{name}: whole chains, of {total(running):,} samples in the evaluator",
              100 * share(running, lambda s: s.mark is None and set(first_frame) & set(s.frames)),
              unit="%", at_least=99)
    yield Row("  share of its CPU time", 100 * used.cpu_seconds / used.load_seconds, unit="%",
              at_most=0.3)
    return used


def rbspy_seconds_per_sample(cgroup, server, directory):
    spy, output = conda.fetch("rbspy") / "bin/rbspy", directory / "spy"
    [pid] = cgroup.pids()

    def record(seconds):
        with Cgroup() as home:
            process = home.start(spy, "record", "--silent", "--nonblocking", "--rate", 99,
                                 "--duration", seconds, "--pid", pid, "--format", "collapsed",
                                 "--file", output, "--raw-file", directory / "raw",
                                 stderr=subprocess.DEVNULL)
            while process.poll() is None:
                servers.get(server)
            lines = "".join(f"ruby;{line}\n" for line in output.read_text().splitlines())
            return home.cpu_seconds(), total(parse_folded(lines))

    # The difference of two runs leaves out its start, as perfd's is left out.
    (start_seconds, start_samples), (seconds, samples) = record(1), record(1 + SECONDS)
    return (seconds - start_seconds) / (samples - start_samples)


def ruby(directory):
    with Cgroup() as cgroup:
        with Perfd(cgroup) as perfd:
            server = servers.start_puma(cgroup, directory)
            used = yield from warm_rows(
                "puma", perfd, lambda seconds: servers.load(server, cgroup, seconds),
                ["block in spawn_thread_[j]", "block in run_[j]", "<main>_[j]"], "rb_vm_exec")
        yield Row("  CPU per Ruby sample", 1e6 * used.cpu_seconds / used.samples,
                  1e6 * rbspy_seconds_per_sample(cgroup, server, directory), "µs", at_most=1 / 10,
                  of_peer=True)


def php(directory):
    directory.chmod(0o755)
    with Cgroup() as cgroup, Perfd(cgroup) as perfd:
        server = servers.start_php_fpm(cgroup, directory)
        yield from warm_rows("php-fpm", perfd, lambda secs: servers.load(server, cgroup, secs),
                             ["{main}_[j]"], "execute_ex")


def perl(directory):
    with Cgroup() as cgroup, Perfd(cgroup) as perfd:
        cgroup.start("/usr/bin/pod2man", *[servers.write_pod(directory, 20000), "/dev/null"] * 999)
        yield from warm_rows("pod2man", perfd, cgroup.wait_for_cpu, ["(main)_[j]"],
                             "Perl_runops_standard")


def compiler_rows(name, *argv, env=None):
    """Each run is a new process, so all its code is new to perfd."""
    with Cgroup() as cgroup, Perfd(cgroup) as perfd:
        cgroup.run(*argv, env=env)
        perfd.report()
        first, since = meter.read(perfd), time.time()
        while time.time() < since + SECONDS:
            cgroup.run(*argv, env=env)
        used = meter.read(perfd) - first
        running = [stack for stack in perfd.report("--since", f"@{since:.0f}")
                   if any(frame.endswith("_[j]") for frame in stack.frames)]
    yield Row(f"{name}: whole chains, of {total(running):,} samples with generated code",
              100 * share(running, lambda s: s.mark is None and "[unknown]_[j]" not in s.frames),
              unit="%", at_least=99)
    yield Row("  share of its CPU time", 100 * used.cpu_seconds / used.load_seconds, unit="%",
              at_most=0.3)


def dotnet(directory):
    home, source = conda.fetch("dotnet-sdk=10.0.401") / "lib/dotnet", directory / "Large.cs"
    source.write_text("using System.Linq;\n" + "".join(
        f"class C{n} {{ int F(int[] a) => a.Where(x => x > {n}).Select(x => x * 2).Sum(); }}\n"
        for n in range(3000)))
    [compiler] = home.glob("sdk/*/Roslyn/bincore/csc.dll")
    [libraries] = home.glob("shared/Microsoft.NETCore.App/*")
    yield from compiler_rows(
        "csc", home / "dotnet", compiler, "-target:library", f"-out:{directory}/Large.dll", source,
        *(f"-r:{libraries}/System.{name}.dll" for name in ("Private.CoreLib", "Runtime", "Linq")),
        env={"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"})


def beam(directory):
    source = directory / "large.erl"
    source.write_text("-module(large). -compile([export_all, nowarn_export_all]).\n" + "".join(
        f"f{n}(#{{a := A}}, [B | C]) when A > {n} -> [X + B || X <- C]; f{n}(_, <<D:{n}>>) -> D.\n"
        for n in range(1500)))
    yield from compiler_rows("erlc", "/usr/bin/erlc", "-o", directory, source)


def measure():
    for runtime in (dotnet, beam, ruby, php, perl):
        with tempfile.TemporaryDirectory() as directory:
            yield from runtime(Path(directory))

"""The live-stack copy and Python frames; the peers are a sample with no stack, and py-spy."""

import statistics
import tempfile
import time
from pathlib import Path

import conda
import meter
from harness import ROOT, Cgroup, Perfd, compile_program, parse_folded, share, total, wait_for
from loads import MIXED, start_python
from meter import MB, SCALE
from table import Row

NODE_LOAD = """
const orders = Array.from({length: 3000}, (_, i) => ({name: `item-${i}`, price: i * 7919 % 1000}));
const fibonacci = n => n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
for (;;) {
    JSON.parse(JSON.stringify(orders)).sort((a, b) => a.price - b.price);
    fibonacci(25);
}
"""


def stolen_time(directory):
    program = compile_program(ROOT / "tests/bench/stolen_time.c", directory / "stolen_time",
                              f"-I{ROOT}", "-D_GNU_SOURCE")
    with (Cgroup() as bare, Cgroup() as live, Cgroup() as fixed, Perfd(live, frequency=999),
          Perfd(fixed, "Sampling.LiveStack=no", frequency=999)):
        runs = [(bare, "bare"), (live,), (fixed,)]
        rounds = [[int(cgroup.run(program, 0.25, *flags).stdout) / 1000 for cgroup, *flags in runs]
                  for _ in range(max(7, round(25 * SCALE)))]
    # A virtual machine's interrupts change in cost, so each round is compared within itself.
    floor = statistics.median(times[0] for times in rounds)
    with_bpf, without = (floor * statistics.median(times[i] / times[0] for times in rounds)
                         for i in (1, 2))
    yield Row("time taken from the program per sample", with_bpf, floor, "µs", at_most=1.2,
              of_peer=True)
    yield Row("  with the fixed copy", without, floor, "µs")


def complete_stacks():
    with Cgroup() as cgroup, Perfd(cgroup, "Sampling.Join=no") as perfd:
        cgroup.start(*MIXED)
        cgroup.start("node", "-e", NODE_LOAD)
        time.sleep(40 * SCALE)
        wait_for(lambda: perfd.status()["samples"]["waiting"] == 0, "the indexes")
        stacks, usage = perfd.report(), perfd.status()["usage"]
    names = ("python3", "sqlite3", "cc1plus", "node")
    groups = {name: [stack for stack in stacks if stack.comm == name] for name in names}
    groups["cc1plus, until it exits"] = [stack for stack in groups["cc1plus"]
                                         if "do_exit_[k]" not in stack.frames]
    groups["the whole load"] = stacks
    for name, own in groups.items():
        yield Row(f"complete without joining: {name}, of {total(own):,}",
                  100 * share(own, lambda stack: stack.mark is None), unit="%", at_least=99.5)
    yield Row("kernel memory per CPU, 99 Hz", usage["kernel_bytes_per_cpu"] / MB, unit="MB",
              at_most=2)


def python_cost(directory):
    spy, seconds = conda.fetch("py-spy") / "bin/py-spy", max(2, round(20 * SCALE))
    with Cgroup() as cgroup, Cgroup() as home:
        with Perfd(cgroup) as perfd:
            process = start_python(cgroup)
            time.sleep(2)
            first = meter.read(perfd)
            time.sleep(seconds)
            ours = meter.read(perfd) - first
            named = share(perfd.report(), lambda stack: "<module>_[j]" in stack.frames)

        def run_spy(duration):
            before = home.cpu_seconds()
            home.run(spy, "record", "--native", "--rate", 99, "--duration", duration, "--pid",
                     process.pid, "--format", "raw", "--output", directory / "spy",
                     timeout=duration + 120)
            lines = (directory / "spy").read_text().splitlines(keepends=True)
            return (home.cpu_seconds() - before,
                    total(parse_folded("".join(f"python;{line}" for line in lines))))

        # The difference of two runs leaves out its start, as perfd's is left out.
        (start_seconds, start_samples), (cpu_seconds, samples) = run_spy(1), run_spy(1 + seconds)
    yield Row("CPU per Python sample, 99 Hz", 1e6 * ours.cpu_seconds / ours.samples,
              1e6 * (cpu_seconds - start_seconds) / (samples - start_samples), "µs",
              at_most=1 / 3, of_peer=True)
    yield Row("  samples with Python frames", 100 * named, unit="%")


def measure():
    with tempfile.TemporaryDirectory() as directory:
        yield from stolen_time(Path(directory))
        yield from complete_stacks()
        yield from python_cost(Path(directory))

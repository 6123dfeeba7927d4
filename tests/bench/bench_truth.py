"""The truth suite's score: the share of samples with their true, whole stack, beside perf's."""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import ROOT, Cgroup, Perfd, total
from peer import parse_script
from table import Row

sys.path.append(str(ROOT / "tests/truth"))
import judge  # noqa: E402
import trial  # noqa: E402
from cases import CASES, Workshop  # noqa: E402


def perf_stacks(case_run, cgroup, directory):
    """perf watches the running program, and names its frames while it still runs."""
    data = directory / "perf.data"
    with Cgroup() as home:
        home.run("perf", "record", "--quiet", "--no-buildid", "--no-bpf-event", "-e",
                 "cpu-clock:u", "-F", trial.FREQUENCY, "--call-graph", "dwarf,65528", "-o", data,
                 "-p", ",".join(map(str, cgroup.pids())), "--", "sleep", trial.CPU_SECONDS,
                 check=False)
        script = home.run("perf", "script", "-i", data, "--no-inline", "--max-stack", 2048, "-F",
                          "comm,ip,sym", check=False, errors="replace").stdout
    stacks = [stack for stack in parse_script(script.splitlines())
              if stack.comm == (case_run.comm or stack.comm)]
    return [stack._replace(frames=[frame.partition("@@")[0] for frame in stack.frames])
            for stack in stacks]


def lenient(chains):
    """perf has no name for a nameless function, and does not mark generated code."""
    def loosen(word):
        return word + "|[unknown]" if "+" in word else word.replace("_[j]", "*")
    return [" > ".join(map(loosen, chain.split(" > "))) for chain in chains]


def true_share(stacks, chains):
    return 100 * judge.score(stacks, chains).true / max(total(stacks), 1)


def measure():
    ours, theirs, false = [], [], 0
    with Cgroup() as parent, Perfd(parent, frequency=trial.FREQUENCY) as perfd:
        for name, make in CASES.items():
            with tempfile.TemporaryDirectory() as path, parent.child(name) as cgroup:
                directory = Path(path)
                case_run = make(Workshop(directory, shutil.which))
                if case_run.cut == "always":
                    continue
                with trial.running(case_run, cgroup, directory):
                    time.sleep(0.05)
                    stacks, = trial.sample(case_run, cgroup, [perfd])
                    theirs.append(true_share(perf_stacks(case_run, cgroup, directory),
                                             lenient(case_run.chains)))
            ours.append(true_share(stacks, case_run.chains))
            false += judge.score(stacks, case_run.chains).false
    yield Row(f"true stacks, mean of {len(ours)} cases", statistics.mean(ours),
              statistics.mean(theirs), "%", at_least=99)
    yield Row("cases with at least 99% true", sum(score >= 99 for score in ours),
              sum(score >= 99 for score in theirs))
    yield Row("wrong stacks that are not marked", false, at_most=0)

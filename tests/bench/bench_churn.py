"""perfd's CPU time where processes come and go, beside the release in $BENCH_RELEASE."""

import contextlib
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from harness import BUILD, ROOT, Cgroup, Perfd, run, share, wait_for
from meter import RELEASE
from table import Row

COMPILE = (f"for file in {ROOT}/common/query/*.c {ROOT}/common/base/*.c; do "
           f"gcc -O2 -D_GNU_SOURCE -I{ROOT} -c $file -o object; done")
CONFIGURE = """for i in $(seq 120); do
    echo "int main() { return $i - $i; }" > conftest.c; gcc -o conftest conftest.c; ./conftest
    sed s/t/u/ conftest.c | grep -c main; expr $i + 1; rm -f conftest; done"""
NEW = ("for i in $(seq 200); do cp churn new$$.$i; echo $$.$i >> new$$.$i; "
       "./new$$.$i spin 15; {} done")
SHARES = [  # a name, a script, and the target in percent
    ("a compile job", COMPILE, 0.3),
    ("a configure script", CONFIGURE, 1),
    ("/bin/true in a loop", "for i in $(seq 5000); do /bin/true; done", 1),
    ("20,000 short threads", "./churn threads 20000", 1),
    ("new binaries that are deleted", NEW.format("rm new$$.$i;"), 5),
    ("new binaries that are kept", NEW.format(""), 5),
]
CHROMIUM = ("chromium --headless --disable-gpu --no-sandbox --no-first-run --disable-sync "
            "--disable-background-networking --disable-component-update --disable-quic "
            "--user-data-dir=profile --screenshot=page.png 'data:text/html,<h1>perfd</h1>'")
BUILDS = [build for build in (BUILD, RELEASE) if build]


def is_true(stack):
    return stack.mark is None and "main" in stack.frames


def is_quiet(perfd):
    before = perfd.home.cpu_seconds()
    time.sleep(0.1)
    return perfd.home.cpu_seconds() - before < 0.005


def costs(directory, script, runs=2):
    """Each daemon's CPU seconds for the last run, the script's, and each daemon's stacks."""
    with Cgroup() as load, contextlib.ExitStack() as stack:
        daemons = [stack.enter_context(Perfd(load, build=build)) for build in BUILDS]
        cgroups = [perfd.home for perfd in daemons] + [load]
        for _ in range(runs):
            before, started = [cgroup.cpu_seconds() for cgroup in cgroups], time.time()
            load.run("sh", "-ec", script, cwd=directory, timeout=600)
            time.sleep(0.5)
            for perfd in daemons:
                perfd.call("io.perfd.Flush")
                wait_for(lambda: is_quiet(perfd), "the indexes")
        *spent, used = [cgroup.cpu_seconds() - then for cgroup, then in zip(cgroups, before)]
        return spent, used, [perfd.report("--since", f"@{started}") for perfd in daemons]


def slowdowns(directory, script):
    """Of the script's CPU time under each daemon alone, in percent: the median of short turns."""
    with contextlib.ExitStack() as stack:
        loads = [stack.enter_context(Cgroup()) for _ in range(len(BUILDS) + 1)]
        for load, build in zip(loads, BUILDS):
            stack.enter_context(Perfd(load, build=build))

        def turn(load):
            before = load.cpu_seconds()
            load.run("sh", "-ec", script, cwd=directory)
            return load.cpu_seconds() - before
        *watched, alone = zip(*([turn(load) for load in loads] for _ in range(40)))
        return [100 * statistics.median(a / b - 1 for a, b in zip(each, alone)) for each in watched]


def measure():
    with tempfile.TemporaryDirectory() as name:
        run("gcc", "-O1", "-pthread", "-o", Path(name) / "churn",
            ROOT / "tests/e2e/programs/churn.c")
        for title, script, target in SHARES:
            spent, used, reports = costs(name, script)
            yield Row(title, *(100 * each / used for each in spent), unit="%", at_most=target)
            if "new$$" in script:
                yield Row("  their stacks that are true", *(
                    100 * share([stack for stack in stacks if stack.comm.startswith("new")],
                                is_true) for stacks in reports), unit="%", at_least=90)
        yield Row("time taken from /bin/true, with the kernel's records",
                  *slowdowns(name, "for i in $(seq 200); do /bin/true; done"), unit="%")
        for count in (6000, 60000):
            yield Row(f"{count:,} executable mappings",
                      *costs(name, f"./churn mappings {count}")[0], unit="s")
        if shutil.which("chromium"):
            yield Row("chromium from a cold cache", *costs(name, CHROMIUM, runs=1)[0], unit="s",
                      at_most=3)

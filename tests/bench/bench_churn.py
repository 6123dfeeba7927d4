"""perfd's CPU time where processes come and go, beside the release in $BENCH_RELEASE."""

import contextlib
import tempfile
import time
from pathlib import Path

from harness import BUILD, ROOT, Cgroup, Perfd, run
from meter import RELEASE
from table import Row

COMPILE = (f"for file in {ROOT}/common/query/*.c {ROOT}/common/base/*.c; do "
           f"gcc -O2 -D_GNU_SOURCE -I{ROOT} -c $file -o object; done")
CONFIGURE = """for i in $(seq 120); do
    echo "int main() { return $i - $i; }" > conftest.c; gcc -o conftest conftest.c; ./conftest
    sed s/t/u/ conftest.c | grep -c main; expr $i + 1; rm -f conftest; done"""
NEW = "for i in $(seq 200); do cp churn new$$.$i; echo $$.$i >> new$$.$i; ./new$$.$i spin 15; {} done"
SHARES = [  # a name, a script, and the target in percent
    ("a compile job", COMPILE, 0.3),
    ("a configure script", CONFIGURE, 1),
    ("/bin/true in a loop", "for i in $(seq 5000); do /bin/true; done", 1),
    ("20,000 short threads", "./churn threads 20000", 1),
    ("new binaries that are deleted", NEW.format("rm new$$.$i;"), 5),
    ("new binaries that are kept", NEW.format(""), 5),
]


def costs(directory, script):
    """Each daemon's CPU seconds for the second of two runs, and the script's."""
    with Cgroup() as load, contextlib.ExitStack() as stack:
        daemons = [stack.enter_context(Perfd(load, build=build))
                   for build in filter(None, (BUILD, RELEASE))]
        cgroups = [perfd.home for perfd in daemons] + [load]
        for _ in range(2):
            before = [cgroup.cpu_seconds() for cgroup in cgroups]
            load.run("sh", "-ec", script, cwd=directory, timeout=600)
            time.sleep(0.5)
            for perfd in daemons:
                perfd.call("io.perfd.Flush")
        return [cgroup.cpu_seconds() - earlier for cgroup, earlier in zip(cgroups, before)]


def measure():
    with tempfile.TemporaryDirectory() as name:
        run("gcc", "-O1", "-pthread", "-o", Path(name) / "churn",
            ROOT / "tests/e2e/programs/churn.c")
        for title, script, target in SHARES:
            *daemons, load = costs(name, script)
            yield Row(title, *(100 * spent / load for spent in daemons), unit="%", at_most=target)
        for count in (6000, 60000):
            yield Row(f"{count:,} executable mappings",
                      *costs(name, f"./churn mappings {count}")[:-1], unit="s")

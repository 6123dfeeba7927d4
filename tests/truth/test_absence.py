"""What happened while perfd was not looking must not give false names."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from cases import Workshop
from harness import Cgroup, has_chain, share, total, wait_for

BECOMES = """
#include <signal.h>
#include <unistd.h>
static char **next;
static void become(int number) { execv(next[0], next); }
__attribute__((constructor)) static void prepare(int argc, char **argv) {
    next = argv + 1;
    signal(SIGUSR1, become);
}
"""


@pytest.mark.privileged
def test_an_exec_outside_the_cgroup_is_noticed(start_perfd, cgroup, public_directory, tool):
    """Both programs are static and alike, so the old mappings would give whole stacks."""
    shop = Workshop(public_directory, tool)
    (public_directory / "becomes.c").write_text(BECOMES)
    first, second = (shop.build("chain.c", public_directory / "becomes.c", "-static",
                                f"-DENTRY={name}", name=name) for name in ("gone", "back"))
    perfd = start_perfd(frequency=999)
    # The kernel puts one new stack in a hundred near the old one, and perfd cannot tell that.
    for _ in range(3):
        process = cgroup.start(first, second)
        cgroup.wait_for_cpu(0.1)
        with Cgroup() as outside:
            (outside.path / "cgroup.procs").write_text(str(process.pid))
            process.send_signal(signal.SIGUSR1)
            wait_for(lambda: Path(f"/proc/{process.pid}/exe").resolve() == second, "the exec")
            outside.wait_for_cpu(0.02)
            since = time.time()
            (cgroup.path / "cgroup.procs").write_text(str(process.pid))
        cgroup.wait_for_cpu(0.3)
        stacks = perfd.report("--since", f"@{since:.3f}", "--pid", process.pid)
        process.kill()
        if total(stacks, lambda stack: "gone" in stack.frames) == 0:
            break
    assert total(stacks, lambda stack: "gone" in stack.frames) == 0
    assert share(stacks, lambda stack: has_chain(stack, "main", "back")) > 0.9
    assert {stack.comm for stack in stacks if "back" in stack.frames} == {"back"}


@pytest.mark.privileged
@pytest.mark.parametrize("age, name", [(60, "[unknown]_[j]"), (0, "earlier_[j]")])
def test_a_perf_map_must_be_younger_than_a_process_that_predates_perfd(
        start_perfd, cgroup, public_directory, tool, age, name):
    program = Workshop(public_directory, tool).build("jit.c", "-fno-omit-frame-pointer")
    process = cgroup.start(program, "silent", stdout=subprocess.PIPE)
    with process.stdout:
        process.stdout.readline()
    path = Path(f"/tmp/perf-{process.pid}.map")
    try:
        path.write_text("20000000 40 earlier\n")
        os.utime(path, (time.time() - age,) * 2)
        perfd = start_perfd(frequency=999)
        cgroup.wait_for_cpu(0.3)
        assert share(perfd.report(), lambda stack: name in stack.frames) > 0.9
    finally:
        path.unlink()

"""A map's names belong to the code that they describe, whatever happens to the process."""

import os
import platform
import re
import signal
from pathlib import Path

import pytest

from harness import PYTHON, has_chain, parse_folded, perfctl, run, share, total, wait_for

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="generates x86-64 code")
PROGRAM = Path(__file__).parent / "programs/generated.c"


@pytest.fixture(scope="module")
def program(build_program):
    return build_program("generated", PROGRAM, "-O1", "-fno-omit-frame-pointer", "-fno-inline")


def start(cgroup, tmp_path, *argv, uid=0):
    """With a /tmp of its own, which takes its map with it."""
    return cgroup.start("unshare", "--mount", "sh", "-c",
                        'exec 3<"$1" && mount -t tmpfs none /tmp && shift && '
                        f'exec setpriv --reuid {uid} /proc/self/fd/3 "$@"', "sh", *argv,
                        cwd=tmp_path)


@pytest.fixture
def sample(start_perfd, cgroup, tmp_path, program):
    def take(*args):
        perfd = start_perfd(frequency=499)
        cgroup.run(program)
        perfd.report()
        assert start(cgroup, tmp_path, program, *args).wait() == 0
        stacks = [s for s in perfd.report() if s.frames and s.frames[-1].endswith("_[j]")]
        return perfd, stacks
    return take


@pytest.mark.parametrize("how", ["w", "a"])
def test_no_image_gets_the_names_of_another(sample, how):
    _, stacks = sample("exec", how, 0)
    for stack in stacks:
        if image := re.fullmatch(r"image_(\d)", stack.frames[-2]):
            assert stack.frames[-1] in (f"code_of_{image[1]}_[j]", "[unknown]_[j]")
    for n in range(3):
        assert total(stacks, lambda s: has_chain(s, "main", f"image_{n}", f"code_of_{n}_[j]")) > 10


@pytest.mark.parametrize("place", ["memfd", "shared-file", "private-file", "data"])
def test_code_outside_anonymous_memory(sample, place):
    perfd, stacks = sample(place)
    assert share(stacks, lambda s: not s.mark and has_chain(s, "main", "generated_[j]")) > 0.8
    assert "damaged" not in perfd.ctl("doctor", check=False).stdout


def test_dead_lines_do_not_push_out_a_hot_name(sample):
    perfd, stacks = sample("growth")
    after = [stack for stack in stacks if "afterwards" in stack.frames]
    assert share(after, lambda s: s.frames[-1] == "hot_and_old_[j]") > 0.9
    usage = perfd.status()["usage"]
    assert usage["user_workers"] == 1 and 0 < usage["worker_resident_bytes"] < 16 << 20
    assert re.search(r"Workers:? +1 ", perfd.ctl("status").stdout)


def test_a_worker_that_is_killed_costs_names_only_for_a_while(start_perfd, cgroup, tmp_path,
                                                              program):
    perfd = start_perfd()
    start(cgroup, tmp_path, program, "forever")

    def is_named():
        return total(perfd.capture("--secs", 0.3), lambda s: "generated_[j]" in s.frames) > 0
    wait_for(is_named, "names")
    for pid in set(perfd.home.pids()) - {perfd.process.pid}:
        os.kill(pid, signal.SIGKILL)
    wait_for(is_named, "names again")


@pytest.mark.parametrize("runtime", ["generated", "python"])
def test_failed_samples_are_replayed_with_what_their_driver_knew(start_perfd, cgroup, tmp_path,
                                                                 program, runtime):
    perfd = start_perfd("Sampling.MaxFrames=4")
    if runtime == "python":
        cgroup.start(PYTHON, "-c", "def spin():\n while True: pass\nspin()")
    else:
        start(cgroup, tmp_path, program, "forever")
    name = "spin_[j]" if runtime == "python" else "generated_[j]"
    wait_for(lambda: any(name in stack.frames for stack in perfd.report()), "frames")
    perfd.capture("--secs", 0.5, "--keep-failed", tmp_path / "failed")
    cgroup.kill()
    stacks = parse_folded(perfctl("report", tmp_path / "failed", "--format", "folded").stdout)
    assert share(stacks, lambda s: not s.mark and name in s.frames) > 0.9


def test_stacks_are_whole_after_perf_inject(tool, shared, cgroup, tmp_path):
    perf = tool("perf")
    env = {"HOME": str(tmp_path)}
    run(perf, "record", "-k", "mono", "-e", "cpu-clock", "-F", 199, "--call-graph", "dwarf,16384",
        "-o", "raw.data", tool("node"), "--perf-prof", "--no-turbo-inlining",
        "--interpreted-frames-native-stack", shared("cases/inject_jit.js"), cwd=tmp_path, env=env)
    run(perf, "inject", "-j", "-i", "raw.data", "-o", "perf.data", cwd=tmp_path, env=env)
    stacks = parse_folded(perfctl("report", tmp_path / "perf.data", "--format", "folded",
                                  env=env).stdout)
    hot = [stack for stack in stacks if "hotLeaf" in stack.frames[-1]]
    assert share(hot, lambda s: not s.mark and "node::Start" in s.frames
                 and "hotOuter" in s.frames[-2]) > 0.95


def test_more_users_than_workers_all_get_names(start_perfd, cgroup, tmp_path, program):
    perfd = start_perfd(frequency=499)
    pids = [start(cgroup, tmp_path, program, "forever", uid=61000 + n).pid for n in range(10)]
    for pid in pids:
        wait_for(lambda: any("generated_[j]" in s.frames for s in perfd.report("--pid", pid)),
                 "names")
    assert perfd.status()["usage"]["user_workers"] == 8
    assert perfd.stop() == 0

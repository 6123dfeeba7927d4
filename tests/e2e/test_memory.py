"""Resident memory in history, OOM kills, and the stacks of growth."""

import json
import re
import time
from pathlib import Path

import pytest
from pytest import approx

import leaks
from harness import PYTHON, Cgroup, perfctl, share, total, wait_for
from history import chunk, report, write
from leaks import MIB
from scenes import resident


@pytest.fixture(scope="module")
def leak(build_program):
    return build_program("leak", leaks.C_SOURCE)


def levels(perfd, *args):
    found = json.loads(perfd.ctl("report", "--memory", "--json", *args).stdout)
    return {process["pid"]: process for process in found["processes"]}


def wait_for_level(perfd, process, least, *args):
    def find():
        found = levels(perfd, *args).get(process.pid)
        return found if found and found["after"] >= least else None
    return wait_for(find, f"a level of {least} bytes")


def test_history_shows_who_grew_in_a_window(perfd, leak):
    steady = leaks.start(perfd.cgroup.child("steady.service"), leak, "keep", 0)
    leaker = leaks.start(perfd.cgroup.child("leaky.service"), leak, "keep", 40)
    for process in steady, leaker:
        assert wait_for_level(perfd, process, 16 * MIB)["before"] == 0
    perfd.ctl("rotate")
    since = ("--since", f"@{time.time():.3f}")
    leaks.grow(leaker)
    grown = wait_for_level(perfd, leaker, 56 * MIB, *since)
    assert grown["growth"] == approx(40 * MIB, rel=0.05)
    assert grown["anonymous_after"] == approx(56 * MIB, rel=0.05)
    assert max(grown["timeline"]) == grown["peak"] == grown["after"]
    assert (grown["comm"], grown["unit"]) == ("leak", "leaky.service")
    assert levels(perfd, *since)[steady.pid]["growth"] == 0
    assert list(levels(perfd, *since, "--unit", "steady")) == [steady.pid]

    leaker.kill()
    wait_for(lambda: "ended_ns" in levels(perfd, *since)[leaker.pid], "its end")
    text = perfd.ctl("report", "--memory", *since).stdout
    assert re.search(rf"grew most\n.*\n +\+\d\d\.?\d*M .* {leaker.pid}  leak +leaky.service", text)
    assert re.search(rf"█.* leak {leaker.pid}\n", text)
    assert perfd.ctl("report", "--memory", "-f", "html", *since).stdout.startswith("<!")


def test_other_outputs_leave_memory_out(perfd, leak, spinner):
    wait_for_level(perfd, leaks.start(perfd.cgroup, leak), MIB)
    perfd.cgroup.run(spinner, 0.2)
    perfd.stop()
    report = json.loads(perfctl("report", "--json", perfd.state).stdout)
    assert [event["name"] for event in report["events"]] == ["cpu-clock"]
    files = json.loads(perfctl("list", "--json", perfd.state).stdout)
    assert sum(file["samples"] for file in files) == report["events"][0]["samples"]


def test_history_keeps_to_its_cgroups_on_a_busy_host(start_perfd, cgroup, leak):
    hidden = leaks.start(cgroup.child("hidden"), leak)
    sleepers = {cgroup.child(f"{i}.service").start("sleep", 600).pid for i in range(40)}
    with Cgroup() as elsewhere:
        leaks.start(elsewhere, leak)
        perfd = start_perfd(f"Sampling.ExcludeCgroups={cgroup.name}/hidden")
        leaks.grow(hidden)
        wait_for(lambda: sleepers <= set(levels(perfd)), "every process's turn")
        assert {pid: p["growth"] for pid, p in levels(perfd).items()} == dict.fromkeys(sleepers, 0)


def test_processes_that_have_ended_do_not_hide_a_leak(tmp_path):
    jobs = [resident(pid + step, "cc1", pid, mib)
            for pid in range(10, 40) for step, mib in enumerate([0, 90, 0])]
    leaker = [resident(1, "leak", 5, 10), resident(50, "leak", 5, 30)]
    text = report(write(tmp_path / "a.perfd.zst", chunk(0, 60, *jobs, *leaker)), "--memory").stdout
    grown = text.split("grew most")[1].split("Largest")[0]
    assert re.findall(r"\d  (cc1|leak)", grown) == ["cc1"] * 5 + ["leak"]


def test_it_can_be_turned_off(start_perfd, cgroup, leak):
    perfd = start_perfd("Sampling.Memory=no")
    leaks.grow(leaks.start(cgroup, leak, "keep", 20))
    assert "Sampling.Memory was off" in perfd.ctl("report", "--memory").stdout


@pytest.fixture
def limit_memory(cgroup):
    """limit_memory(process, BYTES), with either version of the memory controller."""
    own = re.search(r":memory:(.*)", Path("/proc/self/cgroup").read_text())
    if own:
        directory = Path(f"/sys/fs/cgroup/memory{own[1]}") / cgroup.path.name
        directory.mkdir()
    elif not (cgroup.path / "memory.max").exists():
        pytest.skip("the memory controller is not enabled for new cgroups")

    def limit(process, size):
        if own:
            (directory / "memory.limit_in_bytes").write_text(str(size))
            (directory / "memory.swappiness").write_text("0")
            (directory / "cgroup.procs").write_text(str(process.pid))
        else:
            (cgroup.path / "memory.max").write_text(str(size))
            for swap in cgroup.path.glob("memory.swap.max"):
                swap.write_text("0")
    yield limit
    cgroup.kill()
    if own:
        directory.rmdir()


def test_an_oom_kill_is_kept_and_another_kill_is_not(perfd, leak, limit_memory):
    victim, other = (leaks.start(perfd.cgroup, leak, "keep", 1000) for _ in range(2))
    wait_for_level(perfd, victim, MIB)
    wait_for_level(perfd, other, MIB)
    other.kill()
    limit_memory(victim, 64 * MIB)
    before_ns = time.time_ns() - 10**6
    victim.stdin.write(b"\n")
    assert victim.wait() == -9
    found = levels(perfd)
    assert before_ns <= found[victim.pid]["oom_killed_ns"] <= time.time_ns()
    assert "oom_killed_ns" not in found[other.pid]
    text = perfd.ctl("report", "--memory").stdout
    assert re.search(rf"OOM kills\n.*\n.* {victim.pid}  leak\n", text)


def test_a_leak_in_c_is_blamed_and_churn_is_not(perfd, leak):
    stacks = leaks.capture_growth(perfd, leaks.start(perfd.cgroup, leak, "churn", 20))
    assert total(stacks) == approx(20 * MIB, rel=0.05)
    assert share(stacks, lambda stack: leaks.is_leak(stack) and "main" in stack.frames) > 0.95


def test_a_leak_in_python_has_its_function(perfd):
    process = leaks.start(perfd.cgroup, PYTHON, leaks.PYTHON_SOURCE, 20)
    stacks = leaks.capture_growth(perfd, process)
    assert total(stacks) == approx(20 * MIB, rel=0.1)
    assert share(stacks, leaks.is_leak) > 0.9


def test_a_huge_page_counts_whole(perfd, leak):
    stacks = leaks.capture_growth(perfd, leaks.start(perfd.cgroup, leak, "huge", 20))
    assert total(stacks, leaks.is_leak) == approx(40 * MIB, rel=0.05)


def test_small_pages_that_became_a_huge_one_keep_their_stacks(perfd, leak):
    process = leaks.start(perfd.cgroup, leak, "collapsed", 40)
    stacks = leaks.capture_growth(perfd, process, frequency=1000)
    assert total(stacks, leaks.is_leak) == approx(42 * MIB, rel=0.2)
    assert all(stack.frames for stack in stacks)


def test_faults_that_add_no_memory_are_no_growth(perfd, leak):
    stacks = leaks.capture_growth(perfd, leaks.start(perfd.cgroup, leak, "rewrite", 4))
    assert total(stacks) == approx(4 * MIB, rel=0.1)


def test_the_flag_gives_bytes_for_a_command(perfd):
    def grown_in(seconds):
        program = f"import time; kept = b'x' * (100 << 20); time.sleep({seconds + 1})"
        return total(perfd.capture("--memory", "--weight", "--secs", seconds, "--", PYTHON, "-c",
                                   program))
    # A busy machine needs longer to touch that much.
    assert any(grown_in(seconds) == approx(103 * MIB, rel=0.05) for seconds in (2, 8, 30))


def test_wrong_requests_point_the_way(perfd):
    assert "capture --memory" in perfd.ctl("capture", "-e", "malloc", check=False).stderr
    assert "report --memory" in perfd.ctl("capture", "--memory", "--before", 5, check=False).stderr
    assert "capture --memory" in perfd.ctl("report", "--memory", "-f", "svg", check=False).stderr

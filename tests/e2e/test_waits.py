"""The waits in history, and perfctl stacks, on programs whose waits are known."""

import json
import os
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from pytest import approx

from blocking import SOURCE, compile_java, known_waits, start_ready, wait_for_looks, waited
from harness import NOBODY, PYTHON, Perfd, has_chain, parse_folded, perfctl, total, wait_for
from stand_in import Pyroscope

OFTEN = "Waits.Interval=50ms"


@pytest.fixture(scope="module")
def blocked(build_program):
    return build_program("blocked", SOURCE)


@pytest.fixture(scope="module")
def java(tool, tmp_path_factory):
    tool("/usr/bin/javac")
    return compile_java(tmp_path_factory.mktemp("java"))


def waits(perfd, *args):
    return perfd.report("--off-cpu", "--weight", *args)


def groups(perfd, *args):
    return json.loads(perfd.ctl("stacks", "--json", *args).stdout)["groups"]


def functions(group):
    return [frame["function"] for frame in group["frames"]]


def states(perfd, *args):
    """The states of the threads, by each function of their stacks."""
    return {name: group["state"] for group in groups(perfd, *args) for name in functions(group)}


def test_a_known_wait_is_found_afterwards(perfd, blocked, java):
    known = known_waits(blocked, java)
    for process in [perfd.cgroup.start(*command, 6) for command, _ in known.values()]:
        assert process.wait() == 0
    wait_for_looks(perfd, 1)
    stacks = waits(perfd)
    for _, frame in known.values():
        assert waited(stacks, frame) == approx(6, abs=1.5), frame
    assert all(stack.mark is None for stack in stacks if "known_wait" in stack.frames)
    assert waited(stacks, "known_wait", "[sleep]_[k]") > 4

    wall = perfd.report("--wall", "--weight", "--comm", "blocked")
    assert waited(wall, "known_wait") == approx(waited(stacks, "known_wait"))
    assert waited(wall, "main") - waited(stacks, "main", "known_wait") >= 0.05
    assert not [stack for stack in perfd.report() if stack.frames[-1:] == ["[sleep]_[k]"]]


def test_each_wait_has_its_kind_and_the_text_leads_with_the_lock(start_perfd, blocked):
    perfd = start_perfd(OFTEN)
    pid = start_ready(perfd.cgroup, blocked, "kinds").pid
    expected = {"update_account": "lock", "read_reply": "network", "read_input": "pipe",
                "event_loop": "poll", "run_tool": "child", "pool_member": "condition",
                "descend": "sleep"}
    wait_for(lambda: expected.items() <= states(perfd, "--pid", pid).items(), "the threads")
    wait_for_looks(perfd, 10)
    stacks = waits(perfd, "--pid", pid)
    for name, kind in expected.items():
        assert waited(stacks, name, "[lock]_[k]" if kind == "lock" else f"[idle {kind}]_[k]") > 0

    text = perfd.ctl("report", "--off-cpu").stdout
    leading, idle = text.split("Idle threads")
    assert "estimates" in leading and re.search(r"lock +blocked +update_account\n", leading)
    assert re.search(r"CALLER\n.* condition +blocked +pool_member\n", idle)
    assert not re.search(r"condition +blocked", leading)

    listing = perfd.ctl("stacks", "--pid", pid, "--user").stdout
    assert re.match(rf"blocked \(PID {pid}\): 1 thread, lock for ", listing)
    assert "20 threads, condition for" in listing and listing.count("pool_member") == 1
    assert "[kernel]" not in listing

    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: set(states(perfd, "--pid", pid).values()) == {"stopped"}, "it to stop")


def test_an_idle_thread_costs_no_stack_and_each_window_has_its_part(start_perfd, blocked, tmp_path):
    perfd = start_perfd(OFTEN)
    start_ready(perfd.cgroup, blocked, "pool", 100)
    wait_for(lambda: waited(waits(perfd), "pool_member") > 0, "the first stacks")
    wait_for_looks(perfd)
    before, start = perfd.status(), time.time()
    wait_for_looks(perfd, 8)
    perfd.ctl("rotate")
    wait_for_looks(perfd, 8)
    window = ("--since", f"@{start:.3f}", "--until", f"@{start + 0.5:.3f}")
    assert waited(waits(perfd, *window), "pool_member") == approx(100 * 0.5, rel=0.01)
    after = perfd.status()
    assert after["waits"]["stacks"] == before["waits"]["stacks"]
    assert after["samples"] == before["samples"] and after["stacks"] == before["stacks"]
    assert "No samples" in perfd.ctl("report", *window).stdout

    saved = tmp_path / "waits.perfd.zst"
    perfd.ctl("report", "--off-cpu", *window, "-o", saved)
    again = parse_folded(perfctl("report", saved, "-f", "folded", "--weight").stdout)
    assert waited(again, "pool_member") == approx(100 * 0.5, rel=0.01)
    for name in ("json", "pprof", "html", "svg", "speedscope", "firefox", "perf"):
        for flag in ("--off-cpu", "--wall"):
            perfd.ctl("report", flag, *window, "-f", name, "-o", tmp_path / name)
    assert json.loads((tmp_path / "json").read_text())["events"][0]["weight"] == approx(50.5e9,
                                                                                        rel=0.01)
    diff = perfd.ctl("diff", "--off-cpu", "-f", "folded", "--weight", *window, "--vs", *window[:3],
                     f"@{start + 0.25:.3f}").stdout
    assert re.search(r"pool_member.* \d+ \d+\n", diff)

    earlier = perfd.capture("--off-cpu", "--weight", "--before", 0.3, "--secs", 0.2)
    assert waited(earlier, "pool_member") == approx(100 * 0.5, rel=0.02)

    for flags, expected in (([], False), (["--off-cpu"], True), (["--wall"], True)):
        with Pyroscope() as store:
            perfd.ctl("push", "--pyroscope", store.url, *flags, env={"no_proxy": "*"})
            assert any(p.labels["__name__"] == "perfd_off_cpu" for p in store.profiles) == expected


def test_threads_that_wait_before_perfd_starts_have_kernel_frames(cgroup, blocked):
    """Their stacks do not all fit in the queue, in which they would wait for the symbols."""
    start_ready(cgroup, blocked, "pool", 2000)
    with Perfd(cgroup, "Limits.WaitingSamples=1M") as perfd:
        stacks = wait_for(lambda: waits(perfd), "the first stacks")
    assert not [stack for stack in stacks if any("[kernel]+" in frame for frame in stack.frames)]


def test_short_waits_get_their_shares(start_perfd, blocked):
    perfd = start_perfd("Waits.Interval=10ms", "Limits.CPU=100%")
    looks = perfd.status()["waits"]["looks"]
    truth = dict(map(str.split, perfd.cgroup.run(blocked, "alternate", 2).stdout.splitlines()))
    looks = perfd.status()["waits"]["looks"] - looks
    stacks = waits(perfd)
    for name, ns in truth.items():
        assert waited(stacks, name) == approx(int(ns) / 1e9, abs=5 * 2 * 0.5 / looks**0.5)


def test_past_the_budget_a_random_part_stands_for_all(start_perfd, blocked):
    perfd = start_perfd(OFTEN, "Waits.Stacks=40")
    start_ready(perfd.cgroup, blocked, "pool", 0, 1500)
    wait_for(lambda: waited(waits(perfd), "heartbeat") > 0, "the first stacks")
    before, start = perfd.status()["waits"], time.time()
    wait_for_looks(perfd, 20)
    after, end = perfd.status()["waits"], time.time()
    stacks = waits(perfd, "--since", f"@{start:.3f}", "--until", f"@{end:.3f}")
    assert waited(stacks, "heartbeat") == approx(1500 * (end - start), rel=0.25)
    assert after["partial_looks"] > before["partial_looks"]
    assert after["stacks"] - before["stacks"] < 80 * (after["looks"] - before["looks"])


def test_waiting_for_a_cpu_and_running(start_perfd, spinner):
    perfd = start_perfd(OFTEN)
    cpu = min(os.sched_getaffinity(0))
    for _ in range(3):
        perfd.cgroup.start("taskset", "-c", cpu, spinner)
    wait_for(lambda: waited(waits(perfd, "--column", "runnable"), "inner", "[cpu]_[k]") > 0.3,
             "waits for the CPU")
    wait_for(lambda: [g for g in groups(perfd) if g["state"] == "running"
                      and "inner" in functions(g)], "the stack of a running thread")


def test_excluded_cgroups_and_the_off_switch(cgroup, blocked):
    with Perfd(cgroup, OFTEN, f"Sampling.ExcludeCgroups={cgroup.name}/private") as perfd:
        seen = start_ready(cgroup, blocked, "deep", 100).pid
        start_ready(cgroup.child("private"), blocked, "pool", 3)
        wait_for(lambda: [stack for stack in waits(perfd) if stack.frames.count("descend") == 101
                          and stack.mark is None], "a stack of 100 KB")
        assert waited(waits(perfd), "pool_member") == 0
        assert {group["pid"] for group in groups(perfd)} == {seen}

        perfd.config.write_text("[Waits]\nEnabled=no\n")
        perfd.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "not recorded" in perfd.ctl("status").stdout, "the reload")
        assert not waits(perfd, "--since", f"@{time.time():.3f}", "--until", "+1s")
        assert {group["pid"] for group in groups(perfd)} == {seen}


def test_threads_on_excluded_cpus_are_left_alone(start_perfd, blocked):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    perfd = start_perfd(OFTEN, f"Sampling.ExcludeCPUs={cpus[0]}")
    start_ready(perfd.cgroup, "taskset", "-c", cpus[0], blocked, "pool", 3)
    seen = start_ready(perfd.cgroup, "taskset", "-c", cpus[1], blocked, "deep", 1).pid
    wait_for(lambda: waited(waits(perfd), "descend") > 0, "the other process")
    assert waited(waits(perfd), "pool_member") == 0
    assert {group["pid"] for group in groups(perfd)} == {seen}


def test_excluded_threads_leave_nothing_behind_while_an_interpreter_keeps_waking(cgroup, blocked):
    """The worker reads the interpreter's frames, so the unwinder is busy after every look."""
    def resident_kb():
        """It also has a look's buffer, for a moment."""
        wait_for_looks(perfd)
        status = Path(f"/proc/{perfd.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s+(\d+)", status)[1])

    with Perfd(cgroup, "Waits.Interval=200ms", "Limits.CPU=100%", "Waits.Stacks=10000",
               f"Sampling.ExcludeCgroups={cgroup.name}/private") as perfd:
        start_ready(cgroup.child("private"), blocked, "pool", 0, 3000)
        start_ready(cgroup, PYTHON, "-uc", "import threading, time\n"
                    "def nap():\n    while True: time.sleep(0.15)\n"
                    "for _ in range(8): threading.Thread(target=nap).start()\nprint('ready')")
        wait_for(lambda: waited(waits(perfd), "nap_[j]") > 0, "the interpreter's frames")
        before = max(resident_kb() for _ in range(8))
        wait_for_looks(perfd, 25)
        assert min(resident_kb() for _ in range(5)) - before < 2000


def test_status_says_what_the_kernel_lacks_and_the_rest_works(cgroup, spinner):
    perfd = Perfd(cgroup)
    perfd.argv = ["setpriv", "--bounding-set", "-bpf,-sys_admin", *perfd.argv]
    with perfd:
        cgroup.run(spinner, 0.2)
        wait_for(lambda: re.search(r"Waits +not recorded.*5\.18.*CAP_BPF",
                                   perfd.ctl("status").stdout), "the first look")
        assert total(perfd.report(), lambda stack: has_chain(stack, "outer", "inner")) > 5
        refused = perfd.ctl("stacks", check=False)
        assert refused.returncode == 1 and "5.18" in refused.stderr


def test_stacks_has_python_frames_and_the_time_before_perfd(cgroup):
    script = ("import threading\nlock = threading.Lock()\n"
              "def stuck():\n    print('ready', flush=True)\n    with lock, lock: pass\nstuck()")
    started = time.monotonic()
    pid = start_ready(cgroup, PYTHON, "-c", script).pid
    wait_for(lambda: "futex" in Path(f"/proc/{pid}/wchan").read_text(), "the lock")
    blocked_at = time.monotonic()
    with Perfd(cgroup) as perfd:
        asked = time.monotonic()
        group, = groups(perfd, "--pid", pid)
        age = group["threads"][0]["in_state_ns"] / 1e9
        assert asked - blocked_at - 0.05 <= age <= time.monotonic() - started
        assert [(frame["function"], frame["line"]) for frame in group["frames"]
                if frame["kind"] == "interpreted"] == [("stuck", 5), ("<module>", 6)]
        assert (group["state"], group["end"]) == ("lock", "complete")
        assert waited(perfd.capture("--wall", "--weight", "--secs", 0.1), "stuck_[j]") == 0.1


@pytest.mark.parametrize("command", [(PYTHON, "waiters.py"), ("/usr/bin/ruby", "waiters.rb")])
def test_an_interpreters_lock_is_told_from_its_idle_threads(perfd, tool, command):
    tool(command[0])
    perfd.cgroup.start(command[0], SOURCE.parent / command[1])
    expected = {"stuck": "lock", "consumer": "condition", "notified": "condition",
                "joiner": "child"}
    if command[0] == PYTHON:
        expected |= {"limited": "lock", "simple_consumer": "condition"}
    wait_for(lambda: expected.items() <= states(perfd).items(), "the threads", 20)
    found = groups(perfd)
    assert {group["end"] for group in found} == {"complete"}
    pool = [(g["state"], len(g["threads"])) for g in found if "_worker" in functions(g)]
    assert pool == ([("lock", 1), ("condition", 3)] if command[0] == PYTHON else [])


def test_a_capture_has_the_python_frames_of_a_long_wait(perfd, blocked):
    command, frame = known_waits(blocked, None)["Python"]
    wait_for(lambda: waited(perfd.capture("--off-cpu", "--weight", "--", *command, 0.6), frame)
             >= 0.6, "a capture that was in time", 20)


def test_a_java_deadlock(start_perfd, java):
    perfd = start_perfd(OFTEN)
    perfd.cgroup.start(*java)
    expected = {"Blocked.pay": "lock", "Blocked.refund": "lock", "Blocked.main": "child",
                "Blocked.awaitShutdown": "condition"}
    wait_for(lambda: expected.items() <= states(perfd).items(), "the deadlock")
    wait_for(lambda: re.search(r"lock +java +Blocked.transfer\n(.|\n)*Idle threads",
                               perfd.ctl("report", "--off-cpu").stdout), "it in history")
    # The JVM wakes such a thread at least once a second, to try again.
    wait_for(lambda: [group["threads"][0]["in_state_ns"] > 1.5e9 for group in groups(perfd)
                      if "Blocked.transfer" in functions(group)] == [True, True], "its length")


def test_a_trigger_fires_on_blocked_threads_and_keeps_their_waits(start_perfd, blocked):
    section = "When=blocked\nKind=Lock\nFor=1s\nAfter=300ms\nThreads="
    perfd = start_perfd(OFTEN, config=f"[Trigger two]\n{section}2\n[Trigger three]\n{section}3\n"
                                      "[Trigger typo]\nWhen=blocked\nKind=locks\n")
    for _ in range(2):
        start_ready(perfd.cgroup, blocked, "kinds")
    path = wait_for(lambda: re.search(r"two fired: 2 threads .* report (\S+)", perfd.log()),
                    "the trigger")[1]
    triggers = {trigger["name"]: trigger for trigger in perfd.status()["triggers"]}
    assert re.search(r"three +blocked .* 3\.0 threads +\d\.\d threads", perfd.ctl("trigger").stdout)
    assert triggers["three"]["fired"] == 0 and "disk, lock" in triggers["typo"]["refused"]
    end = json.loads(perfctl("list", path, "--json").stdout)[0]["until_ns"] / 1e9
    last = perfctl("report", path, "--off-cpu", "-f", "folded", "--weight", "--since",
                   f"@{end - 0.8:.3f}").stdout
    assert waited(parse_folded(last), "update_account") == approx(2 * 0.8, rel=0.05)
    assert "update_account" not in perfctl("report", path, "-f", "folded", "--since",
                                           f"@{end - 0.8:.3f}").stdout


def test_a_capture_can_take_its_waits_from_the_looks(start_perfd, blocked):
    perfd = start_perfd(OFTEN)
    start_ready(perfd.cgroup, blocked, "pool", 3)
    wait_for(lambda: len({s["task"] for s in perfd.call(
        "io.perfd.Capture", off_cpu=True, from_looks=True, secs=0.05)["parameters"]["samples"]
        if s["values"][:2] == [5e7, 5e7]}) == 4, "each thread's wait")


@pytest.fixture
def postgres(cgroup, tool):
    """Gives the command of a client of a server in the cgroup, which has only a Unix socket."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path("/usr/lib/postgresql"))
    tool(programs / "initdb")
    directory = Path(tempfile.mkdtemp(prefix="perfd-test-"))
    os.chown(directory, NOBODY, NOBODY)
    user = ["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]
    cgroup.run(*user, programs / "initdb", "--no-sync", directory / "data", cwd=directory)
    cgroup.start(*user, programs / "postgres", "-D", directory / "data", "-k", directory,
                 "-c", "listen_addresses=", "-c", "fsync=off", cwd=directory,
                 stderr=subprocess.DEVNULL)
    client = [programs / "psql", "-Xq", "-h", directory, "-U", pwd.getpwuid(NOBODY).pw_name,
              "postgres"]
    wait_for(lambda: cgroup.run(*client, "-c", "CREATE TABLE accounts ()", check=False).returncode
             == 0, "PostgreSQL")
    yield client
    cgroup.kill()
    shutil.rmtree(directory)


def test_a_locked_table_is_not_an_idle_server(postgres, start_perfd):
    perfd = start_perfd(OFTEN)
    holder = perfd.cgroup.start(*postgres, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    print("BEGIN; LOCK TABLE accounts;\n\\echo locked", file=holder.stdin, flush=True)
    assert holder.stdout.readline() == "locked\n"
    readers = [perfd.cgroup.start(*postgres, "-c", "SELECT * FROM accounts") for _ in range(4)]
    wait_for(lambda: waited(waits(perfd), "ProcSleep", "[lock]_[k]") > 3, "the readers to wait")
    holder.communicate("COMMIT;\n")
    assert [reader.wait() for reader in readers] == [0] * 4

    text = perfd.ctl("report", "--off-cpu", "--comm", "postgres", "--rows", "all").stdout
    leading, idle = text.split("Idle threads")
    assert re.search(r"lock +postgres +.*LockRelationOid > LockAcquireExtended", leading)
    assert re.search(r"poll +postgres +secure_read > WaitEventSetWait", text)
    assert re.search(r"poll +postgres +CheckpointerMain > WaitLatch > WaitEventSetWait", idle)

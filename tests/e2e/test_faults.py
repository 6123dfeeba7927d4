"""Faults that need no guest: kill -9, treacherous binaries, and workers that fail."""

import contextlib
import errno
import itertools
import json
import os
import random
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BUILD, NOBODY, ROOT, Perfd, has_chain, perfctl, run, share, total, wait_for

DAEMONS, KILLS_EACH = 4, 50
HZ = 499


def is_spinning(stack):
    return stack.mark is None and has_chain(stack, "main", "outer", "inner")


def samples_on_disk(daemon):
    """Every file must be good."""
    if not daemon.snapshots():
        return 0
    verdicts = json.loads(perfctl("verify", "--format", "json", *daemon.snapshots()).stdout)
    return sum(verdict["samples"] for verdict in verdicts)


def count_of(daemon, kind):
    return daemon.call("io.perfd.Status")["parameters"]["samples"][kind]


def keep_writing(daemon, rng):
    """Flushes and rotates until the daemon dies. Returns how many samples it said were written."""
    written = 0
    with contextlib.suppress(OSError):
        while True:
            daemon.call(rng.choice(["io.perfd.Flush", "io.perfd.Rotate"]))
            written = count_of(daemon, "written")
    return written


def live_and_die(daemon, rng):
    if rng.random() < 0.2:  # while it starts
        daemon.process = daemon.home.start(*daemon.argv)
    else:
        daemon.start()
        if rng.random() < 0.75:  # or else in its first write, or while it loads indexes
            wait_for(lambda: count_of(daemon, "recorded"), "a sample")
    killer = threading.Timer(rng.uniform(0, 0.05), daemon.process.kill)
    killer.start()
    written = keep_writing(daemon, rng)
    killer.join()
    assert daemon.process.wait() == -signal.SIGKILL, daemon.log()
    return written


def survive_kills(cgroup, seed):
    rng = random.Random(seed)
    with contextlib.closing(Perfd(cgroup, "Limits.StackTable=16K", frequency=HZ)) as daemon:
        stored = 0
        for _ in range(KILLS_EACH):
            promised = stored + live_and_die(daemon, rng)
            stored = samples_on_disk(daemon)
            assert stored >= promised
        daemon.start()
        cgroup.wait_for_cpu(0.2)
        stacks = daemon.report("--since", "-1h")
        assert total(stacks) > stored
        return stored
        assert total(stacks, is_spinning) > 0
        wait_for(lambda: daemon.home.pids() == [daemon.process.pid], "the workers to end")


def test_kill_9_at_200_moments_spoils_no_file_and_loses_under_ten_seconds(perfd, cgroup, spinner):
    cgroup.start(spinner)
    started = time.monotonic()
    with ThreadPoolExecutor(DAEMONS) as pool:
        assert any(list(pool.map(lambda seed: survive_kills(cgroup, seed), range(DAEMONS))))

    # Nobody has asked this one to flush.
    time.sleep(max(0, started + 12 - time.monotonic()))
    killed = time.time()
    perfd.stop(signal.SIGKILL)
    assert samples_on_disk(perfd) > 0
    since = f"@{killed - 10:.3f}"
    assert perfctl("report", perfd.state, "--format", "folded", "--since", since).stdout


def test_a_kill_before_a_files_first_write_leaves_no_bad_snapshot(cgroup, spinner, build_program):
    trap = build_program("trap.so", """
        #include <signal.h>
        #include <sys/stat.h>
        int flock(int fd, int how) {
            struct stat st;
            return fstat(fd, &st) == 0 && S_ISREG(st.st_mode) && !st.st_size ? raise(SIGKILL) : 0;
        }""", "-shared", "-fPIC")
    with Perfd(cgroup, env={"LD_PRELOAD": str(trap)}) as daemon:
        cgroup.run(spinner, 0.1)
        daemon.ctl("rotate", check=False)
        assert daemon.process.wait(60) == -signal.SIGKILL
        assert samples_on_disk(daemon) == 0
        daemon.env = None
        daemon.start()
        cgroup.run(spinner, 0.1)
        assert total(daemon.report()) == samples_on_disk(daemon) > 0
        files = sorted(path for path in daemon.state.iterdir() if path.is_file())
        assert files == [daemon.state / ".absences", *daemon.snapshots()]


@pytest.fixture
def victim(spinner, tmp_path):
    """A copy of the spinner, of a size of its own."""
    path = tmp_path / "victim"
    path.write_bytes(spinner.read_bytes() + bytes(12345))
    path.chmod(0o755)
    return path


def problem_of(daemon, path):
    return {binary["path"]: binary.get("problem")
            for binary in daemon.status()["binaries"]}[str(path)]


def assert_only_the_victim_suffers(daemon, spinner):
    daemon.cgroup.run(spinner, 0.3)
    assert share(daemon.report("--comm", "spinner"), is_spinning) > 0.9
    stacks = daemon.report("--comm", "victim")
    # Of its few samples some are in the dynamic linker, and whole.
    assert share(stacks, lambda stack: stack.mark == "truncated") > 0.6
    assert not total(stacks, lambda stack: "inner" in stack.frames)
    daemon.cgroup.assert_used(total(daemon.report()) / HZ, 0.15)


def put_fifo(path):
    path.unlink()
    os.mkfifo(path)


def assert_nobody_reads(fifo):
    with pytest.raises(OSError) as refusal:
        os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
    assert refusal.value.errno == errno.ENXIO


def test_a_fifo_in_the_place_of_a_binary_that_has_exited(start_perfd, cgroup, spinner, victim):
    daemon = start_perfd(frequency=HZ)
    daemon.process.send_signal(signal.SIGSTOP)
    cgroup.run(victim, 0.05)
    put_fifo(victim)  # which may well get the same inode number
    daemon.process.send_signal(signal.SIGCONT)
    daemon.call("io.perfd.Flush")
    assert problem_of(daemon, victim)
    assert_only_the_victim_suffers(daemon, spinner)
    assert_nobody_reads(victim)


def test_fifos_in_the_place_of_a_running_binary_and_of_its_debug_file(start_perfd, cgroup, victim):
    debug = victim.with_suffix(".debug")
    run("objcopy", "--only-keep-debug", victim, debug)
    run("objcopy", f"--add-gnu-debuglink={debug}", victim)
    cgroup.start(victim)
    put_fifo(victim)
    put_fifo(debug)
    daemon = start_perfd()
    cgroup.wait_for_cpu(0.5)
    assert share(daemon.report(), is_spinning) > 0.9
    assert_nobody_reads(victim)
    assert_nobody_reads(debug)


@contextlib.contextmanager
def perfd_with_worker(cgroup, directory, script, *settings):
    """perfd runs the worker that is beside it: here, a shell script."""
    shutil.copy(BUILD / "perfd", directory)
    worker = directory / "perfd-worker"
    worker.write_text(f"#!/bin/sh\n{script}\n")
    worker.chmod(0o755)
    daemon = Perfd(cgroup, *settings, frequency=HZ)
    daemon.argv[0] = directory / "perfd"
    with daemon:
        yield daemon


@pytest.fixture
def pausing_worker(victim, build_program, tmp_path):
    """A worker's script, which stops in a file of the victim's size, and its mailbox."""
    pause = build_program("pause.so", ROOT / "tests/e2e/programs/pause_reader.c", "-shared",
                          "-fPIC", "-D_GNU_SOURCE")
    mailbox = tmp_path / "mailbox"
    mailbox.write_bytes(bytes(2))
    return (f"LD_PRELOAD={pause} MAILBOX={mailbox} SIZE={victim.stat().st_size} "
            f'exec {BUILD}/perfd-worker "$@"'), mailbox


def run_copy(cgroup, program, number):
    """Runs a new binary that belongs to nobody."""
    copy = shutil.copy(program, program.with_name(f"copy{number}"))
    os.chown(copy, NOBODY, NOBODY)
    cgroup.run(copy, 0.02)


def test_one_users_slow_binaries_hold_up_nobody_else(cgroup, spinner, victim, pausing_worker):
    with perfd_with_worker(cgroup, victim.parent, pausing_worker[0],
                           "Limits.WorkerTime=10min") as daemon:
        for number in range(10):
            run_copy(cgroup, victim, number)
        wait_for(lambda: len(daemon.home.pids()) >= 5, "four workers")
        cgroup.run(spinner, 0.3)
        assert share(daemon.report("--comm", "spinner"), is_spinning) > 0.9
        assert len(daemon.home.pids()) == 5


def test_workers_keep_to_the_limit_on_cpu_time(cgroup, victim):
    with perfd_with_worker(cgroup, victim.parent, "while :; do :; done", "Limits.CPU=5%",
                           "Limits.WorkerTime=300ms") as daemon:
        numbers = itertools.count()

        def is_refused():
            run_copy(cgroup, victim, next(numbers))
            daemon.call("io.perfd.Flush")
            return any("Limits.CPU" in binary.get("problem", "") and "copy" in binary["path"]
                       for binary in daemon.status()["binaries"])
        wait_for(is_refused, "a refusal")


def test_a_binary_that_shrinks_while_it_is_read(cgroup, spinner, victim, pausing_worker, tmp_path):
    script, mailbox = pausing_worker
    with perfd_with_worker(cgroup, tmp_path, script) as daemon:
        cgroup.run(victim, 0.2)
        wait_for(lambda: mailbox.read_bytes()[0], "the worker to map the binary")
        os.truncate(victim, 100)
        with open(mailbox, "r+b") as answer:
            answer.write(b"\1\1")
        assert_only_the_victim_suffers(daemon, spinner)
        assert "Bus error" in problem_of(daemon, victim)


@pytest.mark.parametrize("script, problem", [
    ("kill -SEGV $$", "Segmentation fault"),
    ("exec /bin/sleep 600", "took more than"),
])
def test_sampling_goes_on_when_every_worker_fails(cgroup, spinner, tmp_path, script, problem):
    with perfd_with_worker(cgroup, tmp_path, script, "Limits.WorkerTime=1s") as daemon:
        cgroup.run(spinner, 1)
        stacks = daemon.report()
        cgroup.assert_used(total(stacks) / HZ, 0.1)
        assert share(stacks, lambda stack: stack.mark == "truncated") > 0.98
        assert share(stacks, lambda stack: stack.frames[-1].startswith("spinner+0x")) > 0.8
        assert problem in problem_of(daemon, spinner)
        wait_for(lambda: daemon.home.pids() == [daemon.process.pid], "the workers to be ended")
        assert daemon.stop() == 0


def test_samples_that_die_unstored_leave_a_gap_and_no_idle_time(cgroup, spinner, tmp_path):
    with perfd_with_worker(cgroup, tmp_path, "exec /bin/sleep 600") as daemon:
        cgroup.start(spinner)
        cgroup.wait_for_cpu(0.1)
        busy_since = time.time()
        wait_for(daemon.snapshots, "a chunk")
        daemon.stop(signal.SIGKILL)
        result = json.loads(perfctl("report", daemon.state, "--json", "--since", f"@{busy_since}",
                                    "--until", "now").stdout)
        assert not result["stacks"] and result["window"]["sampled_ns"] == 0


def test_a_running_program_gets_its_stacks_once_workers_work_again(cgroup, spinner, tmp_path):
    mended = tmp_path / "mended"
    script = f'[ -e {mended} ] && exec {BUILD}/perfd-worker "$@"; kill -KILL $$'
    with perfd_with_worker(cgroup, tmp_path, script) as daemon:
        cgroup.start(spinner)
        cgroup.wait_for_cpu(0.2)
        assert not total(daemon.report(), is_spinning)
        mended.touch()
        wait_for(lambda: total(daemon.capture("--secs", 0.5), is_spinning), "whole stacks")

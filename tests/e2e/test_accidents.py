"""Accidents that must not cost history, and reading it while perfd is in trouble."""

import contextlib
import ctypes
import fcntl
import grp
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from blocking import wait_for_looks
from harness import BUILD, NOBODY, PYTHON, Perfd, perfctl, run, total, wait_for
from history import at, busy, chunk, samples, write
from varlink_client import acting_as

FILES = 20
DAY_S = 86400
READERS, OTHERS = grp.getgrnam("users"), grp.getgrnam("staff")
EVERYTHING = ("--since", at(0))
OLDEST = ("--since", at(0), "--until", at(10))


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """Snapshots of one block and 100 samples each. They were last written a day ago."""
    directory = tmp_path_factory.mktemp("past")
    for number in range(FILES):
        since = 10 * number
        path = write(directory / f"{number:02}.perfd.zst", chunk(
            since, since + 10, samples("main", busy(since, since + 10, 0.1), "past")))
        os.utime(path, (time.time() - DAY_S + since,) * 2)
    return directory


@pytest.fixture
def with_past(cgroup, past):
    """with_past(SETTING...) gives a Perfd that has that history."""
    with contextlib.ExitStack() as cleanup:
        def start(*settings, wrapper=(), **options):
            daemon = cleanup.enter_context(contextlib.closing(Perfd(cgroup, *settings, **options)))
            cleanup.callback(lambda: print(daemon.log()))
            shutil.copytree(past, daemon.state)
            daemon.argv[:0] = [*wrapper, daemon.state] if wrapper else []
            return daemon.start()
        yield start


def past_files(directory):
    return len(list(directory.glob("??.perfd.zst")))


def reload(daemon, text):
    daemon.config.write_text(text)
    daemon.process.send_signal(signal.SIGHUP)


class SmallDisk:
    """A perfd whose state directory is a tmpfs, which is mounted for it alone."""

    def __init__(self, with_past, size, *settings):
        script = (f'cd "$0" && mount -t tmpfs -o size={size} tmpfs "$0" && cp -a . "$0" && '
                  'exec "$@"')
        self.daemon = with_past(*settings, wrapper=("unshare", "--mount", "sh", "-c", script))
        self.state = Path(f"/proc/{self.daemon.process.pid}/root{self.daemon.state}")

    def ctl(self, *args):
        return run("nsenter", "--mount", "--target", self.daemon.process.pid, BUILD / "perfctl",
                   *args, "--socket", self.daemon.socket)

    def fill(self, leave_bytes=0):
        free = shutil.disk_usage(self.state).free
        with open(self.state / "filler", "ab") as filler:
            filler.write(bytes(max(free - leave_bytes, 0)))

    def index_bytes(self):
        return sum(path.stat().st_size for path in (self.state / "indexes").iterdir())


def test_a_disk_that_fills_to_96_percent_costs_only_indexes(with_past, cgroup, spinner):
    disk = SmallDisk(with_past, "20m", "Storage.Reserve=4M")
    cgroup.run(spinner, 0.1)
    disk.ctl("rotate")
    indexes = disk.index_bytes()
    disk.fill(leave_bytes=800_000)
    cgroup.run(spinner, 0.2)
    disk.ctl("rotate")
    assert past_files(disk.state) == FILES and disk.index_bytes() < indexes
    assert "cached indexes" in disk.daemon.log()
    assert disk.daemon.status()["counters"]["lost_store"] == 0
    assert "spinner;" in disk.ctl("report", "--format", "folded").stdout


def test_indexes_do_not_grow_at_the_cost_of_history(with_past, cgroup):
    disk = SmallDisk(with_past, "20m", "Storage.KeepFree=19M", "Storage.Reserve=0")
    cgroup.run(PYTHON, "-c", "sum(range(10**7))")
    assert "PyEval_EvalCode" in disk.ctl("report", "--format", "folded").stdout
    disk.ctl("rotate")
    assert past_files(disk.state) == FILES and shutil.disk_usage(disk.state).free >= 19 << 20


def test_a_disk_that_stays_full_costs_one_file_and_the_rest_is_read(with_past, cgroup, spinner):
    disk = SmallDisk(with_past, "1m", "Storage.IndexCacheSize=0")
    for _ in range(4):
        disk.fill()
        cgroup.run(spinner, 0.05)
        disk.daemon.call("io.perfd.Rotate")
    assert FILES // 2 < past_files(disk.state) < FILES
    assert "because the disk was full" in disk.daemon.log()
    assert "because the disk was full" in disk.ctl("report", *OLDEST).stdout
    disk.fill()
    assert "past;main" in disk.ctl("report", "--format", "folded", *EVERYTHING).stdout

    (disk.state / "filler").unlink()
    cgroup.run(spinner, 0.1)
    assert "spinner;" in disk.ctl("report", "--format", "folded").stdout


@pytest.mark.parametrize("settings, key", [
    (["Storage.KeepFree=1000T", "Storage.Reserve=48K"], "KeepFree"),
    (["Storage.MaxSize=56K"], "MaxSize")])
def test_a_deletion_is_logged_and_reported_with_its_cause(with_past, settings, key):
    daemon = with_past(*settings)
    told = daemon.ctl("report", *OLDEST).stdout
    assert 10 <= past_files(daemon.state) <= 14
    assert f"Storage.{key}" in told and "expired" not in told and "not running" not in told
    assert f"Storage.{key}" in daemon.log()
    assert f"Storage.{key}" in daemon.ctl("report", "--since", at(0), "--until", at(200)).stderr


@pytest.mark.parametrize("age", ["3M", "3month", "1 year"])
def test_months_are_not_minutes(with_past, age):
    daemon = with_past(f"Storage.MaxAge={age}")
    assert daemon.status()["history"]["reach_ns"] > 89 * DAY_S * 10**9
    assert past_files(daemon.state) == FILES


def test_drastic_limits_wait_for_root_also_after_a_restart(with_past):
    daemon = with_past(f"Access.Group={READERS.gr_name}")
    reload(daemon, "[Storage]\nMaxAge=3m\n")
    wait_for(lambda: "perfctl vacuum" in daemon.log(), "the warning")
    daemon.stop()
    daemon.start().call("io.perfd.Flush")
    assert "perfctl vacuum" in daemon.ctl("status").stdout
    with acting_as(NOBODY, READERS.gr_gid):
        assert daemon.call("io.perfd.Vacuum")["error"] == "io.perfd.PermissionDenied"
    assert past_files(daemon.state) == FILES

    daemon.ctl("vacuum")
    assert past_files(daemon.state) == 0
    assert "Storage.MaxAge" in daemon.ctl("report", *OLDEST).stdout


def test_mending_drastic_limits_ends_the_wait(with_past):
    daemon = with_past()
    reload(daemon, "[Storage]\nMaxAge=3m\n")
    wait_for(lambda: "vacuum" in daemon.ctl("status").stdout, "the wait")
    reload(daemon, "[Storage]\nMaxAge=3M\n")
    wait_for(lambda: "vacuum" not in daemon.ctl("status").stdout, "its end")
    daemon.ctl("vacuum")
    assert past_files(daemon.state) == FILES


def test_a_member_cannot_rotate_history_away(with_past):
    daemon = with_past(f"Access.Group={READERS.gr_name}", "Storage.MaxSize=160K")
    with acting_as(NOBODY, READERS.gr_gid):
        errors = [daemon.call("io.perfd.Rotate").get("error") for _ in range(60)]
    assert errors[0] is None and errors[-1] == "io.perfd.Busy"
    assert past_files(daemon.state) == FILES
    assert "error" not in daemon.call("io.perfd.Rotate")


def test_a_member_cannot_take_perfd_past_its_cpu_limit(start_perfd):
    daemon = start_perfd(f"Access.Group={READERS.gr_name}", "Limits.CPU=2%")
    wait_for_looks(daemon, 1)
    used, started = daemon.home.cpu_seconds(), time.monotonic()
    with acting_as(NOBODY, READERS.gr_gid):
        while time.monotonic() < started + 3:
            assert "error" not in daemon.call("io.perfd.Status")
    assert daemon.home.cpu_seconds() - used <= 0.02 * (time.monotonic() - started)


@pytest.mark.parametrize("how", [signal.SIGSTOP, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_silent_perfd_leaves_its_history_readable(with_past, cgroup, spinner, how):
    daemon = with_past()
    cgroup.run(spinner, 0.2)
    daemon.ctl("rotate")
    daemon.process.send_signal(how)
    commands = {("report",): "spinner", ("list",): "00.perfd.zst", ("verify",): "",
                ("diff", *OLDEST, "--vs", "--since", "-1h"): "inner",
                ("capture", "--before", "1h"): "spinner"}
    with ThreadPoolExecutor(len(commands)) as pool:
        results = pool.map(lambda command: daemon.ctl(*command, timeout=15), commands)
    for result, expected in zip(results, commands.values()):
        assert expected in result.stdout and f"snapshots in {daemon.state}" in result.stderr


def test_a_moved_directory_and_deleted_indexes_are_made_again(with_past, cgroup, spinner):
    daemon = with_past()
    daemon.call("io.perfd.Flush")
    moved = daemon.state.rename(daemon.directory / "moved")
    cgroup.run(spinner, 0.2)
    daemon.call("io.perfd.Flush")
    assert "was moved" in daemon.log() and past_files(moved) == FILES
    perfctl("verify", moved)

    shutil.rmtree(daemon.state / "indexes")
    daemon.call("io.perfd.Flush")
    cgroup.run(shutil.copy(spinner, daemon.directory / "fresh"), 0.2)
    assert total(daemon.report("--comm", "fresh"), lambda stack: "inner" in stack.frames) > 5
    wait_for(lambda: list(daemon.state.glob("indexes/*")), "an index in the cache")
    assert daemon.status()["counters"]["lost_store"] == 0


def test_a_change_of_group_reaches_older_files(with_past):
    daemon = with_past(config=f"[Access]\nGroup={READERS.gr_name}\n")

    def belongs_to(group):
        files = [daemon.state, daemon.state / ".absences", *daemon.snapshots()]
        return all(path.stat().st_gid == group.gr_gid and path.stat().st_mode & 0o040
                   for path in files)
    daemon.call("io.perfd.Flush")
    assert belongs_to(READERS)
    reload(daemon, f"[Access]\nGroup={OTHERS.gr_name}\n")
    wait_for(lambda: belongs_to(OTHERS), "the new group")


def disable_events(pid):
    """As a suspend leaves them."""
    pidfd_getfd, perf_event_ioc_disable = 438, 0x2401
    pidfd = os.pidfd_open(pid)
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "perf_event" in os.readlink(path):
                event = ctypes.CDLL(None).syscall(pidfd_getfd, pidfd, int(path.name), 0)
                fcntl.ioctl(event, perf_event_ioc_disable)
                os.close(event)
    os.close(pidfd)


def test_dead_events_are_reopened_and_live_ones_raise_no_alarm(start_perfd, cgroup, spinner):
    dead, live = start_perfd(), start_perfd()
    disable_events(dead.process.pid)
    cgroup.start(spinner)
    cgroup.start("sh", "-c", "while :; do ls /; sleep 0.01; done")
    wait_for(lambda: "Opening the events" in dead.log(), "the events to be opened")
    cgroup.wait_for_cpu(0.5)
    assert total(dead.report("--comm", "spinner")) > 0
    assert "no sample stands for" in dead.ctl("report", "--json").stderr
    wait_for(live.snapshots, "a first check")
    assert live.status()["counters"]["unsampled_ns"] == 0

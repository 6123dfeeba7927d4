"""What goes wrong on a real host. The same perfd process must carry on, and count its losses."""

import time

import pytest

from harness import share, total
from loads import is_true_python_stack

CPU = "/sys/devices/system/cpu/cpu"
DAY_S = 86400
# It goes on filling: ext4 frees blocks that it had reserved, and perfd deletes its indexes.
FILL = """systemd-run -q --unit load-filler sh -c \\
          'while :; do cat /dev/zero >>/var/lib/perfd/filler; sleep 1; done'"""


@pytest.fixture
def survivor(service):
    """The guest, in which systemd must never have had to restart perfd."""
    yield service
    assert service.show("perfd", "NRestarts") == "0"


def assert_sampled(guest, pid):
    stacks = guest.folded(f"capture --pid {pid} --secs 2")
    assert total(stacks) >= 20
    assert share(stacks, is_true_python_stack) >= 0.95


def wait_until_sampled(guest, pid):
    guest.wait_until(lambda: guest.folded(f"capture --pid {pid} --secs 1"), "samples", 30)
    assert_sampled(guest, pid)


def test_a_cpu_that_was_offline_at_the_start(survivor, afterwards):
    afterwards(f"echo 1 >{CPU}1/online")
    survivor.run(f"echo 0 >{CPU}1/online; systemctl restart perfd")
    assert survivor.status()["sampling"]["cpus"] == 1
    survivor.run(f"echo 1 >{CPU}1/online")
    wait_until_sampled(survivor, survivor.start_python(options="-p CPUAffinity=1"))
    assert survivor.status()["sampling"]["cpus"] == 2


def test_a_cpu_that_is_offline_for_an_instant(survivor):
    survivor.run(f"echo 0 >{CPU}1/online; echo 1 >{CPU}1/online")
    wait_until_sampled(survivor, survivor.start_python(options="-p CPUAffinity=1"))


def test_a_cpu_that_is_added_to_the_machine(survivor, afterwards):
    if survivor.image.arch != "amd64":
        pytest.skip("QEMU can add a CPU only to an x86 machine")
    survivor.monitor("device_add qemu64-x86_64-cpu,socket-id=0,core-id=2,thread-id=0")
    afterwards(f"echo 0 >{CPU}2/online")
    survivor.wait_for(f"echo 1 >{CPU}2/online")
    wait_until_sampled(survivor, survivor.start_python(options="-p CPUAffinity=2"))


# Its packets are received in softirqs on CPU 1, which has nothing else to do.
SEND = """python3 -c '
import fcntl, socket, struct
out = socket.socket(type=socket.SOCK_DGRAM)
fcntl.ioctl(out, 0x8914, struct.pack("16sH22x", b"lo", 1))
unread = socket.socket(type=socket.SOCK_DGRAM)
unread.bind(("127.0.0.1", 0))
while True: out.sendto(b"x", unread.getsockname())'"""


def test_softirqs_on_an_idle_cpu_are_sampled_and_its_idle_loop_is_not(survivor, afterwards):
    steering = "/sys/class/net/lo/queues/rx-0/rps_cpus"
    afterwards(f"echo 0 >{steering}")
    survivor.run(f"echo 2 >{steering}")
    survivor.start("send", SEND, "-p CPUAffinity=0")
    survivor.wait_for_indexes()
    stacks = [stack for stack in survivor.folded("capture --cpu 1 --secs 5")
              if stack.comm.startswith("swapper")]
    assert total(stacks, lambda stack: "net_rx_action_[k]" in stack.frames) >= 10
    assert share(stacks, lambda stack: "safe_halt" in stack.frames[-1]) < 0.05


def test_a_moved_state_directory_is_made_again(service, afterwards):
    afterwards("rm -r /var/lib/perfd.moved")
    pid = service.start_python()
    service.run("perfctl rotate; mv /var/lib/perfd /var/lib/perfd.moved")
    service.wait_for("ls /var/lib/perfd/*.perfd.zst")
    assert "was moved" in service.journal()
    service.wait_until(lambda: service.folded(f"report --pid {pid}"), "samples")
    service.run("perfctl verify /var/lib/perfd.moved")


@pytest.mark.parametrize("step_s", [DAY_S, -DAY_S])
def test_samples_keep_the_time_that_the_clock_showed(survivor, afterwards, step_s):
    def run_for_a_while(name):
        start = float(survivor.output("date +%s.%N"))
        pid = survivor.start_python(name)
        end = float(survivor.output(f"sleep 2; systemctl stop load-{name}; date +%s.%N"))
        return pid, f"--since @{start - 0.1:.3f} --until @{end + 0.1:.3f}"

    before = run_for_a_while("before")
    survivor.run(f"date -s '{step_s} seconds'")
    afterwards(f"date -s '{-step_s} seconds'")
    after = run_for_a_while("after")
    everything = f"--since @{time.time() - 3 * DAY_S:.0f} --until @{time.time() + 3 * DAY_S:.0f}"
    for pid, window in (before, after):
        in_window = total(survivor.folded(f"report --pid {pid} {window}"))
        assert in_window == total(survivor.folded(f"report --pid {pid} {everything}")) > 50


def test_throttling_by_the_kernel_is_counted(survivor, afterwards):
    rate = "kernel.perf_event_max_sample_rate"
    afterwards(f"sysctl {rate}={survivor.output(f'sysctl -n {rate}')}")
    survivor.configure("[Sampling]\nFrequency=999\n")
    pid = survivor.start_python()
    survivor.run(f"sysctl {rate}=100")
    assert_sampled(survivor, pid)
    counters = survivor.status()["counters"]
    assert counters["throttles"] + counters["rate_lowered"] > 0


def test_a_watched_cgroup_that_is_removed_and_made_again(survivor):
    survivor.start_python()
    survivor.configure("[Sampling]\nCgroup=/sys/fs/cgroup/system.slice/load-python.service\n")
    survivor.run("sleep 1; systemctl stop load-python")
    survivor.wait_until(lambda: "removed" in survivor.journal(), "a warning", 30)
    assert total(survivor.folded("report")) > 20
    wait_until_sampled(survivor, survivor.start_python())


def test_a_fork_storm_leaves_nothing_behind(survivor):
    pid = survivor.start_python()
    survivor.wait_for_indexes()
    before = survivor.status()
    start, end = survivor.output("""
        date +%s
        for _ in 1 2 3 4; do timeout 12 sh -c 'while :; do ( : ); done' & done
        for _ in 1 2; do timeout 12 sh -c 'while :; do /bin/true; done' & done
        wait; date +%s""", timeout=90).split()
    usual = before["tracking"]["processes"] + 20
    assert survivor.status()["tracking"]["processes"] > usual
    survivor.wait_until(lambda: survivor.status()["tracking"]["processes"] <= usual, "forgetting")
    after = survivor.status()
    assert after["samples"]["lost"] == before["samples"]["lost"]
    assert after["counters"]["lost_records"] == before["counters"]["lost_records"]
    assert after["usage"]["peak_resident_bytes"] < 32e6
    during = f"--since @{start} --until @{end}"
    assert share(survivor.folded(f"report --pid {pid} {during}"), is_true_python_stack) >= 0.99
    in_unit = total(survivor.folded(f"report --comm sh --unit agent {during}"))
    assert in_unit == total(survivor.folded(f"report --comm sh {during}"))
    assert share(survivor.folded(f"report --comm true {during}"), lambda s: s.mark is None) > 0.7
    assert_sampled(survivor, pid)


def test_the_file_limit_is_waited_out_without_spinning(survivor):
    survivor.run("cp /usr/bin/python3 /var/tmp/late")
    survivor.wait_for_indexes()
    perfd = survivor.show("perfd", "MainPID")
    survivor.run(f"prlimit --pid {perfd} --nofile=3:")
    pid = survivor.start_python(program="/var/tmp/late")
    used, load_used = survivor.cpu_seconds("perfd"), survivor.cpu_seconds("load-python")
    assert survivor.run("timeout 10 perfctl status", check=False).returncode != 0
    used = survivor.cpu_seconds("perfd") - used
    assert used < (survivor.cpu_seconds("load-python") - load_used) / 8
    survivor.run(f"prlimit --pid {perfd} --nofile=16384:")
    survivor.wait_until(lambda: any(map(is_true_python_stack,
                                        survivor.folded(f"capture --pid {pid} --secs 2"))),
                        "names for the binary that could not be opened", 60)
    survivor.run("perfctl rotate; perfctl verify")


def test_the_watchdog_is_fed_and_restarts_a_hung_daemon(service):
    service.configure_unit("WatchdogSec=4\nTimeoutAbortSec=2")
    pid = service.show("perfd", "MainPID")
    service.run("sleep 9")
    assert service.show("perfd", "MainPID") == pid
    service.run(f"kill -STOP {pid}")
    service.wait_until(lambda: service.show("perfd", "NRestarts") == "1", "the restart")
    assert_sampled(service, service.start_python())


def test_a_power_cut_loses_at_most_ten_seconds(service):
    service.run("sync")  # the installation must outlast the cut
    pid = service.start_python()
    cut_s = float(service.output("sleep 18; date +%s.%N"))
    service.cut_power()
    service.boot()
    service.run("systemctl start perfd")
    for snapshot in service.output("ls /var/lib/perfd/*.perfd.zst").split():
        service.run(f"perfctl report {snapshot}")
    window = f"--since @{cut_s - 10:.3f} --until @{cut_s:.3f}"
    assert total(service.folded(f"report --pid {pid} {window}"), is_true_python_stack) > 0
    assert_sampled(service, service.start_python())


@pytest.fixture
def small_disk(survivor, afterwards):
    """The state directory is on a file system of its own."""
    survivor.run("""systemctl stop perfd; rm -f /var/lib/perfd/*.perfd.zst
                    mke2fs -qFt ext4 -m 0 -d /var/lib/perfd /var/tmp/disk 128M
                    mount -o loop /var/tmp/disk /var/lib/perfd""")
    afterwards("""fsfreeze -u /var/lib/perfd || true; systemctl stop perfd 'load-*'
                  umount /var/lib/perfd; rm /var/tmp/disk""")
    survivor.configure("[Storage]\nKeepFree=0\n")
    return survivor


@pytest.mark.parametrize("fault, repair, error", [
    (FILL, "systemctl stop load-filler; rm /var/lib/perfd/filler", "No space"),
    ("until perfctl rotate && mount -o remount,ro /var/lib/perfd; do :; done",
     "mount -o remount,rw /var/lib/perfd", "Read-only"),
    ("fsfreeze -f /var/lib/perfd", "fsfreeze -u /var/lib/perfd", None),
], ids=["full", "read-only", "stalled"])
def test_captures_go_on_while_the_disk_is(small_disk, fault, repair, error):
    guest = small_disk
    pid = guest.start_python()
    guest.wait_for_indexes()
    guest.run(f"{fault}; sleep 7")
    assert_sampled(guest, pid)
    if error:
        guest.wait_until(lambda: error in guest.status()["history"].get("error", ""), error)
        assert guest.status()["counters"]["lost_store"] > 0
    # On a stalled disk the first new binary holds one thread, in its write to the cache.
    guest.run("""for n in 1 2 3 4 5; do cp /bin/sleep /var/tmp/$n; /var/tmp/$n 0.5; done
                 rm /var/tmp/[1-5]; cp /usr/bin/python3 /var/tmp/new""")
    assert_sampled(guest, guest.start_python("new", program="/var/tmp/new"))

    guest.run(f"{repair}; sleep 2")
    assert total(guest.folded(f"report --pid {pid} --since -2s"), is_true_python_stack) > 0
    assert not guest.status()["history"].get("error")
    guest.run("perfctl verify")


def test_a_mount_is_free_soon_after_its_last_process(survivor, afterwards):
    survivor.run("""truncate -s 32M /var/tmp/disk; mke2fs -qFt ext4 /var/tmp/disk
                    mount -o loop /var/tmp/disk /mnt; cp /usr/bin/python3 /mnt/python3""")
    afterwards("systemctl stop load-python; umount /mnt; rm /var/tmp/disk")
    assert_sampled(survivor, survivor.start_python(program="/mnt/python3"))
    survivor.run("systemctl stop load-python")
    survivor.wait_for("umount /mnt", timeout=10)
    survivor.wait_for('test -z "$(losetup -j /var/tmp/disk)"', timeout=10)


def test_a_binary_on_a_hung_mount_costs_only_its_own_names(native, survivor, afterwards):
    survivor.run("systemctl stop perfd; install -D /usr/bin/python3 /srv/real/python3")
    server = survivor.start("fuse", "bindfs -f -o attr_timeout=0,entry_timeout=0 /srv/real /mnt")
    afterwards(f"kill -CONT {server}; systemctl stop load-hung; umount /mnt")
    survivor.wait_for("test -e /mnt/python3")
    hung = survivor.start_python("hung", program="/mnt/python3")
    survivor.run(f"sleep 1; kill -STOP {server}; systemctl start perfd")
    assert_sampled(survivor, survivor.start_python())
    assert total(survivor.folded(f"capture --pid {hung} --secs 2")) >= 20
    survivor.run("timeout 45 systemctl stop perfd")

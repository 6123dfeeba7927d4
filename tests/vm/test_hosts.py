"""Hosts unlike the usual one: the rows of the table in docs/install.md."""

import pytest

from harness import share, total
from loads import is_true_python_stack


@pytest.fixture
def boot_with(service):
    """boot_with(KERNEL_ARGUMENTS) gives the guest, with perfd started."""
    def boot(arguments):
        service.reboot(arguments)
        service.run("systemctl start perfd")
        return service
    yield boot
    service.reboot()


def assert_python_is_profiled(guest):
    pid = guest.start_python()
    stacks = guest.folded(f"capture --pid {pid} --secs 3")
    assert share(stacks, is_true_python_stack) >= 0.98


@pytest.mark.parametrize("alone", [0, 1], ids=["beside v2", "alone"])
def test_cgroup_v1(boot_with, alone):
    guest = boot_with("systemd.unified_cgroup_hierarchy=0 "
                      f"systemd.legacy_systemd_cgroup_controller={alone}")
    assert_python_is_profiled(guest)
    for command in ("perfctl capture --unit load-python.service --secs 1",
                    "perfd --socket /run/s --state-dir /run/d --cgroup /sys/fs/cgroup/perf_event"):
        refused = guest.run(command, check=False, timeout=20)
        assert refused.returncode == 1 and "cgroup2" in refused.stderr, refused
    refused = guest.run("perfd --socket /run/s --state-dir /run/d "
                        "--set Sampling.ExcludeCgroups=/user.slice", check=False, timeout=20)
    assert refused.returncode == 1 and "ExcludeCgroups" in refused.stderr, refused


def test_isolated_cpus_are_left_alone_until_asked_for(boot_with):
    guest = boot_with("isolcpus=1")
    pid = guest.start_python(options="-p CPUAffinity=1")
    assert guest.status()["sampling"]["cpus"] == 1
    assert not guest.folded(f"capture --pid {pid} --secs 1")
    guest.configure("[Sampling]\nIsolatedCPUs=yes\n")
    assert total(guest.folded(f"capture --pid {pid} --secs 1")) > 0


def test_a_kernel_without_btf(service):
    service.configure_unit("InaccessiblePaths=/sys/kernel/btf")
    assert_python_is_profiled(service)
    copy = service.status()["stack_copy"]
    assert copy["path"] == "fixed" and "BTF" in copy["reason"]


def test_a_pid_namespace_is_refused_by_name(service):
    refused = service.run("unshare --pid --fork --mount-proc --kill-child "
                          "perfd --socket /run/s --state-dir /run/d", check=False, timeout=20)
    assert refused.returncode == 1 and "PID namespace" in refused.stderr, refused


# Prints two rates: how often the threads of a process woke, and the timer interrupts of all CPUs.
# It is one process, because each new one would wake perfd.
METER = """
import glob, re, sys, time
def count():
    threads = "".join(open(path).read() for path in glob.glob(f"/proc/{sys.argv[1]}/task/*/status"))
    timer = re.search(r"LOC:.*|.*arch_timer", open("/proc/interrupts").read())[0]
    return (sum(map(int, re.findall(r"\\svoluntary_ctxt_switches:\\s(\\d+)", threads))),
            sum(map(int, timer.split()[1:3])))
time.sleep(12)
before = count()
time.sleep(30)
print(*((after - earlier) / 30 for after, earlier in zip(count(), before)))
"""


def test_what_an_idle_machine_pays(service):
    def measure(pid):
        return map(float, service.output(f"python3 - {pid}", input=METER.encode()).split())

    service.wait_for_indexes()
    wakeups, interrupts = measure(service.show("perfd", "MainPID"))
    service.run("systemctl stop perfd.socket perfd")
    _, usual = measure(1)
    print(f"Each second: {wakeups:.2f} wake-ups of perfd; {interrupts:.0f} timer interrupts on "
          f"2 CPUs, and {usual:.0f} without perfd")
    assert interrupts - usual < 2 * 99 * 1.2
    assert wakeups < 5

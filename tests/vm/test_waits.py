"""Waits that need a machine of one's own: a stalled disk, and a CPU quota."""

import re

import pytest

from harness import total


@pytest.fixture
def service(service):
    if service.image.linux < (5, 18):
        pytest.skip("waits need Linux 5.18")
    return service


def seconds_in(guest, pid, kind):
    stacks = guest.folded(f"report --off-cpu --weight --pid {pid}")
    return total(stacks, lambda stack: stack.frames[-1:] == [f"[{kind}]_[k]"]) / 1e9


def test_a_stalled_disk_is_found_afterwards(service):
    pid = service.start("writer", "dd if=/dev/zero of=/var/tmp/slow bs=1M count=8 oflag=direct",
                        "-p 'IOWriteBandwidthMax=/var/tmp 1M'")
    service.wait_for(f"test ! -e /proc/{pid}")
    service.run("rm /var/tmp/slow")
    assert seconds_in(service, pid, "disk") > 4
    assert re.search(r"disk +dd ", service.output("perfctl report --off-cpu").split("Idle thr")[0])


def test_a_thread_that_a_quota_holds_is_not_waiting_for_a_cpu(service):
    pid = service.start_python(options="-p CPUQuota=20%")
    service.wait_until(lambda: seconds_in(service, pid, "quota") > 5, "waits for the quota")
    assert seconds_in(service, pid, "cpu") < seconds_in(service, pid, "quota")

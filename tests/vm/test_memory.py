"""Memory on a whole machine, under the hardened unit."""

import json

from pytest import approx

from harness import parse_folded, total
from leaks import MIB, is_leak


def levels(guest, pid):
    report = json.loads(guest.output(f"perfctl report --memory --json --pid {pid}"))
    return report["processes"][0] if report["processes"] else {}


def start_leak(guest, mebibytes, options=""):
    """It grows once /tmp/go exists."""
    guest.run("rm -f /tmp/go /tmp/out; gcc -O2 -o /tmp/leak tests/e2e/programs/leak.c")
    guest.write("/tmp/leak.sh", f"exec /tmp/leak keep {mebibytes} >/tmp/out "
                                "< <(until test -e /tmp/go; do sleep 1; done; echo; sleep 600)")
    pid = guest.start("leak", "bash /tmp/leak.sh", options)
    guest.wait_for("grep -q ready /tmp/out")
    return pid


def test_a_capture_finds_the_stacks_of_a_leak(service):
    pid = start_leak(service, 64)
    capture = f"perfctl capture --memory --pid {pid} --secs 600 --format folded --weight"
    if service.image.linux < (5, 11):
        assert "Linux 5.11" in service.run(capture, check=False).stderr
        return
    events = "ls -l /proc/$(systemctl show --value -p MainPID perfd)/fd | grep -c perf_event"
    before = service.output(events)
    client = service.start("capture", capture,
                           "-p StandardOutput=file:/tmp/folded -p StandardError=journal")
    service.wait_for(f"test $({events}) -gt {before}")
    service.run("sleep 2; touch /tmp/go")
    service.wait_for("grep -q done /tmp/out")
    service.run(f"kill -INT {client}")
    service.wait_for(f"test ! -e /proc/{client}")
    stacks = parse_folded(service.output("cat /tmp/folded"))
    assert total(stacks, is_leak) == approx(64 * MIB, rel=0.2)


def test_an_oom_kill_is_in_history(service):
    pid = start_leak(service, 1000, "-p MemoryMax=200M")
    service.wait_until(lambda: levels(service, pid).get("after", 0) > 16 * MIB, "its size")
    service.run("touch /tmp/go")
    service.wait_until(lambda: "oom_killed_ns" in levels(service, pid), "the kill")
    assert levels(service, pid)["unit"] == "load-leak.service"
    assert levels(service, 1)["after"] > MIB

"""Memory on a whole machine, under the hardened unit."""

import json

from leaks import MIB


def levels(guest, pid):
    report = json.loads(guest.output(f"perfctl report --memory --json --pid {pid}"))
    return report["processes"][0] if report["processes"] else {}


def test_an_oom_kill_is_in_history(service):
    service.run("rm -f /tmp/go /tmp/out; gcc -O2 -o /tmp/leak tests/e2e/programs/leak.c")
    service.write("/tmp/leak.sh", "exec /tmp/leak keep 1000 >/tmp/out "
                                  "< <(until test -e /tmp/go; do sleep 1; done; echo)")
    pid = service.start("leak", "bash /tmp/leak.sh", "-p MemoryMax=200M")
    service.wait_for("grep -q ready /tmp/out")
    service.wait_until(lambda: levels(service, pid).get("after", 0) > 16 * MIB, "its size")
    service.run("touch /tmp/go")
    service.wait_until(lambda: "oom_killed_ns" in levels(service, pid), "the kill")
    assert levels(service, pid)["unit"] == "load-leak.service"
    assert levels(service, 1)["after"] > MIB

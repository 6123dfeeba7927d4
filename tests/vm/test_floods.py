"""Other events and triggers on a whole machine, under the hardened unit."""

import json
from collections import Counter

import pytest
from pytest import approx

from harness import total

WAITS = "/usr/local/bin/waits"


@pytest.fixture
def machine(service, native):
    service.configure("[Limits]\nCPU=200%\n")  # emulation makes perfd itself slow
    service.run(f"test -e {WAITS} || gcc -O2 -pthread -o {WAITS} tests/e2e/programs/waits.c")
    return service


def capture(guest, arguments):
    return json.loads(guest.output(f"perfctl capture --json {arguments}"))


@pytest.mark.parametrize("flood, arguments", [
    ("calls", "--event raw_syscalls:sys_enter"),
    ("ping-pong", "--event sched:sched_switch"),
    ("ping-pong", "--event context-switches"),
    ("ping-pong", "--off-cpu"),
    ("churn", "--event kmem"),
])
def test_flood_is_scaled_and_the_always_on_stream_loses_nothing(machine, flood, arguments):
    for name in "ab":
        machine.start(name, f"{WAITS} {flood} {10**12}")
    machine.wait_until(lambda: machine.status()["samples"]["recorded"] > 300
                       and machine.status()["samples"]["waiting"] == 0, "the load to be indexed")
    before = machine.status()
    report = capture(machine, f"{arguments} --secs 5")
    after = machine.status()

    assert report["counters"]["rate_lowered"] > 0
    assert sum(stack["weight"] for stack in report["stacks"]
               if stack["task"]["comm"] == "waits" and stack["end"] == "complete") > 0
    assert after["samples"]["lost"] == before["samples"]["lost"]
    assert after["samples"]["recorded"] > before["samples"]["recorded"] + 300
    assert after["counters"]["rate_lowered"] == 0
    assert after["usage"]["peak_resident_bytes"] < 160 << 20
    assert machine.show("perfd", "NRestarts") == "0"


def test_every_sleeping_thread_sums_to_the_capture(machine):
    pid = machine.start("naps", f"{WAITS} naps {10**9}")
    report = capture(machine, "--wall --frequency 199 --secs 3")
    threads = Counter()
    for stack in report["stacks"]:  # a thread that is still exiting once it is reaped has no ID
        threads[stack["task"].get("tid")] += stack["weight"]
    assert [threads[1], threads[2], threads[pid]] == approx([3e9] * 3, rel=0.1)
    assert total(machine.folded(f"capture --off-cpu --pid {pid} --secs 1"),
                 lambda stack: "nap_long" in stack.frames and stack.frames[0] == "_start") > 10


def test_report_of_perf_kmem_record_agrees_with_perf_kmem_stat(machine):
    machine.run(f"cd /tmp; perf kmem record -o perf.data {WAITS} churn 300")
    theirs = machine.output("cd /tmp; perf kmem -i perf.data --caller stat")
    report = json.loads(machine.output("perfctl report /tmp/perf.data --json"))
    totals = {column["name"]: column["total"] for event in report["events"]
              if event["name"] == "kmem" for column in event["columns"]}
    for column in ("requested", "allocated"):
        assert f"Total bytes {column}: {totals[column]}\n" in theirs.replace(",", "")
    rows = {line.split()[0]: line.replace("/", " ").replace("|", " ").split()
            for line in theirs.splitlines() if line.startswith(" alloc_pipe_info+")}
    assert rows
    for site in report["call_sites"]:
        if row := rows.pop(site["call_site"].replace("+0x", "+"), None):
            assert [site["allocated"], site["requested"], site["hits"]] == [
                int(row[1]), int(row[3]), int(row[5])]
    assert not rows


def test_trigger_logs_one_entry_whose_command_a_member_can_run(machine):
    machine.write("/etc/perfd/perfd.conf", "[Trigger hot]\nWhen=cpu-use\nUnit=load-python\n"
                  "Above=30%\nFor=2s\nAfter=2s\nFrequency=299\n")
    machine.run("systemctl reload perfd")
    machine.start_python()
    entries = "journalctl -q -o json PERFD_TRIGGER=hot"
    machine.wait_for(f"{entries} | grep -q .")
    entry, = map(json.loads, machine.output(entries).splitlines())
    assert entry["_SYSTEMD_UNIT"] == "perfd.service" and entry["PERFD_COMMAND"] in entry["MESSAGE"]
    assert "python3" in machine.output(
        f"setpriv --reuid nobody --regid nogroup --groups perfd {entry['PERFD_COMMAND']}")
    assert entry["PERFD_SNAPSHOT"] in machine.output("perfctl list")
    machine.run("rm -r /var/lib/perfd/incidents")

"""Captures of other things than CPU time, on a program whose waits and events are known."""

import json
import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from pytest import approx

from blocking import wait_for_looks
from harness import (BUILD, ROOT, Perfd, has_chain, parse_folded, perfctl, run, share, total,
                     wait_for)
from varlink_client import Capture

SLEEPING, RUNNABLE = 1, 2
PIPES = 400


@pytest.fixture(scope="module")
def waits(build_program):
    return build_program("waits", ROOT / "tests/e2e/programs/waits.c")


def within(name):
    return lambda stack: name in stack.frames


def stop(perfd, capture):
    perfd.call("io.perfd.Stop", id=capture.batches[0]["id"])
    return capture.finish()


def perf(tool, *arguments):
    return run("unshare", "--mount", "sh", "-c",
               'mount -t tracefs none /sys/kernel/tracing; exec "$@"', "-", tool("perf"),
               *arguments)


def measured(result):
    return {name: int(value) for name, value in map(str.split, result.stdout.splitlines())}


def wait_until_asleep(process):
    wait_for(lambda: "nanosleep" in Path(f"/proc/{process.pid}/wchan").read_text(), "a sleep")


def test_off_cpu_time_goes_to_the_stack_that_left(perfd, waits):
    capture = Capture(perfd, off_cpu=True, secs=600)
    truth = measured(perfd.cgroup.run(waits, "naps", 60))
    stop(perfd, capture)
    for name, asked_ns in (("nap_short", 2e6), ("nap_long", 6e6)):
        assert total(capture.stacks(column=0), within(name)) == approx(truth[name], rel=0.05)
        assert total(capture.stacks(column=SLEEPING), within(name)) >= 0.95 * 60 * asked_ns
    naps = [stack for stack in capture.stacks() if "nap_long" in stack.frames]
    assert all(s.frames[0] == "_start" and s.frames[-1] == "__schedule" for s in naps)
    assert share(naps, within("do_nanosleep")) > 0.5
    assert capture.counter("rate_lowered") == 0


def test_waiting_for_a_cpu_is_not_sleeping(perfd, spinner):
    cpu = min(os.sched_getaffinity(0))
    rivals = [perfd.cgroup.start("taskset", "-c", cpu, spinner) for _ in range(2)]
    perfd.cgroup.wait_for_cpu(0.1)
    capture = Capture(perfd, off_cpu=True, pid=rivals[0].pid, secs=0.5).finish()
    assert total(capture.stacks(column=RUNNABLE)) > 0.4 * capture.length_ns
    assert total(capture.stacks(column=SLEEPING)) == 0


def test_waits_across_the_ends_count_for_their_part(perfd):
    early = perfd.cgroup.start("sleep", 600)
    wait_until_asleep(early)
    capture = Capture(perfd, off_cpu=True, secs=600)
    late = perfd.cgroup.start("sleep", 600)
    wait_until_asleep(late)
    stop(perfd, capture)
    pids = {task["id"]: task["pid"] for task in capture.all("tasks")}
    first, = (s for s in capture.all("samples") if pids[s["task"]] == early.pid)
    assert first["values"] == [capture.length_ns, capture.length_ns, 0]
    assert first["end"] == "complete"
    last = max((s for s in capture.all("samples") if pids[s["task"]] == late.pid),
               key=lambda sample: sample["time_ns"])
    assert last["end"] == "complete"
    assert last["time_ns"] + last["values"][0] == capture.batches[-1]["end_ns"]
    assert set(pids.values()) == {early.pid, late.pid}


def test_a_window_of_a_saved_capture_has_its_part_of_a_wait(perfd, tmp_path):
    wait_until_asleep(perfd.cgroup.start("sleep", 600))
    saved = tmp_path / "waits.perfd.zst"
    perfd.ctl("capture", "--off-cpu", "--secs", 6, "-o", saved)
    start = json.loads(perfctl("list", saved, "--json").stdout)[0]["since_ns"] / 1e9

    def weight(*window):
        return json.loads(perfctl("report", saved, "--json", *window).stdout)["events"][0]["weight"]

    assert weight() == 6e9
    assert weight("--until", f"@{start + 0.25:.3f}") == approx(0.25e9, rel=0.02)
    assert weight("--since", f"@{start + 5.25:.3f}") == approx(0.75e9, rel=0.02)
    assert re.search(r"peak (1\.0|0\.9)", perfctl("report", saved).stdout)


def test_wall_time_of_each_thread_is_the_length_of_the_capture(perfd, waits, spinner):
    for command in ([waits, "naps", 10**6], [waits, "ping-pong", 10**9], [spinner], ["sleep", 600]):
        perfd.cgroup.start(*command)
    perfd.cgroup.wait_for_cpu(0.3)
    report = json.loads(perfd.ctl("capture", "--wall", "--secs", 1.5, "--json").stdout)
    threads = {}
    for stack in report["stacks"]:
        threads[stack["task"]["tid"]] = threads.get(stack["task"]["tid"], 0) + stack["weight"]
    assert list(threads.values()) == approx([1.5e9] * 5, rel=0.1)


def test_a_flood_of_waits_is_scaled_and_drowns_no_rare_one(perfd, waits):
    capture = Capture(perfd, off_cpu=True, secs=600)
    truth = measured(perfd.cgroup.run(waits, "ping-pong", 50000))
    stop(perfd, capture)
    assert capture.counter("rate_lowered") > 0
    assert len(capture.all("samples")) < capture.count() / 10
    assert total(capture.stacks(), within("rally")) > 40000
    assert total(capture.stacks(column=0), within("nap_long")) == approx(truth["nap_long"],
                                                                         rel=0.05)
    assert perfd.status()["samples"]["lost"] == 0


def test_a_rare_wait_keeps_its_caller_at_the_place_of_a_flood(perfd, waits):
    capture = Capture(perfd, off_cpu=True, secs=600)
    truth = measured(perfd.cgroup.run(waits, "fidget", 5000))
    stop(perfd, capture)
    assert total(capture.stacks(column=0), within("nap_long")) == approx(truth["nap_long"],
                                                                         rel=0.05)


@pytest.mark.parametrize("flags", ["--event kmem --before 5", "--off-cpu --frequency 99",
                                   "--event kmem --period 9", "--event kmem --frequency 99"])
def test_a_flag_that_would_mean_nothing_is_wrong_usage(flags):
    result = perfctl("capture", *flags.split(), check=False)
    assert result.returncode == 2 and flags.split()[-2] in result.stderr


def test_off_cpu_text_names_the_wait_and_its_caller(perfd, waits):
    text = perfd.ctl("capture", "--off-cpu", "--", waits, "naps", 10,
                     preexec_fn=perfd.cgroup.enter).stdout
    assert re.search(r"waits +do_nanosleep +nap_long\n", text)


def test_off_cpu_within_a_pid_namespace(cgroup, waits):
    daemon = Perfd(cgroup)
    daemon.argv = ["unshare", "--pid", "--fork", "--mount-proc", *daemon.argv]
    with daemon:
        inner, = set(daemon.home.pids()) - {daemon.process.pid}
        result = cgroup.run("nsenter", "--pid", "--mount", "-t", inner, BUILD / "perfctl",
                            "capture", "--socket", daemon.socket, "--off-cpu", "--format", "folded",
                            "--", waits, "naps", 10)
    assert total(parse_folded(result.stdout), within("nap_long")) >= 10


def test_page_faults_add_up(perfd, waits):
    stacks = perfd.capture("--event", "faults", "--weight", "--", waits, "faults", 20000)
    assert total(stacks, lambda s: s.frames[-1] == "touch_pages") == approx(20000, rel=0.03)


PAGES_AND_NAPS = """
import mmap, os, sys, time
def touch():
    pages = mmap.mmap(-1, 3000 * mmap.PAGESIZE)
    for start in range(0, len(pages), mmap.PAGESIZE):
        pages[start] = 1
def nap():
    for _ in range(300):
        time.sleep(0.001)
while not os.path.exists(sys.argv[1]):
    pass
touch()
nap()
"""


@pytest.mark.parametrize("event, function, events",
                         [("page-faults", "touch", 3000), ("context-switches", "nap", 300)])
def test_a_software_event_has_python_frames(perfd, tmp_path, event, function, events):
    process = perfd.cgroup.start("/usr/bin/python3", "-c", PAGES_AND_NAPS,
                                 tmp_path / "go")
    wait_for(lambda: total(perfd.report(), within("<module>_[j]")), "Python to be read")
    capture = Capture(perfd, event=event, period=10, secs=600)
    (tmp_path / "go").touch()
    process.wait()
    stacks = stop(perfd, capture).stacks(column=0)
    assert total(stacks, within(function)) == approx(events, rel=0.2)


def test_tracepoint_by_period_is_not_scaled_below_the_limit(perfd, waits):
    capture = Capture(perfd, event="syscalls:sys_enter_getppid", period=100, secs=600)
    perfd.cgroup.run("taskset", "-c", min(os.sched_getaffinity(0)), waits, "calls", 10000)
    stacks = stop(perfd, capture).stacks(column=0)
    assert [stack.count for stack in stacks] == [100] * 100
    assert all(has_chain(stack, "main", "call_kernel") for stack in stacks)


def test_a_flood_of_events_is_scaled_and_the_report_says_so(perfd, waits):
    result = perfd.ctl("capture", "--event", "syscalls:sys_enter_getppid", "--json", "--", waits,
                       "calls", 500000, preexec_fn=perfd.cgroup.enter)
    event, = json.loads(result.stdout)["events"]
    assert event["weight"] == 500000 and event["samples"] < 50000
    assert "scaled" in result.stderr
    assert perfd.status()["samples"]["lost"] == 0


def test_a_flood_that_ends_on_another_cpu_keeps_its_total(perfd, waits):
    capture = Capture(perfd, event="syscalls:sys_enter_getppid", secs=600)
    cpus = os.sched_getaffinity(0)
    perfd.cgroup.run("taskset", "-c", min(cpus), waits, "calls", 2000000)
    perfd.cgroup.run("taskset", "-c", max(cpus), waits, "calls", 7)
    assert total(stop(perfd, capture).stacks(column=0)) == 2000007


def run_times(perfd, spinner, tool, period):
    """A capture of sched_stat_runtime, and perf's count of it. That can exceed the cgroup's CPU
    time: a wake-up also accounts for whatever runs on the woken thread's CPU."""
    event = "sched:sched_stat_runtime"
    capture = Capture(perfd, event=event, period=period, secs=600)
    counts = perf(tool, "stat", "-x,", "-a", "-e", event, "-G", perfd.cgroup.name, "--",
                  *perfd.cgroup.command(spinner, 0.3))
    stop(perfd, capture)
    return capture, int(re.search(r"^(\d+),", counts.stderr, re.MULTILINE)[1])


def test_a_hit_that_completes_many_periods_counts_once(perfd, spinner, tool):
    capture, counted_ns = run_times(perfd, spinner, tool, period=200000)
    assert total(capture.stacks(column=0)) == approx(counted_ns, rel=0.02)


def test_events_count_while_the_kernel_throttles_their_sampling(perfd, spinner, tool):
    """Each hit completes a million periods, which is more than the kernel allows in a tick."""
    capture, counted_ns = run_times(perfd, spinner, tool, period=1)
    assert capture.counter("throttles") > 0
    assert total(capture.stacks(column=0)) == approx(counted_ns, rel=0.02)


def test_events_are_listed_and_unknown_ones_get_suggestions(perfd):
    kinds = {e["name"]: e["kind"] for e in json.loads(perfd.ctl("events", "--json").stdout)}
    assert {"page-faults": "software", "sched:sched_switch": "tracepoint",
            "kmem": "combined"}.items() <= kinds.items()
    assert "page-faults" not in perfd.ctl("events", "sched:*").stdout
    for typed, meant in (("page-fualts", "page-faults"), ("sched_swich", "sched:sched_switch"),
                         ("sched:../sched/sched_switch", "no event")):
        result = perfd.ctl("capture", "--event", typed, check=False)
        assert result.returncode == 1 and meant in result.stderr
    cycles = perfd.ctl("capture", "--event", "cycles", "--secs", 0.01, check=False)
    assert cycles.returncode == ("cycles" not in kinds)
    assert "cycles" in kinds or "hardware counters" in cycles.stderr


def test_always_on_event_comes_from_the_config(start_perfd, waits):
    perfd = start_perfd(config="[Sampling]\nEvent=page-faults\n")
    perfd.cgroup.run(waits, "faults", 20000)
    assert perfd.status()["sampling"]["event"] == "page-faults"
    assert [e["name"] for e in json.loads(perfd.ctl("report", "--json").stdout)["events"]] == [
        "page-faults"]
    assert total(perfd.report(), within("touch_pages")) > 0

    perfd.config.write_text("[Sampling]\nEvent=page-fualts\n")
    perfd.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "Did you mean page-faults?" in perfd.log(), "the reload to be refused")
    assert perfd.status()["sampling"]["event"] == "page-faults"


@pytest.mark.parametrize("limit", [10000, 100])
@pytest.mark.parametrize("mode, pipes", [("churn", 5000), ("hoard", PIPES)])
def test_kmem_tells_what_was_freed_from_what_was_kept(start_perfd, waits, mode, pipes, limit):
    """Also where the budget of stacks ends early in the burst."""
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 2 * PIPES + 10
    perfd = start_perfd(f"Limits.CaptureFrequency={limit}")

    def capture_all():
        """The kernel skips allocations while any BPF program is preempted on their CPU."""
        capture = Capture(perfd, event="kmem", secs=600)
        perfd.cgroup.start(waits, mode, pipes, stdout=subprocess.PIPE).stdout.readline()
        stop(perfd, capture)
        return capture.counter("lost_ring") == 0 and capture

    wait_for_looks(perfd, 1)  # which comes once the kernel's symbols are read
    capture = wait_for(capture_all, "a capture that misses nothing")
    columns = [column["name"] for column in capture.all("events")[0]["columns"]]

    def of_pipes(column, caller=None):
        return total(capture.stacks(column=columns.index(column)),
                     lambda s: s.frames[-1] == "alloc_pipe_info" and caller in (None, *s.frames))

    # Each pipe has its description and its ring of buffers.
    assert of_pipes("hits") == 2 * pipes
    assert of_pipes("requested") < of_pipes("allocated")
    assert of_pipes("not_freed") == (of_pipes("allocated") if mode == "hoard" else 0)
    assert mode == "churn" or of_pipes("not_freed", "hoard_pipes") > 0


def test_kmem_of_a_recording_agrees_with_perf(cgroup, waits, tool, tmp_path):
    """perf kmem record samples the whole machine, so this records its tracepoints for a command."""
    data = tmp_path / "perf.data"
    events = "kmem:kmalloc,kmem:kmem_cache_alloc,kmem:kfree,kmem:kmem_cache_free"
    perf(tool, "record", "-R", "-c", 1, "-m", "8M", "-e", events, "-o", data, "--", waits, "churn",
         300)
    theirs = {}
    for line in run("perf", "kmem", "--slab", "--caller", "-i", data, "stat").stdout.splitlines():
        if row := re.match(r" (\w+)\+(\w+) *\| *(\d+)/\d+ *\| *(\d+)/\d+ *\| *(\d+) \|", line):
            theirs[f"{row[1]}+0x{row[2]}"] = tuple(map(int, row.groups()[2:]))
    ours = {site["call_site"]: (site["allocated"], site["requested"], site["hits"])
            for site in json.loads(perfctl("report", data, "--json").stdout)["call_sites"]}
    assert len(theirs) > 5 and theirs.items() <= ours.items()
    assert re.search(r" 300 .*% .* alloc_pipe_info\+0x", perfctl("report", data).stdout)


def test_an_event_that_never_happened_is_named(perfd):
    result = perfd.ctl("capture", "--event", "page-faults", "--secs", "100ms")
    assert "took no sample of page-faults" in result.stderr

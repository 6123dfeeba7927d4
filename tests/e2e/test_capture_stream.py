"""io.perfd.Capture: its window, its ends, its refusals and its budget."""

import os
import signal
import socket
import subprocess

from harness import Cgroup, PYTHON, cpu_seconds, has_chain, share, total, wait_for
from varlink_client import Capture, encode, replies


def status(perfd):
    return perfd.call("io.perfd.Status")["parameters"]


def spins(stack):
    return has_chain(stack, "main", "outer", "inner")


def test_window_is_exact_and_batches_adjoin(perfd, spinner):
    wanted, _ = perfd.cgroup.start(spinner), perfd.cgroup.start(spinner)
    capture = Capture(perfd, pid=wanted.pid, secs=1.5).finish()
    batches = capture.batches
    assert (capture.ended, capture.length_ns) == ("time", 1_500_000_000)
    assert all(a["end_ns"] == b["start_ns"] for a, b in zip(batches, batches[1:]))
    assert all(batches[0]["start_ns"] <= sample["time_ns"] < batches[-1]["end_ns"]
               for sample in capture.all("samples"))
    assert {task["pid"] for task in capture.all("tasks")} == {wanted.pid}
    assert share(capture.stacks(), spins) > 0.9


def test_call_without_more_gets_one_whole_reply_after_half_closing(perfd, spinner):
    process = perfd.cgroup.start(spinner)
    with perfd.connect() as connection:
        connection.sendall(encode("io.perfd.Capture", pid=process.pid, secs=1))
        connection.shutdown(socket.SHUT_WR)
        reply, = replies(connection)
    result = reply["parameters"]
    assert "continues" not in reply and result["ended"] == "time"
    assert result["end_ns"] - result["start_ns"] == 10**9
    assert result["samples"] and "inner" in {frame["function"] for frame in result["frames"]}


def test_extra_rate_is_true_and_stays_out_of_history(perfd, spinner):
    fast, plain = Capture(perfd, frequency=999, secs=60), Capture(perfd, secs=60)
    perfd.cgroup.run(spinner, 1)
    for capture in (fast, plain):
        perfd.call("io.perfd.Stop", id=capture.batches[0]["id"])
        perfd.cgroup.assert_used(total(capture.finish().stacks(column=0)) / 1e9, 0.15)
    assert fast.count() > 8 * plain.count()
    assert status(perfd)["samples"]["recorded"] == plain.count()


def test_ends_when_its_last_process_exits(perfd, spinner):
    first, second = perfd.cgroup.start(spinner), perfd.cgroup.start(spinner)
    capture = Capture(perfd, secs=600,
                      select=[{"key": "pid", "value": str(p.pid)} for p in (first, second)])
    first.kill()
    first.wait()
    capture.read_until_sampled(capture.count() + 30)
    second.kill()
    assert capture.finish().ended == "exited"


def test_follows_descendants_only(perfd, spinner):
    bystander = perfd.cgroup.start(spinner)
    shell = perfd.cgroup.start("sh", "-c", f"read go; ({spinner} 0.3; true); true",
                               stdin=subprocess.PIPE)
    capture = Capture(perfd, follow=shell.pid)
    shell.stdin.close()
    assert capture.finish().ended == "exited"
    assert bystander.pid not in {task["pid"] for task in capture.all("tasks")}
    assert total(capture.stacks(), spins) >= 15


def test_shutdown_delivers_what_was_sampled(perfd, spinner):
    capture = Capture(perfd, secs=600, frequency=999)
    perfd.cgroup.run(spinner, 0.2)
    perfd.process.send_signal(signal.SIGTERM)
    assert capture.finish().ended == "shutdown"
    assert total(capture.stacks(), spins) > 150
    assert perfd.process.wait(timeout=60) == 0


def test_rotation_does_not_disturb_a_capture(perfd, spinner):
    process = perfd.cgroup.start(spinner)
    capture = Capture(perfd, pid=process.pid, secs=600)
    for count in (10, 20, 30):
        capture.read_until_sampled(count)
        perfd.call("io.perfd.Rotate")
    process.kill()
    assert share(capture.finish().stacks(), spins) > 0.9


def test_refusals_name_the_target(cgroup, start_perfd):
    hidden = cgroup.child("hidden.service")
    perfd = start_perfd(f"Sampling.ExcludeCgroups={hidden.name}", "Limits.CaptureTime=1min")
    threaded = cgroup.start(PYTHON, "-c", "import threading, signal\n"
                            "threading.Thread(target=signal.pause).start()")
    thread, = wait_for(lambda: {*map(int, os.listdir(f"/proc/{threaded.pid}/task"))}
                       - {threaded.pid}, "a thread")
    with Cgroup() as elsewhere:
        unit = f"{elsewhere.path.name}.service"
        elsewhere.child(unit)
        for parameters, error, words in [
            ({"pid": 4194304}, "NoSuchTarget", "4194304"),
            ({"pid": thread}, "NoSuchTarget", f"--pid {threaded.pid}"),
            ({"unit": "no-such"}, "NoSuchTarget", "no-such.service"),
            ({"cgroup": "/no/such"}, "NoSuchTarget", "/no/such"),
            ({"cgroup": f"{cgroup.name}/../.."}, "NoSuchTarget", "/../.."),
            ({"pid": os.getpid()}, "NotSampled", cgroup.name),
            ({"follow": os.getpid()}, "NotSampled", str(os.getpid())),
            ({"cgroup": str(elsewhere.path)}, "NotSampled", elsewhere.name),
            ({"unit": unit}, "NotSampled", unit),
            ({"unit": "hidden"}, "NotSampled", "ExcludeCgroups"),
            ({"pid": hidden.start("sleep", 600).pid}, "NotSampled", "ExcludeCgroups"),
            ({"secs": 0}, "InvalidRequest", "secs"),
            ({"secs": 61}, "InvalidRequest", "CaptureTime"),
            ({"pid": -1}, "InvalidRequest", "-1"),
            ({"frequency": 10**6}, "InvalidRequest", "CaptureFrequency"),
            ({"select": [{"key": "colour", "value": "red"}]}, "InvalidRequest", "colour"),
        ]:
            reply = perfd.call("io.perfd.Capture", **parameters)
            assert reply["error"] == f"io.perfd.{error}", parameters
            assert words in reply["parameters"]["message"]
    assert status(perfd)["captures"]["started"] == 0


def test_captures_are_limited(start_perfd):
    perfd = start_perfd("Limits.Captures=2")
    running = [Capture(perfd, secs=60) for _ in range(2)]
    assert perfd.call("io.perfd.Capture")["error"] == "io.perfd.Busy"
    perfd.call("io.perfd.Stop", id=running[0].batches[0]["id"])
    running[0].finish()
    assert Capture(perfd, secs=0.01).finish().ended == "time"


def test_slow_client_loses_only_its_own_samples_and_is_told(start_perfd, spinner):
    perfd = start_perfd("Limits.CaptureMemory=256K", frequency=4000)
    slow = Capture(perfd, secs=600)
    process = perfd.cgroup.start(spinner)
    wait_for(lambda: status(perfd)["captures"]["lost"] > 0, "the capture to overflow")
    assert cpu_seconds(process.pid) > 0.5
    perfd.cgroup.kill()
    perfd.call("io.perfd.Stop", id=slow.batches[0]["id"])
    slow.finish()
    after = status(perfd)
    assert slow.counter("lost_client") == after["captures"]["lost"]
    assert slow.count() + slow.counter("lost_client") == after["samples"]["recorded"]

"""Programs whose growth is known, for the tests and the benchmark."""

import subprocess

from harness import ROOT
from varlink_client import Capture

MIB = 1 << 20
C_SOURCE = ROOT / "tests/e2e/programs/leak.c"
PYTHON_SOURCE = ROOT / "tests/e2e/programs/leak.py"


def start(cgroup, *argv):
    """Returns once the program waits to be told to grow."""
    process = cgroup.start(*argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    assert process.stdout.readline() == b"ready\n"
    return process


def grow(process):
    process.stdin.write(b"\n")
    assert process.stdout.readline() == b"done\n"


def capture_growth(perfd, process, **request):
    """The stacks, weighed in bytes, of a capture around all of the program's growth."""
    capture = Capture(perfd, event="memory-growth", pid=process.pid, secs=600, **request)
    grow(process)
    perfd.call("io.perfd.Stop", id=capture.batches[0]["id"])
    return capture.finish().stacks(column=0)


def is_leak(stack):
    return any(frame.startswith("keep") for frame in stack.frames)

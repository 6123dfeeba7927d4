"""Runs one case of the truth suite."""

import contextlib
import subprocess
import time
from pathlib import Path

from harness import SLOWDOWN, total, wait_for

CPU_SECONDS = 0.4 * SLOWDOWN
FREQUENCY = 999 // SLOWDOWN
SAMPLES_MIN = FREQUENCY * CPU_SECONDS / 4


@contextlib.contextmanager
def running(case_run, cgroup, directory):
    """Starts the program, and gives its process once all its samples have known chains."""
    process = cgroup.start(*case_run.argv, env=case_run.env, cwd=directory, stdout=subprocess.PIPE)
    try:
        assert process.stdout.readline() == b"ready\n", f"{case_run.argv} did not start"
        if case_run.when_ready:
            case_run.when_ready(process)
        cgroup.wait_for_cpu(0.02)
        yield process
    finally:
        cgroup.kill()
        process.stdout.close()
        Path(f"/tmp/perf-{process.pid}.map").unlink(missing_ok=True)


def sample(case_run, cgroup, daemons):
    """Lets the running program work, and returns each daemon's stacks of that time."""
    def has_language_frames():
        return any(frame.endswith("_[j]") and frame != "[unknown]_[j]" for daemon in daemons
                   for stack in daemon.report("--cgroup", cgroup.path) for frame in stack.frames)
    if case_run.needs_reader:
        wait_for(has_language_frames, "the kernel to verify the reader")
    for daemon in daemons:
        daemon.call("io.perfd.Flush")  # code is nameless until its changed perf map has been read
    since = time.time()
    # On a busy host an emulated machine misses its timer's ticks, and perfd lowers its rate.
    for _ in range(1 if SLOWDOWN == 1 else 8):
        cgroup.wait_for_cpu(CPU_SECONDS * case_run.length)
        selection = ["--since", f"@{since:.3f}", "--until", f"@{time.time():.3f}", "--cgroup",
                     cgroup.path, *(["--comm", case_run.comm] if case_run.comm else [])]
        results = [daemon.report(*selection) for daemon in daemons]
        if min(map(total, results)) >= SAMPLES_MIN:
            break
    return results

"""Programs that wait in known ways, for the tests and the benchmarks of history's waits."""

import subprocess

from harness import PYTHON, ROOT, run, total, wait_for

SOURCE = ROOT / "tests/e2e/programs/blocked.c"
PYTHON_WAIT = "import sys, time\ndef known_wait(): time.sleep(float(sys.argv[1]))\nknown_wait()"


def compile_java(directory):
    """The command that runs Blocked.java."""
    run("/usr/bin/javac", "-d", directory, ROOT / "tests/e2e/programs/Blocked.java")
    return ["/usr/bin/java", "-cp", directory, "Blocked"]


def known_waits(program, java):
    """By language: a command that takes the seconds to wait, and the frame that it waits in."""
    return {"C": ([program, "known"], "known_wait"),
            "Python": ([PYTHON, "-c", PYTHON_WAIT], "known_wait_[j]"),
            "Java": (java, "Blocked.knownWait_[j]")}


def start_ready(cgroup, *argv):
    process = cgroup.start(*argv, stdout=subprocess.PIPE)
    with process.stdout:
        assert process.stdout.readline() == b"ready\n"
    return process


def wait_for_looks(perfd, count=2):
    goal = perfd.status()["waits"]["looks"] + count
    wait_for(lambda: perfd.status()["waits"]["looks"] >= goal, "perfd to look", 60 + 5 * count)


def waited(stacks, *frames):
    """The seconds in the stacks of `report --weight` that have all these frames."""
    return total(stacks, lambda stack: set(frames) <= set(stack.frames)) / 1e9

"""`make demo`: profiles the distribution's python3 with a private perfd, and prints the report."""

import sys

from harness import PYTHON, Cgroup, Perfd
from loads import start_python


def show(perfd, *args):
    print("\n$ perfctl", *args, flush=True)
    result = perfd.ctl(*args)
    print(result.stderr, end="", file=sys.stderr, flush=True)
    print(result.stdout, end="", flush=True)


def main():
    with Cgroup() as cgroup, Perfd(cgroup) as perfd:
        print(f"A private perfd is watching {cgroup.path}, where {PYTHON} is busy.")
        python = start_python(cgroup)
        show(perfd, "capture", "--pid", python.pid, "--secs", 5)

        hottest = max(perfd.report(), key=lambda stack: stack.count)
        print(f"\nThe most frequent stack in the history ({hottest.count} samples):")
        print(*(f"  {frame}" for frame in hottest.frames), sep="\n")
        show(perfd, "status")


if __name__ == "__main__":
    main()

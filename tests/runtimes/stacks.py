"""For runtimes whose names are read from the living process."""

import subprocess

from backtraces import json_stacks


def run_and_report(perfd, cgroup, *argv, env=None):
    """The program says "done", and then waits."""
    process = cgroup.start(*argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"done\n"
    return json_stacks(perfd)


def names(stack):
    return [frame["function"] for frame in stack["frames"]]


def count(stacks, matches=lambda stack: True):
    return sum(stack["samples"] for stack in stacks if matches(stack))


def without_repeats(words):
    return " ".join(word for word, last in zip(words, [None, *words]) if word != last)

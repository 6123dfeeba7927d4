"""Holds perfd's frames against a runtime's own backtraces.

A program takes SECONDS and the names of works, which its last paragraph runs. Each work first
prints the backtrace of every call of `leaf` that it makes, from within `note`, and then repeats
those calls. A backtrace is one line: frames of "function|line", outermost first, with tabs between.
A built-in function has the line 0.
"""

import json
import re
from collections import Counter

import pytest

from harness import ROOT, run, share

PROGRAMS = ROOT / "tests/e2e/programs"
TOP_LEVELS = ("<main>", "{main}", "(main)")


def others(*values):
    """Parameters for make test-runtimes alone."""
    return pytest.param(*values, marks=pytest.mark.all_versions)


def json_stacks(perfd):
    return json.loads(perfd.ctl("report", "--format", "json").stdout)["stacks"]


def language_frames(stack):
    return [frame for frame in stack["frames"] if frame["kind"] == "interpreted"]


def names(stack):
    """Of a folded stack's language frames."""
    return [frame.removesuffix("_[j]") for frame in stack.frames if frame.endswith("_[j]")]


def share_with_frames(perfd, evaluator, unread=()):
    """Of the samples that ran the program, in the evaluator or in generated code. Those without
    frames are left out if they are in a function of `unread`, as the manual says they may be."""
    [build] = perfd.runtimes()
    assert "problem" not in build
    running = [stack for stack in perfd.report() if set(names(stack)) - {"[unknown]"}
               or ({evaluator, "[unknown]_[j]"} & set(stack.frames)
                   and not set(unread) & set(stack.frames))]
    return share(running, lambda stack: names(stack) and "[unknown]" not in names(stack))


def warmed(start_perfd, cgroup, *argv, env=None):
    """A daemon that has indexed the interpreter, so that it reads a new process at once."""
    perfd = start_perfd(frequency=999)
    cgroup.run(*argv, env=env)
    perfd.report()
    return perfd


def parse(output):
    return {tuple((name, int(line)) for name, line in
                  (frame.rsplit("|", 1) for frame in backtrace.split("\t")))
            for backtrace in output.splitlines()}


def own_chain(stack, program):
    """Its frames up to the innermost in the program, or () for other work than the program's."""
    frames = language_frames(stack)
    while frames and frames[-1].get("file") != str(program):
        frames.pop()
    if any(frame["function"].endswith(("note", "now", "BEGIN")) for frame in frames):
        return ()
    return tuple((frame["function"], frame.get("line", 0) if frame.get("file") == str(program)
                  else 0) for frame in frames)


def paragraphs(program):
    """For each line, the number of the empty lines before it."""
    lines = program.read_text().splitlines()
    return {number + 1: lines[:number].count("") for number in range(len(lines))}


def check(stacks, program, output):
    """Every chain starts a backtrace, and is at a line near it. Every backtrace is sampled."""
    backtraces, paragraph_of = parse(output), paragraphs(program)
    allowed = {(trace[:i], name, place) for trace in backtraces
               for i, (name, line) in enumerate(trace) for place in (None, paragraph_of.get(line))}
    whole, false, last = Counter(), Counter(), max(paragraph_of.values())
    for stack in stacks:
        chain = own_chain(stack, program)
        if not chain or (chain[0][0] in TOP_LEVELS and paragraph_of.get(chain[0][1]) != last):
            continue
        name, line = chain[-1]
        if (chain[:-1], name, paragraph_of.get(line)) not in allowed:
            false[chain] += stack["samples"]
        whole[chain[:-1], name] += stack["samples"]
    assert not false, false
    assert len(backtraces) > 0
    assert [trace for trace in backtraces if whole[trace[:-1], trace[-1][0]] < 3] == []


def between(stack, outer, inner):
    """A folded stack's frames between two language frames, given by the ends of their names."""
    first, second = (max(i for i, frame in enumerate(stack.frames) if frame.endswith(f"{name}_[j]"))
                     for name in (outer, inner))
    return stack.frames[first + 1:second]


def probe(build_program, runtime, *flags):
    """What a runtime's headers give for a row of decoder.c, and for the constants of read.c."""
    source = (PROGRAMS / f"{runtime}_layout.c.in").read_text()
    program = build_program("layout", source, "-w", "-ffunction-sections", "-Wl,--gc-sections",
                            *flags)
    return [(name, int(value)) for name, value in map(str.split, run(program).stdout.splitlines())]


def check_offsets(runtime, row, wanted):
    assert [int(value) for value in row.split(",")] == [v for name, v in wanted if name == "row"]
    source = (ROOT / f"runtime/{runtime}/read.c").read_text()
    ours = {name: int(value, 0) for name, value in re.findall(r"#define (\w+) (\d\w*)", source)}
    constants = {name: value for name, value in wanted if name != "row"}
    assert constants and {name: ours[name] for name in constants} == constants

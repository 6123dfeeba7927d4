"""Go's stacks across its switches, against calls that are known from the program's source."""

import json
import shutil

import pytest

import conda
from harness import BUILD, ROOT, has_chain, parse_folded, perfctl, run, share, total

SOURCE = ROOT / "tests/e2e/programs/go_calls"
DEBIAN = "/usr/bin/go"
STRIPPED = "-ldflags=-s -w"
WORKS = ["leaf", "clock", "cgo", "callbacks", "thread", "signals", "growth", "garbage"]

# What Go's own tracebacks have at the root. The scheduler runs below mcall or morestack.
ROOTS = {"runtime.goexit", "runtime.mstart", "runtime.mcall", "runtime.morestack", "runtime.rt0_go",
         "_start"}
# Each of these must be in some stacks, in this order.
PATHS = [
    "main.main main.leaf main.inlined_[i] main.innermost_[i]",
    "main.main main.clock time.now",
    "main.main main.clock runtime.nanotime1",
    "main.main main.cgo runtime.asmcgocall c_leaf",
    "main.main main.callbacks c_calls_back main.callback c_calls_back main.callback main.leaf",
    "main.main main.callbacks c_calls_back main.callback c_calls_back main.callback c_leaf",
    "c_thread c_calls_back crosscall2 runtime.cgocallback main.callback main.leaf",
    "c_thread c_calls_back crosscall2 runtime.cgocallback main.callback c_leaf",
    "main.main main.signals runtime.sigtramp runtime.sigtrampgo",
    "runtime.goexit main.descend runtime.morestack runtime.newstack",
]


def build(go, directory, *flags):
    run(go, "build", "-buildvcs=false", "-o", directory / "go_calls", *flags, ".", cwd=SOURCE,
        timeout=600, env={"GOCACHE": str(BUILD / "go-cache"), "CGO_ENABLED": "1", "CC": "gcc",
                          "GOFLAGS": "", "GOROOT": ""})
    return directory / "go_calls"


def passes(stack, path):
    frames = iter(stack.frames)
    return all(any(frame in (name, f"{name}_[i]") for frame in frames) for name in path.split())


def is_rooted(stack):
    is_c_thread = "clone" in stack.frames[0] or stack.frames[0].startswith("libc.so")
    return stack.frames[0] in ROOTS or is_c_thread


def check_against_source(stacks):
    """Every call between two of its functions is one that the caller's line makes."""
    lines = (SOURCE / "main.go").read_text().splitlines()
    calls = 0
    for stack in stacks:
        frames = [frame for frame in stack["frames"]
                  if frame.get("file") == str(SOURCE / "main.go") and frame.get("line")
                  and not frame["function"].startswith("_cgoexp")]
        if any(f["function"].startswith("main.") and not f.get("file") for f in stack["frames"]):
            continue  # it was asked about after the program had ended
        for caller, callee in zip(frames, frames[1:]):
            named = lines[caller["line"] - 1].partition("// calls ")[2].split()
            assert callee["function"].removeprefix("main.") in named or named == ["*"], frames
            calls += stack["samples"]
    assert calls > 200


@pytest.mark.parametrize("version, flags", [
    ("debian", []),
    *(pytest.param(*case, marks=pytest.mark.all_versions) for case in [
        ("debian", ["-buildmode=pie"]), ("1.22", []), ("1.26", []), ("1.26", ["-buildmode=pie"])])])
def test_stacks_cross_every_switch(start_perfd, cgroup, tmp_path, version, flags):
    go = DEBIAN if version == "debian" else conda.fetch(f"go-nocgo={version}") / "bin/go"
    program = build(go, tmp_path, "-ldflags=-w", *flags)
    perfd = start_perfd("Sampling.Kernel=no", "Limits.CPU=200%", frequency=999)
    cgroup.run(program, 0.25, *WORKS)
    stacks = [stack for stack in perfd.report("--comm", "go_calls") if stack.frames]
    cut = [stack for stack in stacks if stack.mark]
    assert total(cut) < 0.01 * total(stacks), cut
    assert [stack for stack in stacks if not stack.mark and not is_rooted(stack)] == []
    for path in PATHS:
        assert total(stacks, lambda stack: not stack.mark and passes(stack, path)) > 0, path
    for stack in stacks:
        if "c_leaf" in stack.frames and not stack.mark:
            assert any(passes(stack, path) for path in PATHS if path.endswith("c_leaf")), stack
    check_against_source(json.loads(perfd.ctl("report", "--format", "json").stdout)["stacks"])
    [runtime] = perfd.runtimes()
    assert runtime["name"] == "Go" and f"go{runtime['version']} " in run(go, "version").stdout


def test_a_stripped_program_has_lines_and_replays(start_perfd, cgroup, tmp_path):
    program = build(DEBIAN, tmp_path, STRIPPED)
    perfd = start_perfd("Sampling.MaxFrames=20")
    cgroup.start(program, 1000, "callbacks")
    cgroup.wait_for_cpu(0.1)
    live = perfd.capture("--secs", 0.5, "--frequency", 499, "--keep-failed", tmp_path / "cut.data")
    assert total(live, lambda s: has_chain(s, "main.leaf", "main.inlined_[i]")) > 0
    run(BUILD / "perfd", "--replay", tmp_path / "cut.data", "-o", tmp_path / "cut.perfd.zst")
    replayed = perfctl("report", tmp_path / "cut.perfd.zst", "--format", "folded")
    stacks = parse_folded(replayed.stdout)
    assert share(stacks, lambda s: passes(s, "runtime.goexit main.callbacks main.callback")) > 0.95


def test_the_fixed_copy_is_cut_at_a_switch(start_perfd, cgroup, tmp_path):
    program = build(DEBIAN, tmp_path, "-ldflags=-w")
    perfd = start_perfd("Sampling.LiveStack=no", frequency=499)
    cgroup.run(program, 0.1, "cgo", "callbacks", "leaf")
    stacks = perfd.report()
    assert {stack.mark for stack in stacks if "c_leaf" in stack.frames} == {"truncated"}
    assert total(stacks, lambda stack: not stack.mark and passes(stack, PATHS[0])) > 0


def test_the_shared_case_reaches_main(start_perfd, cgroup, shared, tmp_path):
    shutil.copy(shared("cases/go_stack_switch.go"), tmp_path)
    run(DEBIAN, "build", "-o", "switch", "go_stack_switch.go", cwd=tmp_path, timeout=600,
        env={"GOCACHE": str(BUILD / "go-cache")})
    perfd = start_perfd(frequency=499)
    cgroup.run(tmp_path / "switch")
    assert share(perfd.report(), lambda stack: "main.main" in stack.frames) > 0.95

"""The BPF program's copy of the live stack, and what happens where it does not apply."""

import os
import platform
import re
import signal

import pytest

from harness import (ROOT, SLOWDOWN, assert_little_kernel_memory, compile_program, has_chain, run,
                     share, total, wait_for)

SOURCE = ROOT / "tests/e2e/programs/stack_shapes.c"
SPIN = f"-DSPIN_SECONDS={SLOWDOWN}"
HZ = 500 // SLOWDOWN
PLACES = pytest.mark.parametrize("place", [(), ("thread",)], ids=["main", "thread"])

GOROUTINES = """
package main

import "time"

//go:noinline
func spin() {
    for start := time.Now(); time.Since(start) < time.Second; {
        for i := 0; i < 1000000; i++ {
        }
    }
}

//go:noinline
func descend(levels int) byte {
    var space [512]byte
    space[levels] = 1
    if levels > 1 {
        space[0] = descend(levels - 1)
    } else {
        spin()
    }
    return space[levels/2]
}

func main() {
    done := make(chan byte)
    go func() { done <- descend(200) }()
    <-done
}
"""


@pytest.fixture(scope="module")
def shapes(build_program):
    return build_program("shapes", SOURCE, SPIN, "-fno-stack-clash-protection")


@pytest.fixture
def sample(start_perfd, cgroup):
    """Runs a command, and gives its stacks that are in spin(), and the status of the copy."""
    def run_sampled(*argv, settings=(), leaf="spin"):
        perfd = start_perfd("Sampling.Join=no", *settings, frequency=HZ)
        cgroup.run(*argv)
        stacks = [stack for stack in perfd.report() if stack.frames[-1] == leaf]
        assert total(stacks) > 20
        return stacks, perfd.status()["stack_copy"]
    return run_sampled


def live_share(copy):
    return copy["live_samples"] / (copy["live_samples"] + copy["fixed_samples"])


def is_whole(stack, *chain):
    return stack.mark is None and has_chain(stack, "run", *chain, "spin")


def test_it_is_the_default_and_takes_little_kernel_memory(perfd):
    status = perfd.status()
    assert status["stack_copy"]["path"] == "live", status["stack_copy"]["reason"]
    assert status["usage"]["bpf_bytes"] > 0
    assert_little_kernel_memory(status, tuple(map(int, re.findall(r"\d+", platform.release())[:2])))
    assert "live, up to" in perfd.ctl("status").stdout


def test_turning_it_off_is_reported_and_a_reload_turns_it_on(start_perfd, cgroup, spinner):
    perfd = start_perfd(config="[Sampling]\nLiveStack=no\n")
    cgroup.run(spinner, 0.2 * SLOWDOWN)
    perfd.report()
    copy = perfd.status()["stack_copy"]
    assert (copy["path"], live_share(copy)) == ("fixed", 0) and "LiveStack" in copy["reason"]

    perfd.config.write_text("")
    perfd.process.send_signal(signal.SIGHUP)
    wait_for(lambda: perfd.status()["stack_copy"]["path"] == "live", "the reload")
    cgroup.run(spinner, 0.2 * SLOWDOWN)
    perfd.report()
    assert perfd.status()["stack_copy"]["live_samples"] > 10


def test_the_live_copy_outlasts_reloads(start_perfd, cgroup, shapes):
    perfd = start_perfd("Sampling.Join=no")
    for hz in (200, 300, HZ):
        perfd.config.write_text(f"[Sampling]\nFrequency={hz}\n")
        perfd.process.send_signal(signal.SIGHUP)
        wait_for(lambda: perfd.status()["sampling"]["configured_hz"] == hz, "the reload")
        assert perfd.status()["stack_copy"]["path"] == "live"
    cgroup.run(shapes, "plain")
    assert total(perfd.report(), lambda stack: is_whole(stack, "plain")) > 20


@PLACES
@pytest.mark.parametrize("shape, chain", [
    ("deep", ("deep", *["descend"] * 200)), ("untouched", ("untouched",)), ("forked", ("forked",))])
def test_stacks_are_whole(sample, shapes, place, shape, chain):
    stacks, copy = sample(shapes, shape, *place)
    assert share(stacks, lambda stack: is_whole(stack, *chain)) == 1
    assert live_share(copy) > 0.95


def test_the_copy_grows_for_a_thread_that_needs_it(start_perfd, cgroup, shapes):
    perfd = start_perfd("Sampling.Join=no")
    cgroup.run(shapes, "deeper")
    stacks = [stack for stack in perfd.report() if stack.frames[-1] == "spin"]
    # perfd learns of the need from the first cut samples on each CPU.
    assert share(stacks, lambda stack: is_whole(stack, "deeper", *["descend"] * 700)) > 0.5
    assert all(stack.mark or "deeper" in stack.frames for stack in stacks)


def test_threads_of_musl_are_sized(sample, tool, public_directory):
    program = compile_program(SOURCE, public_directory / "shapes-musl", SPIN, "-static",
                              compiler=tool("musl-gcc"))
    stacks, copy = sample(program, "deep", "thread")
    assert share(stacks, lambda stack: has_chain(stack, "run", "deep", *["descend"] * 200)) == 1
    assert live_share(copy) > 0.95


def test_goroutines_are_sized(sample, tool, tmp_path, public_directory):
    (tmp_path / "main.go").write_text(GOROUTINES)
    run(tool("go"), "build", "-o", public_directory / "goroutines", "main.go", cwd=tmp_path,
        env={"GOCACHE": str(tmp_path / "cache"), "CGO_ENABLED": "0"})
    stacks, copy = sample(public_directory / "goroutines", leaf="main.spin")
    assert share(stacks, lambda s: s.mark is None and s.frames.count("main.descend") == 200) == 1
    assert live_share(copy) > 0.9


@PLACES
def test_past_the_cap_the_innermost_frames_are_kept_and_marked(sample, shapes, place):
    stacks, _ = sample(shapes, "deep", *place, settings=["Sampling.LiveStackMax=100K"])
    for stack in stacks:
        assert stack.mark == "truncated" and set(stack.frames[:-1]) == {"descend"}
        assert 90 < len(stack.frames) < 102


@PLACES
def test_an_unreadable_page_cuts_the_stack(sample, shapes, place):
    stacks, _ = sample(shapes, "unreadable", *place)
    for stack in stacks:
        assert stack.mark == "truncated"
        assert stack.frames in (["hide", "spin"], ["unreadable", "hide", "spin"])


def test_a_handler_on_its_own_stack_continues_into_the_interrupted_code(sample, shapes):
    stacks, _ = sample(shapes, "alternate")
    for stack in stacks:
        assert has_chain(stack, "on_signal", "spin")
        assert stack.mark is None and has_chain(stack, "run", "alternate")


@pytest.mark.parametrize("shape, live", [("plain", 1), ("deep", 1), ("coroutine", 0)])
def test_each_sample_takes_one_path(start_perfd, cgroup, shapes, shape, live):
    perfd = start_perfd(frequency=HZ)
    cgroup.run(shapes, shape)
    stacks, status = perfd.report(), perfd.status()
    cgroup.assert_used((total(stacks) + status["samples"]["lost"]) / HZ, 0.1)
    assert live_share(status["stack_copy"]) == pytest.approx(live, abs=0.05)
    assert share(stacks, lambda stack: "spin" in stack.frames) > 0.9


@pytest.mark.parametrize("shape, chain", [("deep", ["deep", *["descend"] * 200]),
                                          ("plain", ["plain"])], ids=["perf ring", "both rings"])
def test_a_sample_that_does_not_fit_is_lost_once(start_perfd, cgroup, shapes, shape, chain):
    perfd = start_perfd("Sampling.StackCopy=8K", frequency=HZ)
    process = cgroup.start("taskset", "-c", min(os.sched_getaffinity(0)), shapes, shape)
    cgroup.wait_for_cpu(0.1 * SLOWDOWN)
    perfd.process.send_signal(signal.SIGSTOP)
    cgroup.wait_for_cpu(0.5 * SLOWDOWN)
    perfd.process.send_signal(signal.SIGCONT)
    process.wait()
    stacks, lost = perfd.report(), perfd.status()["samples"]["lost"]
    assert lost > 20
    cgroup.assert_used((total(stacks) + lost) / HZ, 0.1)
    assert all(is_whole(stack, *chain) for stack in stacks if stack.frames[-1] == "spin")


def test_a_capture_at_another_frequency_copies_too(start_perfd, shapes):
    perfd = start_perfd("Sampling.Join=no")
    stacks = perfd.capture("--frequency", 300 // SLOWDOWN, "--", shapes, "deep")
    assert share(stacks, lambda stack: is_whole(stack, "deep", *["descend"] * 200)) > 0.9


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs 32-bit x86 programs")
def test_a_32_bit_program_is_copied(start_perfd, cgroup, build_program):
    program = build_program("narrow", """
        __attribute__((noinline)) void spin(void) { for (;;) __asm__ volatile(""); }
        __attribute__((noinline)) void wide(void) {
            char space[100000];
            __asm__ volatile("call spin" : : "r"(space) : "memory");
        }
        void _start(void) { wide(); __asm__ volatile(""); }
        """, "-m32", "-static", "-nostdlib", "-fno-pic", "-fno-stack-protector")
    perfd = start_perfd("Sampling.Join=no", frequency=HZ)
    try:
        cgroup.start(program)
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    cgroup.wait_for_cpu(0.3)
    assert share(perfd.report(), lambda stack: has_chain(stack, "_start", "wide", "spin")) > 0.9

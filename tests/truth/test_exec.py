"""Within execve a thread still has the registers of the program that it was."""

import pytest

from cases import Workshop
from harness import ROOT, has_chain, share, total


def is_loading(stack):
    """Whether the kernel is mapping the new program: it sets the new registers only after that."""
    return any(frame.startswith(("elf_load", "elf_map", "setup_arg_pages", "create_elf_tables"))
               and frame.endswith("_[k]") for frame in stack.frames)


@pytest.fixture
def exec_loop(start_perfd, cgroup, public_directory, tool):
    """The stacks of two programs that execute each other, with no randomized addresses."""
    def capture(*settings):
        shop = Workshop(public_directory, tool)
        first, second = (shop.build("life.c", "-static", level, name=f"turn{level}")
                         for level in ("-O0", "-O2"))
        perfd = start_perfd(*settings, frequency=999)
        cgroup.start(tool("setarch"), "-R", first, "take-turns", second)
        cgroup.wait_for_cpu(0.5)  # by now the kernel's symbols have been read
        return perfd.capture("--secs", "2")
    return capture


def test_the_previous_programs_registers_name_no_frame(exec_loop):
    stacks = exec_loop()
    loading = [stack for stack in stacks if is_loading(stack)]
    assert total(loading) > 0
    assert [stack for stack in loading
            if not all(frame.endswith("_[k]") for frame in stack.frames)] == []


def test_without_kernel_frames_they_name_none_either(exec_loop):
    stacks = exec_loop("Sampling.Kernel=no")
    assert share(stacks, lambda stack: stack.mark == "truncated" and stack.frames) < 0.02


def test_a_static_program_that_only_sleeps_has_left_exec(perfd, build_program):
    """It maps nothing, so only the kernel's frames tell, and at first they have no names."""
    program = build_program("waits", ROOT / "tests/e2e/programs/waits.c", "-static")
    stacks = perfd.capture("--off-cpu", "--", program, "naps", 20)
    sleeping = [stack for stack in stacks if "do_nanosleep_[k]" in stack.frames]
    assert share(sleeping, lambda stack: has_chain(stack, "main", "measure")) > 0.9

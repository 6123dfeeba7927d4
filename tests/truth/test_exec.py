"""Within execve a thread still has the registers of the program that it was."""

import pytest

from cases import Workshop
from harness import total


def is_loading(stack):
    """Whether the kernel is mapping the new program: it sets the new registers only after that."""
    return any(frame.startswith(("elf_load", "elf_map", "setup_arg_pages", "create_elf_tables"))
               and frame.endswith("_[k]") for frame in stack.frames)


@pytest.mark.privileged
def test_the_previous_programs_registers_name_no_frame(start_perfd, cgroup, public_directory, tool):
    shop = Workshop(public_directory, tool)
    first, second = (shop.build("life.c", "-static", level, name=f"turn{level}")
                     for level in ("-O0", "-O2"))
    perfd = start_perfd(frequency=999)
    cgroup.start(tool("setarch"), "-R", first, "take-turns", second)
    cgroup.wait_for_cpu(0.5)  # by now the kernel's symbols have been read
    stacks = perfd.capture("--secs", "2")
    loading = [stack for stack in stacks if is_loading(stack)]
    assert total(loading) > 0
    assert [stack for stack in loading
            if not all(frame.endswith("_[k]") for frame in stack.frames)] == []

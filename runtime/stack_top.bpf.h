/* For the sampling program: the stacks that runtimes keep apart from their threads' own. */
#pragma once

#include "runtime/go/stack_top.bpf.h"

/* Where the one that `sp` is in ends, or 0. */
static __always_inline __u64 runtime_stack_top(const struct pt_regs *regs, __u64 sp) {
    return goroutine_top(regs, sp);
}

/* Where the stack of the running goroutine ends. This needs no knowledge of the process, so it
 * works from a program's first sample on. */
#pragma once

#include "common/bpf/kernel.bpf.h"

#define GO_STACK_MAX (1ULL << 30)
#define GO_HEAP_REACH (1ULL << 38)
#define GO_GUARD_MAX 16384
#define GO_PREEMPT_MARKS (-4096ULL)

/* 0 if the thread runs none. */
static __always_inline __u64 goroutine_top(const struct pt_regs *regs, __u64 sp) {
#if defined(__TARGET_ARCH_x86)
    __u64 address = regs->r14;
#else
    __u64 address = regs->regs[28];
#endif
    struct {
        __u64 low, high, guard;
    } g;
    /* Reading through what is no pointer would take a fault. */
    if (address < 1ULL << 16 || address % 8 || address - sp + GO_HEAP_REACH > 2 * GO_HEAP_REACH ||
        !read_user(&g, sizeof g, address))
        return 0;
    bool is_guarded = g.guard - g.low - 1 < GO_GUARD_MAX || g.guard >= GO_PREEMPT_MARKS;
    return is_guarded && g.high - g.low <= GO_STACK_MAX && sp >= g.low && sp < g.high ? g.high : 0;
}

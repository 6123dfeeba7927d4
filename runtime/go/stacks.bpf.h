/* The stacks of a thread that runs Go. This needs no knowledge of the process, so it works from a
 * program's first sample on. */
#pragma once

#include "common/bpf/kernel.bpf.h"
#include "runtime/go/thread.h"

#define GO_HEAP_REACH (1ULL << 38)
#define GO_GUARD_MAX 16384
#define GO_PREEMPT_MARKS (-4096ULL)
#define GO_SYSTEM_STACK_MAX (8ULL << 20)
#define GO_VDSO_FRAMES 4
#define GO_VDSO_STACK_MAX 4096

/* The start of the runtime's `g`, in every version. A system stack has one too. */
typedef struct Goroutine {
    __u64 low, high, guard, unused[3], thread, sp, pc;
} Goroutine;

/* The runtime's `m` starts with the system stack's `g`. The running one is a word earlier from Go
 * 1.25 on, where the word after it is 0. */
#define GO_THREAD_GOROUTINE 184

/* Reading through what is no pointer would take a fault. */
static __always_inline bool go_read_goroutine(__u64 address, Goroutine *g) {
    return address >> 16 && !(address >> 48) && address % 8 == 0 &&
           read_user(g, sizeof *g, address) && g->thread && g->low && g->low < g->high &&
           (g->guard - g->low - 1 < GO_GUARD_MAX || g->guard >= GO_PREEMPT_MARKS);
}

/* Go code has the running `g` in a register. While C code or the vDSO uses that, x86-64 also has it
 * in a thread-local variable, which is the last unless C code in the executable has some too. */
static __always_inline bool go_read_running(const UserThread *t, Goroutine *g) {
#if defined(__TARGET_ARCH_x86)
    if (t->tls && go_read_goroutine(read_user_word(t->tls - 8), g))
        return true;
    __u64 address = KERNEL_FIELD(t->registers, r14);
#else
    __u64 address = t->registers->regs[28];
#endif
    return address - t->sp + GO_HEAP_REACH <= 2 * GO_HEAP_REACH && go_read_goroutine(address, g);
}

static __always_inline bool go_read_thread(const UserThread *t, GoThread *ret) {
    Goroutine g;
    if (!go_read_running(t, &g))
        return false;
    __u64 thread = g.thread, running[2];
    if (!go_read_goroutine(read_user_word(thread), &g) || g.thread != thread)
        return false;
    *ret = (GoThread){.system_low = g.low, .system_high = g.high, .system_sp = g.sp};

    read_user(running, sizeof running, thread + GO_THREAD_GOROUTINE);
    if (go_read_goroutine(running[1] ?: running[0], &g) && g.thread == thread) {
        ret->low = g.low;
        ret->high = g.high;
        ret->sp = g.sp;
        ret->pc = g.pc;
    }
    return true;
}

/* For a thread of C's, the bounds that Go has of the system stack are only a guess. */
static __always_inline __u64 go_stack_top(const GoThread *go, __u64 sp, __u64 thread_top) {
    if (go_is_on_goroutine(go, sp))
        return go->high;
    return !thread_top && sp >= go->system_low && sp < go->system_high ? go->system_high
                                                                       : thread_top;
}

/* Where the thread has frames on the stack that it is not on, or 0. */
static __always_inline __u64 go_other_sp(const GoThread *go, const UserThread *t) {
    /* A callback from C leaves the system stack's previous place at its present one. */
    if (go_is_on_goroutine(go, t->sp)) {
        __u64 distance = read_user_word(go->system_sp) - go->system_sp;
        return distance + GO_SYSTEM_STACK_MAX < 2 * GO_SYSTEM_STACK_MAX ? go->system_sp : 0;
    }
    /* A call of the vDSO saves no place, but its frame pointers lead there. */
    __u64 fp = t->fp, saved = go_is_on_goroutine(go, go->sp) ? go->sp : 0;
    for (unsigned i = 0; i < GO_VDSO_FRAMES; i++)
        if (fp - t->sp < GO_VDSO_STACK_MAX && !go_is_on_goroutine(go, fp))
            fp = read_user_word(fp);
    return go_is_on_goroutine(go, fp) && (!saved || fp < saved) ? fp : saved;
}

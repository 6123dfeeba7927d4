/* For the sampling program: the stacks that runtimes keep apart from their threads' own. */
#pragma once

#include "runtime/beam/stack_top.bpf.h"
#include "runtime/go/stacks.bpf.h"

/* What a runtime's driver needs to get from one stack to the other, and its ItemKind. */
typedef GoThread RuntimeStacks;
#define ITEM_RUNTIME_STACKS ITEM_GO_THREAD

/* False if the thread has none. */
static __always_inline bool runtime_read_stacks(const UserThread *t, RuntimeStacks *ret) {
    return go_read_thread(t, ret);
}

/* Where the stack that the thread is on ends, or 0. `thread_top` is what its C library suggests. */
static __always_inline __u64 runtime_stack_top(const UserThread *t, __u64 thread_top) {
    GoThread go;
    if (go_read_thread(t, &go))
        return go_stack_top(&go, t->sp, thread_top);
    return erlang_process_top(t->registers, t->sp) ?: thread_top;
}

/* Where its callers go on, in another stack; or 0. */
static __always_inline __u64 runtime_other_sp(const RuntimeStacks *stacks, const UserThread *t) {
    return go_other_sp(stacks, t);
}

/* Where the stack that a thread is running on ends.
 *
 * These are inferences, but a wrong one cannot make a stack false: a top that is too high costs
 * time, and one that is too low leaves the stack marked as cut. */
#pragma once

#include "runtime/stack_top.bpf.h"

/* argc and argv[0], so that the copy is not empty at the entry point. */
#define ARGUMENTS_BYTES 16

/* Just under glibc's default size. Further from the thread pointer lie other mappings, such as the
 * stacks of coroutines. */
#define THREAD_STACK_MAX (8 * 1024 * 1024 - 64 * 1024)

static __always_inline bool is_below(__u64 sp, __u64 top, __u64 size) {
    return top - sp - 1 < size;
}

/* glibc and musl put a thread's control block above its stack, in the same mapping. The first
 * thread's is elsewhere, unless the process was forked from another thread. */
static __always_inline __u64 thread_top(struct task_struct *task, const UserThread *t, __u64 cap) {
    bool is_first = KERNEL_FIELD(task, pid) == KERNEL_FIELD(task, tgid);
    if (!is_below(t->sp, t->tls, is_first ? cap : THREAD_STACK_MAX))
        return 0;
#if defined(__TARGET_ARCH_x86)
    if (read_user_word(t->tls) != t->tls)
        return 0;
#endif
    return t->tls;
}

/* 0 if it cannot be told. */
static __always_inline __u64 stack_top(struct task_struct *task, const UserThread *t,
                                       __u64 page_bytes, __u64 cap) {
    struct mm_struct *mm = KERNEL_FIELD(task, mm);
    __u64 top = KERNEL_FIELD(mm, start_stack) + ARGUMENTS_BYTES;
    if (is_below(t->sp, top, KERNEL_FIELD(mm, stack_vm) * page_bytes))
        return top;
    __u64 size = KERNEL_FIELD(task, sas_ss_size);
    top = KERNEL_FIELD(task, sas_ss_sp) + size;
    if (is_below(t->sp, top, size))
        return top;
    return runtime_stack_top(t, thread_top(task, t, cap));
}

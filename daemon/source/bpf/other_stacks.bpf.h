/* The stacks that a thread has left for the one that it is on: that of the code which a signal
 * handler has interrupted, and a runtime's second. They go with the sample as items.
 *
 * Each item is true memory with its address, so a wrong guess cannot make a stack false. */
#pragma once

#include "common/bpf/output.bpf.h"
#include "daemon/source/bpf/extent.bpf.h"

#define OTHER_STACK_MAX (64 * 1024)
#define OTHER_STACK_PART_BYTES 2048 /* fits in an item, and is present or absent as a whole */

/* The kernel puts a ucontext below the vector registers, whose size depends on the processor. */
#define SIGNAL_FRAME_MAX (16 * 1024)
#define SIGNAL_FRAME_ALIGNMENT 16

/* From its member uc_stack. */
#if defined(__TARGET_ARCH_x86)
#define UCONTEXT_FP 104
#define UCONTEXT_SP 144
#else
#define UCONTEXT_FP 400
#define UCONTEXT_SP 416
#endif

typedef struct SignalSearch {
    __u64 base, size; /* of the alternate stack */
    __u64 found;
} SignalSearch;

static long try_signal_frame(__u32 index, SignalSearch *s) {
    __u64 words[3];
    __u64 address = ((s->base + s->size) & -(__u64)SIGNAL_FRAME_ALIGNMENT) - UCONTEXT_SP -
                    (__u64)index * SIGNAL_FRAME_ALIGNMENT;
    if (address < s->base)
        return 1;
    if (!read_user(words, sizeof words, address) || words[0] != s->base || words[2] != s->size)
        return 0;
    s->found = address;
    return 1;
}

/* If the thread is on its alternate signal stack, takes it back to where it was interrupted. */
static __always_inline bool leave_signal_stack(struct task_struct *task, UserThread *t) {
    SignalSearch search = {task->sas_ss_sp, task->sas_ss_size};
    if (!is_below(t->sp, search.base + search.size, search.size))
        return false;
    bpf_loop(SIGNAL_FRAME_MAX / SIGNAL_FRAME_ALIGNMENT, try_signal_frame, &search, 0);
    if (!search.found)
        return false;
    t->sp = read_user_word(search.found + UCONTEXT_SP);
    t->fp = read_user_word(search.found + UCONTEXT_FP);
    return true;
}

typedef struct OtherCopy {
    void *context;
    Output *output;
    __u64 next, end;
} OtherCopy;

static long copy_other_part(__u32 index, OtherCopy *c) {
    (void)index;
    __u64 address = c->next, size = OTHER_STACK_PART_BYTES - address % OTHER_STACK_PART_BYTES;
    if (size > c->end - address)
        size = c->end - address;
    c->next += size;
    Item *room = output_room(c->context, c->output);
    OPAQUE(size);
    if (!room || size > OTHER_STACK_PART_BYTES)
        return 1;
    if (read_user(room + 1, size, address)) {
        *room = (Item){.kind = ITEM_STACK, .size = size, .value = address};
        c->output->header.items_size += sizeof *room + size;
    }
    return c->next >= c->end;
}

/* One whose top is unknown is copied up to the limit. */
static __always_inline void add_other_stack(void *context, Output *o, struct task_struct *task,
                                            const UserThread *t, __u64 page_bytes) {
    __u64 cap = o->cookie.stack_cap_bytes, start = (t->sp - RED_ZONE_BYTES) & -8ULL;
    __u64 top = stack_top(task, t, page_bytes, cap);
    if (cap > OTHER_STACK_MAX)
        cap = OTHER_STACK_MAX;
    OtherCopy copy = {context, o, start, top - start > cap ? start + cap : top};
    bpf_loop(OTHER_STACK_MAX / OTHER_STACK_PART_BYTES + 1, copy_other_part, &copy, 0);
}

static __always_inline void add_other_stacks(void *context, Output *o, struct task_struct *task,
                                             UserThread t, __u64 page_bytes) {
    if (leave_signal_stack(task, &t))
        add_other_stack(context, o, task, &t, page_bytes);

    RuntimeStacks stacks;
    if (!runtime_read_stacks(&t, &stacks))
        return;
    if ((t.sp = runtime_other_sp(&stacks, &t)))
        add_other_stack(context, o, task, &t, page_bytes);
    Item *room = output_room(context, o);
    if (room) {
        *room = (Item){.kind = ITEM_RUNTIME_STACKS, .size = sizeof stacks};
        *(RuntimeStacks *)(room + 1) = stacks;
        o->header.items_size += sizeof *room + sizeof stacks;
    }
}

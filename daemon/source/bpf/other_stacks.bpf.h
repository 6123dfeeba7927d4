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

/* Whether a ucontext's `uc_stack` is there, and names this alternate stack. */
__noinline int is_signal_frame(__u64 address, __u64 base, __u64 size) {
    __u64 words[3];
    return address >= base && read_user(words, sizeof words, address) && words[0] == base &&
           words[2] == size;
}

/* Its address, or 0. */
__noinline __u64 find_signal_frame(__u64 base, __u64 size) {
    __u64 address = ((base + size) & -(__u64)SIGNAL_FRAME_ALIGNMENT) - UCONTEXT_SP;
#pragma nounroll
    for (unsigned i = 0; i < SIGNAL_FRAME_MAX / SIGNAL_FRAME_ALIGNMENT; i++) {
        if (is_signal_frame(address, base, size))
            return address;
        address -= SIGNAL_FRAME_ALIGNMENT;
    }
    return 0;
}

/* If the thread is on its alternate signal stack, takes it back to where it was interrupted. */
static __always_inline bool leave_signal_stack(struct task_struct *task, UserThread *t) {
    __u64 base = KERNEL_FIELD(task, sas_ss_sp), size = KERNEL_FIELD(task, sas_ss_size);
    __u64 frame = is_below(t->sp, base + size, size) ? find_signal_frame(base, size) : 0;
    if (!frame)
        return false;
    t->sp = read_user_word(frame + UCONTEXT_SP);
    t->fp = read_user_word(frame + UCONTEXT_FP);
    return true;
}

__noinline int copy_other_part(struct bpf_perf_event_data *context) {
    Output *o = output_get();
    if (!o)
        return 1;
    __u64 address = o->copy_next, size = OTHER_STACK_PART_BYTES - address % OTHER_STACK_PART_BYTES;
    if (size > o->copy_end - address)
        size = o->copy_end - address;
    o->copy_next += size;
    Item *room = output_room(context, o);
    OPAQUE(size);
    if (!room || size > OTHER_STACK_PART_BYTES)
        return 1;
    if (read_user(room + 1, size, address)) {
        *room = (Item){.kind = ITEM_STACK, .size = size, .value = address};
        o->header.items_size += sizeof *room + size;
    }
    return o->copy_next >= o->copy_end;
}

/* One whose top is unknown is copied up to the limit. */
static __always_inline void add_other_stack(void *context, Output *o, struct task_struct *task,
                                            const UserThread *t, __u64 page_bytes) {
    __u64 cap = o->cookie.stack_cap_bytes, start = (t->sp - RED_ZONE_BYTES) & -8ULL;
    __u64 top = stack_top(task, t, page_bytes, cap);
    if (cap > OTHER_STACK_MAX)
        cap = OTHER_STACK_MAX;
    o->copy_next = start;
    o->copy_end = top - start > cap ? start + cap : top;
    BOUNDED_LOOP(OTHER_STACK_MAX / OTHER_STACK_PART_BYTES + 1, copy_other_part(context));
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

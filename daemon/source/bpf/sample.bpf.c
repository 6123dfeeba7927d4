/* Runs at each sample, and sends the live part of the thread's stack in place of the kernel's
 * fixed-size copy, with what its runtime's reader adds. It unwinds nothing. */
#include "daemon/source/bpf/other_stacks.bpf.h"
#include "daemon/source/bpf/sample_ring.bpf.h"

#define ABSENT_BLOCKS_MAX 64 /* each costs a fault */

/* The kernel lends its tracing helpers only to programs that declare this. */
char program_license[] SEC("license") = "Dual MIT/GPL";

const volatile ProgramConstants constants;

#define FIBER_COPY_BYTES (64ULL * 1024) /* as the fixed copy has */

typedef struct Copy {
    void *context;
    Output *output;
    __u64 next, end;
    __u64 absent_blocks;
} Copy;

static long copy_block(__u32 index, Copy *c) {
    (void)index;
    Output *o = c->output;
    __u64 address = c->next, size = block_bytes(address, c->end);
    c->next += size;

    /* A run ends at an absent block. Finding the next present one is cheap; sending is not. */
    __u32 offset = address - o->header.stack_address;
    if (offset != o->header.stack_offset + o->header.stack_size) {
        __u8 byte;
        if (!read_user(&byte, 1, address))
            return ++c->absent_blocks >= ABSENT_BLOCKS_MAX || c->next == c->end;
        if (o->header.stack_size)
            output_send(c->context, o, false);
        o->header.stack_offset = offset;
    }

    void *room = output_room(c->context, o);
    OPAQUE(size);
    if (!room || size > STACK_BLOCK_BYTES)
        return 1;
    if (read_user(room, size, address))
        o->header.stack_size += size;
    else
        c->absent_blocks++;
    return c->absent_blocks >= ABSENT_BLOCKS_MAX || c->next == c->end;
}

/* During exec the registers are the old program's, and the memory may be the new one's. */
static __always_inline bool has_user_stack(struct task_struct *task) {
    return task->mm && !(task->flags & PF_KTHREAD) && !BPF_CORE_READ_BITFIELD(task, in_execve);
}

/* Returns only if there is none, as when the verifier has refused it. */
static __always_inline void pass_to_reader(void *context, Output *o, struct task_struct *task,
                                           const UserThread *thread) {
    const ReaderProcess *process = bpf_map_lookup_elem(&processes, &o->pid);
    if (!process)
        return;
    o->all_items_size = 0;
    o->thread.tid = task->pid;
    o->thread.sp = thread->sp;
    o->thread.tls = thread->tls;
    bpf_probe_read_kernel(o->thread.registers, sizeof o->thread.registers, thread->registers);
    bpf_tail_call(context, &programs, process->runtime);
}

/* Some kernels, such as Debian's 6.1, garble the cgroup in the ordinary sample of a task that has
 * given up its memory. */
static __always_inline bool is_exiting(struct task_struct *task) {
    return !task->mm && !(task->flags & PF_KTHREAD);
}

SEC("perf_event")
int perfd_send(void *context) {
    Output *o = bpf_map_lookup_elem(&scratch, &(__u32){0});
    if (!o)
        return KEEP_ORDINARY_SAMPLE;
    SampleRingCopy whole = {o->header.stack_address, o->stack_end, o->pid, o->tid};
    if (whole.end && sample_ring_send(context, o, &whole))
        return DROP_ORDINARY_SAMPLE;

    Copy copy = {.context = context, .output = o, .next = whole.start, .end = whole.end};
    if (whole.end)
        bpf_loop(STACK_CAP_MAX / STACK_BLOCK_BYTES + 1, copy_block, &copy, 0);
    output_send(context, o, true);
    o->losses += o->error != 0;

    /* A full ring has counted the sample as lost, and must not get to count it again. */
    return o->error && o->error != -ENOSPC ? KEEP_ORDINARY_SAMPLE : DROP_ORDINARY_SAMPLE;
}

SEC("perf_event")
int perfd_sample(struct bpf_perf_event_data *context) {
    struct task_struct *task = bpf_get_current_task_btf();
    if (is_in_idle_loop(context, task))
        return DROP_ORDINARY_SAMPLE;
    Output *o = bpf_map_lookup_elem(&scratch, &(__u32){0});
    if (!o)
        return KEEP_ORDINARY_SAMPLE;
    o->cookie.word = bpf_get_attach_cookie(context);
    o->error = 0;
    o->header = (PieceHeader){.period = context->sample_period};
    o->stack_end = 0;
    if (is_exiting(task))
        bpf_tail_call(context, &programs, PROGRAM_SEND);
    if (!has_user_stack(task))
        return KEEP_ORDINARY_SAMPLE;

    UserThread thread = user_thread(task);
    __u64 cap = o->cookie.stack_cap_bytes;
    __u64 top = stack_top(task, &thread, constants.page_bytes, cap);
    o->pid = visible_tid(task->group_leader, constants.pid_namespace);
    /* A fiber's top is not known, but its runtime's frames are still to be read. */
    if (!top && !bpf_map_lookup_elem(&processes, &o->pid))
        return KEEP_ORDINARY_SAMPLE;

    __u64 start = thread.sp - RED_ZONE_BYTES;
    o->header.stack_address = start;
    o->stack_limit = !top || top - start > cap ? start + cap : top;
    o->stack_end = top || cap < FIBER_COPY_BYTES ? o->stack_limit : start + FIBER_COPY_BYTES;
    o->tid = visible_tid(task, constants.pid_namespace);
    add_other_stacks(context, o, task, thread, constants.page_bytes);
    pass_to_reader(context, o, task, &thread);
    bpf_tail_call(context, &programs, PROGRAM_SEND);
    return KEEP_ORDINARY_SAMPLE;
}

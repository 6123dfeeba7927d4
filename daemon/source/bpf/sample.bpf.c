/* Runs at each sample, and sends the live part of the thread's stack in place of the kernel's
 * fixed-size copy, with what its runtime's reader adds. It unwinds nothing. */
#include "daemon/source/bpf/newcomers.bpf.h"
#include "daemon/source/bpf/other_stacks.bpf.h"

#define ABSENT_BLOCKS_MAX 64 /* each costs a fault */

/* The kernel lends its tracing helpers only to programs that declare this. */
char program_license[] SEC("license") = "Dual MIT/GPL";

const volatile ProgramConstants constants;

#define FIBER_COPY_BYTES (64ULL * 1024) /* as the fixed copy has */

/* By an event's ID. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, __u64);
    __type(value, __u64);
} cookies SEC(".maps");

struct perf_event {
    __u64 id;
} __attribute__((preserve_access_index));

/* What a context really points at. */
struct bpf_perf_event_data_kern {
    struct perf_event *event;
} __attribute__((preserve_access_index));

static __always_inline __u64 event_cookie(void *context) {
    if (constants.has_cookies)
        return bpf_get_attach_cookie(context);
    __u64 id = BPF_CORE_READ((struct bpf_perf_event_data_kern *)context, event, id);
    const __u64 *cookie = bpf_map_lookup_elem(&cookies, &id);
    return cookie ? *cookie : 0;
}

__noinline int copy_block(struct bpf_perf_event_data *context) {
    Output *o = output_get();
    if (!o)
        return 1;
    __u64 address = o->copy_next, size = block_bytes(address, o->stack_end);
    o->copy_next += size;

    /* A run ends at an absent block. Finding the next present one is cheap; sending is not. */
    __u32 offset = address - o->header.stack_address;
    if (offset != o->header.stack_offset + o->header.stack_size) {
        __u8 byte;
        if (!read_user(&byte, 1, address))
            return ++o->absent_blocks >= ABSENT_BLOCKS_MAX || o->copy_next == o->stack_end;
        if (o->header.stack_size)
            output_send(context, o, false);
        o->header.stack_offset = offset;
    }

    void *room = output_room(context, o);
    OPAQUE(size);
    if (!room || size > STACK_BLOCK_BYTES)
        return 1;
    if (read_user(room, size, address))
        o->header.stack_size += size;
    else
        o->absent_blocks++;
    return o->absent_blocks >= ABSENT_BLOCKS_MAX || o->copy_next == o->stack_end;
}

static __always_inline bool is_kernel_thread(struct task_struct *task) {
    return KERNEL_FIELD(task, flags) & PF_KTHREAD;
}

/* During exec the registers are the old program's, and the memory may be the new one's. */
static __always_inline bool has_user_stack(struct task_struct *task) {
    return KERNEL_FIELD(task, mm) && !is_kernel_thread(task) &&
           !(has_typed_pointers() ? BPF_CORE_READ_BITFIELD(task, in_execve)
                                  : BPF_CORE_READ_BITFIELD_PROBED(task, in_execve));
}

/* Returns only if there is none, as when the verifier has refused it. */
static __always_inline void pass_to_reader(void *context, Output *o, struct task_struct *task,
                                           const UserThread *thread) {
    const ReaderProcess *process = bpf_map_lookup_elem(&processes, &o->pid);
    if (!process)
        return;
    o->all_items_size = 0;
    bpf_probe_read_kernel(&o->process, sizeof o->process, process);
    o->thread.tid = KERNEL_FIELD(task, pid);
    o->thread.sp = thread->sp;
    o->thread.tls = thread->tls;
    bpf_probe_read_kernel(o->thread.registers, sizeof o->thread.registers, thread->registers);
    bpf_tail_call(context, &programs, process->runtime);
}

/* Some kernels, such as Debian's 6.1, garble the cgroup in the ordinary sample of a task that has
 * given up its memory. */
static __always_inline bool is_exiting(struct task_struct *task) {
    return !KERNEL_FIELD(task, mm) && !is_kernel_thread(task);
}

SEC("perf_event")
int perfd_send(void *context) {
    Output *o = output_get();
    if (!o)
        return KEEP_ORDINARY_SAMPLE;
    o->copy_next = o->header.stack_address;
    o->absent_blocks = 0;
    if (o->stack_end)
        BOUNDED_LOOP(STACK_CAP_MAX / STACK_BLOCK_BYTES + 1, copy_block(context));
    output_send(context, o, true);
    o->losses += o->error != 0;

    /* A full ring has counted the sample as lost, and must not get to count it again. */
    return o->error && o->error != -ENOSPC ? KEEP_ORDINARY_SAMPLE : DROP_ORDINARY_SAMPLE;
}

SEC("perf_event")
int perfd_sample(struct bpf_perf_event_data *context) {
    struct task_struct *task = current_task();
    EventCookie cookie = {.word = event_cookie(context)};
    if (is_in_idle_loop(context, task))
        return cookie.is_counted ? KEEP_ORDINARY_SAMPLE : DROP_ORDINARY_SAMPLE;
    Output *o = output_get();
    if (!o || !cookie.word)
        return KEEP_ORDINARY_SAMPLE;
    o->cookie = cookie;
    o->error = 0;
    struct bpf_perf_event_value value = {0};
    if (cookie.is_counted)
        bpf_perf_prog_read_value(context, &value, sizeof value);
    o->header = (PieceHeader){.period = context->sample_period,
                              .count = value.counter,
                              .uid = BPF_CORE_READ(task, real_cred, euid.val)};
    o->stack_end = 0;
    if (is_exiting(task))
        bpf_tail_call(context, &programs, PROGRAM_SEND);
    if (!has_user_stack(task))
        return KEEP_ORDINARY_SAMPLE;

    UserThread thread = user_thread(task);
    __u64 cap = o->cookie.stack_cap_bytes;
    __u64 top = stack_top(task, &thread, constants.page_bytes, cap);
    o->pid = visible_tid(KERNEL_FIELD(task, group_leader), constants.pid_namespace);
    report_newcomer(task, o->pid);
    /* A fiber's top is not known, but its runtime's frames are still to be read. */
    if (!top && !bpf_map_lookup_elem(&processes, &o->pid))
        return KEEP_ORDINARY_SAMPLE;

    __u64 start = thread.sp - RED_ZONE_BYTES;
    o->header.stack_address = start;
    o->stack_limit = !top || top - start > cap ? start + cap : top;
    o->stack_end = top || cap < FIBER_COPY_BYTES ? o->stack_limit : start + FIBER_COPY_BYTES;
    add_other_stacks(context, o, task, thread, constants.page_bytes);
    pass_to_reader(context, o, task, &thread);
    bpf_tail_call(context, &programs, PROGRAM_SEND);
    return KEEP_ORDINARY_SAMPLE;
}

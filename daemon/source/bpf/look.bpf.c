/* Passes over all threads, from outside, and reports those that are off their CPUs. It hooks
 * nothing. A thread that has not run since the last look costs one comparison. */
#include "common/bpf/still.bpf.h"
#include "daemon/source/bpf/look_format.h"

#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_STOPPED_OR_TRACED 0xc
#define TASK_NOLOAD 0x400
#define TASK_FROZEN 0x8000
#define JOBCTL_TRAP_FREEZE (1UL << 23)
#define PAGE_BYTES 4096
#define ARGUMENTS_BYTES 16

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct vm_area_struct {
    unsigned long vm_start, vm_end;
    struct file *vm_file;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task___look {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

struct cfs_rq {
    int throttle_count;
};

struct task_struct___look {
    struct {
        __u32 cpu;
    } thread_info;
    struct {
        __u64 prev_sum_exec_runtime;
        struct cfs_rq *cfs_rq;
    } se;
    struct {
        unsigned long long last_arrival, last_queued;
    } sched_info;
    int exit_state;
    unsigned long jobctl;
    unsigned in_iowait : 1;
    __u64 start_time;
};

/* From Linux 6.18 a quota holds threads, not their queue. */
struct task_struct___throttled {
    bool throttled;
};

#pragma clang attribute pop

#define MORE(task) ((struct task_struct___look *)(task))

LookMemory memory;

/* What a thread was like at the last look that has a record of it. */
typedef struct Seen {
    __u64 mark, number;
} Seen;

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, Seen);
} seen SEC(".maps");

static __always_inline bool is_throttled(struct task_struct *task) {
    struct task_struct___throttled *newer = (void *)task;
    if (bpf_core_field_exists(newer->throttled) && newer->throttled)
        return true;
    return bpf_core_field_exists(((struct cfs_rq *)0)->throttle_count) &&
           MORE(task)->se.cfs_rq->throttle_count > 0;
}

/* The look takes a CPU itself, and whoever it keeps from there would otherwise be running. */
static __always_inline bool waits_for_this_look(struct task_struct *task) {
    struct task_struct *self = bpf_get_current_task_btf();
    __u32 cpu = MORE(task)->thread_info.cpu;
    return MORE(task)->sched_info.last_queued >= memory.began_ns &&
           (cpu == MORE(self)->thread_info.cpu || cpu == MORE(self->group_leader)->thread_info.cpu);
}

static __always_inline ThreadState state_of(struct task_struct *task) {
    unsigned state = task->__state;
    if (BPF_CORE_READ_BITFIELD((struct task_struct___running *)task, on_cpu))
        return THREAD_RUNNING;
    if (!state && is_throttled(task))
        return THREAD_THROTTLED;
    if (!state)
        return waits_for_this_look(task) ? THREAD_RUNNING : THREAD_RUNNABLE;
    if (BPF_CORE_READ_BITFIELD(MORE(task), in_iowait))
        return THREAD_IN_IO;
    if ((state & (TASK_STOPPED_OR_TRACED | TASK_FROZEN)) ||
        (MORE(task)->jobctl & JOBCTL_TRAP_FREEZE))
        return THREAD_STOPPED;
    return (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE
               ? THREAD_UNINTERRUPTIBLE
               : THREAD_SLEEPING;
}

/* The kernel notes when a thread came to its CPU, and how long it then ran. */
static __always_inline __u64 state_began_ns(struct task_struct *task, ThreadState state) {
    __u64 ns = MORE(task)->sched_info.last_arrival;
    if (state >= THREAD_SLEEPING)
        ns += task->se.sum_exec_runtime - MORE(task)->se.prev_sum_exec_runtime;
    if (state != THREAD_RUNNING && MORE(task)->sched_info.last_queued > ns)
        ns = MORE(task)->sched_info.last_queued;
    return ns + memory.clock_offset_ns;
}

/* This thread has only just come to its CPU, which tells the scheduler's time. */
static __always_inline void set_clocks(void) {
    struct task_struct *self = bpf_get_current_task_btf();
    __u64 now_ns = MORE(self)->sched_info.last_arrival;
    __u64 woken_ns = MORE(self->group_leader)->sched_info.last_arrival;
    memory.began_ns = woken_ns < now_ns ? woken_ns : now_ns;
    memory.clock_offset_ns = bpf_ktime_get_ns() - now_ns;
}

typedef struct Extent {
    __u64 start, end;
} Extent;

/* Reading a file's pages could wait for that file's server. */
static long note_extent(struct task_struct *task, struct vm_area_struct *vma, Extent *ret) {
    (void)task;
    if (!vma->vm_file)
        *ret = (Extent){vma->vm_start, vma->vm_end};
    return 0;
}

/* A C library puts a thread's control block above its stack. On x86 that points at itself. */
static __always_inline bool is_control_block(struct task_struct *task, __u64 address) {
#if defined(__TARGET_ARCH_x86)
    __u64 word;
    bpf_copy_from_user_task(&word, sizeof word, (void *)address, task, 0);
    return word == address;
#else
    return true;
#endif
}

/* Where the copy ends. A wrong guess costs time, or leaves the stack marked as cut. */
static __always_inline __u64 copy_end(struct task_struct *task, const UserThread *t, __u64 end) {
    __u64 first_top = task->mm->start_stack + ARGUMENTS_BYTES;
    __u64 guess = t->sp + memory.plan.guess_bytes;
    if (first_top > t->sp && first_top <= end)
        return first_top;
    if (t->tls > t->sp && t->tls <= end && (t->tls <= guess || is_control_block(task, t->tls)))
        return t->tls;
    return guess < end ? guess : end;
}

static __always_inline bool is_64_bit(const LookRecord *r) {
#if defined(__TARGET_ARCH_x86)
    return (__u16)r->still.thread.registers[17] == 0x33; /* cs */
#else
    return r->still.thread.sp;
#endif
}

/* bpf_find_vma fails where the copy would have to wait for the process's lock on its mappings. */
static __always_inline void copy_user_side(struct task_struct *task, LookRecord *r, void *out) {
    UserThread t = describe_thread(task, &r->still.thread);
    r->has_registers = t.sp && is_64_bit(r);
    Extent vma = {0};
    if (!r->has_registers || bpf_find_vma(task, t.sp, note_extent, &vma, 0) < 0 || !vma.end)
        return;

    __u64 start = t.sp - vma.start < RED_ZONE_BYTES ? vma.start : t.sp - RED_ZONE_BYTES;
    __u64 size = (copy_end(task, &t, vma.end) - start) & ~7ULL;
    if (size > memory.plan.stack_bytes)
        size = memory.plan.stack_bytes & ~7U;
    OPAQUE(size);
    if (size > LOOK_STACK_MAX || bpf_copy_from_user_task(out, size, (void *)start, task, 0) < 0)
        return;
    r->stack_address = start;
    r->stack_size = size;
}

static __always_inline void take_stacks(struct task_struct *task, LookRecord *r) {
    __u8 *chain = (__u8 *)(r + 1);
    __u64 size = bpf_get_task_stack(task, chain, LOOK_CHAIN_MAX * sizeof(__u64), 0);
    OPAQUE(size);
    if (size > LOOK_CHAIN_MAX * sizeof(__u64))
        size = 0;
    r->chain_count = size / sizeof(__u64);
    if (task->mm && !r->is_kernel_thread && !BPF_CORE_READ_BITFIELD(task, in_execve))
        copy_user_side(task, r, chain + size);
    memory.spent += 1 + r->stack_size / PAGE_BYTES;

    /* Its wait was real, but what was read of a thread that has run since may be torn. */
    barrier();
    if (progress_of(task) != r->still.progress)
        r->chain_count = r->stack_size = r->has_registers = 0;
}

static __always_inline bool is_drawn(void) {
    if (memory.spent >= memory.plan.budget) {
        memory.spent = 0;
        memory.plan.one_in *= 2;
    }
    return memory.plan.one_in == 1 || bpf_get_prandom_u32() % memory.plan.one_in == 0;
}

/* Fills in the record and its size, which stays 0 if there is to be none. */
static __always_inline void look_at(struct task_struct *task, __u64 cgroup_id, LookRecord *r) {
    __u64 progress = progress_of(task);
    barrier();
    ThreadState state = state_of(task);
    __u32 number = memory.plan.number, tid = visible_tid(task, memory.pid_namespace);
    if (!tid || (number && state == THREAD_RUNNING))
        return;
    r->header.tid = tid;
    if (number) {
        Seen *last = bpf_task_storage_get(&seen, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
        __u64 mark = (progress * 8 + state) ^ cgroup_id * 0x9e3779b97f4a7c15;
        bool is_known = last && last->mark == mark && last->number + 1 == number &&
                        !memory.plan.retake[tid % LOOK_RETAKE_SLOTS];
        if (!is_known && !is_drawn())
            return;
        if (last)
            *last = (Seen){mark, number};
        r->header.size = sizeof r->header;
        if (is_known)
            return;
    }

    __u64 namespace = memory.pid_namespace;
    r->pid = namespace ? visible_tid(task->group_leader, namespace) : task->tgid;
    if (memory.plan.pid && r->pid != memory.plan.pid)
        return;
    r->cpu = MORE(task)->thread_info.cpu;
    r->state = state;
    r->one_in = memory.plan.one_in;
    r->chain_count = r->stack_size = r->has_registers = 0;
    r->is_kernel_thread = !!(task->flags & PF_KTHREAD);
    r->cgroup_id = cgroup_id;
    r->since_ns = state_began_ns(task, state);
    r->born_ns = MORE(task)->start_time;
    r->cpu_ns = task->se.sum_exec_runtime;
    r->still.progress = progress;
    if (state != THREAD_RUNNING && (number || memory.spent < memory.plan.budget))
        take_stacks(task, r);
    r->header.size = sizeof *r + r->chain_count * sizeof(__u64) + r->stack_size;
}

static __always_inline bool is_on_excluded_cpu(struct task_struct *task) {
    __u32 cpu = MORE(task)->thread_info.cpu % LOOK_CPUS_MAX;
    return memory.plan.excluded_cpus[cpu / 8] >> cpu % 8 & 1;
}

SEC("iter.s/task")
int perfd_look(struct bpf_iter__task___look *context) {
    struct task_struct *task = context->task;
    __u64 used = memory.used;
    OPAQUE(used);
    if (!task || used > LOOK_PAUSE_BYTES)
        return 0;
    if (!memory.began_ns)
        set_clocks();
    struct cgroup *cgroup = task->cgroups->dfl_cgrp;
    bool is_parked_worker = (task->flags & PF_KTHREAD) && (task->__state & TASK_NOLOAD);
    if (is_parked_worker || !is_in_cgroup(cgroup, memory.cgroup_id) || MORE(task)->exit_state ||
        is_on_excluded_cpu(task))
        return 0;

    LookRecord *r = (LookRecord *)(memory.records + used);
    r->header.size = 0;
    look_at(task, cgroup->kn->id, r);
    memory.used += r->header.size;
    /* One byte ends perfd's read. */
    if (memory.used > LOOK_PAUSE_BYTES)
        bpf_seq_write(context->meta->seq, &used, 1);
    return 0;
}

/* The members of the kernel's structures that BPF programs read. libbpf finds their offsets. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

#if defined(__TARGET_ARCH_x86)
struct pt_regs {
    unsigned long ip, sp, bp, bx, r12, r13, r14, r15;
};

struct thread_struct {
    unsigned long fsbase;
};
#elif defined(__TARGET_ARCH_arm64)
struct pt_regs {
    __u64 regs[31];
    __u64 sp, pc, pstate;
};

struct thread_struct {
    struct {
        unsigned long tp_value;
    } uw;
};
#endif

struct mm_struct {
    unsigned long start_stack, stack_vm, mmap_base, start_code, end_code;
};

struct kernfs_node {
    __u64 id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
};

struct css_set {
    struct cgroup *dfl_cgrp;
};

struct sched_entity {
    __u64 sum_exec_runtime;
};

struct ns_common {
    unsigned inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned level;
    struct upid numbers[1];
};

typedef struct {
    __u32 val;
} kuid_t;

struct cred {
    kuid_t euid;
};

struct task_struct {
    void *stack;
    const struct cred *real_cred;
    unsigned __state, flags;
    struct sched_entity se;
    struct css_set *cgroups;
    struct mm_struct *mm;
    unsigned in_execve : 1;
    int pid, tgid;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    unsigned long sas_ss_sp, sas_ss_size;
    struct thread_struct thread;
};

/* The member has been both an int and a byte. */
struct task_struct___running {
    int on_cpu;
};

struct bpf_iter__task {
    struct task_struct *task;
};

struct bpf_perf_event_data {
    __u64 sample_period;
};

#pragma clang attribute pop

enum bpf_func_id___probed {
    BPF_FUNC_task_pt_regs___probed
};

/* Whether the kernel gives out pointers to a task and its registers that a program may follow, as
 * Linux 5.15 does. The verifier drops the branch that is not taken. */
static __always_inline bool has_typed_pointers(void) {
    return bpf_core_enum_value_exists(enum bpf_func_id___probed, BPF_FUNC_task_pt_regs___probed);
}

#define KERNEL_FIELD(pointer, field)                                                               \
    ({                                                                                             \
        typeof(pointer) object_ = (pointer);                                                       \
        has_typed_pointers() ? object_->field : BPF_CORE_READ(object_, field);                     \
    })

static __always_inline struct task_struct *current_task(void) {
    return has_typed_pointers() ? bpf_get_current_task_btf() : (void *)bpf_get_current_task();
}

/* They are at the top of its kernel stack. */
static __always_inline struct pt_regs *user_registers(struct task_struct *task) {
#if defined(__TARGET_ARCH_x86)
    if (!has_typed_pointers())
        return BPF_CORE_READ(task, stack) + 16384 - bpf_core_type_size(struct pt_regs);
#endif
    return (struct pt_regs *)bpf_task_pt_regs(task);
}

/* Evaluates `step` until it is not 0, at most `count` times; it may use `index`. The verifier
 * follows every turn, so a step should be the call of a global function, which it checks only once.
 * That can take only numbers and the context. Linux 5.10 has no other way to run a long loop. */
#define BOUNDED_LOOP(count, step)                                                                  \
    _Pragma("nounroll") for (__u64 index = 0; index < (count) && !(step); index++)

/* What a function may use below the stack pointer. */
#if defined(__TARGET_ARCH_x86)
#define RED_ZONE_BYTES 128
#else
#define RED_ZONE_BYTES 0
#endif

#define PF_KTHREAD 0x00200000
#define ENOSPC 28

/* Hides from the compiler what it knows of a value, so that the check which the verifier needs is
 * made on the very register that is used. */
#define OPAQUE(variable) asm volatile("" : "+r"(variable))

/* A thread as it was in user space. */
typedef struct UserThread {
    __u64 sp, fp;
    __u64 tls; /* the thread pointer */
    const struct pt_regs *registers;
} UserThread;

static __always_inline UserThread user_thread(struct task_struct *task) {
    struct pt_regs *regs = user_registers(task);
#if defined(__TARGET_ARCH_x86)
    return (UserThread){.sp = KERNEL_FIELD(regs, sp),
                        .fp = KERNEL_FIELD(regs, bp),
                        .tls = KERNEL_FIELD(task, thread.fsbase),
                        .registers = regs};
#else
    bool is_32_bit = regs->pstate & 0x10;
    return (UserThread){.sp = is_32_bit ? 0 : regs->sp,
                        .fp = regs->regs[29],
                        .tls = task->thread.uw.tp_value,
                        .registers = regs};
#endif
}

/* The context starts with the interrupted registers, as ptrace has them. */
static __always_inline __u64 context_word(void *context, unsigned index) {
    return ((volatile __u64 *)context)[index];
}

/* An idle CPU's interrupts and softirqs run on other stacks than the idle task's own, whose top has
 * the room for user registers. */
static __always_inline bool is_in_idle_loop(void *context, struct task_struct *task) {
#if defined(__TARGET_ARCH_x86)
    __u64 sp = context_word(context, 19);
#else
    __u64 sp = context_word(context, 31);
#endif
    return KERNEL_FIELD(task, pid) == 0 && sp >= (__u64)KERNEL_FIELD(task, stack) &&
           sp <= (__u64)user_registers(task);
}

static __always_inline bool read_user(void *out, __u32 size, __u64 address) {
    return bpf_probe_read_user(out, size, (const void *)address) == 0;
}

/* 0 if it cannot be read. */
static __always_inline __u64 read_user_word(__u64 address) {
    __u64 word;
    read_user(&word, sizeof word, address);
    return word;
}

#define CGROUP_DEPTH_MAX 32

/* Whether a cgroup is the one with this ID, or below it. 0 stands for the root. */
static __always_inline bool is_in_cgroup(struct cgroup *cgroup, __u64 id) {
    if (!id)
        return true;
    for (unsigned depth = 0; depth < CGROUP_DEPTH_MAX && cgroup; depth++) {
        if (cgroup->kn->id == id)
            return true;
        cgroup = cgroup->self.parent->cgroup;
    }
    return false;
}

#define PID_NAMESPACE_LEVELS 8

/* The number that perfd knows the thread by, or 0. */
static __always_inline __u32 visible_tid(struct task_struct *task, __u64 namespace) {
    if (!namespace)
        return KERNEL_FIELD(task, pid);
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    unsigned depth = BPF_CORE_READ(pid, level);
    const char *numbers = (const char *)pid + bpf_core_field_offset(struct pid, numbers);
    for (unsigned level = 1; level < PID_NAMESPACE_LEVELS && level <= depth; level++) {
        const struct upid *number =
            (const void *)(numbers + level * bpf_core_type_size(struct upid));
        if (BPF_CORE_READ(number, ns, ns.inum) == namespace)
            return BPF_CORE_READ(number, nr);
    }
    return 0;
}

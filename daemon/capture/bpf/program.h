/* What the captures' BPF programs have in common. libbpf finds the members of the kernel's structs
 * by name when it loads them. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "daemon/capture/bpf/shared.h"

#define KERNEL_STRUCT __attribute__((preserve_access_index))
#define CGROUP_DEPTH_MAX 32
#define PID_NAMESPACE_DEPTH_MAX 8

struct kernfs_node {
    __u64 id;
} KERNEL_STRUCT;

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
} KERNEL_STRUCT;

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
} KERNEL_STRUCT;

struct css_set {
    struct cgroup *dfl_cgrp;
} KERNEL_STRUCT;

struct ns_common {
    unsigned inum;
} KERNEL_STRUCT;

struct pid_namespace {
    struct ns_common ns;
} KERNEL_STRUCT;

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned level;
    struct upid numbers[1];
} KERNEL_STRUCT;

struct sched_entity {
    __u64 sum_exec_runtime;
} KERNEL_STRUCT;

struct mm_struct {
    unsigned long mmap_base, start_code, end_code;
} KERNEL_STRUCT;

struct task_struct {
    struct mm_struct *mm;
    struct sched_entity se;
    unsigned __state, flags;
    int pid, tgid;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct css_set *cgroups;
} KERNEL_STRUCT;

char LICENSE[] SEC("license") = "Dual MIT/GPL";

volatile Controls controls;

/* Where stacks go: each CPU's event of a live stream. */
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __type(key, __u32);
    __type(value, __u32);
} stacks SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 2 << 20);
} messages SEC(".maps");

/* perfd looks a few times a second, so nothing wakes it. */
static __always_inline void send_message(void *message, __u64 size) {
    if (bpf_ringbuf_output(&messages, message, size, BPF_RB_NO_WAKEUP) < 0)
        __sync_fetch_and_add(&controls.lost, 1);
}

/* An ID as perfd sees it; 0 if it cannot. */
static __always_inline __u32 visible_id(struct pid *pid) {
    unsigned level = BPF_CORE_READ(pid, level);
    struct upid *numbers = __builtin_preserve_access_index(&pid->numbers[0]);
    for (unsigned i = 0; i <= level && i < PID_NAMESPACE_DEPTH_MAX; i++) {
        struct upid number;
        bpf_probe_read_kernel(&number, sizeof number, numbers + i);
        struct pid_namespace *namespace = number.ns;
        if (BPF_CORE_READ(namespace, ns.inum) == controls.pid_namespace)
            return number.nr;
    }
    return 0;
}

static __always_inline bool is_in_cgroup(struct cgroup *cgroup) {
    if (!controls.cgroup_id)
        return true;
    for (unsigned depth = 0; depth < CGROUP_DEPTH_MAX && cgroup; depth++) {
        if (cgroup->kn->id == controls.cgroup_id)
            return true;
        cgroup = cgroup->self.parent->cgroup;
    }
    return false;
}

static __always_inline bool is_wanted_process(__u32 pid) {
    for (unsigned i = 0; i < controls.pid_count && i < PROGRAM_PIDS_MAX; i++)
        if (controls.pids[i] == pid)
            return true;
    return controls.pid_count == 0;
}

/* Whether the capture may look at this task. The idle task has the ID 0. */
static __always_inline bool identify(struct task_struct *task, Identity *ret) {
    struct cgroup *cgroup = task->cgroups->dfl_cgrp;
    if (!is_in_cgroup(cgroup))
        return false;
    ret->cgroup_id = cgroup->kn->id;
    ret->pid = controls.pid_namespace ? visible_id(task->group_leader->thread_pid) : task->tgid;
    ret->tid = controls.pid_namespace ? visible_id(task->thread_pid) : task->pid;
    return is_wanted_process(ret->pid);
}

/* Also true until perfd lets the program begin. */
static __always_inline bool has_ended(__u64 now_ns) {
    return now_ns >= controls.end_ns;
}

/* Unique, and even. */
static __always_inline __u64 make_id(__u64 now_ns) {
    return now_ns << 11 | bpf_get_smp_processor_id() << 1;
}

/* Takes the current task's stacks, if the budget allows. Half of a burst is kept for the stacks
 * that are needed most. CPUs race for the budget, which at worst lets a few more through. */
static __always_inline bool take_stack(void *context, __u64 now_ns, bool is_needed, void *payload,
                                       __u64 size) {
    __u64 paid_ns = controls.paid_ns > now_ns ? controls.paid_ns : now_ns;
    if (!is_needed && controls.is_frugal)
        return false;
    if (paid_ns - now_ns > (is_needed ? controls.burst_ns : controls.burst_ns / 2))
        return false;
    controls.paid_ns = paid_ns + controls.interval_ns;
    return bpf_perf_event_output(context, &stacks, BPF_F_CURRENT_CPU, payload, size) == 0;
}

/* What the captures' BPF programs have in common. */
#pragma once

#include "common/bpf/kernel.bpf.h"
#include "daemon/capture/bpf/shared.h"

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

static __always_inline bool is_wanted_process(__u32 pid) {
    for (unsigned i = 0; i < controls.pid_count && i < PROGRAM_PIDS_MAX; i++)
        if (controls.pids[i] == pid)
            return true;
    return controls.pid_count == 0;
}

/* Whether the capture may look at this task. The idle task has the ID 0. */
static __always_inline bool identify(struct task_struct *task, Identity *ret) {
    struct cgroup *cgroup = task->cgroups->dfl_cgrp;
    if (!is_in_cgroup(cgroup, controls.cgroup_id))
        return false;
    ret->cgroup_id = cgroup->kn->id;
    __u64 namespace = controls.pid_namespace;
    ret->pid = namespace ? visible_tid(task->group_leader, namespace) : task->tgid;
    ret->tid = visible_tid(task, namespace);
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

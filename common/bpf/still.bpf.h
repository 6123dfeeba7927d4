/* Describes a thread that is off its CPU, or is leaving it. */
#pragma once

#include "common/bpf/items.h"
#include "common/bpf/kernel.bpf.h"

struct task_struct___counted {
    struct {
        unsigned long pcount;
    } __attribute__((preserve_access_index)) sched_info;
} __attribute__((preserve_access_index));

/* Without CONFIG_SCHED_INFO it matches nothing that perfd reads later. */
static __always_inline __u64 progress_of(struct task_struct *task) {
    struct task_struct___counted *counted = (void *)task;
    return task->se.sum_exec_runtime +
           (bpf_core_field_exists(counted->sched_info) ? counted->sched_info.pcount : 0);
}

static __always_inline UserThread describe_thread(struct task_struct *task, ReaderThread *ret) {
    UserThread t = user_thread(task);
    ret->tid = task->pid;
    ret->sp = t.sp;
    ret->tls = t.tls;
    bpf_probe_read_kernel(ret->registers, sizeof ret->registers, t.registers);
    return t;
}

/* Most samples can wait in their ring. Those of a young process cannot if perfd has never opened
 * its program, which may soon be deleted, or has yet to start its runtime's reader. */
#pragma once

#include "common/bpf/output.bpf.h"

#define PROGRAM_SLOTS 2048
#define YOUNG_NS 2000000000ULL
#define NEW_PROGRAM_PAUSE_NS 2000000ULL /* since the last such wake-up */
#define NEW_PROCESS_PAUSE_NS 25000000ULL
#define CTIME_WAS_QUERIED (1U << 31) /* stat sets it, since Linux 6.13 */

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct timespec64 {
    long tv_nsec;
};

struct inode {
    unsigned long i_ino;
    long long i_size;
    __u32 i_generation;
    struct timespec64 i_ctime, __i_ctime; /* until Linux 6.5, and until 6.10 */
    __u32 i_ctime_nsec;
};

struct file {
    struct inode *f_inode;
};

struct mm_struct___newcomer {
    struct file *exe_file;
};

struct task_struct___newcomer {
    struct mm_struct___newcomer *mm;
    __u64 start_time;
};
#pragma clang attribute pop

/* CPUs race for these, which costs at most a wake-up. */
typedef struct Newcomers {
    __u64 woken_ns;
    __u32 programs[PROGRAM_SLOTS]; /* a hash, whose lowest bit says that it has had a reader */
} Newcomers;

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(Newcomers));
} newcomers SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} wakeup SEC(".maps");

/* A program that is rewritten in place often keeps its size, and even its time of modification. */
static __always_inline __u64 changed_nanoseconds(struct inode *inode) {
    if (bpf_core_field_exists(inode->i_ctime))
        return BPF_CORE_READ(inode, i_ctime.tv_nsec);
    if (bpf_core_field_exists(inode->__i_ctime))
        return BPF_CORE_READ(inode, __i_ctime.tv_nsec);
    return bpf_core_field_exists(inode->i_ctime_nsec)
               ? BPF_CORE_READ(inode, i_ctime_nsec) & ~CTIME_WAS_QUERIED
               : 0;
}

static __always_inline void report_newcomer(struct task_struct *current, __u32 pid) {
    struct task_struct___newcomer *task = (void *)current;
    __u64 now_ns = bpf_ktime_get_ns();
    if (now_ns - BPF_CORE_READ(task, start_time) > YOUNG_NS)
        return;
    Newcomers *n = bpf_map_lookup_elem(&newcomers, &(__u32){0});
    if (!n)
        return;
    const __u64 odd = 0x9e3779b97f4a7c15;
    struct inode *inode = BPF_CORE_READ(task, mm, exe_file, f_inode);
    __u64 hash = (BPF_CORE_READ(inode, i_ino) * odd + BPF_CORE_READ(inode, i_generation)) * odd;
    hash = ((hash + BPF_CORE_READ(inode, i_size)) * odd + changed_nanoseconds(inode)) * odd;
    __u64 slot = hash >> 52;
    OPAQUE(slot);
    __u32 *seen = &n->programs[slot % PROGRAM_SLOTS], mark = hash >> 20 & ~1U;

    bool is_new = (*seen & ~1U) != mark;
    if (bpf_map_lookup_elem(&processes, &pid)) {
        *seen = mark | 1;
    } else if ((is_new || (*seen & 1)) &&
               now_ns - n->woken_ns > (is_new ? NEW_PROGRAM_PAUSE_NS : NEW_PROCESS_PAUSE_NS)) {
        *seen = mark | !is_new;
        n->woken_ns = now_ns;
        bpf_ringbuf_output(&wakeup, &now_ns, sizeof now_ns, 0);
    }
}

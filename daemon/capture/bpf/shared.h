/* What the captures' BPF programs and perfd both know. */
#pragma once

#include "common/bpf/items.h"

#define PROGRAM_PIDS_MAX 16

/* A program's only variable, which perfd maps. */
typedef struct Controls {
    __u64 start_ns, end_ns;
    __u64 cgroup_id;     /* only tasks in it and below; 0 for all */
    __u32 pid_namespace; /* perfd's, by inode; 0 for the first */
    __u32 pid_count;     /* only these processes; 0 for all */
    __u32 pids[PROGRAM_PIDS_MAX];

    /* Each stack adds `interval_ns` to a debt that time pays off, and that may reach `burst_ns`. */
    __u64 interval_ns, burst_ns, paid_ns;
    __u64 is_frugal; /* take only the stacks that are needed */

    __u64 lost; /* for lack of room in a map */
} Controls;

/* Off-CPU */

#define WAITER_SITES 8 /* the first is for waits whose stack is not known */

/* The waits of one thread at one place, from a wait whose stack was taken to the next such. */
typedef struct WaitSite {
    __u64 place;    /* a hash of the user's pc and sp, and the kind of wait */
    __u64 stack_id; /* even, and the sample carries it too; an earlier_wait_id; or 0 for none */
    __u64 first_ns; /* when the first wait began */
    __u64 first_length_ns;
    __u64 sleeping_ns, runnable_ns;
    __u64 last_ns;
    __u32 count;
    __u32 gap_ns;  /* between waits, lately */
    __u32 skip;    /* waits to go before the next stack */
    __u32 callers; /* a hash of the return addresses near sp */
} WaitSite;

typedef struct Identity {
    __u32 pid, tid;
    __u64 cgroup_id;
} Identity;

typedef struct Waiter {
    Identity who;
    __u64 left_ns;  /* 0 while it runs */
    __u64 woken_ns; /* 0 while it sleeps */
    __u64 cpu_ns;   /* that it had used when it left */
    __u64 site;     /* of this wait */
    WaitSite sites[WAITER_SITES];
} Waiter;

/* A sample's payload. */
typedef struct WaitStack {
    __u64 id;
    StillThread still;
} WaitStack;

typedef struct WaitReport {
    Identity who;
    WaitSite site;
} WaitReport;

/* The stack ID of a wait that began before the capture, by which a look's stack is known to be of
 * that same wait. */
#define EARLIER_WAIT_BITS (1ULL << 63 | 1)

static inline __u64 earlier_wait_id(__u32 tid, __u64 cpu_ns) {
    return EARLIER_WAIT_BITS | (__u64)tid << 40 | (cpu_ns << 1 & ((1ULL << 40) - 1));
}

/* Adds to its site the part of the thread's wait that lies between these times. */
static inline void waiter_end_wait(Waiter *w, __u64 start_ns, __u64 until_ns) {
    WaitSite *site = &w->sites[w->site % WAITER_SITES];
    __u64 from_ns = w->left_ns > start_ns ? w->left_ns : start_ns;
    if (w->left_ns && until_ns > from_ns) {
        __u64 woken_ns = w->woken_ns && w->woken_ns < until_ns ? w->woken_ns : until_ns;
        woken_ns = woken_ns > from_ns ? woken_ns : from_ns;
        site->sleeping_ns += woken_ns - from_ns;
        site->runnable_ns += until_ns - woken_ns;
        if (site->count++ == 0) {
            site->first_ns = from_ns;
            site->first_length_ns = until_ns - from_ns;
        }
    }
    w->left_ns = 0;
}

/* Slab allocations */

/* The allocations of one call site on one CPU since its last sample. */
typedef struct SlabSite {
    Identity who; /* made the last of them */
    __u64 hits, requested, allocated;
    __u64 last_ns;
    __u64 burst;      /* allocations since the last pause */
    __u64 sampled_id; /* of that sample */
} SlabSite;

/* A sample's payload. */
typedef struct SlabReport {
    __u64 id, call_site;
    __u64 hits, requested, allocated;
} SlabReport;

typedef struct SlabRelease {
    __u64 id, cpu;
} SlabRelease;

/* The cookie of an attachment: the offsets of the tracepoint's fields, a byte each. */
enum {
    SLAB_POINTER,
    SLAB_CALL_SITE,
    SLAB_REQUESTED,
    SLAB_ALLOCATED,
    SLAB_FIELD_COUNT,
};

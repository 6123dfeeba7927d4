/* What perfd and the program that looks at threads tell each other. Both compilers read this. */
#pragma once

#include "common/bpf/items.h"

#define LOOK_STACK_MAX (256 * 1024)
#define LOOK_CHAIN_MAX 127
#define LOOK_PAUSE_BYTES (32 * 1024) /* with more records than this, perfd empties the memory */
#define LOOK_RETAKE_SLOTS 1024
#define LOOK_CPUS_MAX 8192

typedef enum ThreadState {
    THREAD_RUNNING,
    THREAD_RUNNABLE,
    THREAD_THROTTLED, /* runnable, but its cgroup has used up its CPU quota */
    THREAD_SLEEPING,
    THREAD_UNINTERRUPTIBLE,
    THREAD_IN_IO,
    THREAD_STOPPED,
} ThreadState;

/* The record of a thread that is still in the wait of the last look. It starts every other. */
typedef struct LookHeader {
    __u32 size; /* up to the next record */
    __u32 tid;
} LookHeader;

/* The kernel's call chain follows, and then the stack's bytes. */
typedef struct LookRecord {
    LookHeader header;
    __u32 pid, cpu;
    __u32 state;  /* ThreadState */
    __u32 one_in; /* it was drawn from so many threads */
    __u32 chain_count, stack_size;
    __u32 has_registers, is_kernel_thread;
    __u64 cgroup_id, stack_address;
    __u64 since_ns; /* when it came into its state; maybe too early */
    __u64 born_ns, cpu_ns;
    StillThread still;
} LookRecord;

typedef struct LookPlan {
    /* A look continues the one whose number is one less. With 0 it takes every thread, running ones
     * too, and leaves no trace. */
    __u32 number;
    __u32 pid; /* only this process; 0 for all */
    /* Each stack costs one, and one more for each full page. Whenever so much has been spent,
     * `one_in` doubles; or with the number 0, the threads that are left come without stacks. */
    __u32 budget, one_in;
    __u32 stack_bytes, guess_bytes; /* to copy at most, where the top is known and where not */
    __u8 retake[LOOK_RETAKE_SLOTS]; /* by thread ID: its wait counts as new */
    /* A bit each, set by looker_start. A thread that last ran on one of them is left alone. */
    __u8 excluded_cpus[LOOK_CPUS_MAX / 8];
} LookPlan;

/* The program's only variable, which perfd maps. */
typedef struct LookMemory {
    LookPlan plan;
    __u64 cgroup_id;     /* only threads in it and below; 0 for all */
    __u64 pid_namespace; /* perfd's, by inode; 0 for the first */
    __u64 began_ns;      /* when perfd woke up for this look, on the scheduler's clock */
    __u64 clock_offset_ns;
    __u64 spent, used;
    __u8 records[LOOK_PAUSE_BYTES + sizeof(LookRecord) + LOOK_CHAIN_MAX * sizeof(__u64) +
                 LOOK_STACK_MAX];
} LookMemory;

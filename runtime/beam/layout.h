/* What the parts of the BEAM driver share. */
#pragma once

#include "common/bpf/items.h"

/* Offsets in struct process, which is the state of one Erlang process. Its stack grows down from
 * the end of its heap. */
#define PROCESS_HEAP_TOP 80        /* htop, and then stop */
#define PROCESS_HEAP_BEFORE_27 128 /* heap, and then hend */
#define PROCESS_HEAP_FROM_27 192

/* Offsets in ErtsSchedulerData. */
#define SCHEDULER_REGISTERS 0 /* they lie on its thread's stack, above the frames of C code */
#define SCHEDULER_THREAD 32
#define SCHEDULER_PROCESS 168
#define SCHEDULER_NUMBER 184
#define SCHEDULERS_MAX 1024

/* The ELF addresses of variables, and an offset. */
typedef struct BeamLayout {
    __u64 module_list;
    __u64 exit_address; /* to which a process's first function returns */
    __u64 schedulers, scheduler_count;
    /* These two kinds lie end to end, which gives the size of any scheduler. */
    __u64 dirty_cpu_schedulers, dirty_cpu_count, dirty_io_schedulers;
    __u64 process_heap;
} BeamLayout;

/* In a module's description, after its first word. */
typedef struct ModuleExtent {
    __u64 start;
    __u32 range_count, size;
} ModuleExtent;

enum {
    ITEM_NEWEST_MODULE = ITEM_OWN, /* value: its identity. The bytes are its ModuleExtent */
    /* While a scheduler runs C code for a process. */
    ITEM_SAVED_STACK_POINTER, /* value: the one in struct process */
    ITEM_PROCESS_STACK,       /* a part of its stack. value: the address */
};

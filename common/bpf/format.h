/* What perfd and its BPF program tell each other. Both compilers read this. */
#pragma once

#include "common/bpf/items.h"

/* Fixed when the program is loaded. */
typedef struct ProgramConstants {
    __u64 page_bytes;
    __u64 pid_namespace; /* the inode of perfd's, or 0 if that is the initial one */
    __u64 has_cookies;   /* the kernel keeps one with each attachment; else a map has them */
} ProgramConstants;

typedef enum BpfOutput {
    OUTPUT_SAMPLES, /* the record that ends a sample, with the registers and the kernel's call chain
                     */
    OUTPUT_PIECES,
    OUTPUT_COUNT,
} BpfOutput;

/* A sampling event's cookie. `output` is the first of its outputs. */
typedef union EventCookie {
    struct {
        __u32 stack_cap_bytes : 31;
        /* Each sample has the event's count, and stands for all up to the next: none may be left
         * out. */
        __u32 is_counted : 1;
        __u16 output;
        __u16 serial; /* tells an event from the earlier users of its outputs */
    };
    __u64 word;
} EventCookie;

#define STACK_CAP_MAX (1024 * 1024)

/* The slot of the program that sends a sample. The others have the readers, by RuntimeId. */
#define PROGRAM_SEND 0
#define PROGRAMS_MAX 32

/* A stack is read in blocks, each of which is present or absent. No page is smaller. */
#define STACK_BLOCK_BYTES 4096

/* From `address` to the end of its block, or to `end`. */
static inline __u64 block_bytes(__u64 address, __u64 end) {
    __u64 size = STACK_BLOCK_BYTES - address % STACK_BLOCK_BYTES;
    return size < end - address ? size : end - address;
}

/* The payload of every perf record: this, the items, then a run of the stack. Runs
 * come in rising order, and what lies between two was absent. Most samples are one record. */
typedef struct PieceHeader {
    __u64 period, count; /* the event's */
    __u64 stack_address; /* of the whole copy */
    __u32 stack_offset;
    __u32 stack_size;
    __u32 items_size;
    __u32 index; /* within the sample */
    __u64 uid;   /* the thread's effective one */
} PieceHeader;

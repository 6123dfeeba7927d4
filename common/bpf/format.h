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

/* A sampling event's cookie. `output` is the first of its outputs, and also tells its sample ring.
 */
typedef union EventCookie {
    struct {
        __u32 stack_cap_bytes;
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
    __u64 period;
    __u64 stack_address; /* of the whole copy */
    __u32 stack_offset;
    __u32 stack_size;
    __u32 items_size;
    __u32 index; /* within the sample */
} PieceHeader;

/* Sample rings: rings of our own, for the samples that need nothing of a perf record. */

#define SAMPLE_RING_BYTES (352 * 1024UL)
#define SAMPLE_RING_RECORD_MAX (32 * 1024UL)
#define SAMPLE_RING_BLOCKS_MAX (SAMPLE_RING_RECORD_MAX / STACK_BLOCK_BYTES + 1)
#define SAMPLE_RING_ALIGNMENT 64

/* The items follow, then the stack's. */
typedef struct SampleRingRecord {
    __u32 size; /* up to the next record */
    __u32 pid, tid;
    __u32 items_size, stack_size;
    __u32 absent_blocks; /* a bit each, the lowest address first */
    __u64 time_ns, period, cgroup_id, stack_address;
    __u64 registers[PTRACE_REGISTERS]; /* as ptrace has them */
} SampleRingRecord;

static inline __u64 sample_ring_record_bytes(__u64 items_size, __u64 stack_size) {
    return (sizeof(SampleRingRecord) + items_size + stack_size + SAMPLE_RING_ALIGNMENT - 1) &
           -(__u64)SAMPLE_RING_ALIGNMENT;
}

/* `head` and `tail` count bytes for ever. A record never wraps: it runs on past SAMPLE_RING_BYTES.
 * The verifier cannot see that every read ends within the record, so there is room for one more. */
typedef struct SampleRingMemory {
    _Alignas(SAMPLE_RING_ALIGNMENT) __u64 head;
    _Alignas(SAMPLE_RING_ALIGNMENT) __u64 tail;
    _Alignas(SAMPLE_RING_ALIGNMENT)
        __u8 data[SAMPLE_RING_BYTES + SAMPLE_RING_RECORD_MAX + STACK_BLOCK_BYTES];
} SampleRingMemory;

/* What a source, live or replayed, hands to the later stages, in time order. */
#pragma once

#include "common/base/cursor.h"
#include "common/index/registers.h"
#include "common/perf/record.h"
#include "common/profile/batch.h"

/* Fills the pages that could not be read. They need not be blank: they may be swapped out. */
#define STACK_ABSENT_BYTE 0xd9
#define STACK_ABSENT_WORD (STACK_ABSENT_BYTE * 0x0101010101010101ULL)

/* A copy of a thread's stack, from its stack pointer, or just below it, up. */
typedef struct StackCopy {
    uint64_t address;
    const uint8_t *data;
    size_t size;
} StackCopy;

/* Reads a word of the thread's memory, if the copy has it. */
static inline bool stack_copy_read(const StackCopy *s, uint64_t address, size_t word_size,
                                   uint64_t *ret) {
    Cursor c = cursor_make(s->data, s->size);
    cursor_seek(&c, address - s->address);
    *ret = word_size == 8 ? cursor_u64(&c) : cursor_u32(&c);
    return !c.failed && *ret != (word_size == 8 ? STACK_ABSENT_WORD : (uint32_t)STACK_ABSENT_WORD);
}

/* Addresses, innermost first, without context markers. */
typedef struct CallChain {
    const uint64_t *addresses;
    size_t count;
} CallChain;

/* A sample before unwinding. Its pointers last for the call that it is passed to. */
typedef struct RawSample {
    uint64_t time_ns;
    uint32_t pid, tid;
    uint32_t cpu;           /* UINT32_MAX if unknown */
    uint64_t cgroup_id;     /* 0 if unknown */
    const EventType *event; /* must outlive the stream that the sample goes to */
    uint64_t values[PROFILE_VALUES_MAX];
    CallChain kernel_chain;
    CallChain user_chain;       /* used where there are no registers */
    bool chains_point_at_calls; /* the recorder has already subtracted from return addresses */
    bool is_kernel_thread;      /* it has no user side, so its kernel chain is all of its stack */
    Registers registers;
    StackCopy stack;
    size_t stack_capacity;      /* the most that the copy could have had */
    const uint8_t *interpreter; /* an interpreter's frames, read at the instant of the sample */
    size_t interpreter_size;
} RawSample;

/* Fills all but `event` from a SAMPLE record; the first value is its period. The result points into
 * the record and its bytes. */
void raw_sample_from_perf(const PerfRecord *record, Arch kernel, RawSample *ret);

typedef struct SourceSink {
    void *userdata;
    /* `record` is the sample's own, for the fields that RawSample lacks. */
    void (*sample)(void *userdata, RawSample *sample, const PerfRecord *record);
    /* Every other record. */
    void (*record)(void *userdata, const PerfRecord *record);
} SourceSink;

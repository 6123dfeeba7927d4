/* What a source, live or replayed, hands to the later stages, in time order. */
#pragma once

#include "common/base/cursor.h"
#include "common/bpf/items.h"
#include "common/index/registers.h"
#include "common/index/stack_copy.h"
#include "common/perf/record.h"
#include "common/profile/batch.h"

/* Addresses, innermost first, without context markers. */
typedef struct CallChain {
    const uint64_t *addresses;
    size_t count;
} CallChain;

/* A sample before unwinding. Its pointers last for the call that it is passed to. */
typedef struct RawSample {
    uint64_t time_ns;
    uint32_t pid, tid;
    uint32_t uid;           /* if `has_uid` */
    uint32_t cpu;           /* UINT32_MAX if unknown */
    uint64_t cgroup_id;     /* 0 if unknown */
    const EventType *event; /* must outlive the stream that the sample goes to */
    uint64_t values[PROFILE_VALUES_MAX];
    CallChain kernel_chain;
    CallChain user_chain;       /* used where there are no registers */
    bool chains_point_at_calls; /* the recorder has already subtracted from return addresses */
    bool is_kernel_thread;      /* it has no user side, so its kernel chain is all of its stack */
    bool has_uid;
    Registers registers;
    StackCopy stack;
    size_t stack_capacity; /* the most that the copy could have had */
    const uint8_t *items;  /* what its runtime's reader took at the instant of the sample */
    size_t items_size;
    const StillThread *still; /* if it was off its CPU: then its items may be read later */
    Cursor saved_answers;     /* those that its walk used: for capture --keep-failed, and from it */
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

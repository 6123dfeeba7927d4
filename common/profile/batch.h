/* The samples of a span of time, with what was lost in it. A snapshot's chunk and a capture's
 * reply each carry one batch. Its IDs refer to a profile that travels beside it. */
#pragma once

#include "common/profile/profile.h"

#define SAMPLE_NO_CPU UINT16_MAX

typedef struct Sample {
    uint64_t time_ns;
    TaskId task;
    StackId stack;
    uint16_t cpu;
    uint16_t event;                      /* EventId */
    uint32_t count;                      /* how many samples this stands for: 1, except in sums */
    uint64_t values[PROFILE_VALUES_MAX]; /* the event's columns; the rest are undefined */
} Sample;

/* Stored by number: add at the end. */
typedef enum CounterKind {
    COUNTER_LOST_RING,    /* samples that the kernel dropped because a ring was full */
    COUNTER_LOST_MEMORY,  /* samples that perfd had no memory for */
    COUNTER_LOST_STORE,   /* samples that could not be written to disk */
    COUNTER_LOST_CLIENT,  /* samples that a capture's client was too slow for */
    COUNTER_LOST_RECORDS, /* mapping and process records, after which /proc is read again */
    COUNTER_THROTTLES,    /* times that the kernel paused an event for firing too often */
    COUNTER_RATE_LOWERED, /* times that perfd lowered a rate; weights stay true */
    COUNTER_STEAL_NS,     /* CPU time that the hypervisor gave to others */
    COUNTER_THROTTLED_NS, /* time that the cgroup `subject` was held at its CPU quota */
    COUNTER_UNSAMPLED_NS, /* CPU time that the kernel counted as busy, and no sample stands for */
    COUNTER_KIND_COUNT,
} CounterKind;

extern const char *const counter_kind_names[COUNTER_KIND_COUNT];

static inline bool counter_is_lost_samples(CounterKind kind) {
    return kind <= COUNTER_LOST_CLIENT;
}

/* A time belongs to its batch's span, and is spread evenly over it. */
static inline bool counter_is_time(CounterKind kind) {
    return kind >= COUNTER_STEAL_NS && kind <= COUNTER_UNSAMPLED_NS;
}

typedef struct Counter {
    uint32_t kind; /* CounterKind */
    StringId subject;
    uint64_t value;
} Counter;

/* Works when zeroed. Samples are in no particular order. One that waited for an index may be a
 * little older than its batch. */
typedef struct Batch {
    uint64_t start_ns; /* sampling ran from here to end_ns, even if there are no samples */
    uint64_t end_ns;
    int64_t wall_offset_ns; /* add to any time of the batch for wall-clock time */
    Sample *samples;
    size_t sample_count, sample_capacity;
    Counter *counters;
    size_t counter_count, counter_capacity;
} Batch;

void batch_done(Batch *b);

/* Drops the samples and counters, keeping their memory. */
static inline void batch_clear(Batch *b) {
    b->sample_count = b->counter_count = 0;
}

static inline int batch_add(Batch *b, const Sample *sample) {
    if (ARRAY_RESERVE(b->samples, b->sample_capacity, b->sample_count + 1) < 0)
        return -ENOMEM;
    b->samples[b->sample_count++] = *sample;
    return 0;
}

/* Adds to the counter of that kind and subject. */
int batch_count(Batch *b, CounterKind kind, StringId subject, uint64_t value);

/* Where samples came from. */
typedef struct Origin {
    char host[256];
    char boot_id[40];
    char kernel[72];    /* its release */
    char machine[16];   /* as uname -m */
    char scope[1024];   /* the cgroup that was sampled; "" for the whole machine */
    char labels[4096];  /* as TASK_LABELS */
    uint32_t cpu_count; /* 0 if unknown */
} Origin;

/* The texts of an Origin, in the order in which snapshots store them. */
typedef struct OriginText {
    const char *key;
    size_t offset, size;
} OriginText;

#define ORIGIN_TEXT_COUNT 6
extern const OriginText origin_texts[ORIGIN_TEXT_COUNT];

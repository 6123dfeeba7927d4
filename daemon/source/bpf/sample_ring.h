/* Reads the samples that the BPF program has put into one CPU's sample ring, in place. */
#pragma once

#include "common/bpf/format.h"
#include "daemon/source/source.h"

typedef struct SampleRing {
    SampleRingMemory *memory; /* NULL makes a ring that stays empty */
    uint64_t tail, head;
} SampleRing;

/* Starts past what an earlier user of the memory has left. */
SampleRing sample_ring_make(SampleRingMemory *memory);

/* Takes note of what the program has written. */
void sample_ring_refresh(SampleRing *l);

/* The time of the next sample, or UINT64_MAX. */
uint64_t sample_ring_next_ns(const SampleRing *l);

/* The next sample, which lasts until it is consumed, without its CPU and event. -EBADMSG if its
 * sizes make no sense. */
int sample_ring_read(const SampleRing *l, RawSample *ret);
void sample_ring_consume(SampleRing *l);

/* Reads the samples that the BPF program has put into one CPU's lane, in place. */
#pragma once

#include "daemon/source/bpf/format.h"
#include "daemon/source/source.h"

typedef struct Lane {
    LaneMemory *memory; /* NULL makes a lane that stays empty */
    uint64_t tail, head;
} Lane;

/* Starts past what an earlier user of the memory has left. */
Lane lane_make(LaneMemory *memory);

/* Takes note of what the program has written. */
void lane_refresh(Lane *l);

/* The time of the next sample, or UINT64_MAX. */
uint64_t lane_next_ns(const Lane *l);

/* The next sample, which lasts until it is consumed, without its CPU and event. -EBADMSG if its
 * sizes make no sense. */
int lane_read(const Lane *l, RawSample *ret);
void lane_consume(Lane *l);

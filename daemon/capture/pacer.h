/* Chooses an event's period so that its samples keep to a rate. */
#pragma once

#include "common/base/memory.h"

/* Start with `period` and `least_period` the same, and `since_ns` now. */
typedef struct Pacer {
    uint64_t least_period;
    uint64_t period;
    uint64_t since_ns; /* samples are counted from here */
    uint64_t samples;
} Pacer;

/* Disregards the samples taken up to now. */
void pacer_restart(Pacer *p, uint64_t now_ns);

/* Each returns whether it has changed the period, which the caller then sets, at `now_ns`. */

/* Counts samples up to `time_ns`, and raises the period as soon as they are too many. */
bool pacer_count(Pacer *p, uint64_t samples, uint64_t time_ns, uint64_t now_ns, uint64_t most_hz);

/* Lowers it again when they have become few. All samples up to now have been counted. */
bool pacer_relax(Pacer *p, uint64_t now_ns, uint64_t most_hz);

/* Decides the always-on rate: lower under overload, and back up once that has passed. */
#pragma once

#include "common/base/memory.h"

/* What perfd has used and may use. */
typedef struct Load {
    uint64_t time_ns;
    uint64_t cpu_ns;          /* since it started, with the workers that unwind samples */
    uint64_t cpu_percent_max; /* of one CPU */
    uint64_t memory_bytes, memory_bytes_max;
} Load;

typedef struct Governor {
    uint64_t configured_period, period;
    uint64_t sampled, lost; /* since the last decision; the caller adds to them */
    Load last;
    uint64_t calm_since_ns;
    const char *reason; /* for the last lowering */
} Governor;

/* The period from now on. Call it every few seconds. The first call does not judge CPU time, which
 * until then went into starting up. */
uint64_t governor_decide(Governor *g, const Load *load);

/* Whether a decision that is due `interval_ns` after the last should be taken now: the CPU time of
 * the whole interval is used up, or memory has passed its limit since. */
bool governor_is_urgent(const Governor *g, const Load *load, uint64_t interval_ns);

/* The CPU time since the last decision that was allowed and not used. */
uint64_t governor_spare_cpu_ns(const Governor *g, const Load *load);

/* Of this process, now. */
uint64_t own_resident_bytes(void);

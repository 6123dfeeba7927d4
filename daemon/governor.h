/* Decides the always-on rate: lower under overload, and back up once that has passed. */
#pragma once

#include "common/base/memory.h"

typedef struct Governor {
    uint64_t configured_period, period;
    uint64_t sampled, lost; /* since the last decision; the caller adds to them */
    uint64_t calm_since_ns;
    const char *reason; /* for the last lowering */
} Governor;

/* The period from now on. Call it every few seconds. */
uint64_t governor_decide(Governor *g, uint64_t now_ns);

/* Bounds how often something is done: a burst is free, and after it there is one to an interval.
 * Works when zeroed. */
#pragma once

#include "common/base/memory.h"

typedef struct Allowance {
    uint64_t repaid_ns; /* when all that was taken will have been earned */
} Allowance;

static inline bool allowance_take(Allowance *a, uint64_t now_ns, uint64_t interval_ns,
                                  unsigned burst) {
    uint64_t start_ns = MAX(a->repaid_ns, now_ns);
    if ((start_ns - now_ns) / interval_ns >= burst)
        return false;
    a->repaid_ns = start_ns + interval_ns;
    return true;
}

/* Encodes sums as a gzipped pprof profile. */
#pragma once

#include "common/query/result.h"

#define PPROF_NO_LABELS UINT32_MAX /* as a sum's task */

typedef struct PprofInput {
    const Profile *profile;
    const Sum *sums; /* only the rows of the profile that these use are written */
    size_t sum_count;
    Window window;
    EventId event;      /* its weight is the period's type, */
    unsigned column;    /* and this column of it the default sample type */
    uint64_t period;    /* the weight of one sample, or 0 for the average */
    bool only_column;   /* else every column of every event, and their counts of samples */
    bool is_brief;      /* for Pyroscope: no mangled names, plain type names,  the quickest gzip */
    const char *remark; /* lines for the comments, or NULL */
} PprofInput;

/* Appends to `out`. Every string in it is valid UTF-8. A sample's labels are `end`, and whatever
 * its task has. */
int pprof_encode(const PprofInput *input, Buffer *out);

/* The direct decoder for samples, which skips the field tables because it runs for every one. */
#pragma once

#include "common/base/cursor.h"
#include "common/perf/record.h"

/* Newer than some distributions' headers. */
#define PERF_READ_FORMAT_LOST (1U << 4)
#define PERF_BRANCH_TYPE_COUNTERS (1U << 19)

/* `c` is at the first field. Sets `failed` there if a field runs past the end. */
void perf_sample_decode(const struct perf_event_attr *attr, Cursor *c, PerfRecord *record);

/* What history says of each process's resident memory in a window. */
#pragma once

#include "common/profile/memory.h"
#include "common/query/history.h"
#include "common/query/result.h"
#include "common/query/selector.h"

#define LEVELS_SLICES_MAX 60

/* Without a sample for so long, perfd was not watching the process. So the levels of a window need
 * this much of the history before it. */
#define LEVEL_LASTS_NS (2 * RESIDENT_REPEAT_NS)

/* Sizes are in bytes, and times on the wall clock. */
typedef struct ProcessLevels {
    TaskId task; /* as at its last sample */
    /* At the window's start, or else when it was first seen, which is 0 for one that started. */
    uint64_t before, anonymous_before;
    uint64_t after, anonymous_after; /* at the window's end, or the last while it lived */
    uint64_t peak;
    uint64_t started_ns, ended_ns, killed_ns; /* if within the window, else 0 */
    uint64_t slices[LEVELS_SLICES_MAX];       /* the most in each; 0 where there is no level */

    bool is_in_window;
    uint64_t since_ns; /* of `after` */
} ProcessLevels;

static inline int64_t process_growth(const ProcessLevels *p) {
    return (int64_t)(p->after - p->before);
}

/* Works when zeroed. */
typedef struct Levels {
    Result result;          /* the profile, window, slices, origin, coverage and losses; no sums */
    Table processes;        /* of ProcessLevels: the one that grew most first */
    uint64_t passed_count;  /* processes' samples that were not selected */
    uint64_t omitted_count; /* small processes that had ended, past a limit on their number */
} Levels;

void levels_done(Levels *l);

bool event_has_levels(const Profile *profile, EventId event);

/* Appends the chunk's samples of memory to a table of Level, in time order. */
int levels_collect(const Chunk *chunk, Copier *copier, Table *levels);

/* From a result with DETAIL_LEVELS. */
int levels_of_result(const Result *from, Selector *selector, Levels *ret);

/* Reads nothing else. Sets the history's extras. The window has both ends. */
int levels_read(History *h, Window window, Selector *selector, Levels *ret);

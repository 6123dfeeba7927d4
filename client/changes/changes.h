/* When each service's behaviour changed, and what did it. */
#pragma once

#include "client/report/culprit.h"
#include "common/query/levels.h"

/* The detail that a result needs for this. */
#define CHANGES_DETAIL (DETAIL_STACKS | DETAIL_PROCESS | DETAIL_TICKS)

#define CHANGES_SLICES_MAX 3601
#define CHANGES_SLICE_NS_MIN (500 * NS_PER_MS) /* a shorter one has too few samples to tell */

#define FINDING_IS_CAUSE UINT32_MAX

typedef enum Measure {
    MEASURE_CORES,
    MEASURE_THREADS, /* that wait */
    MEASURE_BYTES,   /* of resident memory */
} Measure;

typedef struct Finding {
    Measure measure;
    Window window;
    Window usual; /* the time before it that it is compared with */
    bool lasts;   /* to the end of what was read */
    const View *view;
    TaskId task;
    bool has_culprit; /* else the figures are those of the whole service */
    Culprit culprit;
    double before, after;
    bool is_restart, is_oom_kill;
    ObjectId new_build; /* or 0 */
    uint32_t cause;     /* the earlier finding that this one is a side of, or FINDING_IS_CAUSE */
} Finding;

/* Adds the findings of a view of CPU time or of history's waits to a table of them. */
int changes_find(const Report *report, const View *v, Table *findings);

/* The same for memory. `v` is a view of the levels' result. */
int changes_find_growth(const Levels *levels, const View *v, Table *findings);

/* Sorts them, the largest first, and gives each its cause. */
void changes_rank(Table *findings);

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

/* The findings, and the views that they point to. Works when zeroed. */
typedef struct Findings {
    Table rows;
    View cpu, waits, memory;
} Findings;

static inline void findings_done(Findings *all) {
    table_done(&all->rows);
}

/* In the CPU time and the waits of the view's result, and in the report's levels. They are ranked.
 */
int changes_find(const Report *report, View v, Findings *ret);

/* Adds those of memory to a table of them. `v` is a view of the levels' result. */
int changes_find_growth(const Levels *levels, const View *v, Table *findings);

/* Sorts them, the largest first, and gives each its cause. */
void changes_rank(Table *findings);

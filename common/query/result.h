/* The answer to a query: sums of samples in one profile of its own, a timeline, what was lost, and
 * when sampling ran. All its times are wall-clock. */
#pragma once

#include "common/profile/copier.h"
#include "common/query/window.h"

/* What keeps samples apart in a result's sums. The less, the smaller and faster it is. */
typedef enum Detail {
    DETAIL_STACKS = 1 << 0,    /* else a stack is only its end */
    DETAIL_ADDRESSES = 1 << 1, /* else a frame is its function's start, with no line */
    DETAIL_PROCESS = 1 << 2,   /* a task keeps its process name, */
    DETAIL_PID = 1 << 3,       /* its PID, UID, parent, executable, script and command line, */
    DETAIL_THREAD = 1 << 4,    /* its thread's ID and name, */
    DETAIL_CGROUP = 1 << 5,    /* its cgroup, unit, container, pod and namespace, */
    DETAIL_HOST = 1 << 6,      /* its host and labels */
    DETAIL_CPU = 1 << 7,
    DETAIL_SLICES = 1 << 8,  /* a sum's time is the start of its slice of the timeline */
    DETAIL_SAMPLES = 1 << 9, /* nothing is summed: a row is a sample, and rows are in time order */
    DETAIL_TICKS = 1 << 10,  /* the result has ticks, which cost far less than DETAIL_SLICES */
    DETAIL_LINES = 1 << 11,  /* a frame keeps its line, if not its address */
    DETAIL_LEVELS = 1 << 12, /* the result keeps the samples of resident memory, for levels.h */
    DETAIL_TASKS = DETAIL_PROCESS | DETAIL_PID | DETAIL_THREAD | DETAIL_CGROUP | DETAIL_HOST,
    DETAIL_EVERYTHING =
        DETAIL_STACKS | DETAIL_ADDRESSES | DETAIL_TASKS | DETAIL_CPU | DETAIL_SAMPLES,
} Detail;

/* What the detail leaves out is 0, SAMPLE_NO_CPU, or in the task "" and PROFILE_UNKNOWN_ID. */
typedef struct Sum {
    uint64_t wall_ns;
    TaskId task;
    StackId stack;
    EventId event;
    uint32_t cpu;
    uint64_t count; /* of samples */
    uint64_t values[PROFILE_VALUES_MAX];
} Sum;

/* As a sum's time: its stack has only its outermost frame, its innermost, and its language's
 * innermost, so it is not one to show. Only a scan that is given a way to abridge makes these. */
#define SUM_ABRIDGED UINT64_MAX

/* As a sum's time, in a condensed result: its one frame is a further part of stacks that other sums
 * begin, so it counts for that function and for no total. See condense.h. */
#define SUM_FURTHER (UINT64_MAX - 1)
#define FURTHER_HEIGHT                                                                             \
    1 /* its column with each weight times the frames that the function called                     \
       */

/* A sample of common/profile/memory.h. */
typedef struct Level {
    uint64_t wall_ns;
    uint64_t bytes, anonymous_bytes;
    TaskId task;
    StringId boot_id;
    bool is_kill;
} Level;

/* Some of the weight that a sum has in a slice of the timeline. */
typedef struct Tick {
    uint32_t sum, slice;
    float weight;
} Tick;

typedef struct EventTotal {
    uint64_t count;
    uint64_t values[PROFILE_VALUES_MAX];
    uint64_t least_weight, most_weight; /* of one sample: equal if the rate never changed */
} EventTotal;

/* One unit's share of the timeline. Unit 0 has the tasks of no unit, and of all but the first
 * RESULT_SERIES_MAX. */
typedef struct TimeSeries {
    EventId event;
    StringId unit;
    uint64_t *weights; /* one for each slice */
} TimeSeries;

#define RESULT_SERIES_MAX 1024

typedef struct TimedCounter {
    uint64_t wall_ns; /* the start of its slice; with DETAIL_SAMPLES, of its batch */
    uint32_t kind;    /* CounterKind */
    StringId subject;
    uint64_t value;
} TimedCounter;

typedef struct Result {
    Profile *profile;
    unsigned detail;
    Window window;
    Origin origin; /* what differs between the inputs is left empty */
    bool has_origin;
    StringPool hosts;

    Table sums;   /* of Sum, in order of first appearance */
    Table passed; /* of Sum with one frame: what SUM_ABRIDGED sums left out */
    Table calls; /* of Sum with a caller and its callee, or alone for all its rare ones: likewise */
    Table tasks; /* of Sum: whole tasks with no stack, whatever the detail */
    Table totals; /* of EventTotal, by EventId. An event may have no samples. */

    uint64_t slice_ns; /* slice I starts at slices_since + I * slice_ns */
    uint64_t slices_since;
    size_t slice_count;
    Table series; /* of TimeSeries */
    Table ticks;  /* of Tick, in no order */

    Table levels; /* of Level, in the order of the history */

    Table counters;        /* of TimedCounter. They are not divided by task. */
    Table coverage;        /* of Window: when sampling ran, in order and apart */
    uint64_t passed_count; /* samples in the window that were not selected */
    const char *why_gaps; /* what the coverage lacks; set by who knows the input, and owned there */
} Result;

int result_init(Result *r);

/* Divides the window into at most so many slices, of a round length. */
void result_set_window(Result *r, Window window, size_t slice_limit);

/* The same with slices of whole minutes of the clock. The first may start before the window. */
void result_set_window_by_minutes(Result *r, Window window, size_t slice_limit);

/* Empty, with the other's detail, window and slices. */
int result_init_like(Result *r, const Result *other);
void result_done(Result *r);

static inline const Sum *result_sum(const Result *r, uint32_t index) {
    return table_row(&r->sums, index);
}

static inline const EventTotal *result_total(const Result *r, EventId event) {
    return table_row(&r->totals, event);
}

/* On the wall clock. */
static inline Sample sum_as_sample(const Sum *sum) {
    Sample sample = {sum->wall_ns, sum->task,  sum->stack,
                     sum->cpu,     sum->event, MIN(sum->count, UINT32_MAX),
                     {0}};
    memcpy(sample.values, sum->values, sizeof sample.values);
    return sample;
}

static inline void sum_add(Sum *to, const Sum *more) {
    to->count += more->count;
    for (size_t i = 0; i < PROFILE_VALUES_MAX; i++)
        to->values[i] += more->values[i];
}

/* Adds `sum` to the row with its key in `sums`, and returns that row's number. */
int sums_add(Table *sums, const Sum *sum);

/* The sums that the ticks from `first` on belong to have new numbers, which `moved` gives. */
void result_move_ticks(Result *r, uint32_t first, const uint32_t *moved);

/* How long sampling ran within `window`. Rates such as cores are over this time. */
uint64_t result_covered_ns(const Result *r, Window window);

static inline Window result_slice(const Result *r, size_t index) {
    uint64_t since = r->slices_since + index * r->slice_ns;
    return window_overlap((Window){since, since + r->slice_ns}, r->window);
}

/* The event's weight in one slice, over all series. */
uint64_t result_slice_weight(const Result *r, EventId event, size_t index);

uint64_t result_counter(const Result *r, CounterKind kind);
uint64_t result_lost_samples(const Result *r);
uint64_t result_sample_count(const Result *r);

/* Whether the event's weight is CPU time, so that weight over time is cores. */
bool event_is_cpu_time(const Profile *p, EventId event);

/* Whether the event has the columns of common/profile/waits.h. */
bool event_has_waits(const Profile *p, EventId event);
bool profile_has_waits(const Profile *p);

/* Translates rows from `copier->from` to `copier->to`. A NULL function copies. */
typedef struct Rewriter {
    /* Gives the stack that `callers`, which is in the new profile, becomes with the old `frame`
     * on top. It may add several nodes, or none. */
    int (*node)(void *userdata, Copier *copier, StackId callers, FrameId frame, StackId *ret);
    int (*task)(void *userdata, Copier *copier, TaskId task, TaskId *ret);
    int (*text)(void *userdata, Copier *copier, StringId text, StringId *ret); /* unit or cgroup */
    /* Must keep different events apart. */
    int (*event)(void *userdata, Copier *copier, EventId event, EventId *ret);
    void *userdata;
} Rewriter;

/* Moves the result to a new profile, which has only what the rewriter puts there. Events keep
 * their IDs, and levels are dropped. `origin` and `hosts` are the caller's to change. After a
 * failure only result_done may be called. */
int result_rewrite(Result *r, const Rewriter *rewriter);

/* Selects samples and sums them into a result. A sample costs two array lookups by ID and one in
 * a cache. Stacks and tasks are translated when first met, and only as far as the detail needs. */
#pragma once

#include "common/query/history.h"
#include "common/query/result.h"
#include "common/query/selector.h"

typedef enum FunctionFlags {
    FUNCTION_HIDDEN = 1 << 0, /* its frames are left out of stacks */
    FUNCTION_SIDE = 1 << 1,   /* these two can be required of a stack */
    FUNCTION_FOCUSED = 1 << 2,
    FUNCTION_REJECTED = 1 << 3, /* samples that have it are dropped */
} FunctionFlags;

typedef struct StackFilter {
    /* Gives FunctionFlags bits. NULL keeps everything. */
    unsigned (*classify)(void *userdata, const Profile *profile, FunctionId function);
    void *userdata;
    unsigned required;  /* a stack needs each of these bits in some frame */
    bool ends_complete; /* what was cut lies in the hidden frames */
} StackFilter;

typedef struct Query {
    Window window;      /* with both ends: the timeline spans it */
    Selector *selector; /* may be NULL */
    const char *event;  /* only this one, or all if NULL */
    bool makes_wall;    /* CPU time and waits become the one event WALL_EVENT */
    StackFilter filter;
    bool takes_stored_waits; /* as they are: each counts where it ends */
    unsigned detail;
    size_t slice_limit;    /* the timeline has at most this many slices, of a round length */
    bool by_unit;          /* else the timeline has one series for each event */
    bool by_minutes;       /* its slices are whole minutes of the clock */
    uint64_t sample_count; /* if few are expected, how many: it then starts faster. Else 0 */
} Query;

/* An empty result with the query's detail and slices. */
int query_start_result(const Query *query, Result *ret);

typedef struct Aggregator Aggregator;

/* The selector and the event's name must outlast it. */
int aggregator_new(const Query *query, Aggregator **ret);
void aggregator_free(Aggregator *a);
DEFINE_AUTO(Aggregator, aggregator_free)

int aggregator_add(Aggregator *a, const Chunk *chunk);

/* How many sums it holds, and the memory that grows with them. */
size_t aggregator_size(const Aggregator *a);
size_t aggregator_bytes(const Aggregator *a);

/* Whether it will soon list further tasks without their IDs. */
bool aggregator_has_many_tasks(const Aggregator *a);

/* Hands over all that was added since the last call, as a result that the caller releases. */
int aggregator_take(Aggregator *a, Result *ret);

/* The same, but one to merge: it may have no event. */
int aggregator_take_part(Aggregator *a, Result *ret);

/* The events of a recording, and which of them a record belongs to. Works when zeroed. */
#pragma once

#include "common/base/cursor.h"
#include "common/base/map.h"
#include "common/perf/record.h"

#define PERF_EVENTS_MAX 65535
#define PERF_EVENT_NAME_MAX 256

typedef struct PerfEvent {
    struct perf_event_attr attr; /* what an older one lacks is zero */
    size_t index;
    Buffer attr_bytes;              /* as in the file */
    Buffer ids;                     /* 64 bits each: those that came with the attribute */
    char name[PERF_EVENT_NAME_MAX]; /* "" until the recording gives one */
} PerfEvent;

typedef struct PerfEvents {
    PerfEvent **items; /* an event never moves */
    size_t count, capacity;
    Map by_id;
} PerfEvents;

void perf_events_done(PerfEvents *e);

int perf_events_add(PerfEvents *e, Cursor attr, Cursor ids);

/* Takes in what an ATTR or EVENT_ID record says, and ignores any other. */
int perf_events_learn(PerfEvents *e, uint32_t type, Cursor body);

/* The event of a record, header included. Where the record names none that is known, that is the
 * first, and `*ret_known` says whether it can only be that one. NULL if there are no events. */
PerfEvent *perf_events_find(const PerfEvents *e, Cursor record, bool *ret_known);

/* The name that perf gives an event of which it knows only the attribute. */
void perf_event_default_name(const struct perf_event_attr *attr, char out[PERF_EVENT_NAME_MAX]);

/* The reverse, for hardware and software events. Modifiers after a colon are ignored. */
bool perf_event_from_name(const char *name, struct perf_event_attr *attr);

/* Whether its period is CPU time, in nanoseconds. */
static inline bool perf_event_is_clock(const struct perf_event_attr *attr) {
    return attr->type == PERF_TYPE_SOFTWARE &&
           (attr->config == PERF_COUNT_SW_CPU_CLOCK || attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

/* Looks at threads from outside: a source of samples for those that are not running. A look may
 * have to wait for a page of a stack, so it runs on a thread of its own, one at a time. */
#pragma once

#include <systemd/sd-event.h>

#include "common/base/log.h"
#include "daemon/source/bpf/look_format.h"
#include "daemon/source/live.h"

typedef struct Looker Looker;
typedef struct LookJob LookJob;

/* `cgroup_directory` is NULL for the whole machine. `excluded_cpus` outlives it, and may change. */
int looker_new(sd_event *loop, Live *live, const char *cgroup_directory,
               const CpuSet *excluded_cpus, Looker **ret);
void looker_free(Looker *l);

typedef struct LookResult {
    int error;
    uint64_t time_ns; /* when it began */
    uint64_t cpu_ns;  /* that it took */
    Cursor records;
} LookResult;

/* On the event loop. The tracker has been given all that happened up to the look. */
typedef void LookDone(void *userdata, LookResult *result);

/* Loads the BPF program, unless that has been tried. It takes a while, and megabytes. */
void looker_prepare(Looker *l);

/* It prepares if need be. -EOPNOTSUPP: `problem` says what the kernel lacks. */
int looker_start(Looker *l, const LookPlan *plan, LookDone *done, void *userdata, LookJob **ret,
                 Problem *problem);

/* Before `done` was called, which it then is not. Takes NULL. */
void look_cancel(LookJob *look);

/* The next record, or NULL. It lasts as long as the result. */
const LookHeader *look_next(LookResult *result);

/* NULL for a thread that is still in the wait of the last look. */
static inline const LookRecord *look_record(const LookHeader *header) {
    return header->size >= sizeof(LookRecord) ? (const LookRecord *)header : NULL;
}

/* It points into the record. */
RawSample look_sample(const LookResult *result, const LookRecord *record, const EventType *event);

/* The capture stage, as the manager sees it. It keeps its own time: while a capture runs it calls
 * live_drain a few times a second, and unwinder_flush at the end. */
#pragma once

#include "common/base/jobs.h"
#include "daemon/config/config.h"
#include "daemon/source/looker.h"
#include "daemon/unwind/unwinder.h"

typedef struct Captures Captures;

/* Takes a sample of a profile that is not the taker's. */
typedef void SampleTaker(void *userdata, const Profile *profile, const Sample *sample,
                         uint64_t lineage);

/* The waits that history's looks have found. */
typedef struct WaitSource {
    void *userdata;
    const char *(*problem)(void *userdata); /* why there are none, or NULL */
    /* Since when the thread has waited for one lock, if it only woke to try again; or UINT64_MAX.
     */
    uint64_t (*locked_since_ns)(void *userdata, uint32_t tid, uint64_t cpu_ns);
    /* Gives those that go on now, as if they had lasted for this span. */
    void (*list)(void *userdata, uint64_t since_ns, uint64_t until_ns, SampleTaker *take,
                 void *taker);
} WaitSource;

/* All of these outlive the captures. A reload may change `config` and `origin` in place. */
typedef struct CapturesSettings {
    const Config *config;
    const Origin *origin;
    Live *live;
    Tracker *tracker;
    Unwinder *unwinder;
    Looker *looker;
    WaitSource waits;
} CapturesSettings;

int captures_new(sd_event *loop, const CapturesSettings *settings, Captures **ret);

/* After control_free, and before the stages in the settings are freed. */
void captures_free(Captures *all);

/* Takes each always-on sample. Call it before store_add, which may clear the profile. */
void captures_add(Captures *all, const Profile *profile, const Sample *sample, uint64_t lineage);

/* Takes what store_count does. `subject` may be NULL. */
void captures_count(Captures *all, CounterKind kind, const char *subject, uint64_t value);

/* Ends every capture now, and refuses new ones. Their results still go out, so keep the stages and
 * the event loop running until control_shutdown is done. */
void captures_shutdown(Captures *all);

/* For other questions to the kernel that can block. */
JobPool *captures_jobs(Captures *all);

typedef struct CapturesStats {
    uint64_t active, started;
    uint64_t entitled_started, entitled_ended; /* those whose owner may open events */
    uint64_t lost;                             /* samples */
} CapturesStats;

CapturesStats captures_stats(const Captures *all);

/* The extra events that a capture opens. Their samples go to that capture alone. */
#pragma once

#include "common/protocol/capture_request.h"
#include "daemon/capture/captures.h"

#define COLLECTORS_MAX 2 /* of one capture */

/* What a collector needs of its capture. It lasts until collector_close. */
typedef struct CollectorHost {
    const CapturesSettings *stages;
    const CaptureRequest *request;
    void *userdata;
    /* Takes a sample, if the request selects it. */
    void (*add)(void *userdata, const Profile *profile, const Sample *sample, uint64_t lineage);
    void (*count)(void *userdata, CounterKind kind, uint64_t value);
    /* Sees a sample whose stack is cut, as it was before unwinding. */
    void (*cut)(void *userdata, const Profile *profile, const Sample *sample, const RawSample *raw,
                const SampleContext *context);
} CollectorHost;

typedef struct Collector Collector;

/* In the order in which they are called. `prepare` and `free` may block, so they run on a job
 * thread, and must not use the host. */
typedef struct CollectorKind {
    int (*prepare)(Collector *p, Problem *problem);
    int (*start)(Collector *p, Problem *problem);
    /* Optional. At the start, and again if the capture is to end early. */
    void (*set_window)(Collector *p, uint64_t start_ns, uint64_t end_ns);
    /* Optional. A few times a second, after the rings have been drained. */
    void (*tick)(Collector *p, uint64_t now_ns);
    /* Optional. The stream has been stopped and drained. A flush of the unwinder follows. */
    void (*stop)(Collector *p);
    /* Optional, for a capture's only collector. After that flush: starts work that may block.
     * Unless that fails, it calls `done` with the host's userdata from the event loop. */
    int (*conclude)(Collector *p, JobPool *jobs, void (*done)(void *userdata));
    /* Optional. After that flush: adds what it still holds. */
    void (*finish)(Collector *p);
    /* Optional. From collector_close: lets go of what else it has of the stages. */
    void (*close)(Collector *p);
    void (*free)(Collector *p);
} CollectorKind;

/* The first member of each kind's own struct. */
struct Collector {
    const CollectorKind *kind;
    const CollectorHost *host;
    LiveStream *stream;
    LookJob *look; /* that it waits for. Until then the capture does not end */
    UnwindStream *unwinding;
    Profile *profile; /* that `unwinding` fills; the capture copies what it selects */
    uint64_t unwound;
    uint64_t cost_ns; /* of CPU time for one sample, lately */
};

/* Each gives NULL without memory. */
Collector *sampler_new(const CollectorHost *host);
Collector *off_cpu_new(const CollectorHost *host);
Collector *threads_new(const CollectorHost *host);
Collector *kmem_new(const CollectorHost *host);
Collector *growth_new(const CollectorHost *host);

/* Lets go of the stages. All that remains is to call its `free`. */
void collector_close(Collector *p);

/* The rest is for the kinds. */

/* Gives the collector its profile and unwinding. `unwound` gets the collector as userdata. */
int collector_open_unwinding(Collector *p,
                             void (*unwound)(void *, const Sample *, uint64_t lineage),
                             Problem *problem);

/* Settings for a stream of an event that can flood, with the collector as userdata. */
StreamSettings collector_stream_settings(Collector *p);

/* Starts a look at all threads. `done` gets the collector as userdata, and must clear `look`. */
int collector_look(Collector *p, LookDone *done, Problem *problem);

/* Passes the sample to the unwinder, and keeps track of what that costs. */
void collector_unwind(Collector *p, const RawSample *sample);

/* The samples a second that Limits.CaptureCPU pays for. */
uint64_t collector_affordable_hz(const Collector *p);

/* Whether the samples that wait for indexes take more than 1/`parts` of their queue. */
bool collector_queue_exceeds(const Collector *p, unsigned parts);

/* Whether the collector's own table has used up its part of Limits.CaptureMemory. */
bool collector_table_is_full(const Collector *p);

/* Whether the request could select a sample of this process. It spares unwinding the others. */
bool collector_wants_process(const Collector *p, uint32_t pid);

static inline void collector_add(Collector *p, const Sample *sample, uint64_t lineage) {
    p->host->add(p->host->userdata, p->profile, sample, lineage);
}

static inline void collector_count(Collector *p, CounterKind kind, uint64_t value) {
    p->host->count(p->host->userdata, kind, value);
}

static inline const Config *collector_config(const Collector *p) {
    return p->host->stages->config;
}

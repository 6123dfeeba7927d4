/* The extra events that a capture opens. Their samples go to that capture alone. */
#pragma once

#include "common/protocol/capture_request.h"
#include "daemon/capture/captures.h"

#define PROBES_MAX 2 /* of one capture */

/* What a probe needs of its capture. It lasts until probe_close. */
typedef struct ProbeHost {
    const CapturesSettings *stages;
    const CaptureRequest *request;
    void *userdata;
    /* Takes a sample, if the request selects it. */
    void (*add)(void *userdata, const Profile *profile, const Sample *sample, uint64_t lineage);
    void (*count)(void *userdata, CounterKind kind, uint64_t value);
    /* Sees a sample whose stack is cut, as it was before unwinding. */
    void (*cut)(void *userdata, const Profile *profile, const Sample *sample, const RawSample *raw,
                const SampleContext *context);
} ProbeHost;

typedef struct Probe Probe;

/* In the order in which they are called. `prepare` and `free` may block, so they run on a job
 * thread, and must not use the host. */
typedef struct ProbeKind {
    int (*prepare)(Probe *p, Problem *problem);
    int (*start)(Probe *p, Problem *problem);
    /* Optional. At the start, and again if the capture is to end early. */
    void (*set_window)(Probe *p, uint64_t start_ns, uint64_t end_ns);
    /* A few times a second, after the rings have been drained. */
    void (*tick)(Probe *p, uint64_t now_ns);
    /* The stream has been stopped and drained. A flush of the unwinder follows. */
    void (*stop)(Probe *p);
    /* Optional. After that flush: adds what it still holds. */
    void (*finish)(Probe *p);
    void (*free)(Probe *p);
} ProbeKind;

/* The first member of each kind's own struct. */
struct Probe {
    const ProbeKind *kind;
    const ProbeHost *host;
    LiveStream *stream;
    UnwindStream *unwinding;
    Profile *profile; /* that `unwinding` fills; the capture copies what it selects */
    uint64_t unwound;
    uint64_t cost_ns; /* of CPU time for one sample, lately */
};

/* Each gives NULL without memory. */
Probe *sampler_new(const ProbeHost *host);
Probe *off_cpu_new(const ProbeHost *host);
Probe *kmem_new(const ProbeHost *host);

/* Lets go of the stages. All that remains is to call its `free`. */
void probe_close(Probe *p);

/* The rest is for the kinds. */

extern const EventType event_type_wall;

/* Gives the probe its profile and unwinding. `unwound` gets the probe as userdata. */
int probe_open_unwinding(Probe *p, void (*unwound)(void *, const Sample *, uint64_t lineage),
                         Problem *problem);

/* Settings for a stream of an event that can flood, with the probe as userdata. */
StreamSettings probe_stream_settings(Probe *p);

/* Passes the sample to the unwinder, and keeps track of what that costs. */
void probe_unwind(Probe *p, const RawSample *sample);

/* The samples a second that Limits.CaptureCPU pays for. */
uint64_t probe_affordable_hz(const Probe *p);

/* Whether the samples that wait for indexes take more than 1/`parts` of their queue. */
bool probe_queue_exceeds(const Probe *p, unsigned parts);

/* Whether the probe's own table has used up its part of Limits.CaptureMemory. */
bool probe_table_is_full(const Probe *p);

/* Whether the request could select a sample of this process. It spares unwinding the others. */
bool probe_wants_process(const Probe *p, uint32_t pid);

static inline void probe_add(Probe *p, const Sample *sample, uint64_t lineage) {
    p->host->add(p->host->userdata, p->profile, sample, lineage);
}

static inline void probe_count(Probe *p, CounterKind kind, uint64_t value) {
    p->host->count(p->host->userdata, kind, value);
}

static inline const Config *probe_config(const Probe *p) {
    return p->host->stages->config;
}

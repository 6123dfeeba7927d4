/* The extra events that a capture opens. Their samples go to that capture alone. */
#pragma once

#include "common/protocol/capture_request.h"
#include "daemon/capture/captures.h"

/* What a probe needs of its capture. It outlives the probe. */
typedef struct ProbeHost {
    const CapturesSettings *stages;
    const CaptureRequest *request;
    void *userdata;
    /* Takes a sample, if the request selects it. */
    void (*add)(void *userdata, const Profile *profile, const Sample *sample, uint64_t lineage);
    void (*count)(void *userdata, CounterKind kind, uint64_t value);
} ProbeHost;

/* The first member of each kind's own struct. */
typedef struct Probe Probe;
struct Probe {
    /* Optional. A few times a second, after the rings have been drained. */
    void (*tick)(Probe *p, uint64_t now_ns);
    /* Stops the events. A drain and a flush of the unwinder follow. */
    void (*stop)(Probe *p, uint64_t end_ns);
    /* Optional. After that flush: adds what it still holds. */
    void (*finish)(Probe *p);
    void (*free)(Probe *p);
};

/* Whether the request could select a sample of this process. It spares unwinding the others. */
bool probe_wants_process(const ProbeHost *host, uint32_t pid);

/* Counts a stream's LOST and THROTTLE records. */
void probe_count_record(const ProbeHost *host, const PerfRecord *record);

/* Samples one event, by frequency or by period. */
int sampler_new(const ProbeHost *host, Probe **ret, Problem *problem);

/* The last step of the unwind stage: a walked sample becomes a sample of a stream's profile. */
#pragma once

#include "daemon/unwind/join.h"
#include "daemon/unwind/namer.h"
#include "daemon/unwind/unwinder.h"

struct UnwindStream {
    Unwinder *unwinder;
    UnwindSink sink;
    Namer *namer;
    JoinCache joins;
    Troubles troubles;
    StreamStats stats;

    const EventType *event; /* the last one, and its ID in this generation of the profile */
    uint64_t event_generation;
    EventId event_id;
};

/* Hands the sample to the sink, or counts it as lost. */
void unwind_stream_emit(UnwindStream *s, const RawSample *raw, const SampleContext *context,
                        const Walk *walk, bool may_join);

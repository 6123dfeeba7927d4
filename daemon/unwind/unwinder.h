/* The unwind stage: turns raw samples into samples of a profile. A sample whose binary is not
 * indexed yet waits, so samples can come out later than they went in, and out of order. */
#pragma once

#include "daemon/index/indexer.h"
#include "daemon/track/tracker.h"
#include "daemon/unwind/runtimes.h"
#include "daemon/unwind/trouble.h"

typedef struct Unwinder Unwinder;

/* A destination: the always-on table, or a capture's own. */
typedef struct UnwindStream UnwindStream;

typedef struct UnwinderSettings {
    uint32_t frames_max;
    uint64_t queue_bytes; /* for samples that wait; past it they come out cut */
    bool join;
    bool kernel_frames;
} UnwinderSettings;

typedef struct UnwindSink {
    Profile *profile; /* may be cleared at any time outside the unwinder, or within `sample` */
    void *userdata;
    /* `lineage` has the bits of tracker_follow. */
    void (*sample)(void *userdata, const Sample *sample, uint64_t lineage);
    /* There was no memory to name a sample. */
    void (*lost)(void *userdata);
    /* Optional: sees each sample whose stack is cut, with its process's mappings. */
    void (*cut)(void *userdata, const Sample *sample, const RawSample *raw,
                const SampleContext *context);
    /* It leaves a quarter of the queue to the others, so that it cannot cut their stacks. */
    bool is_guest;
    /* It gets only a quarter of the queue, and its samples are in no figure but its own. */
    bool is_background;
} UnwindSink;

int unwinder_new(sd_event *loop, Tracker *tracker, Indexer *indexer, UserWorkers *workers,
                 Runtimes *runtimes, const UnwinderSettings *settings, Unwinder **ret);

/* Before what it was given is freed, with no turn of the event loop in between. */
void unwinder_free(Unwinder *u);
void unwinder_configure(Unwinder *u, const UnwinderSettings *settings);

int unwinder_stream_new(Unwinder *u, const UnwindSink *sink, UnwindStream **ret);

/* Drops its waiting samples. Not from within a sink. */
void unwinder_stream_free(UnwindStream *s);

void unwinder_add(UnwindStream *s, const RawSample *sample);

/* The tracker's callbacks, which the manager wires. */
void unwinder_file_opened(Unwinder *u, BinaryFile *file);
void unwinder_retry(Unwinder *u);

/* Calls `done` from the event loop, never from within this call, once every sample that is waiting
 * now has come out. After `timeout_ns` the rest come out cut. */
int unwinder_flush(Unwinder *u, uint64_t timeout_ns, void (*done)(void *userdata), void *userdata);

/* Forgets the flushes that have this userdata. */
void unwinder_cancel_flush(Unwinder *u, void *userdata);

/* The time of the sample that has waited longest, or UINT64_MAX. */
uint64_t unwinder_oldest_waiting_ns(const Unwinder *u);

/* Gives back the memory of index pages that were read once. */
void unwinder_trim(Unwinder *u);

typedef struct UnwinderStats {
    uint64_t waiting, waiting_bytes;
    uint64_t libunwind_frames;
} UnwinderStats;

UnwinderStats unwinder_stats(const Unwinder *u);

/* What came out of one stream. */
typedef struct StreamStats {
    uint64_t ends[STACK_END_COUNT];
    uint64_t waiting;
    uint64_t excluded;             /* samples dropped because their cgroup is left out */
    const BinaryTrouble *binaries; /* in no order; valid until the next sample */
    size_t binary_count;
} StreamStats;

StreamStats unwinder_stream_stats(const UnwindStream *s);

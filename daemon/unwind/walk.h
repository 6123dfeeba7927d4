/* Walks a sample's copied stack into a list of frames. Once a process's binaries and runtimes are
 * known, that takes no allocation and no system call. */
#pragma once

#include "daemon/unwind/merge_frames.h"

/* What libunwind has said about a sample so far, in the order of the frames that needed it. */
typedef struct LibunwindSteps {
    size_t count;
    struct {
        StepResult result;
        Registers registers;
    } steps[8];
} LibunwindSteps;

typedef struct Walker {
    Tracker *tracker;
    Runtimes *runtimes;
    Merger *merger;
    uint32_t frames_max;
    bool kernel_frames;
    struct RuleCacheEntry *rules;
    size_t rule_count; /* a power of two */
    uint64_t runtime_scratch[RUNTIME_COUNT][RUNTIME_SCRATCH_BYTES / sizeof(uint64_t)];
    Walk walk;
} Walker;

int walker_new(Tracker *tracker, Runtimes *runtimes, Walker **ret);
void walker_free(Walker *w);

/* Lets the cache of rules grow with the number of binaries. */
void walker_fit(Walker *w, size_t file_count);

/* `steps` may be NULL. The result lasts until the next walk or turn of the event loop, and no
 * longer than the context. */
Walk *walker_walk(Walker *w, const RawSample *sample, const SampleContext *context,
                  const LibunwindSteps *steps);

/* Walks a sample's copied stack into a list of frames. Nothing here allocates or makes a system
 * call, unless the sample has to wait. */
#pragma once

#include "daemon/index/module.h"
#include "daemon/track/tracker.h"
#include "daemon/unwind/libunwind.h"

#define WALK_HARD_STEPS_MAX 8

typedef struct WalkFrame {
    uint64_t key;     /* the same for frames with the same name and offset; 0 if there is none */
    uint64_t address; /* in a caller, within the call instruction */
    uint64_t sp;      /* 0 if unknown */
    const Mapping *mapping;  /* NULL in the kernel, and outside all mappings */
    const char *name;        /* of generated code, or NULL */
    const struct Code *code; /* of an interpreted frame, as is `line` */
    uint32_t line;
    FrameKind kind;
} WalkFrame;

/* What libunwind has said about a sample so far, in the order of its hard frames. */
typedef struct HardSteps {
    size_t count;
    struct {
        StepResult result;
        Registers registers;
    } steps[WALK_HARD_STEPS_MAX];
} HardSteps;

typedef enum WalkStatus {
    WALK_DONE,
    WALK_WAITS,           /* for the host or for an index */
    WALK_NEEDS_LIBUNWIND, /* see `hard` */
} WalkStatus;

/* In all but WALK_DONE it holds the stack as far as it is known, marked as cut. */
typedef struct Walk {
    WalkStatus status;
    StackEnd end;
    size_t depth, kernel_depth;
    const Module *awaited; /* or NULL */
    HardRequest hard;
    HardMapping hard_mappings[HARD_MAPPINGS_MAX];
    WalkFrame frames[PROFILE_DEPTH_MAX]; /* innermost first */
} Walk;

typedef struct Walker {
    Tracker *tracker;
    uint32_t frames_max;
    bool kernel_frames;
    struct RuleCacheEntry *rules;
    size_t rule_count; /* a power of two */
    Walk walk;
} Walker;

int walker_new(Tracker *tracker, Walker **ret);
void walker_free(Walker *w);

/* Lets the cache of rules grow with the number of binaries. */
void walker_fit(Walker *w, size_t file_count);

/* `hard` may be NULL. The result lasts until the next walk, and no longer than the context. */
Walk *walker_walk(Walker *w, const RawSample *sample, const SampleContext *context,
                  const HardSteps *hard);

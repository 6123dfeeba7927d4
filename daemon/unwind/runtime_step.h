/* Offers a frame of a walk to the drivers of its process, and serves them. */
#pragma once

#include "daemon/unwind/frames.h"

/* For one walk. Start with the first five members, and the rest zero. */
typedef struct RuntimeWalk {
    Runtimes *runtimes;
    Walk *walk;
    const RawSample *sample;
    const SampleContext *context;
    uint64_t (*scratch)[RUNTIME_SCRATCH_BYTES / sizeof(uint64_t)]; /* room for each driver's */

    uint32_t scratch_in_use; /* a bit for each driver */
    bool has_searched;
    /* Past this depth the walk only guesses, to learn what to ask for; or 0. */
    size_t certain_depth;
    WalkFrame last_certain;
    bool sp_is_inexact;
} RuntimeWalk;

/* The walk's last frame gives way to those that a driver adds. `owner` has claimed its binary, or
 * is NULL; `rule` is the binary's, or NULL in generated code. Without `registers` it is only named.
 */
RuntimeResult runtime_step(RuntimeWalk *w, FoundRuntime *owner, const UnwindRule *rule,
                           Registers *registers);

/* Whether the driver can be used. It may have to be set up first, and then the walk waits. */
bool runtime_is_ready(RuntimeWalk *w, FoundRuntime *f);

/* Cuts off what was guessed. */
void runtime_walk_finish(RuntimeWalk *w);

/* Puts the frames of a runtime's own chain in the places of the native frames that run them. */
#pragma once

#include "daemon/unwind/runtime_step.h"

typedef struct Merger Merger;

int merger_new(Merger **ret);
void merger_free(Merger *w);

/* `mapping` has the runtime's binary. If the chain is broken, does not fit the native frames or has
 * a code that is not known, the frames stay as they are. In the last case the walk may wait. */
void merge_frames(Merger *m, RuntimeWalk *w, FoundRuntime *runtime, const Mapping *mapping);

/* Completes a stack whose copy ran out from an earlier one of its thread that had a frame at the
 * same address and stack pointer. That is a guess, and is refused where two callers were seen. */
#pragma once

#include "daemon/unwind/walk.h"

/* Of a fixed size. Works when zeroed, and notices when the profile has been cleared. */
typedef struct JoinCache {
    struct JoinEntry *entries;
    uint64_t generation;
} JoinCache;

void join_cache_done(JoinCache *c);

/* Notes the callers of each of the walk's frames. `stack`, complete or joined, ends with them. */
void join_remember(JoinCache *c, const Profile *profile, const Thread *thread, const Walk *walk,
                   StackId stack);

/* The callers of the walk's outermost frame, marked as joined (1), or 0. */
int join_find(JoinCache *c, Profile *profile, const Thread *thread, const Walk *walk, StackId *ret);

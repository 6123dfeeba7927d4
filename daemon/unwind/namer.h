/* Turns walked frames into the frames and stacks of a profile. */
#pragma once

#include "daemon/unwind/walk.h"

typedef struct Namer Namer;

/* It notices when the profile has been cleared. */
int namer_new(Profile *profile, Tracker *tracker, Namer **ret);
void namer_free(Namer *n);

/* The stack of the walk's frames, called from `callers`, which may be a StackEnd. */
int namer_intern(Namer *n, const Walk *walk, StackId callers, StackId *ret);

/* Whether the last stack's innermost user frame has no name. */
bool namer_leaf_is_nameless(const Namer *n);

/* Puts a sample's interpreted frames in the places of the native frames that run them. */
#pragma once

#include "daemon/unwind/interpreters/codes.h"
#include "daemon/unwind/walk.h"

typedef struct Weaver Weaver;

typedef struct Weave {
    const Interpreter *interpreter;
    const InterpreterPlan *plan;
    const BinaryFile *file; /* that has the interpreter */
    const Codes *codes;
    Cursor items;
    size_t frames_max;
} Weave;

int weaver_new(Weaver **ret);
void weaver_free(Weaver *w);

/* The new frames point into `codes`. On failure the walk is unchanged: -ENOENT if a code is not
 * known, -EBADMSG if the chain is broken or does not fit the native frames. */
int weaver_weave(Weaver *w, const Weave *weave, Walk *walk);

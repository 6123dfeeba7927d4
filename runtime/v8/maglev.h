/* What the Maglev compiler leaves out of its table of positions. In early builds of node 24 that is
 * everything. At each call, though, it records which interpreter frames would take its frame's
 * place. */
#pragma once

#include "runtime/v8/layout.h"
#include "runtime/v8/positions.h"

typedef struct V8Maglev {
    Buffer safepoints;                  /* from a return address to an exit */
    Buffer exits;                       /* from that to a translation */
    Buffer translations;                /* which list the frames */
    Buffer positions[V8_FUNCTIONS_MAX]; /* of each function's bytecode */
} V8Maglev;

void v8_maglev_done(V8Maglev *m);

/* Adds the places to which calls return after a deoptimization. */
void v8_maglev_add_trampolines(const V8Maglev *m, Buffer *positions, bool has_flags,
                               uint32_t exits_start);

/* Makes the tables that the other compilers record, for the calls alone. */
void v8_maglev_make_tables(const V8Maglev *m, Buffer *positions, Buffer *inlinings);

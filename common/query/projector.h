/* Translates a segment's stacks into a result's profile, keeping only what a query asks
 * for. Works when zeroed.
 *
 * Each segment has its own IDs, but mostly the stacks of the segments before it. Looking up every
 * node again would cost more than all else in a report. So one pass in order gives each node a
 * fingerprint of its content, and only the stacks that have samples are looked up, by that. The
 * fingerprints are seeded and have 64 bits: among ten million stacks, two are confused in about one
 * report in 400,000. */
#pragma once

#include "common/base/side_array.h"
#include "common/query/aggregate.h"

typedef struct Projector {
    const Query *query;
    Copier copier;
    SideArray functions, frames; /* what they became */
    SideArray object_prints, function_prints, frame_prints, node_prints;
    uint64_t printed_generation; /* of the segment */
    Table known;                 /* what the stacks of all segments became, by fingerprint */
    SideArray recent;            /* a cache of the same for callers */
} Projector;

void projector_done(Projector *p);

/* For when the result has been taken. The segment's fingerprints stay. */
void projector_drop_target(Projector *p);

/* Call before each chunk. Returns 1 if earlier IDs have lost their meaning. */
int projector_bind(Projector *p, const Query *query, const Profile *from, Profile *to);

static inline uint64_t projector_print(const Projector *p, StackId stack) {
    return ((const uint64_t *)p->node_prints.items)[stack];
}

static inline void projector_prefetch(const Projector *p, StackId stack) {
    __builtin_prefetch((const uint64_t *)p->node_prints.items + stack);
}

/* Fetches into the cache what projector_stack will soon need. */
static inline void projector_expect(const Projector *p, StackId stack) {
    table_expect(&p->known, &(uint64_t){projector_print(p, stack)});
}

/* Returns 0 if the query's filter drops the stack, else 1. */
int projector_stack(Projector *p, StackId stack, StackId *ret);

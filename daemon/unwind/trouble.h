/* The binaries in which stacks are cut or frames have no name: what `perfctl doctor` reports. */
#pragma once

#include "common/profile/profile.h"
#include "daemon/track/binaries.h"

typedef struct BinaryTrouble {
    char path[256];
    char build_id[2 * PERF_BUILD_ID_MAX +
                  1];              /* of the last with this path that had no name, or "" */
    char problem[128];             /* why it has no index, or "" */
    uint64_t cut[STACK_END_COUNT]; /* stacks whose outermost frame is in it, by reason */
    uint64_t nameless;             /* samples whose innermost user frame is in it, with no name */
    uint64_t nameless_generated;   /* those of them in code that it generated */
    uint64_t total;
} BinaryTrouble;

/* Bounded: when it is full a new binary replaces the least troubled. Works when zeroed. */
typedef struct Troubles {
    BinaryTrouble *items;
    size_t count;
    Map by_path;
} Troubles;

void troubles_done(Troubles *t);

/* `program` stands for generated code, and for a frame with no mapping (NULL). */
void troubles_count_cut(Troubles *t, const Mapping *mapping, const char *program, StackEnd end);
void troubles_count_nameless(Troubles *t, const Mapping *mapping, const char *program,
                             bool is_generated);

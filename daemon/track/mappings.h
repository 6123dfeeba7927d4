/* A process's executable mappings. A set is shared until it changes, so a fork costs nothing and a
 * sample that waits keeps the mappings of its own moment. NULL is the empty set. */
#pragma once

#include "daemon/track/binaries.h"

typedef struct Mappings Mappings;

struct Mappings {
    unsigned references;
    /* What /proc said, under the records that came while it was read. */
    Mappings *below;
    bool is_pending; /* /proc has not answered yet */
    Mapping *items;  /* sorted and apart */
    size_t count;
    Mapping *storage; /* with room at both ends: the kernel hands out addresses downwards */
    size_t capacity;
};

/* A new set that lies over `below`, whose reference it takes even on failure. */
Mappings *mappings_new(Mappings *below);
Mappings *mappings_ref(Mappings *set);
void mappings_unref(Mappings *set);

/* Puts a copy of the mapping over whatever was there, in a set of *set's own if it is shared. */
int mappings_add(Mappings **set, const Mapping *mapping);

/* Removes a range from this very set, shared or not. */
int mappings_remove(Mappings *set, uint64_t start, uint64_t end);

/* Adds to this very set. */
int mappings_insert(Mappings *set, const Mapping *mapping);

/* Valid until the set changes. */
Mapping *mappings_find(const Mappings *set, uint64_t address);

bool mappings_are_pending(const Mappings *set);

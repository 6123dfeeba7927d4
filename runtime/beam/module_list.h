/* The list of loaded modules that BEAM keeps for debuggers, newest first. */
#pragma once

#include "runtime/reader.h"

#define LIST_FIRST_ENTRY 16
#define IDENTITY_WORDS 10

typedef struct Entry {
    __u64 next, previous, description, size;
} Entry;

/* `words` start its description, and have its place, size and name. */
static __always_inline __u64 module_identity(const Entry *entry,
                                             const __u64 words[IDENTITY_WORDS]) {
    __u64 hash = mix(entry->description, entry->size);
    for (int i = 0; i < IDENTITY_WORDS; i++)
        hash = mix(hash, words[i]);
    return hash;
}

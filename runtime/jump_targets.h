/* The places that a search through machine code has jumped to, so that it ends in a loop. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define JUMP_TARGETS_MAX 128

typedef struct JumpTargets {
    unsigned count;
    uint64_t addresses[JUMP_TARGETS_MAX];
} JumpTargets;

/* False if it was there already, or there is no room. */
static inline bool jump_targets_add(JumpTargets *t, uint64_t address) {
    for (unsigned i = 0; i < t->count; i++)
        if (t->addresses[i] == address)
            return false;
    if (t->count == JUMP_TARGETS_MAX)
        return false;
    t->addresses[t->count++] = address;
    return true;
}

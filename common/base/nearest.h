/* Finds the name that a typo was meant for. Start with {.typed = name}, and offer known ones. */
#pragma once

#include <stddef.h>

typedef struct Nearest {
    const char *typed;
    const char *best; /* NULL while none is close */
    size_t distance;
} Nearest;

/* Ignores letter case. The name must outlive `n`. Returns 1 if it is the new best, else 0. */
int nearest_offer(Nearest *n, const char *name);

/* Finds the name that a typo was meant for. Start with {.typed = name}, and offer known ones. */
#pragma once

#include "common/base/buffer.h"

typedef struct Nearest {
    const char *typed;
    const char *best; /* NULL while none is close */
    size_t distance;
} Nearest;

/* Ignores letter case. The name must outlive `n`. Returns 1 if it is the new best, else 0. */
int nearest_offer(Nearest *n, const char *name);

/* The same for a few names, which are copied. One that holds the typed one, or is held by it, is
 * near too. */
typedef struct NearNames {
    const char *typed;
    struct NearName {
        char text[128];
        size_t distance;
    } items[5];
    size_t count;
} NearNames;

void near_names_offer(NearNames *n, const char *name);

/* Appends " Near it: a, b." or, if none is near, " There are: a, b.", or nothing. */
void near_names_describe(const NearNames *n, Buffer *out);

/* An array with an item for every ID of a growing table, zeroed until it is used. Setting `count`
 * to 0 forgets the items. Works when zeroed. */
#pragma once

#include <string.h>

#include "common/base/memory.h"

typedef struct SideArray {
    void *items;
    size_t count, capacity;
} SideArray;

static inline void side_array_done(SideArray *a) {
    free(a->items);
    *a = (SideArray){0};
}

/* Grows it to at least `count` items, and leaves the new ones for the caller to fill. */
static inline int side_array_extend(SideArray *a, size_t count, size_t item_size) {
    if (count > a->capacity && array_grow(&a->items, &a->capacity, count, item_size) < 0)
        return -ENOMEM;
    a->count = MAX(a->count, count);
    return 0;
}

/* The same, with new items that are zero. */
static inline int side_array_cover(SideArray *a, size_t count, size_t item_size) {
    size_t known = a->count;
    if (count <= known)
        return 0;
    if (side_array_extend(a, count, item_size) < 0)
        return -ENOMEM;
    memset((char *)a->items + known * item_size, 0, (count - known) * item_size);
    return 0;
}

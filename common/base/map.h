/* A hash map from 64-bit keys to pointers, which are never NULL. Works when zeroed. */
#pragma once

#include "common/base/memory.h"

typedef struct MapEntry {
    uint64_t key;
    void *value;
} MapEntry;

typedef struct Map {
    MapEntry *entries;
    size_t capacity;
    size_t count;
} Map;

/* Does not free the values. */
void map_done(Map *m);

void *map_get(const Map *m, uint64_t key);

/* The key's value, or else `size` zeroed bytes from malloc that become it. NULL without memory. */
void *map_ensure(Map *m, uint64_t key, size_t size);

/* Adds or replaces. Replacing cannot fail. */
int map_put(Map *m, uint64_t key, void *value);

/* Returns the value that was there, or NULL. */
void *map_remove(Map *m, uint64_t key);

/* Visits every value, in no order, from *position = 0 until NULL. The map must not change. */
void *map_next(const Map *m, size_t *position);

/* Removes the entries for which `drop` returns true; it may free them. It may see an entry that
 * it keeps twice. */
void map_drop_if(Map *m, bool (*drop)(void *value, void *userdata), void *userdata);

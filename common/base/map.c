#include "common/base/map.h"

#include "common/base/hash.h"

#define NEIGHBOURS 8

void map_done(Map *m) {
    free(m->entries);
    *m = (Map){0};
}

/* Thread IDs come and go in order, so neighbours share their cache misses. */
static size_t home_of(uint64_t key) {
    return hash_u64(key / NEIGHBOURS) + key % NEIGHBOURS;
}

static MapEntry *find_entry(const Map *m, uint64_t key) {
    for (size_t i = home_of(key);; i++) {
        MapEntry *entry = &m->entries[i & (m->capacity - 1)];
        if (!entry->value || entry->key == key)
            return entry;
    }
}

void *map_get(const Map *m, uint64_t key) {
    return m->count ? find_entry(m, key)->value : NULL;
}

static int grow(Map *m) {
    Map grown = {.capacity = MAX(m->capacity * 2, 8), .count = m->count};
    grown.entries = calloc(grown.capacity, sizeof *grown.entries);
    if (!grown.entries)
        return -ENOMEM;
    for (size_t i = 0; i < m->capacity; i++)
        if (m->entries[i].value)
            *find_entry(&grown, m->entries[i].key) = m->entries[i];
    free(m->entries);
    *m = grown;
    return 0;
}

int map_put(Map *m, uint64_t key, void *value) {
    if (!map_get(m, key)) {
        if (m->count * 3 >= m->capacity * 2 && grow(m) < 0)
            return -ENOMEM;
        m->count++;
    }
    *find_entry(m, key) = (MapEntry){key, value};
    return 0;
}

/* Closes the hole by moving back the later entries that had to probe past it. */
static void remove_at(Map *m, size_t hole) {
    size_t mask = m->capacity - 1;
    for (size_t i = (hole + 1) & mask; m->entries[i].value; i = (i + 1) & mask) {
        size_t home = home_of(m->entries[i].key) & mask;
        if (((i - home) & mask) >= ((i - hole) & mask)) {
            m->entries[hole] = m->entries[i];
            hole = i;
        }
    }
    m->entries[hole].value = NULL;
    m->count--;
}

void *map_ensure(Map *m, uint64_t key, size_t size) {
    void *known = map_get(m, key);
    if (known)
        return known;
    AUTO_FREE void *value = calloc(1, size);
    return value && map_put(m, key, value) >= 0 ? TAKE(value) : NULL;
}

void *map_remove(Map *m, uint64_t key) {
    void *value = map_get(m, key);
    if (value)
        remove_at(m, find_entry(m, key) - m->entries);
    return value;
}

void *map_next(const Map *m, size_t *position) {
    while (*position < m->capacity) {
        void *value = m->entries[(*position)++].value;
        if (value)
            return value;
    }
    return NULL;
}

void map_drop_if(Map *m, bool (*drop)(void *value, void *userdata), void *userdata) {
    for (size_t i = 0; i < m->capacity; i++)
        while (m->entries[i].value && drop(m->entries[i].value, userdata))
            remove_at(m, i);
}

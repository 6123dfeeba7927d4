#include "common/base/table.h"

#include <string.h>

#include "common/base/hash.h"

#define INDEXED_AT_ONCE 32

void table_done(Table *t) {
    free(t->rows);
    free(t->slots);
    *t = (Table){.row_size = t->row_size, .key_size = t->key_size};
}

static uint64_t load_word(const void *data) {
    uint64_t word;
    memcpy(&word, data, sizeof word);
    return word;
}

/* Stack nodes, by far the most common rows, have one-word keys. */
static inline uint64_t hash_key(const Table *t, const void *key) {
    return t->key_size == sizeof(uint64_t) ? hash_u64(load_word(key))
                                           : hash_bytes(key, t->key_size);
}

static inline bool has_key(const Table *t, uint32_t id, const void *key) {
    const void *row = table_row(t, id);
    return t->key_size == sizeof(uint64_t) ? load_word(row) == load_word(key)
                                           : memcmp(row, key, t->key_size) == 0;
}

/* A slot's bits above the row number are from the hash, so that a search of a large table does not
 * miss the cache for each row that it passes. */
static inline uint32_t tag_of(const Table *t, uint64_t hash) {
    return (hash >> 32) & ~(t->slot_count - 1);
}

/* The slot that holds the key, or the empty one where it belongs. */
static inline uint32_t *find_slot(const Table *t, const void *key, uint64_t hash) {
    uint32_t mask = t->slot_count - 1, tag = tag_of(t, hash);
    for (size_t i = hash;; i++) {
        uint32_t *slot = &t->slots[i & mask];
        if (!*slot || ((*slot & ~mask) == tag && has_key(t, (*slot & mask) - 1, key)))
            return slot;
    }
}

/* A few at a time, so that their cache misses overlap. */
static void index_some(Table *t) {
    uint64_t hashes[INDEXED_AT_ONCE];
    uint32_t count = MIN(t->count - t->indexed, INDEXED_AT_ONCE);
    for (uint32_t i = 0; i < count; i++) {
        hashes[i] = hash_key(t, table_row(t, t->indexed + i));
        __builtin_prefetch(&t->slots[hashes[i] & (t->slot_count - 1)]);
    }
    for (uint32_t i = 0; i < count; i++) {
        uint32_t *slot = find_slot(t, table_row(t, t->indexed++), hashes[i]);
        if (!*slot)
            *slot = tag_of(t, hashes[i]) | t->indexed;
    }
}

static int update_index(Table *t) {
    size_t wanted = MAX(t->slot_count, 16);
    while ((size_t)t->count * 3 >= wanted * 2)
        wanted *= 2;
    if (wanted != t->slot_count) {
        uint32_t *slots = calloc(wanted, sizeof *slots);
        if (!slots)
            return -ENOMEM;
        free(t->slots);
        t->slots = slots;
        t->slot_count = wanted;
        t->indexed = 0;
    }
    while (t->indexed < t->count)
        index_some(t);
    return 0;
}

int table_append(Table *t, const void *row) {
    if (t->count >= INT32_MAX)
        return -E2BIG;
    if (t->count == t->capacity &&
        array_grow(&t->rows, &t->capacity, t->count + 1, t->row_size) < 0)
        return -ENOMEM;
    memcpy(table_row(t, t->count++), row, t->row_size);
    return 0;
}

int table_intern(Table *t, const void *row, uint32_t *ret) {
    int r = update_index(t);
    if (r < 0)
        return r;
    uint64_t hash = hash_key(t, row);
    uint32_t *slot = find_slot(t, row, hash);
    bool is_new = !*slot;
    if (is_new) {
        r = table_append(t, row);
        if (r < 0)
            return r;
        t->indexed = t->count;
        *slot = tag_of(t, hash) | t->count;
    }
    *ret = (*slot & (t->slot_count - 1)) - 1;
    return is_new;
}

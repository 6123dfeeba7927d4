#include "common/base/table.h"

#include <string.h>

#include "common/base/hash.h"

#define INDEXED_AT_ONCE 32

void table_done(Table *t) {
    free(t->rows);
    free(t->slots);
    *t = (Table){.row_size = t->row_size, .key_size = t->key_size, .is_tree = t->is_tree};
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
    return (hash >> 32) & ~t->id_mask;
}

/* The slot that holds the key, or the empty one where it belongs. */
static inline uint32_t *find_slot(const Table *t, const void *key, uint64_t hash) {
    uint32_t mask = t->id_mask, tag = tag_of(t, hash);
    for (size_t i = hash;; i++) {
        uint32_t *slot = &t->slots[i & (t->slot_count - 1)];
        if (!*slot || ((*slot & ~mask) == tag && has_key(t, (*slot & mask) - 1, key)))
            return slot;
    }
}

/* The row that follows this row's parent. */
static inline uint32_t first_child(const void *row) {
    uint32_t parent;
    memcpy(&parent, row, sizeof parent);
    return parent + 1;
}

static inline bool needs_slot(const Table *t, const void *row, uint32_t id) {
    return !t->is_tree || first_child(row) != id;
}

static inline void fill_slot(Table *t, uint32_t *slot, uint64_t hash, uint32_t id) {
    *slot = tag_of(t, hash) | (id + 1);
    t->slots_used++;
}

/* A few at a time, so that their cache misses overlap. */
static void index_some(Table *t) {
    uint64_t hashes[INDEXED_AT_ONCE];
    uint32_t ids[INDEXED_AT_ONCE], count = 0;
    for (; t->indexed < t->count && count < INDEXED_AT_ONCE; t->indexed++) {
        const void *row = table_row(t, t->indexed);
        if (!needs_slot(t, row, t->indexed))
            continue;
        ids[count] = t->indexed;
        hashes[count] = hash_key(t, row);
        __builtin_prefetch(&t->slots[hashes[count++] & (t->slot_count - 1)]);
    }
    for (uint32_t i = 0; i < count; i++) {
        uint32_t *slot = find_slot(t, table_row(t, ids[i]), hashes[i]);
        if (!*slot)
            fill_slot(t, slot, hashes[i], ids[i]);
    }
}

/* Leaves room for one more row. */
static int update_index(Table *t) {
    size_t needed = t->slots_used, wanted = MAX(t->slot_count, 16);
    for (uint32_t id = t->indexed; id < t->count; id++)
        needed += needs_slot(t, table_row(t, id), id);
    while (needed * 3 >= wanted * 2)
        wanted *= 2;
    if (wanted != t->slot_count || t->count >= t->id_mask) {
        uint32_t *slots = calloc(wanted, sizeof *slots);
        if (!slots)
            return -ENOMEM;
        free(t->slots);
        t->slots = slots;
        t->slot_count = wanted;
        t->indexed = t->slots_used = 0;
        while (t->id_mask < MIN(4 * (uint64_t)t->count + wanted, UINT32_MAX))
            t->id_mask = 2 * t->id_mask + 1;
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

void table_expect(const Table *t, const void *row) {
    if (t->slot_count)
        __builtin_prefetch(&t->slots[hash_key(t, row) & (t->slot_count - 1)]);
}

int table_intern(Table *t, const void *row, uint32_t *ret) {
    if (!needs_slot(t, row, t->count)) {
        int r = table_append(t, row);
        if (r >= 0)
            *ret = t->count - 1;
        return r < 0 ? r : 1;
    }
    int r = update_index(t);
    if (r < 0)
        return r;
    uint64_t hash = hash_key(t, row);
    __builtin_prefetch(&t->slots[hash & (t->slot_count - 1)]);
    if (t->is_tree && first_child(row) < t->count && has_key(t, first_child(row), row)) {
        *ret = first_child(row);
        return 0;
    }

    uint32_t *slot = find_slot(t, row, hash);
    bool is_new = !*slot;
    if (is_new) {
        r = table_append(t, row);
        if (r < 0)
            return r;
        fill_slot(t, slot, hash, t->indexed++);
    }
    *ret = (*slot & t->id_mask) - 1;
    return is_new;
}

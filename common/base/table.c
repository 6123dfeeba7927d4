#include "common/base/table.h"

#include <string.h>

#include "common/base/hash.h"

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

/* The slot that holds the key, or the empty one where it belongs. Stack nodes, by far the most
 * common rows, have one-word keys. */
static inline uint32_t *find_slot(const Table *t, const void *key) {
    bool is_word = t->key_size == sizeof(uint64_t);
    size_t i = is_word ? hash_u64(load_word(key)) : hash_bytes(key, t->key_size);
    for (;; i++) {
        uint32_t *slot = &t->slots[i & (t->slot_count - 1)];
        if (!*slot)
            return slot;
        const void *row = table_row(t, *slot - 1);
        if (is_word ? load_word(row) == load_word(key) : memcmp(row, key, t->key_size) == 0)
            return slot;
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
    for (; t->indexed < t->count; t->indexed++) {
        uint32_t *slot = find_slot(t, table_row(t, t->indexed));
        if (!*slot)
            *slot = t->indexed + 1;
    }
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
    uint32_t *slot = find_slot(t, row);
    bool is_new = !*slot;
    if (is_new) {
        r = table_append(t, row);
        if (r < 0)
            return r;
        *slot = t->indexed = t->count;
    }
    *ret = *slot - 1;
    return is_new;
}

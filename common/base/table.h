/* An array of fixed-size rows, numbered from 0 in order of arrival, that can find a row by its
 * key. The key is the row's first `key_size` bytes, so it must have no padding. */
#pragma once

#include <assert.h>

#include "common/base/memory.h"

typedef struct Table {
    uint8_t *rows;
    size_t capacity;
    uint32_t count;
    uint32_t row_size;
    uint32_t key_size;
    uint32_t indexed; /* rows from here on were appended, and are not in `slots` yet */
    uint32_t *slots;  /* row number + 1 below some bits of its hash, or 0 */
    size_t slot_count;
    uint32_t slots_used;
    uint32_t id_mask; /* the bits of a slot that hold the row number */
    bool is_tree;
} Table;

#define TABLE_OF(Row) ((Table){.row_size = sizeof(Row), .key_size = sizeof(Row)})
/* A table whose key is all that comes before the member `first_value`. */
#define TABLE_KEYED(Row, first_value)                                                              \
    ((Table){.row_size = sizeof(Row), .key_size = offsetof(Row, first_value)})
/* A table whose rows are two 32-bit words, of which the first is the number of an earlier row. Most
 * rows of a tree come right after their parent. They are found there, and need no slot. Roots are
 * added by table_append, and never looked for. */
#define TABLE_TREE(Row) ((Table){.row_size = sizeof(Row), .key_size = sizeof(Row), .is_tree = true})

/* Frees the rows. The table can be used again. */
void table_done(Table *t);

/* Finds the row with this row's key (0), or adds a copy of the row (1). */
int table_intern(Table *t, const void *row, uint32_t *ret);

/* Fetches into the cache where a table_intern of this row will soon look. */
void table_expect(const Table *t, const void *row);

/* Adds a row without looking for it, which costs no hashing until the next table_intern. */
int table_append(Table *t, const void *row);

/* Makes room for `count` rows in all, so that a decoder can append by raising `count`. */
static inline int table_reserve(Table *t, size_t count) {
    return count <= t->capacity ? 0 : array_grow(&t->rows, &t->capacity, count, t->row_size);
}

/* Valid until the next row is added. */
static inline void *table_row(const Table *t, uint32_t id) {
    assert(id < t->count);
    return t->rows + (size_t)id * t->row_size;
}

/* table_intern for callers that want the row and not its number. NULL without memory. */
static inline void *table_ensure(Table *t, const void *row) {
    uint32_t id;
    return table_intern(t, row, &id) < 0 ? NULL : table_row(t, id);
}

static inline size_t table_bytes(const Table *t) {
    return (size_t)t->count * t->row_size + t->slot_count * sizeof(*t->slots);
}

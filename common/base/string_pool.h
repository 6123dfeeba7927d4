/* Distinct strings, numbered from 0 in order of arrival. Works when zeroed. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/table.h"

typedef struct StringPool {
    Buffer text;
    Table entries;
} StringPool;

typedef struct StringPoolEntry {
    uint64_t key;
    uint64_t offset;
} StringPoolEntry;

void string_pool_done(StringPool *p);

/* Finds (0) or adds (1) the first `length` bytes of `string`, which hold no NUL and are not in
 * this pool's own memory. */
int string_pool_intern(StringPool *p, const char *string, size_t length, uint32_t *ret);

/* Valid until the next string is added. */
static inline const char *string_pool_get(const StringPool *p, uint32_t id) {
    const StringPoolEntry *entry = table_row(&p->entries, id);
    return (const char *)p->text.data + entry->offset;
}

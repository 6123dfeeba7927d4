#include "common/base/string_pool.h"

#include "common/base/hash.h"

void string_pool_done(StringPool *p) {
    buffer_done(&p->text);
    table_done(&p->entries);
}

int string_pool_intern(StringPool *p, const char *string, size_t length, uint32_t *ret) {
    if (!p->entries.row_size)
        p->entries = TABLE_KEYED(StringPoolEntry, offset);
    /* Room comes first, so that an entry never exists without its text. */
    if (ARRAY_RESERVE(p->text.data, p->text.capacity, p->text.size + length + 2) < 0)
        return -ENOMEM;

    /* Strings with one hash take the keys that follow it. */
    StringPoolEntry entry = {.key = hash_bytes(string, length), .offset = p->text.size};
    for (;; entry.key++) {
        uint32_t id;
        int r = table_intern(&p->entries, &entry, &id);
        if (r < 0)
            return r;
        if (r > 0) {
            buffer_append(&p->text, string, length);
            buffer_uint(&p->text, 0, 1);
        }
        const char *found = string_pool_get(p, id);
        if (strncmp(found, string, length) == 0 && !found[length]) {
            *ret = id;
            return r;
        }
    }
}

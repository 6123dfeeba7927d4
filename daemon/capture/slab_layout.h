/* The kernel's slab tracepoints, whose fields have moved from version to version. */
#pragma once

#include "common/base/cursor.h"
#include "daemon/capture/bpf/shared.h"

/* Of the group kmem. Linux 6.1 dropped those that end in _node. Ends with NULL. */
extern const char *const slab_tracepoints[];

typedef struct SlabLayout {
    bool allocates; /* else it frees, and has only SLAB_POINTER */
    struct {
        unsigned offset, size;
    } fields[SLAB_FIELD_COUNT];
} SlabLayout;

/* From the text of a tracepoint's `format` file. -ENOENT if that is not one of the above, and
 * -EBADMSG if it lacks a field. */
int slab_layout_parse(const char *format, size_t size, SlabLayout *ret);

static inline uint64_t slab_layout_read(const SlabLayout *layout, Cursor *payload, unsigned field) {
    cursor_seek(payload, layout->fields[field].offset);
    return cursor_uint(payload, layout->fields[field].size);
}

/* Finds a binary's debug information by its build ID, on this machine or through debuginfod, and
 * has perfd-worker read it. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/cursor.h"
#include "common/base/log.h"

typedef struct LinesLookup {
    const char *const *directories; /* searched like /usr/lib/debug, and before it */
    size_t directory_count;
    const char *root; /* put before a binary's path */
    bool ask_servers; /* cleared once they have failed */
} LinesLookup;

/* `addresses` ascend. `*ret` is what follows LINES_FOUND, and lies in `storage`. */
int lines_lookup(LinesLookup *l, const char *path, const char *build_id, const uint64_t *addresses,
                 size_t count, Buffer *storage, Cursor *ret, Problem *problem);

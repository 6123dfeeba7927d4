/* Has perfd-worker find the lines of one binary, with all the files that its DWARF is spread over.
 */
#pragma once

#include "client/report/debug_files.h"
#include "common/base/cursor.h"

/* `addresses` ascend. `*ret` has their frames, as in a LINES_FOUND, and lies in `storage`. Returns
 * 1, with a problem, where it has lines but lacks the inlined calls of some. */
int lines_lookup(DebugPlaces *places, const char *path, const char *build_id,
                 const uint64_t *addresses, size_t count, Buffer *storage, Cursor *ret,
                 Problem *problem);

/* Finds the files that may hold a binary's debug information. Whoever owns the binary chose its
 * build ID and its link, so only those files are opened that the owner could read, and that no
 * other user could have written. */
#pragma once

#include "common/index/index.h"

typedef struct DebugSearch {
    int binary_fd;
    const char *path; /* of the binary, in the roots */
    int roots[2];     /* directories that no path or link can leave, or -1 */
    const IndexInfo *info;
    unsigned next; /* starts at 0 */
} DebugSearch;

/* When a candidate was last put in place or changed; 0 if there is none. It opens no file, and
 * needs no `binary_fd`. May block. */
uint64_t debug_files_changed_wall_ns(const DebugSearch *search);

/* Opens the next candidate, or returns -ENOENT. May block. */
int debug_file_next(DebugSearch *search);

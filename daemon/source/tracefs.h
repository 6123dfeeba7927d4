/* The kernel's descriptions of its tracepoints. Reading them can wait for the kernel's locks. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/log.h"

/* Opens tracefs. Where it is not mounted, this is a mount that is attached nowhere, and that goes
 * with the descriptor. */
int tracefs_open(Problem *problem);

/* Replaces the buffer's contents with a file of the tracepoint "group:name", such as "format".
 * -ENOENT if there is no such tracepoint. */
int tracefs_read(int tracefs_fd, const char *tracepoint, const char *file, Buffer *out);

/* The `config` of its perf event. */
int tracefs_read_id(int tracefs_fd, const char *tracepoint, uint64_t *ret);

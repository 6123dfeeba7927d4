/* The formats of tracepoints, in the tracing data of a recording. */
#pragma once

#include "common/base/buffer.h"

/* Points into the tracing data. */
typedef struct TracepointFormat {
    const char *system;
    char name[128];
    const char *text; /* as tracefs's `format` file, with no NUL after it */
    size_t size;
} TracepointFormat;

/* `id` is the config of the tracepoint's attribute. */
bool tracing_data_find(const Buffer *tracing_data, uint64_t id, TracepointFormat *ret);

/* The bytes of a recording: a mapped file, or a stream that is read as far as it is needed. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/cursor.h"

typedef struct PerfInput {
    int fd; /* of a stream, and the caller's; -1 once the input is mapped */
    Buffer window;
    uint64_t window_offset;
    const uint8_t *map;
    size_t map_size;
    uint64_t modified_wall_ns; /* 0 for a stream */
    int error;
} PerfInput;

/* Maps a regular file. */
int perf_input_open(PerfInput *in, int fd);
void perf_input_done(PerfInput *in);

/* Copies a stream, of which only the start has been read, to a temporary file and maps that. */
int perf_input_spool(PerfInput *in);

/* Up to `size` bytes: fewer at the end, or after an `error`. In a stream offsets must not go back,
 * and the bytes last until the next call. */
Cursor perf_input_get(PerfInput *in, uint64_t offset, uint64_t size);

/* Gives back the memory of the pages that were read. They stay readable. */
void perf_input_release(PerfInput *in);

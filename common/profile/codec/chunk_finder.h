/* Goes through a snapshot by the headers of its chunks, and past damage to the next whole one. */
#pragma once

#include "common/profile/codec/envelope.h"

/* Start with `fd`, and with both offsets at the end of the file's header. */
typedef struct ChunkFinder {
    int fd;
    uint64_t offset, number; /* of the next chunk */
    uint64_t checked_offset; /* the end of the last header: a search starts here */
    uint64_t file_size;      /* as last seen: the file may be growing */
    unsigned false_starts;
    bool has_ended;
    SnapshotSummary summary; /* its own if it has one, else of the chunks so far */
} ChunkFinder;

/* Moves past one chunk (1), or finds the end (0). Errors are as of snapshot_reader_next. */
int chunk_finder_next(ChunkFinder *f, ChunkEnvelope *ret);

/* The cursor is shorter than `size` at the end of the file. */
int read_at(int fd, uint64_t offset, void *space, size_t size, Cursor *ret);

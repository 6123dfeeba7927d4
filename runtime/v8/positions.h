/* V8's tables from the offsets in a code to the positions in its script. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/cursor.h"

/* A position has a flag, 30 bits of offset in the script and 16 of inlined call, each plus 1. */
#define V8_POSITION_CALL_SHIFT 31
#define V8_CALLS_MAX 1024

/* An entry of the table of inlined calls. */
typedef struct V8Inlining {
    uint64_t position;
    int32_t function; /* among the inlined ones, or -1 for the code's own */
    int32_t padding;
} V8Inlining;

/* A table, at the last entry that has been read. */
typedef struct V8Positions {
    Cursor bytes;
    bool has_flags;
    int64_t offset;
    uint64_t position;
} V8Positions;

/* Offsets count from -1, which in bytecode stands for the entry of the function. */
static inline V8Positions v8_positions(const Buffer *table, bool has_flags) {
    return (V8Positions){cursor_make(table->data, table->size), has_flags, .offset = -1};
}

static inline bool v8_next_position(V8Positions *p) {
    int64_t step =
        p->has_flags ? (int64_t)(cursor_varint(&p->bytes) >> 2) : cursor_zigzag(&p->bytes);
    p->offset += (uint32_t)(step < 0 ? -(step + 1) : step);
    p->position += cursor_zigzag(&p->bytes);
    return !p->bytes.failed;
}

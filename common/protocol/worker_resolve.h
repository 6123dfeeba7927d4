/* The packets of WORKER_RESOLVE: a batch of one driver's queries about one process. Every part is
 * padded to 8 bytes. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/cursor.h"

typedef enum ResolveFlags {
    /* Of a request. The descriptors come in this order. */
    RESOLVE_HAS_MEMORY = 1 << 0,
    RESOLVE_HAS_PERF_MAP = 1 << 1,
    RESOLVE_HAS_COMPANION = 1 << 2,
    RESOLVE_WAS_OPENED = 1 << 3,       /* what it lacks is not to be had */
    RESOLVE_SOUGHT_COMPANION = 1 << 4, /* for the first query */
    RESOLVE_IS_LIVE = 1 << 5,
    RESOLVE_FORGET = 1 << 6, /* the process has gone */
    /* Of a reply. */
    RESOLVE_WANTS_FILES = 1 << 7,
    RESOLVE_MEMORY_IS_GONE = 1 << 8, /* by an exit or an exec, before the last answer was made */
} ResolveFlags;

/* The layout follows. Then, for each query: a RuntimeQuery, its payload's size in 8 bytes, and the
 * payload. */
typedef struct ResolveRequest {
    uint64_t process; /* a serial number */
    uint32_t runtime, flags;
    uint64_t bias, born_wall_ns, asked_ns;
} ResolveRequest;

/* Answers to the first queries follow, as many as fit. */
typedef struct ResolveReply {
    uint64_t flags;
    uint64_t companion_address; /* the next query needs that of the file mapped there; or 0 */
} ResolveReply;

/* The data follows, and then the frames. */
typedef struct WireAnswer {
    int32_t error;
    uint32_t data_size, frames_size, frame_count;
    uint64_t since_ns, until_ns;
} WireAnswer;

/* The name and the file follow, each ended by NUL. Frames are not padded. */
typedef struct WireFrame {
    uint32_t first_line, line, kind;
} WireFrame;

static inline size_t wire_padded(size_t size) {
    return roundup(size, sizeof(uint64_t));
}

static inline void wire_append(Buffer *out, const void *data, size_t size) {
    buffer_append(out, data, size);
    buffer_uint(out, 0, wire_padded(size) - size);
}

static inline Cursor wire_take(Cursor *c, uint64_t size) {
    Cursor part = cursor_slice(c, size);
    cursor_take(c, wire_padded(size) - size);
    return part;
}

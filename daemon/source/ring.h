/* One perf ring, read in place. */
#pragma once

#include <linux/perf_event.h>

#include "common/base/cursor.h"
#include "common/base/memory.h"

#define RING_RECORD_MAX (64 * KIB)

typedef struct Ring {
    struct perf_event_mmap_page *control;
    const uint8_t *data;
    size_t size;
    uint64_t tail, head;
} Ring;

/* `size` is a power of two, and at least a page. */
int ring_map(Ring *r, int fd, size_t size);
void ring_unmap(Ring *r);

/* Takes note of what the kernel has written, and returns how many bytes are unread. */
size_t ring_refresh(Ring *r);

static inline bool ring_is_empty(const Ring *r) {
    return r->tail == r->head;
}

/* The aligned word at this offset of the next record. */
static inline uint64_t ring_word(const Ring *r, size_t offset) {
    Cursor c = cursor_make(r->data, r->size);
    cursor_seek(&c, (r->tail + offset) & (r->size - 1));
    return cursor_u64(&c);
}

static inline struct perf_event_header ring_header(const Ring *r) {
    uint64_t word = ring_word(r, 0);
    return (struct perf_event_header){.type = word, .misc = word >> 32, .size = word >> 48};
}

/* The next record. One that wraps is put together in `scratch`, of RING_RECORD_MAX bytes. */
const void *ring_record(const Ring *r, void *scratch);

/* Moves past the next record and keeps its space, so a copy of a Ring can look ahead. */
void ring_skip(Ring *r);

/* Gives all the space back to the kernel, unread. */
void ring_discard(Ring *r);

/* Gives the next record's space back to the kernel. */
void ring_consume(Ring *r);

/* A growing byte buffer, the cursor's counterpart. A failed allocation sets `failed`, which stays
 * set, so an encoder writes a whole structure and checks once. Works when zeroed. */
#pragma once

#include <string.h>

#include "common/base/memory.h"

typedef struct Buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
} Buffer;

void buffer_done(Buffer *b);

/* Empties the buffer and forgets a failure, keeping its memory. */
static inline void buffer_clear(Buffer *b) {
    b->size = 0;
    b->failed = false;
}

/* Appends `size` bytes for the caller to fill, or returns NULL. */
void *buffer_extend(Buffer *b, size_t size);
void buffer_append(Buffer *b, const void *data, size_t size);

/* A little-endian integer of 1 to 8 bytes. */
static inline void buffer_uint(Buffer *b, uint64_t value, size_t size) {
    buffer_append(b, &value, size);
}

void buffer_varint(Buffer *b, uint64_t value);

static inline void buffer_zigzag(Buffer *b, int64_t value) {
    buffer_varint(b, ((uint64_t)value << 1) ^ (uint64_t)(value >> 63));
}

/* These two append no NUL. */
static inline void buffer_puts(Buffer *b, const char *text) {
    buffer_append(b, text, strlen(text));
}
void buffer_printf(Buffer *b, const char *format, ...) PRINTF_LIKE(2, 3);

/* The contents as a C string, valid until the next change; "" after a failure. */
const char *buffer_string(Buffer *b);

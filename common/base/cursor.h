/* The one way to read foreign bytes. A read past the end yields zeros and sets `failed`, which
 * stays set, so a decoder reads a whole structure and checks once. Integers are little-endian,
 * like every machine that perfd runs on. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "perfd needs a little-endian machine");

typedef struct Cursor {
    const uint8_t *data;
    size_t size;
    size_t position;
    bool failed;
} Cursor;

static inline Cursor cursor_make(const void *data, size_t size) {
    return (Cursor){.data = data, .size = size};
}

static inline size_t cursor_left(const Cursor *c) {
    return c->size - c->position;
}

static inline void cursor_fail(Cursor *c) {
    c->failed = true;
    c->position = c->size;
}

/* The next `size` bytes, in place and maybe unaligned; NULL if there are fewer. */
static inline const void *cursor_take(Cursor *c, uint64_t size) {
    if (size > cursor_left(c)) {
        cursor_fail(c);
        return NULL;
    }
    c->position += size;
    return c->data ? c->data + c->position - size : NULL;
}

static inline const void *cursor_take_array(Cursor *c, uint64_t count, size_t item_size) {
    uint64_t size;
    return cursor_take(c, __builtin_mul_overflow(count, item_size, &size) ? UINT64_MAX : size);
}

static inline void cursor_seek(Cursor *c, uint64_t position) {
    if (c->failed || position > c->size)
        cursor_fail(c);
    else
        c->position = position;
}

/* A cursor over the next `size` bytes. It has failed if `c` has. */
static inline Cursor cursor_slice(Cursor *c, uint64_t size) {
    const void *data = cursor_take(c, size);
    return c->failed || !data ? (Cursor){.failed = c->failed} : cursor_make(data, size);
}

static inline void cursor_read(Cursor *c, void *out, size_t size) {
    const void *data = cursor_take(c, size);
    if (data)
        memcpy(out, data, size);
    else
        memset(out, 0, size);
}

/* An unsigned integer of 1 to 8 bytes. */
static inline uint64_t cursor_uint(Cursor *c, size_t size) {
    uint64_t value = 0;
    cursor_read(c, &value, size);
    return value;
}

static inline uint8_t cursor_u8(Cursor *c) {
    return cursor_uint(c, 1);
}

static inline uint16_t cursor_u16(Cursor *c) {
    return cursor_uint(c, 2);
}

static inline uint32_t cursor_u32(Cursor *c) {
    return cursor_uint(c, 4);
}

static inline uint64_t cursor_u64(Cursor *c) {
    return cursor_uint(c, 8);
}

/* Unsigned LEB128. */
static inline uint64_t cursor_varint(Cursor *c) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && c->position < c->size; shift += 7) {
        uint8_t byte = c->data[c->position++];
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    cursor_fail(c);
    return 0;
}

static inline int64_t cursor_zigzag(Cursor *c) {
    uint64_t value = cursor_varint(c);
    return (int64_t)((value >> 1) ^ -(value & 1));
}

/* A string ended by NUL, in place; "" if there is no end. */
static inline const char *cursor_string(Cursor *c) {
    size_t left = cursor_left(c);
    size_t length = left ? strnlen((const char *)c->data + c->position, left) : 0;
    const char *string = cursor_take(c, length + 1);
    return string ? string : "";
}

/* Large numbers whose size can be foreseen but whose low bits cannot, such as offsets and IDs. Each
 * is one byte for its scale, which zstd codes well, and its low bits, which go as they are into a
 * column of packed bits. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/cursor.h"

/* A scale is a number's width and its top three bits. Numbers below 8 are their own. */
#define SCALED_TOP_BITS 3
#define SCALED_STEPS (1 << (SCALED_TOP_BITS - 1))

/* Works when zeroed. */
typedef struct BitWriter {
    uint64_t waiting;
    unsigned count;
} BitWriter;

/* `value` has at most `width` bits. */
static inline void bits_put(BitWriter *w, Buffer *out, uint64_t value, unsigned width) {
    __uint128_t all = (__uint128_t)value << w->count | w->waiting;
    w->count += width;
    if (w->count >= 64) {
        buffer_uint(out, all, 8);
        all >>= 64;
        w->count -= 64;
    }
    w->waiting = all;
}

static inline void bits_flush(BitWriter *w, Buffer *out) {
    if (w->count)
        buffer_uint(out, w->waiting, (w->count + 7) / 8);
    *w = (BitWriter){0};
}

/* Returns the scale. */
static inline uint8_t scaled_put(BitWriter *w, Buffer *out, uint64_t value) {
    unsigned width = 64 - SCALED_TOP_BITS - __builtin_clzll(value | SCALED_STEPS);
    bits_put(w, out, value & ((1ULL << width) - 1), width);
    return width * SCALED_STEPS + (value >> width);
}

/* Past its column's end it reads zeros, which bits_overran shows. */
typedef struct BitReader {
    Cursor column;
    uint64_t position;
} BitReader;

static inline bool bits_overran(const BitReader *r) {
    return r->position > 8 * (uint64_t)r->column.size;
}

/* At most 56 bits. */
static inline uint64_t bits_get(BitReader *r, unsigned width) {
    uint64_t word = 0, byte = r->position / 8;
    if (__builtin_expect(byte + sizeof word <= r->column.size, 1))
        memcpy(&word, r->column.data + byte, sizeof word);
    else
        for (uint64_t i = byte; i < r->column.size; i++)
            word |= (uint64_t)r->column.data[i] << 8 * (i - byte);
    word >>= r->position % 8;
    r->position += width;
    return word & ((1ULL << width) - 1);
}

static inline uint64_t scaled_get(BitReader *r, uint8_t scale) {
    unsigned width = scale / SCALED_STEPS - (scale >= SCALED_STEPS);
    uint64_t top = scale - width * SCALED_STEPS;
    if (__builtin_expect(width <= 56, 1))
        return top << width | bits_get(r, width);
    uint64_t low = bits_get(r, 32);
    return top << width | bits_get(r, width - 32) << 32 | low;
}

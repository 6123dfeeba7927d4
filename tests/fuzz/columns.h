/* Reads a fuzzer's input as one chunk's columns, past zstd and the checksums. */
#pragma once

#include "common/profile/codec/chunk.h"

/* The input is the number of samples, the size of the rows, the rows, and the samples. */
static inline int decode_columns(Cursor c, ChunkHeader *header, RowDecoder *decoder, Batch *batch) {
    header->sample_count = cursor_u8(&c);
    Cursor rows = cursor_slice(&c, cursor_u16(&c));
    AUTO(buffer_done) Buffer row_bytes = {0}, sample_bytes = {0};
    buffer_append(&row_bytes, rows.data, rows.size);
    size_t left = cursor_left(&c);
    buffer_append(&sample_bytes, cursor_take(&c, left), left);

    int r = row_decoder_start_segment(decoder, &(Origin){0});
    if (r >= 0)
        r = row_decoder_add(decoder, &row_bytes);
    return r < 0 ? r : chunk_decode(decoder, header, &sample_bytes, batch);
}

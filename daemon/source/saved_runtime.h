/* What a runtime's driver knew of a sample, as capture --keep-failed saves it in a perf.data file:
 * in the raw data of a dummy event's samples, just before the sample. */
#pragma once

#include "daemon/source/source.h"

#define SAVED_RUNTIME_MAGIC 0x6472667265700001ULL /* that event's config1 */
#define SAVED_RUNTIME_BYTES_MAX (4 * MIB)
/* With its 4 bytes of size a piece needs no padding. */
#define SAVED_RUNTIME_PIECE_BYTES (32 * KIB + 4)

/* Appends nothing if there is nothing to save. */
static inline void saved_runtime_encode(const RawSample *sample, Buffer *out) {
    if (!sample->items_size && !sample->saved_answers.size)
        return;
    buffer_uint(out, sample->items_size, sizeof(uint32_t));
    buffer_uint(out, sample->saved_answers.size, sizeof(uint32_t));
    buffer_append(out, sample->items, sample->items_size);
    buffer_append(out, sample->saved_answers.data, sample->saved_answers.size);
}

static inline void saved_runtime_decode(Cursor bytes, RawSample *sample) {
    uint32_t items_size = cursor_u32(&bytes), answers_size = cursor_u32(&bytes);
    Cursor items = cursor_slice(&bytes, items_size);
    sample->items = items.data;
    sample->items_size = items.size;
    sample->saved_answers = cursor_slice(&bytes, answers_size);
}

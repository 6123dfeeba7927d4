/* What a snapshot's encoders and decoders agree on. docs/snapshot-format.md explains it. */
#pragma once

#include "common/base/side_array.h"
#include "common/profile/batch.h"
#include "common/profile/codec/scaled.h"

#define CHUNK_SAMPLES_MAX 65536
#define CHUNK_COUNTERS_MAX 65536

/* A writer starts a new segment at the first size, which bounds the memory of those who read its
 * files. A reader refuses one past the second. */
#define SEGMENT_BYTES_FULL (8 * MIB)
#define SEGMENT_BYTES_MAX (128 * MIB)
#define SEGMENT_STACKS_MAX ((1U << 20) - 1)

/* About the memory that a reader needs for a segment with these rows. */
static inline size_t segment_bytes(const ProfileMark *rows, size_t text_bytes) {
    return text_bytes + 32 * ((size_t)rows->strings + rows->functions + rows->frames) +
           12 * (size_t)rows->nodes + 80 * ((size_t)rows->tasks + rows->events) +
           200 * (size_t)rows->objects;
}

/* Like values stand together, so that zstd gives each kind a code of its own. Columns are stored
 * by position: add at the end. */

typedef enum RowColumn {
    ROWS_COUNTS,
    ROWS_OTHER,
    ROWS_TEXT,
    ROWS_BITS,
    ROWS_EXCESS,
    ROWS_BASE,
    ROWS_SHAPE,
    ROWS_STEP,
    ROWS_LAST_STEP,
    ROWS_CALLEE,
    ROWS_FUNCTION,
    ROWS_START,
    ROWS_OFFSET,
    ROWS_LINE,
    ROW_COLUMN_COUNT,
} RowColumn;

typedef enum SampleColumn {
    SAMPLES_RUNS,
    SAMPLES_COUNTERS,
    SAMPLES_TASK_LIST,
    SAMPLES_TIME,
    SAMPLES_TASK_LOW,
    SAMPLES_TASK_HIGH,
    SAMPLES_STACK,
    SAMPLES_STACK_BITS,
    SAMPLES_COUNT,
    SAMPLES_VALUE, /* the first of PROFILE_VALUES_MAX */
    SAMPLE_COLUMN_COUNT = SAMPLES_VALUE + PROFILE_VALUES_MAX,
} SampleColumn;

/* A pair is two small numbers in one byte, of which the second has so many bits. A number at its
 * limit continues in ROWS_EXCESS. */
#define SHAPE_LENGTH_BITS 4 /* how far up from its base a stack branches off, and its new nodes */
#define STEP_SITE_BITS 5    /* the function that a frame called, and the place in that function */

#define START_ALIGNMENT_BITS 4
#define CALLEES_MAX 256 /* remembered for one frame */

enum {
    CALLEE_NEW,
    CALLEE_BY_NUMBER,
    CALLEE_BY_RANK
};
enum {
    SITE_NEW,
    SITE_BY_RANK
};

enum {
    FUNCTION_KIND_MASK = 7,
    FUNCTION_OTHER_OBJECT = 1 << 3, /* than its caller's */
    FUNCTION_NEW_NAME = 1 << 4,
    FUNCTION_KNOWN_NAME = 1 << 5,
    FUNCTION_HAS_FILE = 1 << 6,
    FUNCTION_UNALIGNED = 1 << 7,
};

static inline uint64_t zigzag_fold(uint64_t difference) {
    return (difference << 1) ^ -(difference >> 63);
}

static inline uint64_t zigzag_unfold(uint64_t folded) {
    return (folded >> 1) ^ -(folded & 1);
}

/* Appends each column behind its size, and empties it. */
void columns_join(Buffer *columns, size_t count, Buffer *out);

/* Columns that are missing are empty, and those past `count` are ignored. */
int columns_split(const Buffer *joined, Cursor *columns, size_t count);

bool columns_failed(const Cursor *columns, size_t count);

/* Many short, growing lists of IDs in one allocation. Both work when zeroed. */
typedef struct IdList {
    uint32_t offset, count;
} IdList;

typedef struct IdArena {
    uint32_t *ids;
    size_t count, capacity;
} IdArena;

int id_list_add(IdArena *arena, IdList *list, uint32_t id);

/* Rebuilds a segment's tables from its chunks' rows, checking references. Works when zeroed. */
#pragma once

#include "common/profile/codec/format.h"
#include "common/profile/extras.h"

typedef struct RowDecoder {
    unsigned extras; /* that get their plain names */
    Profile *profile;
    StringId host, labels; /* for the tasks that have none */
    ProfileTask last_task;
    StringId *strings; /* by their numbers in the segment, which other rows keep as IDs */
    size_t string_count, string_capacity;
    size_t text_bytes;
    StackId *stacks; /* by their numbers */
    size_t stack_count, stack_capacity;
    uint16_t *depths; /* by node */
    size_t depth_capacity;
    IdList *sites; /* by function */
    size_t site_capacity;
    IdList *callees; /* by frame + 1; the first list is the roots' */
    size_t callee_capacity;
    IdArena arena;
    struct KnownStep *steps;
    Cursor columns[ROW_COLUMN_COUNT];
    BitReader bits;
    int error;
} RowDecoder;

void row_decoder_done(RowDecoder *d);

int row_decoder_start_segment(RowDecoder *d, const Origin *origin);

/* -EBADMSG, or -E2BIG past a limit. After a failure only a new segment may follow. */
int row_decoder_add(RowDecoder *d, const Buffer *rows);

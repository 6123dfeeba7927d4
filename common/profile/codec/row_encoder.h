/* Numbers a profile's rows in order of first use within a segment, and writes each at that moment.
 * Most references are then simply "a new one". Works when zeroed. */
#pragma once

#include "common/profile/codec/format.h"

typedef struct RowEncoder {
    const Profile *profile;
    ProfileMark written; /* how many rows the segment has; `nodes` counts every node */
    uint32_t stack_count;
    size_t text_bytes;
    SideArray strings, objects, functions, frames, nodes, tasks, events; /* by the profile's IDs */
    SideArray depths; /* by the stacks' numbers */
    IdArena callees;
    IdList outermost; /* the callees of the roots */
    ProfileTask last_task;
    struct {
        uint32_t strings, events, tasks, stacks;
    } pending; /* asked for directly since the last flush */
    Buffer columns[ROW_COLUMN_COUNT];
    BitWriter bits;
    int error; /* stays set, so the caller checks once, at the flush */
} RowEncoder;

/* Forgets the segment. */
void row_encoder_done(RowEncoder *e);

/* Call whenever the profile may have grown. It must be of one generation throughout a segment. */
int row_encoder_bind(RowEncoder *e, const Profile *profile);

/* Whether the segment has this many bytes, or all the stacks that it may have. */
bool row_encoder_has_reached(const RowEncoder *e, size_t bytes);

/* Each gives the row's number in the segment. Within a chunk, call them in this order: all the
 * strings, then the events, the tasks and the stacks. */
uint32_t row_encoder_string(RowEncoder *e, StringId id);
uint32_t row_encoder_event(RowEncoder *e, EventId id);
uint32_t row_encoder_task(RowEncoder *e, TaskId id);
uint32_t row_encoder_stack(RowEncoder *e, StackId id);

/* Fetches into the cache what row_encoder_stack will soon need. */
void row_encoder_expect_stack(const RowEncoder *e, StackId id);

/* Appends the rows that are new since the last flush, or nothing if there are none. */
int row_encoder_flush(RowEncoder *e, Buffer *out);

/* Puts a recording's records in time order; those of one time stay in the order of the file. Works
 * when zeroed. */
#pragma once

#include "common/perf/reader.h"

typedef struct QueuedRecord {
    uint64_t time_ns, sequence;
    const uint8_t *data;
    uint16_t size;
    uint16_t event;
    bool is_copy; /* the taker frees `data` */
} QueuedRecord;

typedef struct RecordQueue {
    QueuedRecord *heap;
    size_t count, capacity;
    size_t copied_bytes;
    uint64_t sequence;
    uint64_t latest_ns, round_ns, safe_ns;
} RecordQueue;

void record_queue_done(RecordQueue *q);

/* Takes one of the kernel's records. */
int record_queue_add(RecordQueue *q, const PerfEntry *entry);

/* The recorder has emptied every ring once more. */
void record_queue_end_round(RecordQueue *q);

/* Whether no record that is still to come can be older than the oldest, or the queue is full. */
bool record_queue_is_ready(const RecordQueue *q);

/* Removes the oldest. The queue must not be empty. */
QueuedRecord record_queue_take(RecordQueue *q);

#include "daemon/source/recording_queue.h"

/* Files without rounds are sorted within a window of this size. Their records are out of order by
 * one pass over the rings at most, which is far less. */
#define RECORDS_MAX (256 * KIB)
#define COPIED_BYTES_MAX (256 * MIB)

void record_queue_done(RecordQueue *q) {
    for (size_t i = 0; i < q->count; i++)
        if (q->heap[i].is_copy)
            free((void *)q->heap[i].data);
    free(q->heap);
    *q = (RecordQueue){0};
}

static bool is_before(const QueuedRecord *a, const QueuedRecord *b) {
    return a->time_ns != b->time_ns ? a->time_ns < b->time_ns : a->sequence < b->sequence;
}

/* Most of a sample is usually the unused part of its stack copy, which the copy leaves out. */
static int copy_record(const PerfEntry *entry, QueuedRecord *record) {
    const PerfSample *s = &entry->record.sample;
    size_t kept = entry->bytes.size, unused = 0;
    uint64_t capacity = 0;

    if (entry->type == PERF_RECORD_SAMPLE && s->stack) {
        capacity = MIN(roundup(s->stack_size + 1, sizeof(uint64_t)), s->stack_capacity);
        unused = s->stack_capacity - capacity;
        kept = s->stack - entry->bytes.data + capacity;
    }
    record->size = entry->bytes.size - unused;
    uint8_t *copy = malloc(record->size);
    if (!copy)
        return -ENOMEM;
    memcpy(copy, entry->bytes.data, kept);
    memcpy(copy + kept, entry->bytes.data + kept + unused, record->size - kept);
    if (unused > 0)
        memcpy(copy + kept - capacity - sizeof(capacity), &capacity, sizeof(capacity));
    record->data = copy;
    record->is_copy = true;
    return 0;
}

int record_queue_add(RecordQueue *q, const PerfEntry *entry) {
    QueuedRecord record = {
        .time_ns = entry->record.time_ns == UINT64_MAX ? 0 : entry->record.time_ns,
        .sequence = q->sequence++,
        .data = entry->bytes.data,
        .size = entry->bytes.size,
        .event = entry->event->index,
    };

    if (ARRAY_RESERVE(q->heap, q->capacity, q->count + 1) < 0 ||
        (!entry->is_mapped && copy_record(entry, &record) < 0))
        return -ENOMEM;
    q->copied_bytes += record.is_copy ? record.size : 0;
    q->latest_ns = MAX(q->latest_ns, record.time_ns);

    size_t at = q->count++;
    for (; at > 0 && is_before(&record, &q->heap[(at - 1) / 2]); at = (at - 1) / 2)
        q->heap[at] = q->heap[(at - 1) / 2];
    q->heap[at] = record;
    return 0;
}

/* A ring that was read early in a round can still get records older than that round's newest, but
 * none older than the newest of the round before. */
void record_queue_end_round(RecordQueue *q) {
    q->safe_ns = q->round_ns;
    q->round_ns = q->latest_ns;
}

bool record_queue_is_ready(const RecordQueue *q) {
    return q->count > 0 && (q->heap[0].time_ns < q->safe_ns || q->count >= RECORDS_MAX ||
                            q->copied_bytes >= COPIED_BYTES_MAX);
}

QueuedRecord record_queue_take(RecordQueue *q) {
    QueuedRecord oldest = q->heap[0], last = q->heap[--q->count];
    size_t at = 0;

    for (size_t child; (child = 2 * at + 1) < q->count; at = child) {
        if (child + 1 < q->count && is_before(&q->heap[child + 1], &q->heap[child]))
            child++;
        if (!is_before(&q->heap[child], &last))
            break;
        q->heap[at] = q->heap[child];
    }
    q->heap[at] = last;
    q->copied_bytes -= oldest.is_copy ? oldest.size : 0;
    return oldest;
}

#include "common/base/clock.h"
#include "common/profile/codec/chunk.h"

#define STACKS_AHEAD 6

/* A sample's place in the order of runs, and the numbers that its rows were given. */
typedef struct Entry {
    uint32_t run; /* event and CPU */
    uint32_t index;
    uint64_t wall_ms;
    uint32_t task, stack;
} Entry;

/* What goes into one chunk. */
typedef struct Part {
    RowEncoder *rows;
    const Batch *batch;
    Entry *entries;
    size_t count;
    Buffer columns[SAMPLE_COLUMN_COUNT];
} Part;

void chunk_free(EncodedChunk *c) {
    while (c) {
        EncodedChunk *next = c->next;
        buffer_done(&c->rows);
        buffer_done(&c->samples);
        free(c);
        c = next;
    }
}

void chunk_encoder_done(ChunkEncoder *e) {
    row_encoder_done(&e->rows);
    e->generation = 0;
}

static int compare_entries(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    if (a->run != b->run)
        return a->run < b->run ? -1 : 1;
    if (a->wall_ms != b->wall_ms)
        return a->wall_ms < b->wall_ms ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

static Entry *sort_into_runs(const Batch *batch) {
    Entry *entries = calloc(batch->sample_count + 1, sizeof *entries);
    if (!entries)
        return NULL;
    for (size_t i = 0; i < batch->sample_count; i++) {
        const Sample *s = &batch->samples[i];
        entries[i] = (Entry){.run = (uint32_t)s->event << 16 | s->cpu,
                             .index = i,
                             .wall_ms = (s->time_ns + batch->wall_offset_ns) / NS_PER_MS};
    }
    qsort(entries, batch->sample_count, sizeof *entries, compare_entries);
    return entries;
}

static const Sample *sample_at(const Part *p, size_t i) {
    return &p->batch->samples[p->entries[i].index];
}

/* That an event had no samples is a result too. Such events must not fill the segment. */
static void put_events(Part *p) {
    for (EventId id = 0; id < p->rows->profile->events.count &&
                         !row_encoder_has_reached(p->rows, SEGMENT_BYTES_FULL / 2);
         id++)
        row_encoder_event(p->rows, id);
}

static void put_counters(Part *p) {
    Buffer *out = &p->columns[SAMPLES_COUNTERS];
    for (size_t i = 0; i < p->batch->counter_count; i++) {
        const Counter *counter = &p->batch->counters[i];
        buffer_varint(out, counter->kind);
        buffer_varint(out, row_encoder_string(p->rows, counter->subject));
        buffer_varint(out, counter->value);
    }
}

/* Writes the samples' rows, and shortens the part if they fill the segment. Each kind of row leaves
 * room for the next, or a segment full of tasks would have room for one sample only. */
static void number_rows(Part *p) {
    for (size_t i = 0; i < p->count; i++) {
        row_encoder_event(p->rows, sample_at(p, i)->event);
        if (row_encoder_has_reached(p->rows, SEGMENT_BYTES_FULL))
            p->count = i + 1;
    }
    for (size_t i = 0; i < p->count; i++) {
        p->entries[i].task = row_encoder_task(p->rows, sample_at(p, i)->task);
        if (row_encoder_has_reached(p->rows, SEGMENT_BYTES_FULL * 3 / 2))
            p->count = i + 1;
    }
    for (size_t i = 0; i < p->count; i++) {
        row_encoder_expect_stack(p->rows, sample_at(p, MIN(i + STACKS_AHEAD, p->count - 1))->stack);
        p->entries[i].stack = row_encoder_stack(p->rows, sample_at(p, i)->stack);
        if (row_encoder_has_reached(p->rows, SEGMENT_BYTES_FULL * 2))
            p->count = i + 1;
    }
}

/* Samples name their task by its place in a list of the chunk's own, which is short. */
static int put_tasks(Part *p) {
    AUTO_FREE uint32_t *places = calloc(p->rows->written.tasks, sizeof *places);
    uint8_t *low = buffer_extend(&p->columns[SAMPLES_TASK_LOW], p->count);
    uint8_t *high = buffer_extend(&p->columns[SAMPLES_TASK_HIGH], p->count);
    if (!places || !low || !high)
        return -ENOMEM;
    uint32_t listed = 0, last = 0;
    for (size_t i = 0; i < p->count; i++) {
        uint32_t task = p->entries[i].task;
        if (!places[task]) {
            places[task] = ++listed;
            buffer_zigzag(&p->columns[SAMPLES_TASK_LIST], (int64_t)task - last);
            last = task;
        }
        low[i] = places[task] - 1;
        high[i] = (places[task] - 1) >> 8;
    }
    return 0;
}

static int put_stacks(Part *p, uint32_t next_new) {
    uint8_t *scales = buffer_extend(&p->columns[SAMPLES_STACK], p->count);
    if (!scales)
        return -ENOMEM;
    buffer_varint(&p->columns[SAMPLES_RUNS], next_new);
    BitWriter bits = {0};
    for (size_t i = 0; i < p->count; i++) {
        uint32_t code = p->entries[i].stack == next_new ? 0 : p->entries[i].stack + 1;
        next_new += code == 0;
        scales[i] = scaled_put(&bits, &p->columns[SAMPLES_STACK_BITS], code);
    }
    bits_flush(&bits, &p->columns[SAMPLES_STACK_BITS]);
    return 0;
}

/* Field 0 is the count, and the event's values follow. */
static uint64_t field_at(const Part *p, size_t i, size_t field) {
    return field ? sample_at(p, i)->values[field - 1] : sample_at(p, i)->count;
}

static void put_run(Part *p, size_t start, size_t end, uint64_t last_ms) {
    Buffer *runs = &p->columns[SAMPLES_RUNS];
    const Sample *first = sample_at(p, start);
    buffer_varint(runs, end - start);
    buffer_varint(runs, row_encoder_event(p->rows, first->event));
    buffer_varint(runs, (uint16_t)(first->cpu + 1));
    for (size_t i = start; i < end; i++) {
        buffer_varint(&p->columns[SAMPLES_TIME], p->entries[i].wall_ms - last_ms);
        last_ms = p->entries[i].wall_ms;
    }

    size_t field_count = 1 + profile_event(p->rows->profile, first->event)->column_count;
    unsigned varying = 0;
    for (size_t field = 0; field < field_count; field++)
        for (size_t i = start + 1; i < end; i++)
            varying |= (unsigned)(field_at(p, i, field) != field_at(p, start, field)) << field;
    buffer_varint(runs, varying);
    for (size_t field = 0; field < field_count; field++)
        for (size_t i = start; i < (varying >> field & 1 ? end : start + 1); i++)
            buffer_varint(&p->columns[SAMPLES_COUNT + field], field_at(p, i, field));
}

static int put_samples(Part *p, ChunkHeader *header) {
    uint32_t first_new_stack = p->rows->stack_count;
    number_rows(p);
    header->sample_count = p->count;
    header->first_wall_ms = UINT64_MAX;
    for (size_t i = 0; i < p->count; i++) {
        header->first_wall_ms = MIN(header->first_wall_ms, p->entries[i].wall_ms);
        header->last_wall_ms = MAX(header->last_wall_ms, p->entries[i].wall_ms);
    }
    if (put_tasks(p) < 0 || put_stacks(p, first_new_stack) < 0)
        return -ENOMEM;
    for (size_t start = 0, end = 0; start < p->count; start = end) {
        while (end < p->count && p->entries[end].run == p->entries[start].run)
            end++;
        put_run(p, start, end, header->first_wall_ms);
        if (event_is_extra(p->rows->profile, sample_at(p, start)->event))
            header->extra_count += end - start;
    }
    return 0;
}

static int encode_part(ChunkEncoder *e, const Profile *profile, Part *p, bool is_first,
                       EncodedChunk *c) {
    if (e->generation != profile->generation ||
        row_encoder_has_reached(&e->rows, SEGMENT_BYTES_FULL)) {
        row_encoder_done(&e->rows);
        e->generation = profile->generation;
        c->header.starts_segment = true;
    }
    c->header.end_ns = MAX(p->batch->start_ns, p->batch->end_ns);
    c->header.start_ns = is_first ? p->batch->start_ns : c->header.end_ns;
    c->header.wall_offset_ns = p->batch->wall_offset_ns;

    int r = row_encoder_bind(&e->rows, profile);
    if (r >= 0 && is_first) {
        put_counters(p);
        put_events(p);
    }
    if (r >= 0 && p->count)
        r = put_samples(p, &c->header);
    if (r >= 0)
        r = row_encoder_flush(&e->rows, &c->rows);
    columns_join(p->columns, SAMPLE_COLUMN_COUNT, &c->samples);
    return c->samples.failed ? -ENOMEM : r;
}

int chunk_encode(ChunkEncoder *e, const Profile *profile, const Batch *batch, EncodedChunk **ret) {
    if (batch->counter_count > CHUNK_COUNTERS_MAX || batch->sample_count > UINT32_MAX)
        return -E2BIG;
    AUTO_FREE Entry *entries = sort_into_runs(batch);
    if (!entries)
        return -ENOMEM;

    AUTO(chunk_free_at) EncodedChunk *list = NULL;
    size_t done = 0;
    for (EncodedChunk **tail = &list; !list || done < batch->sample_count; tail = &(*tail)->next) {
        Part part = {.rows = &e->rows,
                     .batch = batch,
                     .entries = entries + done,
                     .count = MIN(batch->sample_count - done, CHUNK_SAMPLES_MAX)};
        *tail = calloc(1, sizeof **tail);
        int r = *tail ? encode_part(e, profile, &part, tail == &list, *tail) : -ENOMEM;
        if (r < 0) {
            chunk_encoder_done(e);
            return r;
        }
        done += part.count;
    }
    *ret = TAKE(list);
    return 0;
}

#include "common/base/clock.h"
#include "common/profile/codec/chunk.h"

typedef struct Decoding {
    const RowDecoder *rows;
    const ChunkHeader *header;
    Cursor columns[SAMPLE_COLUMN_COUNT];
    TaskId *tasks; /* the chunk's list */
    size_t task_count;
    uint64_t next_new_stack;
    BitReader bits;
} Decoding;

static int get_counters(Decoding *d, Batch *out) {
    Cursor *c = &d->columns[SAMPLES_COUNTERS];
    for (size_t count = 1; cursor_left(c); count++) {
        uint64_t kind = cursor_varint(c);
        uint64_t subject = cursor_varint(c);
        uint64_t value = cursor_varint(c);
        if (subject >= d->rows->string_count || count > CHUNK_COUNTERS_MAX)
            return -EBADMSG;
        if (kind >= COUNTER_KIND_COUNT)
            continue;
        if (ARRAY_RESERVE(out->counters, out->counter_capacity, out->counter_count + 1) < 0)
            return -ENOMEM;
        out->counters[out->counter_count++] = (Counter){kind, d->rows->strings[subject], value};
    }
    return 0;
}

static int get_task_list(Decoding *d) {
    Cursor *c = &d->columns[SAMPLES_TASK_LIST];
    for (uint64_t task = 0; cursor_left(c);) {
        task += cursor_zigzag(c);
        if (task >= d->rows->profile->tasks.count || d->task_count == d->header->sample_count)
            return -EBADMSG;
        d->tasks[d->task_count++] = task;
    }
    return 0;
}

#define OWN_REGISTERS __attribute__((noinline))

/* A report spends its time in the next three loops. Each is small enough for its state to stay in
 * registers, and has no branch that depends on which task or stack a sample has. */

OWN_REGISTERS static int get_times(Decoding *d, const Sample *common, Sample *samples,
                                   size_t count) {
    Cursor times = d->columns[SAMPLES_TIME];
    uint64_t time_ns = common->time_ns;
    uint64_t left_ms = d->header->last_wall_ms - d->header->first_wall_ms;
    for (Sample *sample = samples; sample < samples + count; sample++) {
        uint64_t step_ms = cursor_varint(&times);
        if (step_ms > left_ms)
            return -EBADMSG;
        left_ms -= step_ms;
        time_ns += step_ms * NS_PER_MS;
        *sample = *common;
        sample->time_ns = time_ns;
    }
    d->columns[SAMPLES_TIME] = times;
    return 0;
}

OWN_REGISTERS static int get_tasks(Decoding *d, Sample *samples, size_t count) {
    const uint8_t *low = cursor_take(&d->columns[SAMPLES_TASK_LOW], count);
    const uint8_t *high = cursor_take(&d->columns[SAMPLES_TASK_HIGH], count);
    if (!low || !high)
        return -EBADMSG;
    for (size_t i = 0; i < count; i++) {
        uint32_t place = low[i] | high[i] << 8;
        if (place >= d->task_count)
            return -EBADMSG;
        samples[i].task = d->tasks[place];
    }
    return 0;
}

OWN_REGISTERS static int get_stacks(Decoding *d, Sample *samples, size_t count) {
    const uint8_t *scales = cursor_take(&d->columns[SAMPLES_STACK], count);
    if (!scales)
        return -EBADMSG;
    BitReader bits = d->bits;
    uint64_t next_new = d->next_new_stack;
    for (size_t i = 0; i < count; i++) {
        uint64_t code = scaled_get(&bits, scales[i]), is_new = code == 0;
        next_new += is_new;
        uint64_t number = code - 1 + (-is_new & next_new);
        if (number >= d->rows->stack_count)
            return -EBADMSG;
        samples[i].stack = d->rows->stacks[number];
    }
    d->bits = bits;
    d->next_new_stack = next_new;
    return bits_overran(&bits) ? -EBADMSG : 0;
}

/* Field 0 is the count, and the event's values follow. */
static void get_field(Decoding *d, size_t field, Sample *sample) {
    uint64_t value = cursor_varint(&d->columns[SAMPLES_COUNT + field]);
    if (field)
        sample->values[field - 1] = value;
    else
        sample->count = value;
}

static int get_run(Decoding *d, Batch *out) {
    Cursor *runs = &d->columns[SAMPLES_RUNS];
    uint64_t count = cursor_varint(runs);
    uint64_t event = cursor_varint(runs);
    uint64_t cpu = cursor_varint(runs);
    uint64_t varying = cursor_varint(runs);
    if (!count || count > d->header->sample_count - out->sample_count ||
        event >= d->rows->profile->events.count || cpu > UINT16_MAX)
        return -EBADMSG;

    Sample common = {.time_ns = d->header->first_wall_ms * NS_PER_MS - d->header->wall_offset_ns,
                     .event = event,
                     .cpu = cpu - 1};
    size_t field_count = 1 + profile_event(d->rows->profile, event)->column_count;
    for (size_t field = 0; field < field_count; field++)
        if (!(varying >> field & 1))
            get_field(d, field, &common);
    Sample *samples = out->samples + out->sample_count;
    if (get_times(d, &common, samples, count) < 0 || get_tasks(d, samples, count) < 0 ||
        get_stacks(d, samples, count) < 0)
        return -EBADMSG;
    for (size_t field = 0; field < field_count; field++)
        for (size_t i = 0; varying >> field & 1 && i < count; i++)
            get_field(d, field, &samples[i]);
    out->sample_count += count;
    return 0;
}

int chunk_decode(const RowDecoder *rows, const ChunkHeader *header, const Buffer *samples,
                 Batch *out) {
    batch_clear(out);
    out->start_ns = header->start_ns;
    out->end_ns = header->end_ns;
    out->wall_offset_ns = header->wall_offset_ns;
    AUTO_FREE TaskId *tasks = malloc((header->sample_count + 1) * sizeof *tasks);
    if (!tasks || ARRAY_RESERVE(out->samples, out->sample_capacity, header->sample_count) < 0)
        return -ENOMEM;

    Decoding d = {.rows = rows, .header = header, .tasks = tasks};
    int r = columns_split(samples, d.columns, SAMPLE_COLUMN_COUNT);
    if (r >= 0)
        r = get_counters(&d, out);
    if (r >= 0)
        r = get_task_list(&d);
    d.bits.column = d.columns[SAMPLES_STACK_BITS];
    if (header->sample_count)
        d.next_new_stack = cursor_varint(&d.columns[SAMPLES_RUNS]);
    while (r >= 0 && out->sample_count < header->sample_count)
        r = get_run(&d, out);
    return r >= 0 && columns_failed(d.columns, SAMPLE_COLUMN_COUNT) ? -EBADMSG : r;
}

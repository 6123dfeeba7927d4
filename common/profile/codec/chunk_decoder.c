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

/* The loop that a report spends its time in. It works on copies, which the compiler can keep in
 * registers, and has no branch that depends on which task or stack a sample has. */
static int fill_run(Decoding *d, const Sample *common, Sample *samples, size_t count) {
    const uint8_t *task_low = cursor_take(&d->columns[SAMPLES_TASK_LOW], count);
    const uint8_t *task_high = cursor_take(&d->columns[SAMPLES_TASK_HIGH], count);
    const uint8_t *scales = cursor_take(&d->columns[SAMPLES_STACK], count);
    if (!task_low || !task_high || !scales)
        return -EBADMSG;

    const Sample pattern = *common;
    const TaskId *tasks = d->tasks;
    const StackId *stacks = d->rows->stacks;
    const size_t task_count = d->task_count, stack_count = d->rows->stack_count;
    Cursor times = d->columns[SAMPLES_TIME];
    BitReader bits = d->bits;
    uint64_t next_new = d->next_new_stack, time_ns = pattern.time_ns;
    uint64_t left_ms = d->header->last_wall_ms - d->header->first_wall_ms;
    for (size_t i = 0; i < count; i++) {
        uint64_t step_ms = cursor_varint(&times);
        uint32_t task = task_low[i] | task_high[i] << 8;
        uint64_t code = scaled_get(&bits, scales[i]);
        uint64_t is_new = code == 0;
        uint64_t stack = code - 1 + (-is_new & (next_new + 1));
        if (step_ms > left_ms || task >= task_count || stack >= stack_count)
            return -EBADMSG;
        next_new += is_new;
        left_ms -= step_ms;
        time_ns += step_ms * NS_PER_MS;
        samples[i] = pattern;
        samples[i].time_ns = time_ns;
        samples[i].task = tasks[task];
        samples[i].stack = stacks[stack];
    }
    d->columns[SAMPLES_TIME] = times;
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
    int r = fill_run(d, &common, samples, count);
    if (r < 0)
        return r;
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

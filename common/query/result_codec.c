#include "common/query/result_codec.h"

#include <math.h>

#include "common/profile/codec/row_decoder.h"
#include "common/profile/codec/row_encoder.h"
#include "common/query/merge.h"

#define WINDOW_NS_MAX (2 * NS_PER_DAY)
#define SERIES_MAX (2 * RESULT_SERIES_MAX)

/* Like numbers stand together, which compresses better. */
enum {
    COLUMN_ROWS,
    COLUMN_OTHER,
    COLUMN_KEYS,
    COLUMN_AMOUNTS,
    COLUMN_TICK_PLACES,
    COLUMN_TICK_WEIGHTS,
    COLUMN_LEVELS,
    COLUMN_COUNT,
};

#define SUM_TABLES(r)                                                                              \
    { &(r)->sums, &(r)->passed, &(r)->calls, &(r)->tasks }

#define FOR_ROWS(Type, row, table)                                                                 \
    for (const Type *(row) = (const Type *)(table)->rows;                                          \
         (row) && (row) < (const Type *)(table)->rows + (table)->count; (row)++)

typedef struct Encoder {
    const Result *result;
    RowEncoder rows;
    Buffer columns[COLUMN_COUNT];
} Encoder;

static void encoder_done(Encoder *e) {
    row_encoder_done(&e->rows);
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        buffer_done(&e->columns[i]);
}

static void put(Encoder *e, size_t column, uint64_t number) {
    buffer_varint(&e->columns[column], number);
}

static void put_text(Encoder *e, const char *text) {
    buffer_append(&e->columns[COLUMN_OTHER], text, strlen(text) + 1);
}

/* Numbers them in the order that the row encoder needs. Events keep their IDs. */
static int put_rows(Encoder *e) {
    const Result *r = e->result;
    const Table *tables[] = SUM_TABLES(r);
    if (row_encoder_bind(&e->rows, r->profile) < 0)
        return -ENOMEM;
    FOR_ROWS (TimeSeries, series, &r->series)
        row_encoder_string(&e->rows, series->unit);
    FOR_ROWS (TimedCounter, counter, &r->counters)
        row_encoder_string(&e->rows, counter->subject);
    FOR_ROWS (Level, level, &r->levels)
        row_encoder_string(&e->rows, level->boot_id);
    for (EventId event = 0; event < r->totals.count; event++)
        row_encoder_event(&e->rows, event);
    FOR_ROWS (Level, level, &r->levels)
        row_encoder_task(&e->rows, level->task);
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        FOR_ROWS (Sum, sum, tables[i])
            row_encoder_task(&e->rows, sum->task);
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
        FOR_ROWS (Sum, sum, tables[i]) {
            if (row_encoder_has_reached(&e->rows, SEGMENT_BYTES_FULL))
                return -E2BIG;
            row_encoder_stack(&e->rows, sum->stack);
        }
    }
    return row_encoder_flush(&e->rows, &e->columns[COLUMN_ROWS]);
}

static void put_circumstances(Encoder *e) {
    const Result *r = e->result;
    put(e, COLUMN_OTHER, r->window.since);
    put(e, COLUMN_OTHER, window_length_ns(r->window));
    put(e, COLUMN_OTHER, r->passed_count);
    put(e, COLUMN_OTHER, r->origin.cpu_count);
    for (size_t i = 0; i < ORIGIN_TEXT_COUNT; i++)
        put_text(e, (const char *)&r->origin + origin_texts[i].offset);
    put(e, COLUMN_OTHER, r->hosts.entries.count);
    for (uint32_t i = 0; i < r->hosts.entries.count; i++)
        put_text(e, string_pool_get(&r->hosts, i));
    FOR_ROWS (EventTotal, total, &r->totals)
        buffer_append(&e->columns[COLUMN_OTHER], total, sizeof *total);
    put(e, COLUMN_OTHER, r->coverage.count);
    FOR_ROWS (Window, span, &r->coverage)
        buffer_append(&e->columns[COLUMN_OTHER], span, sizeof *span);
    put(e, COLUMN_OTHER, r->counters.count);
    FOR_ROWS (TimedCounter, counter, &r->counters) {
        put(e, COLUMN_OTHER, (counter->wall_ns - r->slices_since) / r->slice_ns);
        put(e, COLUMN_OTHER, counter->kind);
        put(e, COLUMN_OTHER, row_encoder_string(&e->rows, counter->subject));
        put(e, COLUMN_OTHER, counter->value);
    }
    put(e, COLUMN_OTHER, r->series.count);
    FOR_ROWS (TimeSeries, series, &r->series) {
        put(e, COLUMN_OTHER, series->event);
        put(e, COLUMN_OTHER, row_encoder_string(&e->rows, series->unit));
        for (size_t i = 0; i < r->slice_count; i++)
            put(e, COLUMN_OTHER, series->weights[i]);
    }
}

/* A weight is stored less its count times the event's least, so that most are 0. */
static void put_sums(Encoder *e, const Table *sums) {
    put(e, COLUMN_OTHER, sums->count);
    int64_t last_task = 0, last_stack = 0;
    FOR_ROWS (Sum, sum, sums) {
        int64_t task = row_encoder_task(&e->rows, sum->task);
        int64_t stack = row_encoder_stack(&e->rows, sum->stack);
        size_t used = PROFILE_VALUES_MAX;
        while (used > 1 && !sum->values[used - 1])
            used--;
        put(e, COLUMN_KEYS, -sum->wall_ns); /* 0, or one of the marks below that */
        put(e, COLUMN_KEYS, sum->event);
        put(e, COLUMN_KEYS, used);
        buffer_zigzag(&e->columns[COLUMN_KEYS], task - last_task);
        buffer_zigzag(&e->columns[COLUMN_KEYS], stack - last_stack);
        last_task = task;
        last_stack = stack;
        put(e, COLUMN_AMOUNTS, sum->count);
        put(e, COLUMN_AMOUNTS,
            sum->values[0] - sum->count * result_total(e->result, sum->event)->least_weight);
        for (size_t i = 1; i < used; i++)
            put(e, COLUMN_AMOUNTS, sum->values[i]);
    }
}

static void put_ticks(Encoder *e) {
    put(e, COLUMN_OTHER, e->result->ticks.count);
    Tick last = {0};
    FOR_ROWS (Tick, tick, &e->result->ticks) {
        buffer_zigzag(&e->columns[COLUMN_TICK_PLACES], (int64_t)tick->sum - last.sum);
        buffer_zigzag(&e->columns[COLUMN_TICK_PLACES], (int64_t)tick->slice - last.slice);
        put(e, COLUMN_TICK_WEIGHTS, llround((double)tick->weight / NS_PER_MS));
        last = *tick;
    }
}

static void put_levels(Encoder *e) {
    put(e, COLUMN_OTHER, e->result->levels.count);
    uint64_t last_ns = 0;
    FOR_ROWS (Level, level, &e->result->levels) {
        put(e, COLUMN_LEVELS, zigzag_fold(level->wall_ns - last_ns));
        put(e, COLUMN_LEVELS, level->bytes);
        put(e, COLUMN_LEVELS, level->anonymous_bytes);
        put(e, COLUMN_LEVELS, row_encoder_task(&e->rows, level->task));
        put(e, COLUMN_LEVELS, row_encoder_string(&e->rows, level->boot_id));
        put(e, COLUMN_LEVELS, level->is_kill);
        last_ns = level->wall_ns;
    }
}

int result_encode(const Result *result, Buffer *out) {
    AUTO(encoder_done) Encoder e = {.result = result};
    int r = window_length_ns(result->window) > WINDOW_NS_MAX ? -E2BIG : put_rows(&e);
    if (r < 0)
        return r;
    assert(result->slice_ns == NS_PER_MIN);
    put_circumstances(&e);
    const Table *tables[] = SUM_TABLES(result);
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        put_sums(&e, tables[i]);
    put_ticks(&e);
    put_levels(&e);
    columns_join(e.columns, COLUMN_COUNT, out);
    return out->failed ? -ENOMEM : 0;
}

/* A number that is out of range fails its column, which ends every loop over it. */
typedef struct Decoder {
    Result result;
    RowDecoder rows;
    Cursor columns[COLUMN_COUNT];
    int error; /* for lack of memory */
} Decoder;

static void decoder_done(Decoder *d) {
    result_done(&d->result);
    row_decoder_done(&d->rows);
}

static inline uint64_t get(Decoder *d, size_t column) {
    return cursor_varint(&d->columns[column]);
}

static inline uint64_t below(Decoder *d, uint64_t value, uint64_t limit) {
    if (value < limit)
        return value;
    cursor_fail(&d->columns[COLUMN_OTHER]);
    return 0;
}

static inline bool is_well(const Decoder *d) {
    return !d->error && !d->columns[COLUMN_OTHER].failed;
}

/* Of rows that each take at least a byte of the column. */
static uint64_t get_count(Decoder *d, size_t column) {
    uint64_t count = get(d, COLUMN_OTHER);
    return below(d, count, cursor_left(&d->columns[column]) + 1);
}

static StringId get_string(Decoder *d, size_t column) {
    return d->rows.strings[below(d, get(d, column), d->rows.string_count)];
}

static void keep(Decoder *d, Table *table, const void *row) {
    if (table_append(table, row) < 0)
        d->error = -ENOMEM;
}

static int get_rows(Decoder *d) {
    const Cursor *column = &d->columns[COLUMN_ROWS];
    int r = row_decoder_start_segment(&d->rows, &(Origin){0});
    if (r >= 0 && column->size)
        r = row_decoder_add(&d->rows, &(Buffer){(uint8_t *)column->data, column->size});
    if (r < 0)
        return r;
    profile_free(d->result.profile);
    d->result.profile = TAKE(d->rows.profile);
    return 0;
}

static void get_origin(Decoder *d) {
    Result *r = &d->result;
    Cursor *other = &d->columns[COLUMN_OTHER];
    r->has_origin = true;
    r->origin.cpu_count = get(d, COLUMN_OTHER);
    for (size_t i = 0; i < ORIGIN_TEXT_COUNT; i++)
        snprintf((char *)&r->origin + origin_texts[i].offset, origin_texts[i].size, "%s",
                 cursor_string(other));
    for (uint64_t left = get_count(d, COLUMN_OTHER); left > 0 && is_well(d); left--) {
        const char *host = cursor_string(other);
        if (string_pool_intern(&r->hosts, host, strlen(host), &(uint32_t){0}) < 0)
            d->error = -ENOMEM;
    }
}

static void get_series(Decoder *d) {
    Result *r = &d->result;
    for (uint64_t left = below(d, get(d, COLUMN_OTHER), SERIES_MAX); left > 0; left--) {
        EventId event = below(d, get(d, COLUMN_OTHER), r->totals.count);
        uint64_t *weights;
        if (result_find_series(r, event, get_string(d, COLUMN_OTHER), &weights) < 0)
            d->error = -ENOMEM;
        if (!is_well(d))
            return;
        for (size_t i = 0; i < r->slice_count; i++)
            weights[i] += get(d, COLUMN_OTHER);
    }
}

static void get_circumstances(Decoder *d) {
    Result *r = &d->result;
    Cursor *other = &d->columns[COLUMN_OTHER];
    uint64_t since = below(d, get(d, COLUMN_OTHER), INT64_MAX);
    uint64_t length_ns = below(d, get(d, COLUMN_OTHER), WINDOW_NS_MAX + 1);
    result_set_window_by_minutes(r, (Window){since, since + length_ns}, UINT32_MAX);
    r->passed_count = get(d, COLUMN_OTHER);
    get_origin(d);
    for (EventId event = 0; event < r->profile->events.count; event++) {
        EventTotal total;
        cursor_read(other, &total, sizeof total);
        keep(d, &r->totals, &total);
    }
    for (uint64_t left = get_count(d, COLUMN_OTHER); left > 0 && is_well(d); left--) {
        Window span;
        cursor_read(other, &span, sizeof span);
        keep(d, &r->coverage, &span);
    }
    for (uint64_t left = get_count(d, COLUMN_OTHER); left > 0 && is_well(d); left--) {
        TimedCounter counter = {r->slices_since +
                                below(d, get(d, COLUMN_OTHER), r->slice_count) * r->slice_ns};
        counter.kind = below(d, get(d, COLUMN_OTHER), COUNTER_KIND_COUNT);
        counter.subject = get_string(d, COLUMN_OTHER);
        counter.value = get(d, COLUMN_OTHER);
        keep(d, &r->counters, &counter);
    }
    get_series(d);
}

static void get_sums(Decoder *d, Table *sums) {
    const Result *r = &d->result;
    uint64_t task = 0, stack = 0;
    for (uint64_t left = get_count(d, COLUMN_KEYS); left > 0; left--) {
        Sum sum = {-below(d, get(d, COLUMN_KEYS), -SUM_FURTHER + 1), .cpu = SAMPLE_NO_CPU};
        sum.event = below(d, get(d, COLUMN_KEYS), r->totals.count);
        size_t used = below(d, get(d, COLUMN_KEYS), PROFILE_VALUES_MAX + 1);
        sum.task = below(d, task += zigzag_unfold(get(d, COLUMN_KEYS)), r->profile->tasks.count);
        stack += zigzag_unfold(get(d, COLUMN_KEYS));
        sum.stack = d->rows.stacks[below(d, stack, d->rows.stack_count)];
        if (!is_well(d))
            return;
        sum.count = get(d, COLUMN_AMOUNTS);
        for (size_t i = 0; i < used; i++)
            sum.values[i] = get(d, COLUMN_AMOUNTS);
        sum.values[0] += sum.count * result_total(r, sum.event)->least_weight;
        keep(d, sums, &sum);
    }
}

static void get_ticks(Decoder *d) {
    Result *r = &d->result;
    uint64_t count = get_count(d, COLUMN_TICK_WEIGHTS), sum = 0, slice = 0;
    if (table_reserve(&r->ticks, count) < 0)
        d->error = -ENOMEM;
    while (r->ticks.count < count && is_well(d)) {
        sum += zigzag_unfold(get(d, COLUMN_TICK_PLACES));
        slice += zigzag_unfold(get(d, COLUMN_TICK_PLACES));
        ((Tick *)r->ticks.rows)[r->ticks.count++] =
            (Tick){below(d, sum, r->sums.count), below(d, slice, r->slice_count),
                   (float)((double)get(d, COLUMN_TICK_WEIGHTS) * NS_PER_MS)};
    }
}

static void get_levels(Decoder *d) {
    Level level = {0};
    for (uint64_t left = get_count(d, COLUMN_LEVELS); left > 0 && is_well(d); left--) {
        level.wall_ns += zigzag_unfold(get(d, COLUMN_LEVELS));
        level.bytes = get(d, COLUMN_LEVELS);
        level.anonymous_bytes = get(d, COLUMN_LEVELS);
        level.task = below(d, get(d, COLUMN_LEVELS), d->result.profile->tasks.count);
        level.boot_id = get_string(d, COLUMN_LEVELS);
        level.is_kill = get(d, COLUMN_LEVELS);
        keep(d, &d->result.levels, &level);
    }
}

int result_decode(const Buffer *bytes, Result *ret) {
    AUTO(decoder_done) Decoder d = {0};
    int r = result_init(&d.result);
    if (r >= 0)
        r = columns_split(bytes, d.columns, COLUMN_COUNT);
    if (r >= 0)
        r = get_rows(&d);
    if (r < 0)
        return r == -ENOMEM ? r : -EBADMSG;
    get_circumstances(&d);
    Table *tables[] = SUM_TABLES(&d.result);
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        get_sums(&d, tables[i]);
    get_ticks(&d);
    get_levels(&d);
    if (d.error || columns_failed(d.columns, COLUMN_COUNT))
        return d.error ?: -EBADMSG;
    *ret = d.result;
    d.result = (Result){0};
    return 0;
}

/* The rows of a chunk depend on the chunk alone, so a repeat replaces them with themselves. */
#include <inttypes.h>
#include <xxhash.h>

#include "common/base/side_array.h"
#include "common/profile/waits.h"
#include "fleet/clickhouse.h"
#include "fleet/sent_cache.h"
#include "fleet/sink.h"

#define FIRST_ROW_OF_WAITS (1U << 31)
#define BODY_BYTES_FULL (2 * MIB)
#define SENT_MAX 250000 /* hashes that a run remembers */

/* In the order of sending: a count never arrives before its stack. */
enum {
    FUNCTIONS,
    STACKS,
    COUNTS,
    TABLE_COUNT
};

static const char *const inserts[TABLE_COUNT] = {
    "INSERT INTO perfd_functions (function, kind, name, file, start, object, build_id)",
    "INSERT INTO perfd_stacks (stack, ending, functions)",
    "INSERT INTO perfd_counts (time, snapshot, number, labels, service, pid, tid, process, thread, "
    "cgroup, unit, container_id, container, pod, namespace, host, event, weight_name, weight_unit, "
    "event_key, process_key, thread_key, cgroup_key, host_key, "
    "stacks, counts, weights, since_ns, until_ns, lost)",
};

typedef struct Tally {
    uint64_t slice;
    TaskId task;
    EventId event;
    uint64_t stack; /* its hash */
    uint64_t count, weight;
} Tally;

/* Where a row is in `new_stacks`. */
typedef struct StackRow {
    uint32_t start, functions, end;
} StackRow;

typedef struct ClickHouseSink {
    Sink sink;
    Buffer new_stacks, stack_rows; /* not yet sorted into their body */
    Buffer bodies[TABLE_COUNT];
    uint64_t body_samples;
    Table sent;            /* hashes of functions and stacks */
    uint32_t cached_count; /* of those, in the cache */
    SentCache cache;
    bool has_tried_creating;

    const Profile *profile;
    uint64_t generation;
    SideArray function_hashes, node_hashes; /* 0 until they are needed */
    Buffer scratch;
} ClickHouseSink;

static bool is_first_use(ClickHouseSink *s, uint64_t hash) {
    return !sent_cache_has(&s->cache, hash) && table_intern(&s->sent, &hash, &(uint32_t){0}) != 0;
}

static uint64_t hash_function(ClickHouseSink *s, FunctionId id) {
    uint64_t *hash = (uint64_t *)s->function_hashes.items + id;
    if (*hash)
        return *hash;
    const Profile *p = s->profile;
    const ProfileFunction *function = profile_function(p, id);
    const ProfileObject *object = profile_object(p, function->object);
    Buffer *row = &s->scratch;
    buffer_clear(row);
    buffer_uint(row, function->kind, 1);
    row_put_string(row, profile_string(p, function->name));
    char address[24] = "";
    if (!function->name && object_address(object, function->start) != function->start)
        snprintf(address, sizeof address, ADDRESS_AS_FILE "%" PRIx64,
                 object_address(object, function->start));
    row_put_string(row, *address ? address : profile_string(p, function->file));
    /* Generated code is at another place in every process. */
    buffer_uint(row, function->kind == FRAME_JIT && function->name ? 0 : function->start, 8);
    row_put_string(row, profile_string(p, object->path));
    row_put_string(row, profile_string(p, object->build_id));
    *hash = XXH3_64bits(row->data, row->size);

    Buffer *out = &s->bodies[FUNCTIONS];
    out->failed |= row->failed;
    if (is_first_use(s, *hash)) {
        buffer_uint(out, *hash, 8);
        buffer_append(out, row->data, row->size);
    }
    return *hash;
}

static uint64_t hash_node_function(ClickHouseSink *s, StackId id) {
    return hash_function(s,
                         profile_frame(s->profile, profile_node(s->profile, id)->frame)->function);
}

static uint64_t hash_stack(ClickHouseSink *s, StackId id) {
    uint64_t *hashes = s->node_hashes.items;
    StackId missing[PROFILE_DEPTH_MAX];
    size_t count = 0;
    for (; id >= STACK_ROOTS && !hashes[id]; id = profile_node(s->profile, id)->parent)
        missing[count++] = id;
    uint64_t hash = id < STACK_ROOTS ? id : hashes[id];
    while (count-- > 0) {
        uint64_t pair[] = {hash, hash_node_function(s, missing[count])};
        hash = hashes[missing[count]] = XXH3_64bits(pair, sizeof pair);
    }
    return hash;
}

static void put_stack(ClickHouseSink *s, StackId id, uint64_t hash) {
    uint64_t functions[PROFILE_DEPTH_MAX];
    size_t depth = 0;
    for (; id >= STACK_ROOTS; id = profile_node(s->profile, id)->parent)
        functions[PROFILE_DEPTH_MAX - ++depth] = hash_node_function(s, id);
    Buffer *out = &s->new_stacks;
    StackRow row = {.start = out->size};
    buffer_uint(out, hash, 8);
    buffer_uint(out, id, 1);
    buffer_varint(out, depth);
    row.functions = out->size;
    buffer_append(out, functions + PROFILE_DEPTH_MAX - depth, depth * sizeof *functions);
    row.end = out->size;
    buffer_append(&s->stack_rows, &row, sizeof row);
}

static int compare_stacks(const void *left, const void *right, void *body) {
    const StackRow *a = left, *b = right;
    return memcmp((uint8_t *)body + a->functions, (uint8_t *)body + b->functions,
                  MIN(a->end - a->functions, b->end - b->functions))
               ?: (int)(a->end - a->functions) - (int)(b->end - b->functions);
}

/* Hashes do not compress, except as a repeat. In this order a stack repeats its neighbour's
 * callers. */
static void sort_stacks(ClickHouseSink *s) {
    Buffer *sorted = &s->bodies[STACKS];
    sorted->failed |= s->new_stacks.failed || s->stack_rows.failed;
    StackRow *rows = (StackRow *)s->stack_rows.data;
    size_t count = sorted->failed ? 0 : s->stack_rows.size / sizeof *rows;
    if (count)
        qsort_r(rows, count, sizeof *rows, compare_stacks, s->new_stacks.data);
    for (size_t i = 0; i < count; i++)
        buffer_append(sorted, s->new_stacks.data + rows[i].start, rows[i].end - rows[i].start);
    buffer_clear(&s->new_stacks);
    buffer_clear(&s->stack_rows);
}

static void forget_hashes(ClickHouseSink *s) {
    memset(s->function_hashes.items, 0, s->function_hashes.count * sizeof(uint64_t));
    table_done(&s->sent);
    s->cached_count = 0;
}

static int insert(ClickHouseSink *s, size_t table, Problem *problem) {
    Http *http = s->sink.http;
    int r = clickhouse_insert(http, inserts[table], &s->bodies[table], problem);
    if (r != -ENOENT || s->has_tried_creating)
        return r;
    s->has_tried_creating = true;
    r = clickhouse_create_tables(http, problem);
    if (r < 0)
        return r == HTTP_REFUSED ? -EPROTO : r;
    log_info("Created perfd's tables in %s.", http->shown_url);
    sent_cache_clear(&s->cache);
    if (s->cache.has_helped)
        return problem_set(
            problem, -ESTALE,
            "The stacks that were sent before are gone. The next push sends what it needs again.");
    return clickhouse_insert(http, inserts[table], &s->bodies[table], problem);
}

/* Sends the first `count` tables. */
static int send_bodies(ClickHouseSink *s, size_t count) {
    sort_stacks(s);
    for (size_t table = 0; table < count; table++) {
        Problem problem;
        int r = s->bodies[table].size || s->bodies[table].failed ? insert(s, table, &problem) : 0;
        if (r < 0 && r != HTTP_REFUSED)
            return log_error(r, "%s", problem.text);
        /* Counts are of use without their stack, which a report then shows as unknown. */
        if (r < 0 && table != COUNTS) {
            log_warning("Some stacks were refused. %s", problem.text);
            forget_hashes(s);
        }
        if (table == COUNTS) {
            *(r < 0 ? &s->sink.refused : &s->sink.sent) += s->body_samples;
            s->body_samples = 0;
        }
        if (r < 0)
            s->sink.refusal = problem;
        buffer_clear(&s->bodies[table]);
    }
    return 0;
}

static int tally_sample(ClickHouseSink *s, const Sample *sample, uint64_t wall_ns, Table *tallies) {
    Tally key = {.slice = wall_ns / FLEET_SLICE_NS,
                 .task = sample->task,
                 .event = sample->event,
                 .stack = hash_stack(s, sample->stack)};
    uint32_t id;
    int r = table_intern(tallies, &key, &id);
    if (r < 0)
        return log_errno(r, "Cannot sum up a chunk");
    if (r > 0 && is_first_use(s, key.stack))
        put_stack(s, sample->stack, key.stack);
    Tally *tally = table_row(tallies, id);
    tally->count += sample->count;
    tally->weight += sample->values[0];
    s->body_samples += sample->count;
    bool is_full = MAX(s->bodies[FUNCTIONS].size, s->new_stacks.size) >= BODY_BYTES_FULL;
    return is_full ? send_bodies(s, COUNTS) : 0;
}

/* Each slice gets its part of a wait, which is stored where it ends. */
static int tally_wait(ClickHouseSink *s, Sample wait, uint64_t end_ns, Table *tallies) {
    uint64_t threads = MAX(wait.count, 1), length_ns = wait.values[WAIT_TOTAL] / threads;
    uint64_t first_ns = end_ns - MIN(end_ns, MIN(length_ns, WAIT_SPAN_MAX_NS));
    int r = 0;
    for (uint64_t ns = end_ns - MIN(end_ns, length_ns), next_ns; r >= 0 && ns < end_ns;
         ns = next_ns) {
        next_ns = MIN((MAX(ns, first_ns) / FLEET_SLICE_NS + 1) * FLEET_SLICE_NS, end_ns);
        wait.values[WAIT_TOTAL] = (next_ns - ns) * threads;
        wait.count = howmany(wait.values[WAIT_TOTAL], NS_PER_SEC);
        r = tally_sample(s, &wait, next_ns - 1, tallies);
    }
    return r;
}

static int tally_samples(ClickHouseSink *s, const Batch *batch, Table *tallies) {
    int r = 0;
    for (size_t i = 0; r >= 0 && i < batch->sample_count; i++) {
        const Sample *sample = &batch->samples[i];
        uint64_t wall_ns = sample->time_ns + batch->wall_offset_ns;
        r = event_is_stored_waits(s->profile, sample->event)
                ? tally_wait(s, *sample, wall_ns, tallies)
                : tally_sample(s, sample, wall_ns, tallies);
    }
    return r;
}

static void put_labels(Buffer *out, const char *labels) {
    size_t count = 0;
    for (const char *p = labels; *p; p++)
        count += *p == '\n';
    buffer_varint(out, count);
    for (; count-- > 0; labels = strchr(labels, '\n') + 1)
        row_put_bytes(out, labels, strcspn(labels, "\n"));
}

static void put_key(Buffer *out, const Delivery *d, uint64_t slice, size_t row) {
    buffer_uint(out, slice * (FLEET_SLICE_NS / NS_PER_SEC), 4);
    buffer_uint(out, XXH3_64bits(d->snapshot_id, strlen(d->snapshot_id)), 8);
    buffer_uint(out, d->info.number << 32 | row, 8);
}

static uint64_t hash_text(const Profile *p, StringId id, uint64_t seed) {
    const char *text = profile_string(p, id);
    return XXH3_64bits_withSeed(text, strlen(text), seed);
}

static void put_group_keys(Buffer *out, const Profile *p, const ProfileEvent *event,
                           const ProfileTask *task) {
    uint64_t key = hash_text(p, event->columns[0].name, event->columns[0].unit);
    buffer_uint(out, hash_text(p, event->name, key), 8);
    static const unsigned details[] = {DETAIL_PROCESS, DETAIL_THREAD, DETAIL_CGROUP, DETAIL_HOST};
    for (size_t detail = 0; detail < ARRAY_SIZE(details); detail++) {
        key = 0;
        for (size_t i = 0; i < TASK_TEXT_COUNT; i++)
            if (clickhouse_text_details[i] == details[detail])
                key = hash_text(p, task->text[i], key);
        buffer_uint(out, key, 8);
    }
}

static void put_counts(ClickHouseSink *s, const Tally *tallies, size_t count) {
    const Profile *p = s->profile;
    const ProfileTask *task = profile_task(p, tallies->task);
    const ProfileEvent *event = profile_event(p, tallies->event);
    Buffer *out = &s->bodies[COUNTS];
    put_labels(out, profile_string(p, task->text[TASK_LABELS]));
    row_put_string(out, service_name(p, tallies->task, &s->scratch));
    buffer_uint(out, task->pid, 4);
    buffer_uint(out, task->tid, 4);
    for (size_t i = 0; i < TASK_TEXT_COUNT; i++)
        if (clickhouse_task_columns[i])
            row_put_string(out, profile_string(p, task->text[i]));
    row_put_string(out, profile_string(p, event->name));
    row_put_string(out, profile_string(p, event->columns[0].name));
    buffer_uint(out, event->columns[0].unit, 1);
    put_group_keys(out, p, event, task);

    static const size_t arrays[] = {offsetof(Tally, stack), offsetof(Tally, count),
                                    offsetof(Tally, weight)};
    for (size_t array = 0; array < ARRAY_SIZE(arrays); array++) {
        buffer_varint(out, count);
        uint8_t *space = buffer_extend(out, 8 * count);
        for (size_t i = 0; space && i < count; i++)
            memcpy(space + 8 * i, (const char *)&tallies[i] + arrays[array], 8);
    }
    buffer_append(out, (uint8_t[17]){0}, 17); /* no span, and no losses */
}

static void put_span(Buffer *out, const Delivery *d) {
    put_labels(out, d->origin->labels);
    buffer_append(out, (uint8_t[9]){0}, 9); /* the service, the PID and the TID */
    for (size_t i = 0; i < TASK_TEXT_COUNT; i++)
        if (clickhouse_task_columns[i])
            row_put_string(out, i == TASK_HOST ? d->origin->host : "");
    buffer_append(out, (uint8_t[46]){0}, 46); /* the event's columns, the keys and the arrays */
    buffer_uint(out, d->info.start_wall_ns, 8);
    buffer_uint(out, d->info.end_wall_ns, 8);

    uint64_t counts[COUNTER_KIND_COUNT] = {0};
    for (size_t i = 0; i < d->batch->counter_count; i++)
        counts[d->batch->counters[i].kind] += d->batch->counters[i].value;
    buffer_varint(out, COUNTER_LOST_STORE + 1);
    buffer_append(out, counts, (COUNTER_LOST_STORE + 1) * sizeof *counts);
}

static int compare_rows(const Tally *a, const Tally *b) {
    if (a->slice != b->slice)
        return a->slice < b->slice ? -1 : 1;
    if (a->task != b->task)
        return a->task < b->task ? -1 : 1;
    return (a->event > b->event) - (a->event < b->event);
}

/* Within a row, equal counts make runs that compress. */
static int compare_tallies(const void *left, const void *right) {
    const Tally *a = left, *b = right;
    return compare_rows(a, b) ?: (a->count > b->count) - (a->count < b->count);
}

static void put_rows(ClickHouseSink *s, const Delivery *d, Tally *tallies, size_t count) {
    Buffer *out = &s->bodies[COUNTS];
    put_key(out, d, d->info.start_wall_ns / FLEET_SLICE_NS, 0);
    put_span(out, d);

    if (count)
        qsort(tallies, count, sizeof *tallies, compare_tallies);
    /* A row keeps its number whether or not a push includes the waits. */
    size_t rows[] = {1, FIRST_ROW_OF_WAITS};
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && compare_rows(&tallies[start], &tallies[end]) == 0)
            end++;
        put_key(out, d, tallies[start].slice,
                rows[event_is_stored_waits(d->profile, tallies[start].event)]++);
        put_counts(s, tallies + start, end - start);
    }
}

static int add(Sink *sink, const Delivery *d) {
    ClickHouseSink *s = (ClickHouseSink *)sink;
    if (!s->profile && sent_cache_open(&s->cache, sink->cursor, sink->http->settings.url) < 0)
        return -ENOMEM;
    if (s->generation != d->profile->generation)
        s->function_hashes.count = s->node_hashes.count = 0;
    s->profile = d->profile;
    s->generation = d->profile->generation;
    if (side_array_cover(&s->function_hashes, d->profile->functions.count + 1, 8) < 0 ||
        side_array_cover(&s->node_hashes, d->profile->nodes.count, 8) < 0)
        return log_errno(-ENOMEM, "Cannot sum up a chunk");
    if (s->sent.count >= SENT_MAX)
        forget_hashes(s);

    AUTO(table_done) Table tallies = TABLE_KEYED(Tally, count);
    int r = tally_samples(s, d->batch, &tallies);
    if (r >= 0)
        put_rows(s, d, (Tally *)tallies.rows, tallies.count);
    return r;
}

static bool is_full(const Sink *sink, const ChunkInfo *next) {
    (void)next;
    return ((const ClickHouseSink *)sink)->bodies[COUNTS].size >= BODY_BYTES_FULL;
}

static int flush(Sink *sink) {
    ClickHouseSink *s = (ClickHouseSink *)sink;
    int r = send_bodies(s, TABLE_COUNT);
    for (; r >= 0 && s->cached_count < s->sent.count; s->cached_count++)
        sent_cache_add(&s->cache, *(const uint64_t *)table_row(&s->sent, s->cached_count));
    return r;
}

static void release(Sink *sink) {
    ClickHouseSink *s = (ClickHouseSink *)sink;
    for (size_t i = 0; i < TABLE_COUNT; i++)
        buffer_done(&s->bodies[i]);
    table_done(&s->sent);
    sent_cache_done(&s->cache);
    side_array_done(&s->function_hashes);
    side_array_done(&s->node_hashes);
    buffer_done(&s->new_stacks);
    buffer_done(&s->stack_rows);
    buffer_done(&s->scratch);
    free(s);
}

int clickhouse_sink_new(Http *http, Sink **ret) {
    ClickHouseSink *s = malloc(sizeof *s);
    if (!s)
        return log_errno(-ENOMEM, "Cannot start a push");
    *s = (ClickHouseSink){.sink = {is_full, add, flush, release, .http = http},
                          .sent = TABLE_OF(uint64_t)};
    *ret = &s->sink;
    return 0;
}

#include "fleet/clickhouse_query.h"

#include <inttypes.h>

#include "common/base/text.h"
#include "common/profile/waits.h"
#include "common/query/result.h"
#include "fleet/clickhouse.h"
#include "fleet/sink.h"

#define REPLY_BYTES_MAX GIB
#define DEFAULT_WINDOW_NS NS_PER_HOUR
#define LABEL_LINES "arrayStringConcat(arrayMap(label -> concat(label, '\\n'), labels))"

/* Maps one of the database's hashes to an ID in the local profile. */
typedef struct Known {
    uint64_t hash;
    uint32_t id;
} Known;

/* The GROUP BY key of a sum, apart from its stack. */
typedef struct Group {
    uint64_t hash;
    uint64_t time_ns;
    TaskId task;
    EventId event;
    uint32_t first_time; /* a slice that has it */
    bool is_known;
} Group;

typedef struct Asking {
    Http *http;
    FleetQuery *query;
    Problem problem;
    Profile *profile;
    Table stacks, functions; /* of Known; a function's ID is that of its frame */
    Table groups;
    Batch sums;   /* `task` is a row of `groups`, and `stack` one of `stacks` */
    Buffer spans; /* a reply */
} Asking;

static void asking_done(Asking *a) {
    profile_free(a->profile);
    table_done(&a->stacks);
    table_done(&a->functions);
    table_done(&a->groups);
    batch_done(&a->sums);
    buffer_done(&a->spans);
}

static Cursor reply_of(const Asking *a) {
    return cursor_make(a->http->reply.data, a->http->reply.size);
}

static int check_reply(Asking *a, const Cursor *reply, int result) {
    if (result < 0 && result != -E2BIG)
        return problem_set(&a->problem, result, "Cannot keep the reply: %s", strerror(-result));
    return reply->failed || result < 0
               ? problem_set(&a->problem, -EBADMSG,
                             "The reply of %s is not what perfd's tables would give.",
                             a->http->shown_url)
               : 0;
}

/* Lack of memory fails the reply. */
static StringId get_string(Asking *a, Cursor *c) {
    uint64_t size = cursor_varint(c);
    const char *bytes = cursor_take(c, size);
    StringId id = 0;
    if (bytes && string_pool_intern(&a->profile->strings, bytes,
                                    strnlen(bytes, MIN(size, PROFILE_STRING_MAX)), &id) < 0)
        cursor_fail(c);
    return id;
}

static uint8_t get_enum(Cursor *c, uint8_t count) {
    uint8_t value = cursor_u8(c);
    if (value >= count)
        cursor_fail(c);
    return c->failed ? 0 : value;
}

static void put_where(Buffer *sql, const FleetQuery *query, bool hosts_only) {
    buffer_printf(sql, " WHERE time >= toDateTime(%" PRIu64 ") AND time < toDateTime(%" PRIu64 ")",
                  MIN(query->window.since / NS_PER_SEC, INT32_MAX),
                  MIN(query->window.until / NS_PER_SEC, INT32_MAX));
    if (!hosts_only && query->events == FLEET_ALWAYS_ON)
        buffer_puts(sql, " AND event != '" STORED_WAITS_EVENT "'");
    clickhouse_conditions(sql, &query->selector, hosts_only);
}

static int execute(Asking *a, Buffer *sql) {
    buffer_puts(sql, " FORMAT RowBinary");
    return clickhouse_execute(a->http, sql, &a->problem);
}

static int choose_start(Asking *a) {
    AUTO(buffer_done) Buffer sql = {0};
    buffer_puts(&sql, "SELECT max(time) FROM perfd_counts");
    put_where(&sql, a->query, true);
    int r = execute(a, &sql);
    if (r < 0)
        return r;
    Cursor c = reply_of(a);
    uint64_t end_ns = cursor_u32(&c) * NS_PER_SEC + FLEET_SLICE_NS;
    a->query->window.since = end_ns - MIN(end_ns, DEFAULT_WINDOW_NS);
    return 0;
}

/* When any of the hosts was sampling, and what they lost. A span that reaches into the window may
 * have started in the slice before it. */
static int ask_for_spans(Asking *a) {
    FleetQuery wider = *a->query;
    wider.window.since -= MIN(wider.window.since, FLEET_SLICE_NS);
    AUTO(buffer_done) Buffer sql = {0};
    buffer_puts(&sql, "SELECT time, min(since_ns), max(until_ns), sumForEach(lost) "
                      "FROM perfd_counts FINAL PREWHERE until_ns > 0");
    put_where(&sql, &wider, true);
    buffer_puts(&sql, " GROUP BY time ORDER BY time");
    int r = execute(a, &sql);
    a->spans = a->http->reply;
    a->http->reply = (Buffer){0};
    return r;
}

static bool wants_times(const FleetQuery *query) {
    return query->detail & (DETAIL_SLICES | DETAIL_SAMPLES);
}

static void put_keys(Buffer *sql, const FleetQuery *query) {
    buffer_puts(sql, "event, weight_name, weight_unit");
    buffer_puts(sql, wants_times(query) ? ", time" : "");
    buffer_puts(sql, query->detail & DETAIL_PID ? ", pid" : "");
    buffer_puts(sql, query->detail & DETAIL_THREAD ? ", tid" : "");
    for (size_t i = 0; i < TASK_TEXT_COUNT; i++)
        if (query->detail & clickhouse_text_details[i])
            buffer_printf(sql, ", %s", i == TASK_LABELS ? LABEL_LINES : clickhouse_task_columns[i]);
}

/* A hash of those keys, which spares ClickHouse from reading their texts. */
static void put_group_hash(Buffer *sql, const FleetQuery *query) {
    buffer_puts(sql, "cityHash64(event_key");
    buffer_puts(sql, wants_times(query) ? ", time" : "");
    buffer_puts(sql, query->detail & DETAIL_PROCESS ? ", process_key" : "");
    buffer_puts(sql, query->detail & DETAIL_CGROUP ? ", cgroup_key" : "");
    buffer_puts(sql, query->detail & DETAIL_PID ? ", pid" : "");
    buffer_puts(sql, query->detail & DETAIL_THREAD ? ", tid, thread_key" : "");
    buffer_puts(sql, query->detail & DETAIL_HOST ? ", host_key)" : ")");
}

static int get_group(Asking *a, Cursor *c) {
    unsigned detail = a->query->detail;
    Group group = {.hash = cursor_u64(c), .is_known = true};
    ProfileEvent event = {.name = get_string(a, c), .column_count = 1};
    event.columns[0].name = get_string(a, c);
    event.columns[0].unit = get_enum(c, VALUE_UNIT_COUNT);
    group.time_ns = wants_times(a->query) ? cursor_u32(c) * NS_PER_SEC : 0;
    ProfileTask task = {.parent_pid = PROFILE_UNKNOWN_ID, .uid = PROFILE_UNKNOWN_ID};
    task.pid = detail & DETAIL_PID ? cursor_u32(c) : PROFILE_UNKNOWN_ID;
    task.tid = detail & DETAIL_THREAD ? cursor_u32(c) : PROFILE_UNKNOWN_ID;
    for (size_t i = 0; i < TASK_TEXT_COUNT; i++)
        if (detail & clickhouse_text_details[i])
            task.text[i] = get_string(a, c);

    uint32_t row;
    bool is_waits = text_equal(profile_string(a->profile, event.name), STORED_WAITS_EVENT);
    if ((is_waits ? profile_intern_event_type(a->profile, &event_type_off_cpu, &group.event)
                  : profile_intern_event(a->profile, &event, &group.event)) < 0 ||
        profile_intern_task(a->profile, &task, &group.task) < 0 ||
        table_intern(&a->groups, &group, &row) < 0)
        return -ENOMEM;
    *(Group *)table_row(&a->groups, row) = group;
    return group.event > UINT16_MAX ? -E2BIG : 0;
}

/* A sample's count has 32 bits, which a large fleet's sum can exceed. */
static int add_sum(Asking *a, Sample sample, uint64_t count, uint64_t weight) {
    int r = count >> 48 ? -E2BIG : 0;
    while (r >= 0 && count > 0) {
        sample.count = MIN(count, UINT32_MAX);
        sample.values[0] = (__uint128_t)weight * sample.count / count;
        count -= sample.count;
        weight -= sample.values[0];
        r = batch_add(&a->sums, &sample);
    }
    return r;
}

static int get_sum(Asking *a, Cursor *c) {
    Sample sample = {.cpu = SAMPLE_NO_CPU};
    if (table_intern(&a->groups, &(Group){.hash = cursor_u64(c)}, &sample.task) < 0 ||
        table_intern(&a->stacks, &(Known){cursor_u64(c), STACK_NOT_SEEN}, &sample.stack) < 0)
        return -ENOMEM;
    Group *group = table_row(&a->groups, sample.task);
    uint32_t time = cursor_u32(c);
    group->first_time = group->first_time ? MIN(group->first_time, time) : time;
    uint64_t count = cursor_u64(c);
    return add_sum(a, sample, count, cursor_u64(c));
}

static int read_rows(Asking *a, int (*get_row)(Asking *, Cursor *)) {
    Cursor c = reply_of(a);
    int r = 0;
    while (r >= 0 && cursor_left(&c))
        r = get_row(a, &c);
    return check_reply(a, &c, r);
}

static int look_up(Asking *a, const char *statement, const Table *wanted) {
    AUTO(buffer_done) Buffer ids = {0};
    for (uint32_t i = 0; i < wanted->count; i++)
        buffer_uint(&ids, ((const Known *)table_row(wanted, i))->hash, 8);
    buffer_clear(&a->http->reply);
    return wanted->count ? clickhouse_look_up(a->http, statement, &ids, &a->problem) : 0;
}

static int ask_for_sums(Asking *a) {
    AUTO(buffer_done) Buffer sql = {0};
    buffer_puts(&sql, "SELECT ");
    put_group_hash(&sql, a->query);
    buffer_puts(&sql, " AS keys, stack, min(time), sum(n), sum(weight) FROM perfd_counts FINAL "
                      "ARRAY JOIN stacks AS stack, counts AS n, weights AS weight");
    put_where(&sql, a->query, false);
    buffer_puts(&sql, " GROUP BY keys, stack");
    int r = execute(a, &sql);
    return r < 0 ? r : read_rows(a, get_sum);
}

/* Fetches the texts behind the groups' hashes, reading only one time slice for each group. */
static int ask_for_groups(Asking *a) {
    AUTO(table_done) Table times = TABLE_KEYED(Known, id);
    for (uint32_t i = 0; i < a->groups.count; i++) {
        const Group *group = table_row(&a->groups, i);
        if (table_intern(&times, &(Known){.hash = group->first_time}, &(uint32_t){0}) < 0)
            return problem_set(&a->problem, -ENOMEM, "Out of memory");
    }
    AUTO(buffer_done) Buffer sql = {0};
    buffer_puts(&sql, "SELECT ");
    put_group_hash(&sql, a->query);
    buffer_puts(&sql, " AS keys, ");
    put_keys(&sql, a->query);
    buffer_puts(&sql, " FROM perfd_counts");
    put_where(&sql, a->query, false);
    buffer_puts(&sql, " AND toUInt64(time) IN wanted AND event != '' GROUP BY keys, ");
    put_keys(&sql, a->query);
    int r = sql.failed ? problem_set(&a->problem, -ENOMEM, "Out of memory")
                       : look_up(a, buffer_string(&sql), &times);
    return r < 0 ? r : read_rows(a, get_group);
}

static int get_function(Asking *a, Cursor *c) {
    uint64_t hash = cursor_u64(c);
    ProfileFunction function = {.kind = get_enum(c, FRAME_KIND_COUNT)};
    function.name = get_string(a, c);
    function.file = get_string(a, c);
    function.start = cursor_u64(c);
    ProfileObject object = {.path = get_string(a, c)};
    object.build_id = get_string(a, c);
    const char *address = text_after(profile_string(a->profile, function.file), ADDRESS_AS_FILE);
    if (address && !function.name) {
        uint64_t shift = strtoull(address, NULL, 16) - function.start;
        object.segments[object.segment_count++] = (Segment){0, shift, UINT32_MAX};
        function.file = 0;
    }
    ProfileFrame frame = {.offset = function.start};
    Known *known;
    if (profile_intern_object(a->profile, &object, &function.object) < 0 ||
        profile_intern_function(a->profile, &function, &frame.function) < 0 ||
        !(known = table_ensure(&a->functions, &(Known){.hash = hash})))
        return -ENOMEM;
    return profile_intern_frame(a->profile, &frame, &known->id);
}

/* The functions that the database lacks keep frame 0. */
static int ask_for_functions(Asking *a) {
    int r = look_up(a,
                    "SELECT function, kind, name, file, start, object, build_id "
                    "FROM perfd_functions WHERE function IN wanted",
                    &a->functions);
    if (r < 0)
        return r;
    ProfileFunction unknown = {0};
    ProfileFrame frame = {0};
    if (profile_intern_string(a->profile, "[unknown]", &unknown.name) < 0 ||
        profile_intern_function(a->profile, &unknown, &frame.function) < 0 ||
        profile_intern_frame(a->profile, &frame, &(FrameId){0}) < 0)
        return problem_set(&a->problem, -ENOMEM, "Out of memory");
    return read_rows(a, get_function);
}

/* Only notes which functions are wanted, unless they have been read. */
static int get_stack(Asking *a, Cursor *c, bool has_functions) {
    uint64_t hash = cursor_u64(c);
    StackId id = cursor_u8(c);
    uint64_t depth = cursor_varint(c);
    if (depth > PROFILE_DEPTH_MAX)
        cursor_fail(c);
    if (id >= STACK_END_COUNT)
        id = STACK_CALL_CHAIN;
    Known *known;
    for (; depth > 0 && !c->failed; depth--)
        if (!(known = table_ensure(&a->functions, &(Known){.hash = cursor_u64(c)})) ||
            (has_functions && profile_intern_node(a->profile, id, known->id, &id) < 0))
            return -ENOMEM;
    known = table_ensure(&a->stacks, &(Known){.hash = hash});
    if (!known)
        return -ENOMEM;
    known->id = id;
    return 0;
}

static int get_stacks(Asking *a, Cursor c, bool has_functions) {
    int r = 0;
    while (r >= 0 && cursor_left(&c))
        r = get_stack(a, &c, has_functions);
    return check_reply(a, &c, r);
}

static int ask_for_stacks(Asking *a) {
    int r = look_up(a,
                    "SELECT stack, ending, functions FROM perfd_stacks WHERE stack IN wanted "
                    "LIMIT 1 BY stack",
                    &a->stacks);
    /* It is read twice, and the request in between would overwrite it. */
    AUTO(buffer_done) Buffer reply = a->http->reply;
    a->http->reply = (Buffer){0};
    Cursor stacks = cursor_make(reply.data, reply.size);
    if (r >= 0)
        r = get_stacks(a, stacks, false);
    if (r >= 0)
        r = ask_for_functions(a);
    return r < 0 ? r : get_stacks(a, stacks, true);
}

/* Returns the first moment of sampling in the window. */
static uint64_t write_spans(Asking *a, SnapshotWriter *writer, int *result) {
    Window window = a->query->window;
    uint64_t first_ns = UINT64_MAX;
    AUTO(batch_done) Batch batch = {0};
    for (Cursor c = cursor_make(a->spans.data, a->spans.size); *result >= 0 && cursor_left(&c);) {
        bool is_inside = cursor_u32(&c) * NS_PER_SEC >= window.since;
        batch.start_ns = cursor_u64(&c);
        batch.end_ns = cursor_u64(&c);
        Cursor lost = cursor_slice(&c, cursor_varint(&c) * sizeof(uint64_t));
        batch.start_ns = MAX(batch.start_ns, window.since);
        if (c.failed || batch.end_ns < batch.start_ns)
            continue;
        first_ns = MIN(first_ns, batch.start_ns);
        batch_clear(&batch);
        for (CounterKind kind = 0; is_inside && *result >= 0 && kind <= COUNTER_LOST_STORE; kind++)
            *result = batch_count(&batch, kind, 0, cursor_u64(&lost));
        if (*result >= 0)
            *result = snapshot_writer_add(writer, a->profile, &batch);
    }
    return first_ns == UINT64_MAX ? window.since : first_ns;
}

static int write_snapshot(Asking *a, FILE *out) {
    AUTO(snapshot_writer_free_at) SnapshotWriter *writer = NULL;
    int r = snapshot_writer_new(out, &(Origin){0}, &writer);
    Batch *sums = &a->sums;
    sums->start_ns = sums->end_ns = write_spans(a, writer, &r);
    size_t kept = 0;
    for (size_t i = 0; i < sums->sample_count; i++) {
        Sample sum = sums->samples[i];
        sum.stack = ((const Known *)table_row(&a->stacks, sum.stack))->id;
        const Group *group = table_row(&a->groups, sum.task);
        sum.task = group->task;
        sum.event = group->event;
        sum.time_ns = MAX(group->time_ns, sums->start_ns);
        WaitLabel label = {WAIT_FOR_OTHER};
        profile_stack_label(a->profile, sum.stack, &label);
        bool is_runnable = label.kind == WAIT_FOR_CPU || label.kind == WAIT_FOR_QUOTA;
        sum.values[is_runnable ? WAIT_RUNNABLE : WAIT_SLEEPING] = sum.values[WAIT_TOTAL];
        if (group->is_known && selector_matches_stack(&a->query->selector, a->profile, sum.stack))
            sums->samples[kept++] = sum;
    }
    sums->sample_count = kept;
    if (r >= 0 && kept)
        r = snapshot_writer_add(writer, a->profile, sums);
    if (r >= 0)
        r = snapshot_writer_finish(writer);
    return r < 0 ? problem_set(&a->problem, r, "Cannot pass the result on: %s", strerror(-r)) : 0;
}

int clickhouse_query(Http *http, FleetQuery *query, FILE *out) {
    AUTO(asking_done)
    Asking a = {http, query, .groups = TABLE_KEYED(Group, time_ns),
                .stacks = TABLE_KEYED(Known, id), .functions = TABLE_KEYED(Known, id)};
    http->reply_limit = REPLY_BYTES_MAX;
    if (profile_new(&a.profile) < 0)
        return log_errno(-ENOMEM, "Cannot ask ClickHouse");
    int r = query->window.since ? 0 : choose_start(&a);
    if (r >= 0)
        r = ask_for_spans(&a);
    if (r >= 0)
        r = ask_for_sums(&a);
    if (r >= 0)
        r = ask_for_groups(&a);
    if (r >= 0)
        r = ask_for_stacks(&a);
    if (r >= 0)
        r = write_snapshot(&a, out);
    if (r >= 0)
        return 0;
    return log_error(r, "%s%s", a.problem.text,
                     r == -ENOENT     ? " perfd's tables are made by the first push."
                     : r == -EMSGSIZE ? " Ask for a shorter window, or select fewer hosts."
                                      : "");
}

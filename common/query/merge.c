#include "common/query/merge.h"

#include "common/base/text.h"

/* Chunks adjoin on the monotonic clock; on the wall clock they may be this far apart. */
#define SEAM_NS (20 * NS_PER_MS)

static bool extend(Window *known, Window span) {
    if (span.since > known->until + SEAM_NS || known->since > span.until + SEAM_NS)
        return false;
    *known = window_hull(*known, span);
    return true;
}

int result_add_coverage(Result *r, Window span) {
    Table *coverage = &r->coverage;
    if (!window_length_ns(span) ||
        (coverage->count && extend(table_row(coverage, coverage->count - 1), span)))
        return 0;
    return table_append(coverage, &span);
}

static int compare_windows(const void *left, const void *right) {
    const Window *a = left, *b = right;
    return (a->since > b->since) - (a->since < b->since);
}

void result_sort_coverage(Result *r) {
    Table *coverage = &r->coverage;
    if (!coverage->count)
        return;
    Window *spans = table_row(coverage, 0);
    qsort(spans, coverage->count, sizeof *spans, compare_windows);
    uint32_t last = 0;
    for (uint32_t i = 1; i < coverage->count; i++)
        if (!extend(&spans[last], spans[i]))
            spans[++last] = spans[i];
    coverage->count = last + 1;
}

int result_add_origin(Result *r, const Origin *origin) {
    Origin *known = &r->origin;
    if (!r->has_origin)
        *known = *origin;
    r->has_origin = true;
    for (size_t i = 0; i < ORIGIN_TEXT_COUNT; i++) {
        char *text = (char *)known + origin_texts[i].offset;
        if (!text_equal(text, (const char *)origin + origin_texts[i].offset))
            *text = '\0';
    }
    if (known->cpu_count != origin->cpu_count || !*known->host)
        known->cpu_count = 0;
    uint32_t id;
    return *origin->host ? string_pool_intern(&r->hosts, origin->host, strlen(origin->host), &id)
                         : 0;
}

static bool has_series(const Result *result, const TimeSeries *wanted) {
    for (uint32_t i = 0; i < result->series.count; i++)
        if (memcmp(table_row(&result->series, i), wanted, result->series.key_size) == 0)
            return true;
    return false;
}

int result_find_series(Result *r, EventId event, StringId unit, uint64_t **ret) {
    TimeSeries series = {.event = event, .unit = unit};
    if (r->series.count >= RESULT_SERIES_MAX && !has_series(r, &series))
        series.unit = 0;
    uint32_t id;
    if (table_intern(&r->series, &series, &id) < 0)
        return -ENOMEM;
    TimeSeries *row = table_row(&r->series, id);
    if (!row->weights)
        row->weights = calloc(r->slice_count + 1, sizeof *row->weights);
    *ret = row->weights;
    return row->weights ? 0 : -ENOMEM;
}

int result_add_counter(Result *r, TimedCounter counter) {
    uint32_t id;
    int added = table_intern(&r->counters, &counter, &id);
    if (added == 0)
        ((TimedCounter *)table_row(&r->counters, id))->value += counter.value;
    return MIN(added, 0);
}

int result_add_event(Result *r, Copier *copier, EventId event, EventId *ret) {
    int status = copier_event(copier, event, ret);
    if (status < 0 || *ret < r->totals.count)
        return status;
    return *ret < UINT16_MAX ? table_append(&r->totals, &(EventTotal){0}) : -E2BIG;
}

int result_ensure_event(Result *r, const char *name) {
    if (r->totals.count)
        return 0;
    EventType type = event_type_cpu_clock;
    type.name = name ? name : type.name;
    EventId event;
    int status = profile_intern_event_type(r->profile, &type, &event);
    return status < 0 ? status : table_append(&r->totals, &(EventTotal){0});
}

int copy_task_detail(Copier *copier, TaskId task, unsigned detail, TaskId *ret) {
    static const Detail needs[TASK_TEXT_COUNT] = {
        [TASK_PROCESS] = DETAIL_PROCESS,     [TASK_THREAD] = DETAIL_THREAD,
        [TASK_EXECUTABLE] = DETAIL_PID,      [TASK_SCRIPT] = DETAIL_PID,
        [TASK_COMMAND_LINE] = DETAIL_PID,    [TASK_PARENT] = DETAIL_PID,
        [TASK_CGROUP] = DETAIL_CGROUP,       [TASK_UNIT] = DETAIL_CGROUP,
        [TASK_CONTAINER_ID] = DETAIL_CGROUP, [TASK_CONTAINER] = DETAIL_CGROUP,
        [TASK_POD] = DETAIL_CGROUP,          [TASK_NAMESPACE] = DETAIL_CGROUP,
        [TASK_HOST] = DETAIL_HOST,           [TASK_LABELS] = DETAIL_HOST,
    };
    ProfileTask row = *profile_task(copier->from, task);
    if (!(detail & DETAIL_PID))
        row.pid = row.parent_pid = row.uid = PROFILE_UNKNOWN_ID;
    if (!(detail & DETAIL_THREAD))
        row.tid = PROFILE_UNKNOWN_ID;
    int r = 0;
    for (size_t i = 0; r >= 0 && i < TASK_TEXT_COUNT; i++)
        r = copier_string(copier, detail & needs[i] ? row.text[i] : 0, &row.text[i]);
    return r < 0 ? r : profile_intern_task(copier->to, &row, ret);
}

static int merge_totals(Result *r, Copier *c, const Result *part) {
    for (EventId event = 0, id; event < part->totals.count; event++) {
        int status = result_add_event(r, c, event, &id);
        if (status < 0)
            return status;
        EventTotal *total = table_row(&r->totals, id);
        const EventTotal *more = result_total(part, event);
        if (more->count && (!total->count || more->least_weight < total->least_weight))
            total->least_weight = more->least_weight;
        total->most_weight = MAX(total->most_weight, more->most_weight);
        total->count += more->count;
        for (size_t i = 0; i < PROFILE_VALUES_MAX; i++)
            total->values[i] += more->values[i];
    }
    return 0;
}

static int merge_ticks(Result *r, const Table *more, const uint32_t *moved) {
    uint32_t first = r->ticks.count;
    for (uint32_t i = 0; i < more->count; i++)
        if (table_append(&r->ticks, table_row(more, i)) < 0)
            return -ENOMEM;
    result_move_ticks(r, first, moved);
    return 0;
}

/* `ticks` are those of `more`, or NULL. */
static int merge_sums(Result *r, Copier *c, Table *sums, const Table *more, const Table *ticks) {
    AUTO_FREE uint32_t *moved = calloc(more->count + 1, sizeof *moved);
    int status = moved ? 0 : -ENOMEM;
    for (uint32_t i = 0; status >= 0 && i < more->count; i++) {
        Sum sum = *(const Sum *)table_row(more, i);
        status = sums == &r->tasks ? copy_task_detail(c, sum.task, result_task_detail(r), &sum.task)
                                   : copier_task(c, sum.task, &sum.task);
        if (status >= 0)
            status = copier_stack(c, sum.stack, &sum.stack);
        if (status >= 0)
            status = copier_event(c, sum.event, &sum.event);
        if (status >= 0)
            moved[i] = status = sums_add(sums, &sum);
    }
    return status < 0 || !ticks ? status : merge_ticks(r, ticks, moved);
}

static int merge_series(Result *r, Copier *c, const Result *part) {
    for (uint32_t i = 0; i < part->series.count; i++) {
        TimeSeries series = *(const TimeSeries *)table_row(&part->series, i);
        uint64_t *weights;
        if (copier_event(c, series.event, &series.event) < 0 ||
            copier_string(c, series.unit, &series.unit) < 0 ||
            result_find_series(r, series.event, series.unit, &weights) < 0)
            return -ENOMEM;
        for (size_t slice = 0; slice < r->slice_count; slice++)
            weights[slice] += series.weights[slice];
    }
    return 0;
}

static int merge_circumstances(Result *r, Copier *c, const Result *part) {
    int status = part->has_origin ? result_add_origin(r, &part->origin) : 0;
    for (uint32_t i = 0, id; status >= 0 && i < part->hosts.entries.count; i++) {
        const char *host = string_pool_get(&part->hosts, i);
        status = string_pool_intern(&r->hosts, host, strlen(host), &id);
    }
    for (uint32_t i = 0; status >= 0 && i < part->counters.count; i++) {
        TimedCounter counter = *(const TimedCounter *)table_row(&part->counters, i);
        status = copier_string(c, counter.subject, &counter.subject);
        if (status >= 0)
            status = result_add_counter(r, counter);
    }
    for (uint32_t i = 0; status >= 0 && i < part->coverage.count; i++)
        status = result_add_coverage(r, *(const Window *)table_row(&part->coverage, i));
    result_sort_coverage(r);
    r->passed_count += part->passed_count;
    return status;
}

int result_merge(Result *r, const Result *part) {
    assert(!(r->detail & DETAIL_SAMPLES) && r->slice_count == part->slice_count);
    AUTO(copier_done) Copier c = {0};
    copier_bind(&c, part->profile, r->profile);
    int status = merge_totals(r, &c, part);
    if (status >= 0)
        status = merge_sums(r, &c, &r->sums, &part->sums, &part->ticks);
    if (status >= 0)
        status = merge_sums(r, &c, &r->passed, &part->passed, NULL);
    if (status >= 0)
        status = merge_sums(r, &c, &r->tasks, &part->tasks, NULL);
    if (status >= 0)
        status = merge_series(r, &c, part);
    return status < 0 ? status : merge_circumstances(r, &c, part);
}

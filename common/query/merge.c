#include "common/query/merge.h"

#include "common/base/text.h"
#include "common/query/projector.h"

/* Chunks adjoin on the monotonic clock; on the wall clock they may be this far apart. */
#define SEAM_NS (20 * NS_PER_MS)

#define BUSY_SHARE 1000 /* a process with one part in this many is busy */
#define NO_SLICE UINT32_MAX
#define BLOCK_SUMS 32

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

static uint32_t slice_at(const Result *r, uint64_t wall_ns) {
    return wall_ns >= r->slices_since && wall_ns < r->window.until
               ? (wall_ns - r->slices_since) / r->slice_ns
               : NO_SLICE;
}

/* Where each of the part's slices lies in the result. */
static uint32_t *map_slices(const Result *r, const Result *part) {
    uint32_t *slices = calloc(part->slice_count + 1, sizeof *slices);
    for (size_t i = 0; slices && i < part->slice_count; i++)
        slices[i] = slice_at(r, part->slices_since + i * part->slice_ns);
    return slices;
}

static int merge_ticks(Result *r, const Table *more, const uint32_t *moved,
                       const uint32_t *slices) {
    if (table_reserve(&r->ticks, (size_t)r->ticks.count + more->count) < 0)
        return -ENOMEM;
    Tick *last = NULL;
    for (uint32_t i = 0; i < more->count; i++) {
        Tick tick = ((const Tick *)more->rows)[i];
        tick = (Tick){moved[tick.sum], slices[tick.slice], tick.weight};
        if (last && last->sum == tick.sum && last->slice == tick.slice)
            last->weight += tick.weight;
        else if (tick.slice != NO_SLICE)
            *(last = (Tick *)r->ticks.rows + r->ticks.count++) = tick;
    }
    return 0;
}

/* `moved` gets the new number of each, unless it is NULL. In blocks, so that cache misses overlap.
 */
static int merge_sums(Copier *c, Projector *known, Table *sums, const Table *more,
                      uint32_t *moved) {
    for (uint32_t first = 0; first < more->count; first += BLOCK_SUMS) {
        Sum block[BLOCK_SUMS];
        uint32_t count = MIN(BLOCK_SUMS, more->count - first);
        memcpy(block, table_row(more, first), count * sizeof *block);
        for (uint32_t i = 0; known && i < count; i++)
            projector_expect(known, block[i].stack);
        for (Sum *sum = block; sum < block + count; sum++) {
            int r = known ? projector_stack(known, sum->stack, &sum->stack)
                          : copier_stack(c, sum->stack, &sum->stack);
            if (r < 0 || (r = copier_task(c, sum->task, &sum->task)) < 0 ||
                (r = copier_event(c, sum->event, &sum->event)) < 0)
                return r;
            table_expect(sums, sum);
        }
        for (uint32_t i = 0; i < count; i++) {
            int row = sums_add(sums, &block[i]);
            if (row < 0)
                return row;
            if (moved)
                moved[first + i] = row;
        }
    }
    return 0;
}

typedef struct ProcessWeight {
    uint32_t pid;
    EventId event;
    uint64_t weight;
} ProcessWeight;

static ProcessWeight *find_process(Table *processes, const Result *part, const Sum *sum) {
    return table_ensure(processes,
                        &(ProcessWeight){profile_task(part->profile, sum->task)->pid, sum->event});
}

static int merge_tasks(Result *r, Copier *c, const Result *part) {
    AUTO(table_done) Table processes = TABLE_KEYED(ProcessWeight, weight);
    for (uint32_t i = 0; i < part->tasks.count; i++) {
        const Sum *sum = table_row(&part->tasks, i);
        ProcessWeight *process = find_process(&processes, part, sum);
        if (!process)
            return -ENOMEM;
        process->weight += sum->values[0];
    }
    for (uint32_t i = 0; i < part->tasks.count; i++) {
        Sum sum = *(const Sum *)table_row(&part->tasks, i);
        const ProcessWeight *process = find_process(&processes, part, &sum);
        unsigned detail = result_task_detail(r);
        if (process && process->weight > result_total(part, sum.event)->values[0] / BUSY_SHARE)
            detail |= DETAIL_PID;
        if (copy_task_detail(c, sum.task, detail, &sum.task) < 0 ||
            copier_event(c, sum.event, &sum.event) < 0 || sums_add(&r->tasks, &sum) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int merge_levels(Result *r, Copier *c, const Result *part) {
    for (uint32_t i = 0; i < part->levels.count; i++) {
        Level level = *(const Level *)table_row(&part->levels, i);
        if (copier_task(c, level.task, &level.task) < 0 ||
            copier_string(c, level.boot_id, &level.boot_id) < 0 ||
            table_append(&r->levels, &level) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int merge_series(Result *r, Copier *c, const Result *part, const uint32_t *slices) {
    for (uint32_t i = 0; i < part->series.count; i++) {
        TimeSeries series = *(const TimeSeries *)table_row(&part->series, i);
        uint64_t *weights;
        if (copier_event(c, series.event, &series.event) < 0 ||
            copier_string(c, series.unit, &series.unit) < 0 ||
            result_find_series(r, series.event, series.unit, &weights) < 0)
            return -ENOMEM;
        for (size_t slice = 0; slice < part->slice_count; slice++)
            if (slices[slice] != NO_SLICE)
                weights[slices[slice]] += series.weights[slice];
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
        uint32_t slice = slice_at(r, counter.wall_ns);
        if (slice == NO_SLICE)
            continue;
        counter.wall_ns = r->slices_since + slice * r->slice_ns;
        status = copier_string(c, counter.subject, &counter.subject);
        if (status >= 0)
            status = result_add_counter(r, counter);
    }
    for (uint32_t i = 0; status >= 0 && i < part->coverage.count; i++)
        status = result_add_coverage(
            r, window_overlap(*(const Window *)table_row(&part->coverage, i), r->window));
    result_sort_coverage(r);
    r->passed_count += part->passed_count;
    return status;
}

static int merge(Result *r, const Result *part, Projector *known) {
    assert(!(r->detail & DETAIL_SAMPLES));
    AUTO(copier_done) Copier c = {0};
    copier_bind(&c, part->profile, r->profile);
    AUTO_FREE uint32_t *slices = map_slices(r, part);
    AUTO_FREE uint32_t *moved = calloc(part->sums.count + 1, sizeof *moved);
    int status = slices && moved ? merge_totals(r, &c, part) : -ENOMEM;
    if (status >= 0)
        status = merge_sums(&c, known, &r->sums, &part->sums, moved);
    if (status >= 0)
        status = merge_ticks(r, &part->ticks, moved, slices);
    if (status >= 0)
        status = merge_sums(&c, known, &r->passed, &part->passed, NULL);
    if (status >= 0)
        status = merge_sums(&c, known, &r->calls, &part->calls, NULL);
    if (status >= 0)
        status = merge_tasks(r, &c, part);
    if (status >= 0)
        status = merge_levels(r, &c, part);
    if (status >= 0)
        status = merge_series(r, &c, part, slices);
    return status < 0 ? status : merge_circumstances(r, &c, part);
}

int result_merge(Result *r, const Result *part) {
    return merge(r, part, NULL);
}

int result_merge_again(Result *r, const Result *part, Projector *known) {
    static const Query whole_frames = {.detail = DETAIL_STACKS | DETAIL_ADDRESSES};
    int status = projector_bind(known, &whole_frames, part->profile, r->profile);
    return status < 0 ? status : merge(r, part, known);
}

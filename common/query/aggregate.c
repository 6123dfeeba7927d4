#include "common/query/aggregate.h"

#include <sys/mman.h>

#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/profile/waits.h"
#include "common/query/levels.h"
#include "common/query/merge.h"
#include "common/query/projector.h"

#define DROPPED UINT32_MAX
#define PENDING_PAIRS_MAX (1U << 17)
#define SPREAD_SLICES_MAX 4000 /* finer ones are for finding a peak, not for showing */
#define BLOCK_SAMPLES 64
#define PREFETCH_DISTANCE 32

/* One for each task of the segment, set up for the event of its last sample. */
typedef struct TaskCell {
    uint32_t source_event; /* + 1; 0 until it is set up */
    uint32_t row;          /* in the result's tasks, or DROPPED if it is not selected */
    TaskId task;           /* with the query's detail */
    EventId event;
    uint64_t print; /* of the two */
    uint64_t *series;
    bool has_more_columns;
    bool is_level; /* its sample is not one to sum, or to pass over */
} TaskCell;

/* What the latest samples add to one row of the sums. A small cache of these takes most samples,
 * so that the large tables are seldom touched. */
typedef struct Pending {
    uint64_t print; /* of the stack, task, event, CPU and time; 0 while it is unused */
    uint64_t count, weight;
    uint32_t row;  /* DROPPED if the stack is not selected */
    uint32_t tick; /* its latest */
} Pending;

typedef struct PendingPair {
    _Alignas(64) Pending ways[2];
} PendingPair;

/* A sample whose task is selected, waiting for its cache line. */
typedef struct Admitted {
    const Sample *sample;
    uint64_t print;
    uint64_t when; /* as the sum has it */
    uint64_t *series;
    uint32_t slice;
    uint32_t task_row;
    TaskId task;
    uint16_t event, cpu;
    bool has_more_columns;
} Admitted;

struct Aggregator {
    Query query;
    Selector everything;
    Result result;
    Projector projector;
    SideArray task_cells;
    PendingPair *pending; /* mapped, to be aligned and to get huge pages */
    size_t pair_count;    /* a power of two */
    uint32_t events_seen; /* of the segment */
};

int query_start_result(const Query *query, Result *ret) {
    if (result_init(ret) < 0)
        return -ENOMEM;
    ret->detail = query->detail;
    Window window = {query->window.since, MIN(query->window.until, (uint64_t)INT64_MAX)};
    if (query->by_minutes)
        result_set_window_by_minutes(ret, window, query->slice_limit);
    else
        result_set_window(ret, window, query->slice_limit);
    if (query->makes_wall &&
        (profile_intern_event_type(ret->profile, &event_type_wall, &(EventId){0}) < 0 ||
         table_append(&ret->totals, &(EventTotal){0}) < 0))
        return -ENOMEM;
    return 0;
}

int aggregator_new(const Query *query, Aggregator **ret) {
    AUTO(aggregator_free_at) Aggregator *a = calloc(1, sizeof *a);
    if (!a)
        return -ENOMEM;
    a->query = *query;
    a->query.window.until = MIN(query->window.until, (uint64_t)INT64_MAX);
    if (!query->selector)
        a->query.selector = &a->everything;
    a->pair_count = PENDING_PAIRS_MAX;
    while (query->sample_count && a->pair_count / 2 > query->sample_count)
        a->pair_count /= 2;
    void *pending = mmap(NULL, a->pair_count * sizeof(PendingPair), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    a->pending = pending == MAP_FAILED ? NULL : pending;
    if (!a->pending || query_start_result(query, &a->result) < 0)
        return -ENOMEM;
    madvise(a->pending, a->pair_count * sizeof(PendingPair), MADV_HUGEPAGE);
    *ret = TAKE(a);
    return 0;
}

void aggregator_free(Aggregator *a) {
    if (!a)
        return;
    result_done(&a->result);
    projector_done(&a->projector);
    side_array_done(&a->task_cells);
    if (a->pending)
        munmap(a->pending, a->pair_count * sizeof(PendingPair));
    free(a);
}

size_t aggregator_size(const Aggregator *a) {
    return a->result.sums.count + a->result.counters.count;
}

size_t aggregator_bytes(const Aggregator *a) {
    return profile_bytes(a->result.profile) + table_bytes(&a->result.sums) +
           table_bytes(&a->result.tasks) + table_bytes(&a->projector.known);
}

bool aggregator_has_many_tasks(const Aggregator *a) {
    return a->result.tasks.count > RESULT_TASKS_FULL / 4 * 3;
}

static void settle(Aggregator *a, Pending *pending) {
    /* The later parts of a wait have a weight, and no count. */
    if (pending->count || pending->weight) {
        Sum *sum = table_row(&a->result.sums, pending->row);
        sum->count += pending->count;
        sum->values[0] += pending->weight;
    }
    *pending = (Pending){0};
}

static bool is_level(const Aggregator *a, const Profile *profile, EventId event) {
    return (a->query.detail & DETAIL_LEVELS) && event_has_levels(profile, event);
}

/* perf's modifiers may be left out: "cycles" finds "cycles:u". */
static bool wants_event(const Aggregator *a, const Profile *profile, EventId event) {
    const char *name = profile_string(profile, profile_event(profile, event)->name);
    if (is_level(a, profile, event))
        return false;
    if (a->query.makes_wall)
        return event_is_cpu_time(profile, event) || event_has_waits(profile, event);
    const char *rest = a->query.event ? text_after(name, a->query.event) : "";
    if (a->query.takes_stored_waits && event_is_stored_waits(profile, event))
        return true;
    return rest && !event_is_extra(profile, event) &&
           (!*rest || (*rest == ':' && !rest[1 + strspn(rest + 1, "ukhIGHpPSD")]));
}

/* Also those without samples, so that a report can say that there were none. */
static int add_events(Aggregator *a, const Profile *profile) {
    for (; a->events_seen < profile->events.count; a->events_seen++) {
        if (a->query.makes_wall || !wants_event(a, profile, a->events_seen))
            continue;
        EventId event;
        int r = result_add_event(&a->result, &a->projector.copier, a->events_seen, &event);
        if (r < 0)
            return r;
    }
    return 0;
}

static int set_up_task(Aggregator *a, const Sample *sample, TaskCell *cell) {
    const Profile *from = a->projector.copier.from;
    *cell = (TaskCell){.source_event = sample->event + 1,
                       .row = DROPPED,
                       .is_level = is_level(a, from, sample->event)};
    if (!wants_event(a, from, sample->event) ||
        !selector_matches_task(a->query.selector, from, sample->task))
        return 0;

    Copier *copier = &a->projector.copier;
    Sum whole = {.cpu = SAMPLE_NO_CPU};
    int r = a->query.makes_wall ? 0 : copier_event(copier, sample->event, &whole.event);
    if (r >= 0)
        r = copy_task_detail(copier, sample->task, result_task_detail(&a->result), &whole.task);
    if (r >= 0)
        r = copy_task_detail(copier, sample->task, a->query.detail, &cell->task);
    if (r >= 0)
        r = table_intern(&a->result.tasks, &whole, &cell->row);
    if (r < 0)
        return r;
    StringId unit = a->query.by_unit ? profile_task(copier->to, whole.task)->text[TASK_UNIT] : 0;
    r = result_find_series(&a->result, whole.event, unit, &cell->series);
    cell->event = whole.event;
    cell->print = hash_pair(cell->task, cell->event);
    cell->has_more_columns = profile_event(copier->to, whole.event)->column_count > 1;
    return r;
}

/* Gives the sample the pair's first way. */
static int make_pending(Aggregator *a, const Admitted *s, PendingPair *pair) {
    settle(a, &pair->ways[1]);
    pair->ways[1] = pair->ways[0];
    Pending *pending = &pair->ways[0];
    *pending = (Pending){.print = s->print, .row = DROPPED};

    Sum sum = {s->when, s->task, s->sample->stack, s->event, .cpu = s->cpu};
    int r = selector_matches_stack(a->query.selector, a->projector.copier.from, sum.stack);
    if (r > 0)
        r = projector_stack(&a->projector, sum.stack, &sum.stack);
    if (r <= 0)
        return r;
    if (!(a->query.detail & DETAIL_SAMPLES))
        return table_intern(&a->result.sums, &sum, &pending->row);
    pending->print = 0;
    pending->row = a->result.sums.count;
    return table_append(&a->result.sums, &sum);
}

static void note_weight(Aggregator *a, EventId event, const Sample *sample) {
    EventTotal *total = table_row(&a->result.totals, event);
    uint64_t weight = sample->values[0] / MAX(sample->count, 1);
    total->least_weight = total->most_weight ? MIN(total->least_weight, weight) : weight;
    total->most_weight = MAX(total->most_weight, weight);
}

static void add_other_columns(Aggregator *a, const Sample *sample, Sum *task, Sum *stack) {
    size_t columns = profile_event(a->result.profile, task->event)->column_count;
    for (size_t i = 1; i < columns; i++) {
        task->values[i] += sample->values[i];
        stack->values[i] += sample->values[i];
    }
}

static int add_tick(Table *ticks, Pending *pending, uint32_t slice, uint64_t weight) {
    Tick *latest = pending->tick < ticks->count ? (Tick *)ticks->rows + pending->tick : NULL;
    if (latest && latest->sum == pending->row && latest->slice == slice) {
        latest->weight += (float)weight;
        return 0;
    }
    pending->tick = ticks->count;
    return table_append(ticks, &(Tick){pending->row, slice, (float)weight});
}

static inline PendingPair *pair_of(const Aggregator *a, uint64_t print) {
    return &a->pending[(print >> 32) & (a->pair_count - 1)];
}

static int add_admitted(Aggregator *a, const Admitted *block, size_t count) {
    Sum *tasks = (Sum *)a->result.tasks.rows;
    const EventTotal *totals = (EventTotal *)a->result.totals.rows;
    for (const Admitted *s = block; s < block + count; s++) {
        const Sample *sample = s->sample;
        uint64_t weight = sample->values[0];
        PendingPair *pair = pair_of(a, s->print);
        Pending *pending = &pair->ways[pair->ways[1].print == s->print];
        int r = pending->print == s->print ? 0 : make_pending(a, s, pair);
        if (r < 0)
            return r;
        if (pending->row == DROPPED) {
            a->result.passed_count += sample->count;
            continue;
        }
        pending->count += sample->count;
        pending->weight += weight;
        tasks[s->task_row].count += sample->count;
        tasks[s->task_row].values[0] += weight;
        s->series[s->slice] += weight;
        if ((a->query.detail & DETAIL_TICKS) &&
            add_tick(&a->result.ticks, pending, s->slice, weight) < 0)
            return -ENOMEM;
        if (weight < totals[s->event].least_weight || weight > totals[s->event].most_weight ||
            sample->count != 1)
            note_weight(a, s->event, sample);
        if (s->has_more_columns)
            add_other_columns(a, sample, &tasks[s->task_row],
                              table_row(&a->result.sums, pending->row));
    }
    return 0;
}

/* Where the latest sample fell. Most fall where the one before did. */
typedef struct Place {
    size_t slice;
    uint64_t since;
} Place;

/* Returns 0 if the task or the CPU is not selected. */
static inline int admit(Aggregator *a, const Sample *sample, uint64_t wall_ns, Place *place,
                        Admitted *ret) {
    TaskCell *task = (TaskCell *)a->task_cells.items + sample->task;
    int r = task->source_event == sample->event + 1U ? 0 : set_up_task(a, sample, task);
    if (r < 0 || task->row == DROPPED || !selector_matches_cpu(a->query.selector, sample->cpu)) {
        a->result.passed_count += task->is_level ? 0 : sample->count;
        return MIN(r, 0);
    }
    if (wall_ns - place->since >= a->result.slice_ns) {
        place->slice = (wall_ns - a->result.slices_since) / a->result.slice_ns;
        place->since = a->result.slices_since + place->slice * a->result.slice_ns;
    }
    unsigned detail = a->query.detail;
    uint16_t cpu = detail & DETAIL_CPU ? sample->cpu : SAMPLE_NO_CPU;
    uint64_t when = detail & DETAIL_SAMPLES ? wall_ns : detail & DETAIL_SLICES ? place->since : 0;
    uint64_t print = projector_print(&a->projector, sample->stack) + task->print;
    if (detail & (DETAIL_CPU | DETAIL_SLICES | DETAIL_SAMPLES))
        print = hash_pair(print, hash_pair(when, cpu));
    print |= 1;
    __builtin_prefetch(pair_of(a, print), 1);
    *ret = (Admitted){sample,    print,      when,        task->series, place->slice,
                      task->row, task->task, task->event, cpu,          task->has_more_columns};
    return 1;
}

static uint64_t share_of(uint64_t value, Window span, Window part) {
    uint64_t length_ns = MAX(window_length_ns(span), 1);
    return (__uint128_t)value * (part.until - span.since) / length_ns -
           (__uint128_t)value * (part.since - span.since) / length_ns;
}

static bool is_wait(const Profile *profile, const Sample *sample) {
    return event_has_waits(profile, sample->event) &&
           (sample->values[WAIT_SLEEPING] || sample->values[WAIT_RUNNABLE]);
}

/* In the columns of WALL_EVENT. */
static Sample as_wall(const Profile *profile, Sample sample) {
    if (event_is_cpu_time(profile, sample.event)) {
        sample.values[WAIT_SLEEPING] = sample.values[WAIT_RUNNABLE] = 0;
        sample.values[WAIT_RUNNING] = sample.values[0];
    } else if (profile_event(profile, sample.event)->column_count <= WAIT_RUNNING) {
        sample.values[WAIT_RUNNING] = 0;
    }
    return sample;
}

/* A wait lasts, at most to the end of its batch, so the window and each slice get their parts of
 * it. The first part has its count. But what looks have seen counts as the samples that its time
 * would have given. */
static int add_wait(Aggregator *a, const Chunk *chunk, const Sample *wait, Window window) {
    const Result *result = &a->result;
    const Batch *batch = chunk->batch;
    bool is_estimate = profile_stack_label(chunk->profile, wait->stack, &(WaitLabel){0});
    uint64_t period_ns = wait_period_ns(a->query.makes_wall), added_ns = 0, count = 0;
    Window span = {.since = wait->time_ns + batch->wall_offset_ns};
    uint64_t left_ns = window_length_ns((Window){span.since, batch_window(batch).until});
    if (is_estimate && wait->count <= 1) /* its length is known, and its batch may end early */
        left_ns = WAIT_SPAN_MAX_NS;
    span.until = span.since + MAX(MIN(wait->values[WAIT_TOTAL], left_ns), 1);
    uint64_t step_ns = result->slice_ns * (1 + result->slice_count / (SPREAD_SLICES_MAX + 1));
    Place place = {.since = result->slices_since};
    Sample piece = *wait;
    for (Window rest = window_overlap(span, window); window_length_ns(rest); piece.count = 0) {
        Window part = rest;
        if (!(result->detail & DETAIL_SAMPLES))
            part.until = MIN(rest.until,
                             rest.since + step_ns - (rest.since - result->slices_since) % step_ns);
        for (size_t i = 0; i < PROFILE_VALUES_MAX; i++)
            piece.values[i] = share_of(wait->values[i], span, part);
        if (is_estimate) {
            added_ns += piece.values[WAIT_TOTAL];
            piece.count = MAX((added_ns + period_ns / 2) / period_ns, 1) - count;
            count += piece.count;
        }
        Admitted admitted;
        int r = admit(a, &piece, part.since, &place, &admitted);
        if (r <= 0)
            return r;
        r = add_admitted(a, &admitted, 1);
        if (r < 0)
            return r;
        rest.since = part.until;
    }
    return 0;
}

/* In blocks, so that the cache misses of many samples overlap. */
static int add_samples(Aggregator *a, const Chunk *chunk, Window window) {
    const Batch *batch = chunk->batch;
    bool may_wait = profile_has_waits(chunk->profile);
    Place place = {.since = a->result.slices_since};
    Admitted block[BLOCK_SAMPLES];
    Sample converted[BLOCK_SAMPLES];
    size_t count = 0;
    for (size_t i = 0; i < batch->sample_count; i++) {
        const Sample *sample = &batch->samples[i];
        if (i + PREFETCH_DISTANCE < batch->sample_count)
            projector_prefetch(&a->projector, sample[PREFETCH_DISTANCE].stack);
        if (a->query.makes_wall) {
            converted[count] = as_wall(chunk->profile, *sample);
            sample = &converted[count];
        }
        if (may_wait && is_wait(chunk->profile, sample)) {
            int r = add_wait(a, chunk, sample, window);
            if (r < 0)
                return r;
            continue;
        }
        uint64_t wall_ns = sample->time_ns + batch->wall_offset_ns;
        if (wall_ns < window.since || wall_ns >= window.until)
            continue;
        int r = admit(a, sample, wall_ns, &place, &block[count]);
        count += r > 0;
        if (count == BLOCK_SAMPLES) {
            r = add_admitted(a, block, count);
            count = 0;
        }
        if (r < 0)
            return r;
    }
    return add_admitted(a, block, count);
}

/* A time is spread evenly over its batch, so that each slice, and the window, gets its part. */
static int spread_counter(Result *result, TimedCounter counter, Window span, Window inside) {
    bool is_sliced = !(result->detail & DETAIL_SAMPLES) && result->slice_count <= SPREAD_SLICES_MAX;
    uint64_t value = counter.value;
    int r = 0;
    for (; r >= 0 && window_length_ns(inside); inside.since = counter.wall_ns += result->slice_ns) {
        uint64_t until_ns =
            is_sliced ? MIN(counter.wall_ns + result->slice_ns, inside.until) : inside.until;
        counter.value = share_of(value, span, (Window){inside.since, until_ns});
        r = result_add_counter(result, counter);
        if (!is_sliced)
            break;
    }
    return r;
}

/* Of a batch that is partly in the window, losses count in full: any may have been inside. */
static int add_counters(Aggregator *a, const Chunk *chunk, Window span, Window inside) {
    Result *result = &a->result;
    uint64_t wall_ns = MIN(inside.since, result->window.until - 1);
    if (!(result->detail & DETAIL_SAMPLES))
        wall_ns -= (wall_ns - result->slices_since) % result->slice_ns;
    int r = 0;
    for (size_t i = 0; r >= 0 && i < chunk->batch->counter_count; i++) {
        Counter counter = chunk->batch->counters[i];
        if (counter.kind == COUNTER_THROTTLED_NS &&
            !selector_matches_cgroup(a->query.selector,
                                     profile_string(chunk->profile, counter.subject)))
            continue;
        TimedCounter row = {.wall_ns = wall_ns, .kind = counter.kind, .value = counter.value};
        r = copier_string(&a->projector.copier, counter.subject, &row.subject);
        if (r >= 0)
            r = counter_is_time(counter.kind) && window_length_ns(span)
                    ? spread_counter(result, row, span, inside)
                    : result_add_counter(result, row);
    }
    return r;
}

int aggregator_add(Aggregator *a, const Chunk *chunk) {
    const Profile *profile = chunk->profile;
    const Batch *batch = chunk->batch;
    Window window = window_overlap(chunk->window, a->query.window);
    Window span = batch_window(batch);
    if (!window_length_ns(window))
        return 0;

    int r = projector_bind(&a->projector, &a->query, profile, a->result.profile);
    if (r > 0)
        a->task_cells.count = a->events_seen = 0;
    if (r < 0 || side_array_cover(&a->task_cells, profile->tasks.count, sizeof(TaskCell)) < 0)
        return -ENOMEM;

    r = result_add_origin(&a->result, chunk->origin);
    if (r >= 0)
        r = add_events(a, profile);
    if (r >= 0 && (a->query.detail & DETAIL_LEVELS))
        r = levels_collect(chunk, &a->projector.copier, &a->result.levels);
    if (r >= 0)
        r = result_add_coverage(&a->result, window_overlap(span, window));
    if (r >= 0 &&
        (window_meets(span, window) || (span.since >= window.since && span.since < window.until)))
        r = add_counters(a, chunk, span, window_overlap(span, window));
    return r < 0 ? r : add_samples(a, chunk, window);
}

static int compare_samples(const void *left, const void *right) {
    const Sum *a = left, *b = right;
    if (a->wall_ns != b->wall_ns)
        return a->wall_ns < b->wall_ns ? -1 : 1;
    return memcmp(a, b, sizeof *a);
}

/* Tasks are set up before their stacks are filtered, so some were never given a sample. */
static int total_tasks(Result *r) {
    AUTO(table_done) Table all = r->tasks;
    r->tasks = TABLE_KEYED(Sum, count);
    for (uint32_t i = 0; i < all.count; i++) {
        const Sum *sum = table_row(&all, i);
        EventTotal *total = table_row(&r->totals, sum->event);
        total->count += sum->count;
        for (size_t column = 0; column < PROFILE_VALUES_MAX; column++)
            total->values[column] += sum->values[column];
        /* A snapshot that was merged from many hosts names them only in its tasks. */
        const char *host = profile_task_text(r->profile, sum->task, TASK_HOST);
        uint32_t id;
        if (sum->count && (table_append(&r->tasks, sum) < 0 ||
                           (*host && string_pool_intern(&r->hosts, host, strlen(host), &id) < 0)))
            return -ENOMEM;
    }
    return 0;
}

int aggregator_take_part(Aggregator *a, Result *ret) {
    for (PendingPair *pair = a->pending; pair < a->pending + a->pair_count; pair++)
        for (Pending *way = pair->ways; way < pair->ways + ARRAY_SIZE(pair->ways); way++)
            if (way->print || way->count)
                settle(a, way);
    projector_drop_target(&a->projector);
    AUTO(result_done) Result taken = a->result;
    if (query_start_result(&a->query, &a->result) < 0 || total_tasks(&taken) < 0)
        return -ENOMEM;
    result_sort_coverage(&taken);
    if ((taken.detail & DETAIL_SAMPLES) && taken.sums.count)
        qsort(taken.sums.rows, taken.sums.count, sizeof(Sum), compare_samples);
    *ret = taken;
    taken = (Result){0};
    return 0;
}

int aggregator_take(Aggregator *a, Result *ret) {
    AUTO(result_done) Result taken = {0};
    if (aggregator_take_part(a, &taken) < 0 || result_ensure_event(&taken, a->query.event) < 0)
        return -ENOMEM;
    *ret = taken;
    taken = (Result){0};
    return 0;
}

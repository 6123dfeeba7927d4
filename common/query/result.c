#include "common/query/result.h"

#include "common/base/text.h"
#include "common/profile/waits.h"

int result_init(Result *r) {
    *r = (Result){
        .sums = TABLE_KEYED(Sum, count),
        .passed = TABLE_KEYED(Sum, count),
        .calls = TABLE_KEYED(Sum, count),
        .levels = TABLE_OF(Level),
        .tasks = TABLE_KEYED(Sum, count),
        .totals = TABLE_OF(EventTotal),
        .series = TABLE_KEYED(TimeSeries, weights),
        .ticks = TABLE_OF(Tick),
        .counters = TABLE_KEYED(TimedCounter, value),
        .coverage = TABLE_OF(Window),
    };
    return profile_new(&r->profile);
}

static uint64_t round_slice_ns(uint64_t length_ns, size_t limit) {
    static const uint32_t steps_ms[] = {
        1,      2,      5,       10,      20,      50,      100,      200,      500,      1000,
        2000,   5000,   10000,   15000,   20000,   30000,   60000,    120000,   180000,   300000,
        600000, 900000, 1200000, 1800000, 3600000, 7200000, 10800000, 21600000, 43200000,
    };
    uint64_t least_ns = length_ns / limit + (length_ns % limit > 0);
    for (size_t i = 0; i < ARRAY_SIZE(steps_ms); i++)
        if (steps_ms[i] * NS_PER_MS >= least_ns)
            return steps_ms[i] * NS_PER_MS;
    return (least_ns / NS_PER_DAY + 1) * NS_PER_DAY;
}

void result_set_window(Result *r, Window window, size_t slice_limit) {
    uint64_t length_ns = window_length_ns(window);
    r->window = window;
    r->slices_since = window.since;
    r->slice_ns = round_slice_ns(length_ns, MAX(slice_limit, 1));
    r->slice_count = length_ns ? (length_ns - 1) / r->slice_ns + 1 : 0;
}

void result_set_window_by_minutes(Result *r, Window window, size_t slice_limit) {
    uint64_t lead_ns = window_length_ns(window) ? window.since % NS_PER_MIN : 0;
    Window whole = {window.since - lead_ns, window.until};
    result_set_window(r, whole, slice_limit);
    r->slice_ns = MAX(r->slice_ns, NS_PER_MIN);
    r->slice_count = (window_length_ns(whole) + r->slice_ns - 1) / r->slice_ns;
    r->window = window;
}

int result_init_like(Result *r, const Result *other) {
    int status = result_init(r);
    r->detail = other->detail;
    r->window = other->window;
    r->slice_ns = other->slice_ns;
    r->slices_since = other->slices_since;
    r->slice_count = other->slice_count;
    return status;
}

void result_done(Result *r) {
    for (uint32_t i = 0; i < r->series.count; i++)
        free(((TimeSeries *)table_row(&r->series, i))->weights);
    Table *tables[] = {&r->sums,   &r->passed, &r->calls, &r->levels,   &r->tasks,
                       &r->totals, &r->series, &r->ticks, &r->counters, &r->coverage};
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        table_done(tables[i]);
    string_pool_done(&r->hosts);
    profile_free(r->profile);
    *r = (Result){0};
}

int sums_add(Table *sums, const Sum *sum) {
    uint32_t id;
    int r = table_intern(sums, sum, &id);
    if (r != 0)
        return r < 0 ? r : (int)id;
    sum_add(table_row(sums, id), sum);
    return (int)id;
}

void result_move_ticks(Result *r, uint32_t first, const uint32_t *moved) {
    Tick *ticks = (Tick *)r->ticks.rows;
    for (uint32_t i = first; i < r->ticks.count; i++)
        ticks[i].sum = moved[ticks[i].sum];
}

uint64_t result_covered_ns(const Result *r, Window window) {
    uint64_t ns = 0;
    for (uint32_t i = 0; i < r->coverage.count; i++)
        ns += window_length_ns(window_overlap(*(Window *)table_row(&r->coverage, i), window));
    return ns;
}

uint64_t result_slice_weight(const Result *r, EventId event, size_t index) {
    uint64_t weight = 0;
    for (uint32_t i = 0; i < r->series.count; i++) {
        const TimeSeries *series = table_row(&r->series, i);
        weight += series->event == event ? series->weights[index] : 0;
    }
    return weight;
}

uint64_t result_counter(const Result *r, CounterKind kind) {
    uint64_t value = 0;
    for (uint32_t i = 0; i < r->counters.count; i++) {
        const TimedCounter *counter = table_row(&r->counters, i);
        value += counter->kind == kind ? counter->value : 0;
    }
    return value;
}

uint64_t result_lost_samples(const Result *r) {
    uint64_t lost = 0;
    for (CounterKind kind = 0; kind < COUNTER_KIND_COUNT; kind++)
        lost += counter_is_lost_samples(kind) ? result_counter(r, kind) : 0;
    return lost;
}

uint64_t result_sample_count(const Result *r) {
    uint64_t count = 0;
    for (EventId event = 0; event < r->totals.count; event++)
        count += result_total(r, event)->count;
    return count;
}

bool event_is_cpu_time(const Profile *p, EventId event) {
    const ValueColumn *weight = &profile_event(p, event)->columns[0];
    return weight->unit == UNIT_NANOSECONDS && text_equal(profile_string(p, weight->name), "cpu");
}

bool event_has_waits(const Profile *p, EventId event) {
    const char *name = profile_string(p, profile_event(p, event)->name);
    return profile_event(p, event)->column_count > WAIT_RUNNABLE &&
           (text_equal(name, OFF_CPU_EVENT) || text_equal(name, WALL_EVENT));
}

bool profile_has_waits(const Profile *p) {
    for (EventId event = 0; event < p->events.count; event++)
        if (event_has_waits(p, event))
            return true;
    return false;
}

typedef struct Rewriting {
    const Rewriter *rewriter;
    Copier copier;
    uint32_t *stacks, *tasks; /* the new ID + 1, or 0 */
} Rewriting;

static void rewriting_done(Rewriting *w) {
    copier_done(&w->copier);
    free(w->stacks);
    free(w->tasks);
}

static int rewrite_stack(Rewriting *w, StackId *id) {
    if (!w->rewriter->node)
        return copier_stack(&w->copier, *id, id);
    const Profile *from = w->copier.from;
    StackId missing[PROFILE_DEPTH_MAX], old = *id;
    size_t count = 0;
    for (; old >= STACK_ROOTS && !w->stacks[old]; old = profile_node(from, old)->parent) {
        if (count == PROFILE_DEPTH_MAX)
            return -E2BIG;
        missing[count++] = old;
    }
    *id = old < STACK_ROOTS ? old : w->stacks[old] - 1;
    while (count > 0) {
        old = missing[--count];
        int r = w->rewriter->node(w->rewriter->userdata, &w->copier, *id,
                                  profile_node(from, old)->frame, id);
        if (r < 0)
            return r;
        w->stacks[old] = *id + 1;
    }
    return 0;
}

static int rewrite_task(Rewriting *w, TaskId *id) {
    if (!w->rewriter->task)
        return copier_task(&w->copier, *id, id);
    if (!w->tasks[*id]) {
        TaskId task;
        int r = w->rewriter->task(w->rewriter->userdata, &w->copier, *id, &task);
        if (r < 0)
            return r;
        w->tasks[*id] = task + 1;
    }
    *id = w->tasks[*id] - 1;
    return 0;
}

static int rewrite_text(Rewriting *w, StringId *id) {
    if (!w->rewriter->text || !*id)
        return copier_string(&w->copier, *id, id);
    return w->rewriter->text(w->rewriter->userdata, &w->copier, *id, id);
}

static int rewrite_sums(Rewriting *w, Result *result, Table *sums) {
    bool are_samples = sums == &result->sums && (result->detail & DETAIL_SAMPLES);
    Table rewritten = TABLE_KEYED(Sum, count);
    AUTO_FREE uint32_t *moved = calloc(sums->count + 1, sizeof *moved);
    int r = moved ? 0 : -ENOMEM;
    for (uint32_t i = 0; r >= 0 && i < sums->count; i++) {
        Sum *sum = table_row(sums, i);
        r = rewrite_task(w, &sum->task);
        if (r >= 0)
            r = rewrite_stack(w, &sum->stack);
        if (r >= 0 && !are_samples)
            moved[i] = r = sums_add(&rewritten, sum);
    }
    if (r >= 0 && sums == &result->sums && !are_samples)
        result_move_ticks(result, 0, moved);
    if (!are_samples) {
        table_done(sums);
        *sums = rewritten;
    }
    return r;
}

int result_rewrite(Result *r, const Rewriter *rewriter) {
    AUTO(profile_free_at) Profile *profile = NULL;
    AUTO(rewriting_done) Rewriting w = {
        .rewriter = rewriter,
        .stacks = calloc(r->profile->nodes.count, sizeof *w.stacks),
        .tasks = calloc(r->profile->tasks.count + 1, sizeof *w.tasks),
    };
    if (!w.stacks || !w.tasks || profile_new(&profile) < 0)
        return -ENOMEM;
    copier_bind(&w.copier, r->profile, profile);

    int status = 0;
    for (EventId event = 0, same; status >= 0 && event < r->profile->events.count; event++)
        status = rewriter->event ? rewriter->event(rewriter->userdata, &w.copier, event, &same)
                                 : copier_event(&w.copier, event, &same);
    if (status >= 0)
        status = rewrite_sums(&w, r, &r->sums);
    if (status >= 0)
        status = rewrite_sums(&w, r, &r->passed);
    if (status >= 0)
        status = rewrite_sums(&w, r, &r->calls);
    if (status >= 0)
        status = rewrite_sums(&w, r, &r->tasks);
    for (uint32_t i = 0; status >= 0 && i < r->series.count; i++)
        status = rewrite_text(&w, &((TimeSeries *)table_row(&r->series, i))->unit);
    for (uint32_t i = 0; status >= 0 && i < r->counters.count; i++)
        status = rewrite_text(&w, &((TimedCounter *)table_row(&r->counters, i))->subject);
    if (status < 0)
        return status;
    table_done(&r->levels);
    profile_free(r->profile);
    r->profile = TAKE(profile);
    return 0;
}

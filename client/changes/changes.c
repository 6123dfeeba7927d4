#include "client/changes/changes.h"

#include <math.h>

#include "client/changes/edges.h"
#include "client/changes/restarts.h"
#include "common/base/text.h"

/* Less, at the window's start, says nothing of what is usual. */
#define USUAL_NS_MIN (4 * NS_PER_SEC)
/* Generated code is named from the living process, so it is unknown for so long before an exit. */
#define UNREAD_NS_MAX (2 * NS_PER_SEC)

#define JUST_BEFORE_SLICES 16
#define JUST_BEFORE_SAMPLES 100

typedef struct Search {
    const Report *report;
    Table *findings;
    const Service *service;
    Courses courses;
    Edges edges;
} Search;

/* From one edge to another. */
static Span stretch(const Search *s, size_t first, size_t end) {
    return (Span){s->edges.at[first], s->edges.at[end]};
}

static Window window_of(const Search *s, Span span) {
    const Result *result = s->service->view->result;
    return (Window){result_slice(result, span.since).since,
                    result_slice(result, span.until - 1).until};
}

static bool differs(const Search *s, Span a, Span b) {
    for (uint32_t course = COURSE_ALL; course < s->courses.count; course++)
        if (course_differs(&s->courses, course, a, b))
            return true;
    return false;
}

static int open_case(const Search *s, Span before, Span after, Case *c) {
    const Service *service = s->service;
    const Span spans[] = {[SIDE_AFTER] = after, [SIDE_BEFORE] = before};
    *c = (Case){s->report, TABLE_OF(Clue), {0}};
    AUTO_FREE double *weights = calloc((size_t)service->sum_count * SIDE_COUNT, sizeof *weights);
    if (!weights)
        return -ENOMEM;
    for (const Tick *tick = service->ticks; tick < service->ticks + service->tick_count; tick++)
        for (size_t side = 0; side < SIDE_COUNT; side++)
            if (tick->slice - spans[side].since < span_length(spans[side]))
                weights[(size_t)tick->sum * SIDE_COUNT + side] += tick->weight;
    for (size_t i = 0; i < (size_t)service->sum_count * SIDE_COUNT; i++) {
        Clue clue = {service->view,
                     service_sum(service, i / SIDE_COUNT),
                     i % SIDE_COUNT,
                     {0, llround(weights[i])}};
        if (clue.amount.value && table_append(&c->clues, &clue) < 0)
            return -ENOMEM;
    }
    /* A total that only wavered must not put the blame on the outermost function. */
    uint32_t base =
        course_differs(&s->courses, COURSE_ALL, before, after) ? COURSE_TIME : COURSE_ALL;
    for (size_t side = 0; side < SIDE_COUNT; side++)
        c->scales[side] = 1 / MAX(course_amount(&s->courses, base, spans[side]), 1);
    return 0;
}

static int blame(const Search *s, Span before, Span after, Finding *f) {
    AUTO(case_done) Case c = {0};
    int r = open_case(s, before, after, &c);
    double most = 0;
    for (int direction = 1; r >= 0 && direction >= -1; direction -= 2) {
        Culprit found;
        r = culprit_find(&c, direction, &found);
        double surprise = r > 0 ? culprit_surprise(&c, &found) : 0;
        if (surprise > most) {
            most = surprise;
            f->culprit = found;
            f->task = found.task;
            f->has_culprit = true;
        }
    }
    return r;
}

/* Its end, so that a restart well before a change is not taken for one at that time. */
static Span just_before(const Courses *c, Span usual) {
    Span end = {usual.until - MIN(span_length(usual), JUST_BEFORE_SLICES), usual.until};
    while (end.since > usual.since && course_amount(c, COURSE_ALL, end) < JUST_BEFORE_SAMPLES)
        end.since--;
    return end;
}

/* Makes a finding of the change at an edge, and returns the edge at which it is undone, or `end`.
 */
static int follow(const Search *s, Span usual, size_t edge, size_t end) {
    const Courses *c = &s->courses;
    Finding f = {.measure = view_has_cores(s->service->view) ? MEASURE_CORES : MEASURE_THREADS,
                 .view = s->service->view,
                 .task = service_sum(s->service, 0)->task,
                 .usual = window_of(s, usual)};
    Span first = stretch(s, edge, edge + 1);
    if (blame(s, usual, first, &f) < 0)
        return -ENOMEM;
    uint32_t course = f.has_culprit ? c->of_symbol[f.culprit.symbol] : COURSE_ALL;
    f.before = course_rate(c, course, usual);
    double change = course_rate(c, course, first) - f.before;
    size_t back = edge + 1;
    while (back < end && (course_rate(c, course, stretch(s, back, back + 1)) - f.before) * change >
                             change * change / 2)
        back++;
    f.after = course_rate(c, course, stretch(s, edge, back));
    f.window = window_of(s, stretch(s, edge, back));
    f.lasts = back == s->edges.count - 1;

    /* Waiting less is only the other side of running more. */
    if (f.measure == MEASURE_THREADS && f.after <= f.before)
        return (int)back;
    if (f.has_culprit && window_length_ns(f.window) <= UNREAD_NS_MAX &&
        text_equal(symbol_name(&s->report->symbols, f.culprit.symbol), "[unknown]"))
        return (int)back;

    /* While a service restarts it has no samples, so what follows has to tell. */
    bool is_gone = course_rate(c, COURSE_ALL, first) < course_rate(c, COURSE_ALL, usual) / 2;
    AUTO(case_done) Case around = {0};
    if (open_case(s, just_before(c, usual),
                  is_gone && back < end ? stretch(s, back, back + 1) : first, &around) < 0 ||
        restarts_find(&around, &f.is_restart, &f.new_build) < 0 ||
        table_append(s->findings, &f) < 0)
        return -ENOMEM;
    return (int)back;
}

/* Of the edges between these two. After a burst, what was usual before it still is. */
static int explain(const Search *s, size_t first, size_t end) {
    Span usual = stretch(s, first, first + 1);
    for (size_t edge = first + 1; edge < end;) {
        Span next = stretch(s, edge, edge + 1);
        if (!differs(s, usual, next)) {
            usual = (Span){usual.until == next.since ? usual.since : next.since, next.until};
            edge++;
            continue;
        }
        int back = follow(s, usual, edge, end);
        if (back < 0 || ((size_t)back < end && explain(s, edge, back) < 0))
            return -ENOMEM;
        if ((size_t)back == end)
            usual = next;
        edge = (size_t)back == end ? edge + 1 : (size_t)back;
    }
    return 0;
}

static int search_service(void *userdata, const Service *service) {
    Search *s = userdata;
    s->service = service;
    int r = courses_build(&s->courses, service, s->report->symbols.rows.count);
    if (r > 0 && (r = edges_find(&s->courses, &s->edges)) >= 0) {
        double first_ns =
            course_amount(&s->courses, COURSE_TIME, stretch(s, 0, 1)) * s->courses.sample_ns;
        r = explain(s, s->edges.count > 2 && first_ns < USUAL_NS_MIN, s->edges.count - 1);
    }
    courses_done(&s->courses);
    return r;
}

int changes_find(const Report *report, View v, Findings *ret) {
    *ret = (Findings){TABLE_OF(Finding), .cpu = {0}};
    int r = 0;
    v.column = 0;
    for (v.event = 0; r >= 0 && v.event < v.result->totals.count; v.event++) {
        View *kind = view_has_cores(&v)                            ? &ret->cpu
                     : event_has_waits(v.result->profile, v.event) ? &ret->waits
                                                                   : NULL;
        if (kind && !kind->result && view_total(&v).count) {
            *kind = v;
            r = services_visit(kind, search_service, &(Search){report, &ret->rows});
        }
    }
    if (r >= 0 && report->levels) {
        ret->memory.result = &report->levels->result;
        r = changes_find_growth(report->levels, &ret->memory, &ret->rows);
    }
    changes_rank(&ret->rows);
    return r;
}

/* Circular binary segmentation: find the span that differs most from the rest of its stretch, cut
 * there if the difference is sure, and search the pieces again. */
#include "client/changes/edges.h"

#include <math.h>

/* A chi-square. Noise alone passes it in one of 4e9 tries, and a search makes some millions. */
#define SURE 40.0

/* What matters. */
#define LEAST_RATE 0.01  /* cores */
#define LEAST_LEVEL 0.15 /* of the higher of two totals */
#define LEAST_SHARE 0.05

#define BLOCKS_MIN 24 /* to measure how a course wavers */
#define BLOCKS_MAX 512
#define NORMAL_MEDIAN 0.6745 /* of the absolute value of a standard normal */
#define ROUTINE_REPEATS 4

/* An amount of a course, and what that is measured against. */
typedef struct Part {
    double amount, base, time;
} Part;

static Part part_of(const Courses *c, uint32_t course, Span s) {
    return (Part){course_amount(c, course, s),
                  course_amount(c, course == COURSE_ALL ? COURSE_TIME : COURSE_ALL, s),
                  course_amount(c, COURSE_TIME, s)};
}

static Part part_without(Part whole, Part part) {
    return (Part){MAX(whole.amount - part.amount, 0), whole.base - part.base,
                  whole.time - part.time};
}

static double level_of(Part p) {
    return p.base > 0 ? p.amount / p.base : 0;
}

static bool matters(const Courses *c, uint32_t course, Part a, Part b) {
    Part smaller = a.base < b.base ? a : b;
    double difference = fabs(level_of(a) - level_of(b));
    /* Any small program that starts has a new total, so that must be twice as large. */
    double excess = difference * smaller.base / (course == COURSE_ALL ? 2 : 1);
    double least = course == COURSE_ALL ? LEAST_LEVEL * MAX(level_of(a), level_of(b)) : LEAST_SHARE;
    return difference >= least && excess >= c->least && excess >= LEAST_RATE * smaller.time;
}

/* Pearson's statistic: cheap, but too high where little is expected. */
static double quick_score(Part a, Part whole) {
    double share = whole.base > 0 ? a.base / whole.base : 0, expected = whole.amount * share;
    double variance = expected * (1 - share);
    return variance > 0 ? (a.amount - expected) * (a.amount - expected) / variance : 0;
}

static double deviance(Part p, double level) {
    return p.amount > 0 && p.base > 0 ? 2 * p.amount * log(level_of(p) / level) : 0;
}

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static uint32_t sampled_length(const Courses *c, Span s) {
    uint32_t length = 0;
    for (uint32_t at = s.since; at < s.until; at++)
        length += course_amount(c, COURSE_TIME, (Span){at, at + 1}) > 0;
    return length;
}

/* How many times Poisson's variance the course has from one block to the next. A median of
 * differences, so that the changes themselves do not raise it. */
static double wavering(const Courses *c, uint32_t course, Span within, uint32_t length) {
    length = MAX(MIN(length, sampled_length(c, within) / BLOCKS_MIN), 1);
    uint32_t step = MAX(length, span_length(within) / BLOCKS_MAX + 1);
    double jumps[BLOCKS_MAX];
    size_t count = 0;
    for (uint32_t at = within.since; at + 2 * length <= within.until; at += step) {
        Part a = part_of(c, course, (Span){at, at + length});
        Part b = part_of(c, course, (Span){at + length, at + 2 * length});
        if (a.base >= 1 && b.base >= 1)
            jumps[count++] =
                2 * fabs(sqrt(level_of(a)) - sqrt(level_of(b))) / sqrt(1 / a.base + 1 / b.base);
    }
    qsort(jumps, count, sizeof *jumps, compare_doubles);
    return count ? pow(jumps[(count - 1) / 2] / NORMAL_MEDIAN, 2) : 0;
}

static bool is_sure(const Courses *c, uint32_t course, Part a, Part b, Span within,
                    uint32_t length) {
    double level = (a.amount + b.amount) / (a.base + b.base);
    double score = deviance(a, level) + deviance(b, level);
    double of_sampling = course == COURSE_ALL ? 1 : MAX(1 - level, 0.2);
    return score >= SURE * of_sampling && score >= SURE * wavering(c, course, within, length);
}

bool course_differs(const Courses *c, uint32_t course, Span a, Span b) {
    Part x = part_of(c, course, a), y = part_of(c, course, b);
    return matters(c, course, x, y) &&
           is_sure(c, course, x, y, (Span){MIN(a.since, b.since), MAX(a.until, b.until)},
                   MIN(span_length(a), span_length(b)));
}

/* Whether the window has several other bursts like it, as from a timer or a garbage collector. */
static bool is_routine(const Courses *c, uint32_t course, Span burst, Part rest) {
    double usual = level_of(rest);
    Part part = part_of(c, course, burst);
    double excess = part.amount - usual * part.base;
    uint32_t length = span_length(burst), repeats = 0, run = 0;
    for (uint32_t at = burst.since % length; at + length <= c->slice_count; at += length) {
        Part block = part_of(c, course, (Span){at, at + length});
        /* One that falls across two blocks leaves half in each. */
        if (at != burst.since && (block.amount - usual * block.base) / excess > 1.0 / 3) {
            run++;
        } else {
            repeats += run > 0 && run <= 3;
            run = 0;
        }
    }
    return repeats + (run > 0) >= ROUTINE_REPEATS;
}

typedef struct Candidate {
    uint32_t course;
    Span span;
    double score;
} Candidate;

static void consider(const Courses *c, Span within, Span span, Candidate *best) {
    Part whole = part_of(c, best->course, within), part = part_of(c, best->course, span);
    double score = quick_score(part, whole);
    if (score > best->score && matters(c, best->course, part, part_without(whole, part)))
        *best = (Candidate){best->course, span, score};
}

/* The hot loop: quick_score for all functions at once, without a division. */
static void consider_all(const Courses *c, Span within, Span span, Candidate *best) {
    consider(c, within, span, &best[COURSE_ALL]);
    const float *first = courses_row(c, within.since), *last = courses_row(c, within.until);
    const float *since = courses_row(c, span.since), *until = courses_row(c, span.until);
    float base = until[COURSE_ALL] - since[COURSE_ALL], all = last[COURSE_ALL] - first[COURSE_ALL];
    if (base < c->least)
        return;
    float share = base / all,
          least = (float)MAX(c->least, LEAST_SHARE * MIN(base, all - base)) * MAX(share, 1 - share);
    for (uint32_t course = COURSE_FUNCTIONS; course < c->count; course++)
        if (fabsf(until[course] - since[course] - (last[course] - first[course]) * share) >= least)
            consider(c, within, span, &best[course]);
}

/* The search tries only some spans, so each end is then moved to where it fits best. */
static void sharpen(const Courses *c, Span within, Candidate *best) {
    for (double score = 0; best->score > score;) {
        score = best->score;
        for (uint32_t since = within.since; since < best->span.until; since++)
            consider(c, within, (Span){since, best->span.until}, best);
        for (uint32_t until = within.until; until > best->span.since; until--)
            consider(c, within, (Span){best->span.since, until}, best);
    }
}

/* An edge fits anywhere in a gap equally well, so the span takes in only a gap that ends the
 * search. */
static Span settle_in_gaps(const Courses *c, Span within, Span span) {
    while (span_length(span) > 1 && !sampled_length(c, (Span){span.since, span.since + 1}))
        span.since++;
    while (span_length(span) > 1 && !sampled_length(c, (Span){span.until - 1, span.until}))
        span.until--;
    return (Span){sampled_length(c, (Span){within.since, span.since}) ? span.since : within.since,
                  sampled_length(c, (Span){span.until, within.until}) ? span.until : within.until};
}

static bool holds(const Courses *c, Span within, const Candidate *candidate) {
    uint32_t course = candidate->course;
    Span span = candidate->span;
    if (2 * span_length(span) > span_length(within) && span.since == within.since)
        span = (Span){span.until, within.until};
    else if (2 * span_length(span) > span_length(within) && span.until == within.until)
        span = (Span){within.since, span.since};
    Part part = part_of(c, course, span), rest = part_without(part_of(c, course, within), part);
    uint32_t length = MIN(span_length(span), span_length(within) - span_length(span));
    return is_sure(c, course, part, rest, within, length) && !is_routine(c, course, span, rest);
}

static int compare_candidates(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    return a->score != b->score ? compare_doubles(&b->score, &a->score)
                                : (int)a->course - (int)b->course;
}

/* `best` has room for each course. */
static bool find_break(const Courses *c, Span within, Candidate *best, Span *ret) {
    for (uint32_t course = 0; course < c->count; course++)
        best[course] = (Candidate){course, {0, 0}, SURE / 4};
    for (uint32_t length = 2; length < span_length(within); length *= 2)
        for (uint32_t at = within.since; at + length / 2 < within.until; at += length / 2)
            consider_all(c, within, (Span){at, MIN(at + length, within.until)}, best);
    qsort(best, c->count, sizeof *best, compare_candidates);
    for (Candidate *next = best; next < best + c->count && span_length(next->span); next++) {
        sharpen(c, within, next);
        *ret = next->span = settle_in_gaps(c, within, next->span);
        if (holds(c, within, next))
            return true;
    }
    return false;
}

static void add_edge(Edges *edges, uint32_t edge) {
    size_t i = 0;
    while (edges->at[i] < edge)
        i++;
    if (edges->at[i] == edge)
        return;
    memmove(&edges->at[i + 1], &edges->at[i], (edges->count++ - i) * sizeof edge);
    edges->at[i] = edge;
}

int edges_find(const Courses *c, Edges *ret) {
    AUTO_FREE Candidate *best = calloc(c->count, sizeof *best);
    if (!best)
        return -ENOMEM;
    *ret = (Edges){{0, c->slice_count}, 2};
    Span queue[3 * EDGES_MAX] = {{0, c->slice_count}}, found;
    for (size_t next = 0, count = 1; next < count && ret->count + 2 <= EDGES_MAX; next++) {
        Span within = queue[next];
        if (!find_break(c, within, best, &found))
            continue;
        add_edge(ret, found.since);
        add_edge(ret, found.until);
        queue[count++] = (Span){within.since, found.since};
        queue[count++] = found;
        queue[count++] = (Span){found.until, within.until};
    }
    return 0;
}

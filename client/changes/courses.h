/* How a service's weight ran over the window: in all, and below each function that has enough of it
 * to matter. Amounts are in samples, so that their noise is known. */
#pragma once

#include "client/changes/services.h"

/* Slices of the timeline, from `since` up to but without `until`. */
typedef struct Span {
    uint32_t since, until;
} Span;

static inline uint32_t span_length(Span s) {
    return s.until - s.since;
}

enum {
    COURSE_TIME, /* in which sampling ran, so that the next over this is in cores */
    COURSE_ALL,
    COURSE_FUNCTIONS, /* those that are on the very same stacks share one */
};

typedef struct Courses {
    uint32_t count, slice_count;
    float *sums;         /* a row for each edge of a slice, with all that came before it */
    uint32_t *of_symbol; /* COURSE_ALL for one that has no course of its own */
    double sample_ns;    /* what one sample stands for */
    double least;        /* no smaller amount makes a change */
} Courses;

/* Returns 0 if the service has too little for any change, else 1. */
int courses_build(Courses *c, const Service *s, size_t symbol_count);
void courses_done(Courses *c);

static inline const float *courses_row(const Courses *c, uint32_t edge) {
    return c->sums + (size_t)edge * c->count;
}

static inline double course_amount(const Courses *c, uint32_t course, Span s) {
    return courses_row(c, s.until)[course] - courses_row(c, s.since)[course];
}

/* In cores, or for waits in threads. */
static inline double course_rate(const Courses *c, uint32_t course, Span s) {
    return course_amount(c, course, s) / MAX(course_amount(c, COURSE_TIME, s), 1e-9);
}

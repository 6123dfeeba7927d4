/* Where a service's courses break. The whole is judged by its rate, and each function by its share
 * of the whole, so a change shows whether or not the total moves. */
#pragma once

#include "client/changes/courses.h"

#define EDGES_MAX 64

/* In order. The first and the last are the window's. */
typedef struct Edges {
    uint32_t at[EDGES_MAX];
    size_t count;
} Edges;

int edges_find(const Courses *c, Edges *ret);

/* Whether the course differs between the spans by enough to matter, and by more than it wavers. */
bool course_differs(const Courses *c, uint32_t course, Span a, Span b);

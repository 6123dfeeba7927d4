/* Translates a segment's stacks and tasks into a result's profile, keeping only what a query asks
 * for. Works when zeroed. */
#pragma once

#include "common/query/aggregate.h"

/* An array by ID that starts out as zeros and follows a growing table. */
typedef struct IdArray {
    void *items;
    size_t size, capacity; /* in bytes */
} IdArray;

int id_array_fit(IdArray *a, size_t count, size_t item_size);

typedef struct Projector {
    const Query *query;
    Copier copier;
    IdArray functions, frames, nodes;
} Projector;

void projector_done(Projector *p);

/* Call before each chunk. Returns 1 if earlier IDs have lost their meaning. */
int projector_bind(Projector *p, const Query *query, const Profile *from, Profile *to);

/* Returns 0 if the query's filter drops the stack, else 1. */
int projector_stack(Projector *p, StackId stack, StackId *ret);

int projector_task(Projector *p, TaskId task, unsigned detail, TaskId *ret);

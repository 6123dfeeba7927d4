/* Adding to a result: what the aggregator and the merging of results share. */
#pragma once

#include "common/query/result.h"

/* Adds `part`, which answers the same query for other chunks. It may have finer slices, if each
 * lies within one of the result's. Of those that lie outside, it adds only the sums. */
int result_merge(Result *r, const Result *part);

/* The same, and faster for many parts with much the same stacks. `known` starts zeroed, and stays
 * with the result. */
struct Projector;
int result_merge_again(Result *r, const Result *part, struct Projector *known);

int result_add_origin(Result *r, const Origin *origin);
int result_add_counter(Result *r, TimedCounter counter);

/* In any order, if result_sort_coverage follows. */
int result_add_coverage(Result *r, Window span);
void result_sort_coverage(Result *r);

/* Copies the event, and gives it a total. */
int result_add_event(Result *r, Copier *copier, EventId event, EventId *ret);

/* Gives the weights of a series, which never move. */
int result_find_series(Result *r, EventId event, StringId unit, uint64_t **ret);

/* Copies so much of the task as the detail keeps. */
int copy_task_detail(Copier *copier, TaskId task, unsigned detail, TaskId *ret);

/* Past so many tasks, as after a fork storm, further ones are listed without their IDs. A merge
 * still keeps those of the busy processes. */
#define RESULT_TASKS_FULL 100000

static inline unsigned result_task_detail(const Result *r) {
    return r->tasks.count < RESULT_TASKS_FULL ? DETAIL_TASKS
                                              : DETAIL_TASKS & ~(DETAIL_PID | DETAIL_THREAD);
}

/* So that there is always an event to look at. `name` may be NULL. */
int result_ensure_event(Result *r, const char *name);

/* Which series each sum goes to. Pyroscope makes one of each set of labels, a sample's included,
 * and has a limit on them for a whole tenant. So a host has only so many slots for series, which
 * the cursor remembers, and what finds none goes with fewer labels. */
#pragma once

#include "common/query/result.h"
#include "fleet/sink.h"

#define SERIES_TEXT_COUNT 5

/* The texts of a task that label a whole profile. */
extern const TaskText series_texts[SERIES_TEXT_COUNT];

typedef struct Series {
    EventId event;
    StringId service;
    StringId texts[SERIES_TEXT_COUNT];
} Series;

/* Sorts the sums by their row in `all`, a table of Series, which it puts in their `cpu`. Their
 * tasks keep at most the process's name, and their stacks fit the server's limit. */
int series_assign(const Sink *sink, Result *result, Table *all);

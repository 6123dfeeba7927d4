/* What `top` shows, apart from any screen: a path of choices from units to processes to functions
 * to their callers, and the rows at its end. Works when zeroed. */
#pragma once

#include "client/report/tally.h"

#define DRILL_DEPTH_MAX 128

typedef enum DrillLevel {
    LEVEL_UNITS,
    LEVEL_PROCESSES,
    LEVEL_FUNCTIONS,
    LEVEL_CALLERS, /* and each further choice goes one caller up */
} DrillLevel;

/* A row, in terms that outlast the profile that it was chosen in. */
typedef struct Choice {
    bool is_all;
    char *name;
    char *detail; /* a process's PID; a function's object */
} Choice;

typedef struct Drill {
    Choice path[DRILL_DEPTH_MAX];
    size_t depth;
    Result narrowed; /* only its sums are its own */
    Report report;
    Tally tally;
    Amount all, chosen; /* of the whole result, and of what the path leaves */
} Drill;

void drill_done(Drill *d);

static inline DrillLevel drill_level(const Drill *d) {
    return MIN(d->depth, LEVEL_CALLERS);
}

/* Works out the rows. The result must last until the next call. */
int drill_update(Drill *d, const Options *o, const Result *result);

/* The first row of units and of processes stands for all of them. */
size_t drill_row_count(const Drill *d);

/* NULL for the row that stands for all. */
const TallyRow *drill_row(const Drill *d, size_t index);

int drill_describe_row(const Drill *d, size_t index, Choice *ret);
void choice_done(Choice *c);

/* The row that a choice names, or SIZE_MAX. */
size_t drill_find_row(const Drill *d, const Choice *choice);

/* These change the path, so drill_update must follow. Entering gives 0 if the row leads nowhere.
 * Leaving needs a path, and replaces *ret with its last choice. */
int drill_enter(Drill *d, size_t index);
void drill_leave(Drill *d, Choice *ret);

/* Flat tables: the samples of a view, summed by any of the keys of --sort. */
#pragma once

#include "client/cli/sort_keys.h"
#include "client/report/report.h"

typedef struct TallyRow {
    uint32_t group; /* what the task and the CPU give */
    uint32_t item;  /* what a frame gives */
    Amount self[SIDE_COUNT];
    Amount total[SIDE_COUNT];            /* a sample counts once, however often it has the row */
    uint64_t values[PROFILE_VALUES_MAX]; /* self, in all the event's columns */
    double rank;
    const Sum *last_sum;
} TallyRow;

typedef struct Tally {
    SortKeys keys;
    Report *report;
    StringPool groups; /* the escaped cells, each ended by a newline */
    Table items;
    Table rows; /* of TallyRow, the largest self first */
} Tally;

/* Of the report's views, by keys that sort_keys_parse accepts. */
int tally_build(Tally *t, Report *report, const Words *keys);
int tally_build_by(Tally *t, Report *report, const char *keys);

/* By --sort, or else by function. In a diff the clear changes come first, the largest on top. */
int tally_build_as_asked(Tally *t, Report *report);
void tally_done(Tally *t);

static inline TallyRow *tally_row(const Tally *t, uint32_t index) {
    return table_row(&t->rows, index);
}

/* Replaces the buffer's contents with a row's value for a key, not escaped; "" if it has none. */
const char *tally_cell(const Tally *t, const TallyRow *row, size_t key, Buffer *out);

/* UINT32_MAX if no key is the function, or the row is that of the empty stack. */
SymbolId tally_symbol(const Tally *t, const TallyRow *row);

/* Orders the rows by `rank`, the highest first, and else by self. */
void tally_sort(Tally *t, double (*rank)(const Tally *t, const TallyRow *row));

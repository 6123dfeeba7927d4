/* Flat tables: the samples of a view, summed by any of the keys of --sort. */
#pragma once

#include "client/report/report.h"

#define SORT_KEYS_MAX 8

typedef enum SortKind {
    SORT_TEXT, /* one of a task's texts */
    SORT_PID,
    SORT_TID,
    SORT_LABEL,
    SORT_CPU,
    SORT_OBJECT, /* from here on they belong to a frame */
    SORT_FUNCTION,
    SORT_LINE,
} SortKind;

typedef struct SortKey {
    SortKind kind;
    TaskText text;
    unsigned detail;
    char name[64]; /* of its column; for SORT_LABEL, the label's key */
} SortKey;

typedef struct SortKeys {
    SortKey items[2 * SORT_KEYS_MAX];
    size_t count;
} SortKeys;

/* Each word is a list with commas. "process" gives a PID and a name, "thread" a TID and a name,
 * and "function" its object too. Logs what is wrong. */
int sort_keys_parse(const Words *words, SortKeys *ret);
unsigned sort_keys_detail(const SortKeys *keys);
bool sort_keys_have(const SortKeys *keys, SortKind kind);

static inline bool sort_key_is_number(const SortKey *key) {
    return key->kind == SORT_PID || key->kind == SORT_TID || key->kind == SORT_CPU;
}

/* Whether rows have a total apart from their self. */
bool sort_keys_have_frames(const SortKeys *keys);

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

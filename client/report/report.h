/* What a format prints. */
#pragma once

#include "client/cli/options.h"
#include "common/query/result.h"
#include "common/symbols/symbols.h"

/* A result, seen through one value column of one event. Formats that can show several events and
 * columns take these two as the default. */
typedef struct View {
    const Result *result;
    const Selector *selector;
    SymbolId *symbols; /* by FunctionId */
    EventId event;
    unsigned column;
} View;

enum {
    SIDE_AFTER, /* the only one, except in a diff */
    SIDE_BEFORE,
    SIDE_COUNT,
};

typedef struct Report {
    const Options *options;
    Symbols symbols;
    View views[SIDE_COUNT];
    bool is_diff;
    const char *why_empty; /* a sentence, if there are no samples; else NULL */

    const struct Levels *levels; /* for FORMAT_SURVEYS, where the options allow them; else NULL */

    /* For FORMAT_IN_PIECES. Each piece has a profile of its own, and may have no samples. */
    bool is_last;
    void *state; /* the format's, from piece to piece */
    void (*free_state)(void *state);
} Report;

static inline size_t report_side_count(const Report *report) {
    return report->is_diff ? SIDE_COUNT : 1;
}

/* So many samples, and their sum in a view's column. */
typedef struct Amount {
    uint64_t count, value;
} Amount;

static inline void amount_add(Amount *to, Amount more) {
    to->count += more.count;
    to->value += more.value;
}

static inline Amount view_amount(const View *v, const Sum *sum) {
    return (Amount){sum->count, sum->values[v->column]};
}

static inline SymbolId view_symbol(const View *v, FrameId frame) {
    return v->symbols[profile_frame(v->result->profile, frame)->function];
}

Amount view_total(const View *v);
ValueUnit view_unit(const View *v);
const char *view_event_name(const View *v);
const char *view_column_name(const View *v);

/* Whether its values are CPU time. */
bool view_has_cores(const View *v);

/* The value for each second in which sampling ran; for a time, seconds a second, such as cores. */
double view_rate(const View *v, uint64_t value);

/* The samples that it counts as. Where the rate of CPU samples varied, as at the highest rate. */
uint64_t view_scaled_count(const View *v, Amount amount);

/* How something changed in a diff: as a view_rate, or with --shares as a share of its side. */
typedef struct Change {
    double before, after;
    bool is_noise; /* sampling alone could well have made the difference */
} Change;

/* What turns a side's value into the measure of a Change. */
double report_scale(const Report *report, size_t side);

/* Takes an amount for each side. */
Change report_change(const Report *report, const Amount *amounts);

/* The sections of the text report. Each starts with an empty line, if it prints anything. */
#pragma once

#include "client/cli/grid.h"
#include "client/report/tally.h"

/* --rows, or the table's default. */
static inline uint32_t text_row_limit(const Report *report, uint32_t usual) {
    return report->options->rows ? report->options->rows : usual;
}

/* The value below which --min-percent, or the section's default, hides a row. */
static inline double text_least_value(const Report *report, double usual_percent) {
    double percent =
        report->options->min_percent < 0 ? usual_percent : report->options->min_percent;
    return percent / 100 * (double)view_total(&report->views[SIDE_AFTER]).value;
}

/* A value as the view's tables show it: cores for CPU time, and else in its unit. */
const char *text_value_title(const View *v);
ShortText text_value(const View *v, uint64_t value);

static inline void text_heading(const Look *look, const char *title) {
    fprintf(look->out, "\n%s%s%s\n", look->bold, title, look->plain);
}

/* A tally's keys, as the last columns of a table. */
void text_key_columns(Grid *grid, const Tally *t);
void text_key_cells(Grid *grid, const Look *look, const Tally *t, const TallyRow *row);

/* The window, the hosts and the selection, with no empty line before them. */
void text_scope(const Look *look, const Report *report, const View *v, const char *title);

/* Gaps and losses, if there were any. */
void text_losses(const Look *look, const Result *result);

/* A side's measure in a diff, and the signed difference between the two. */
ShortText text_measure(const Report *report, double measure);
ShortText text_difference(const Report *report, Change change);

int text_timeline(const Look *look, const Report *report);
int text_processes(const Look *look, const Report *report);
int text_functions(const Look *look, Report *report);
int text_language_functions(const Look *look, const Report *report);
int text_call_sites(const Look *look, const Report *report);
int text_waits(const Look *look, const Report *report);
int text_sorted(const Look *look, Report *report);
int text_stacks(const Look *look, const Report *report);
int text_tree(const Look *look, Report *report);
int text_cuts(const Look *look, const Report *report);
int text_diff(const Look *look, Report *report);

/* Whether it is of an off-CPU or a wall-clock capture. */
bool view_has_waits(const View *v);

/* Whether its waits are history's estimates. Then text_looks takes the place of the sections. */
bool report_has_looks(const Report *report);
int text_looks(const Look *look, Report *report);

bool is_c_library(const char *object);

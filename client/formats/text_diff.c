/* What grew and what shrank between two sides. */
#include <math.h>

#include "client/formats/text.h"
#include "client/report/culprit.h"

#define CHANGES_SHOWN 15
#define NOISE_SHOWN 5

typedef enum Direction {
    GREW,
    SHRANK,
    NOISE,
} Direction;

static const char *measure_name(const Report *report) {
    const View *v = &report->views[SIDE_AFTER];
    if (report->options->shares)
        return "share of each side";
    return view_has_cores(v) ? "cores" : view_has_waits(v) ? "threads" : "per second";
}

ShortText text_measure(const Report *report, double measure) {
    ValueUnit unit = view_unit(&report->views[SIDE_AFTER]);
    ShortText out;
    if (report->options->shares)
        snprintf(out.text, sizeof out.text, "%.1f%%", 100 * measure);
    else if (unit == UNIT_NANOSECONDS || measure < 10)
        snprintf(out.text, sizeof out.text, "%.*f", measure > 0 && measure < 0.001 ? 4 : 3,
                 measure);
    else
        out = format_value(llround(MIN(measure, 9e18)), unit);
    return out;
}

ShortText text_difference(const Report *report, Change change) {
    ShortText out;
    snprintf(out.text, sizeof out.text, "%c%.30s", change.after < change.before ? '-' : '+',
             text_measure(report, fabs(change.after - change.before)).text);
    return out;
}

static ShortText format_factor(Change change) {
    ShortText out = {"gone"};
    if (change.before <= 0)
        return (ShortText){"new"};
    double factor = change.after / change.before;
    if (factor > 0)
        snprintf(out.text, sizeof out.text, factor < 2 ? "%+.0f%%" : "×%.1f",
                 factor < 2 ? 100 * (factor - 1) : factor);
    return out;
}

static Direction direction_of(Change change) {
    return change.is_noise ? NOISE : change.after > change.before ? GREW : SHRANK;
}

static int print_changes(const Look *look, const Tally *t, Direction direction) {
    static const char *const titles[] = {"Grew", "Shrank", "Within sampling noise"};
    static const char *const columns[] = {"change", "", "before", "after", "with callees"};
    const char *styles[] = {look->red, look->green, look->dim};
    const Report *report = t->report;
    AUTO(grid_done) Grid grid = {0};
    for (size_t i = 0; i < ARRAY_SIZE(columns); i++)
        grid_column(&grid, columns[i], ALIGN_RIGHT);
    text_key_columns(&grid, t);

    Amount totals[] = {view_total(&report->views[0]), view_total(&report->views[1])};
    Change all = report_change(report, totals);
    double least = MAX(report->options->min_percent, 0) / 100 * MAX(all.before, all.after);
    uint32_t shown = 0,
             limit = text_row_limit(report, direction == NOISE ? NOISE_SHOWN : CHANGES_SHOWN);
    for (uint32_t i = 0; i < t->rows.count && shown < limit; i++) {
        const TallyRow *row = tally_row(t, i);
        Change self = report_change(report, row->self), total = report_change(report, row->total);
        if (direction_of(self) != direction || MAX(self.before, self.after) <= least)
            continue;
        grid_cell(&grid, text_difference(report, self).text);
        grid_style(&grid, styles[direction]);
        grid_cell(&grid, direction == NOISE ? "noise" : format_factor(self).text);
        grid_style(&grid, styles[direction]);
        grid_cell(&grid, text_measure(report, self.before).text);
        grid_cell(&grid, text_measure(report, self.after).text);
        if (sort_keys_have_frames(&t->keys))
            grid_cellf(&grid, "%s%s", total.is_noise ? "~" : "",
                       text_difference(report, total).text);
        else
            grid_cell(&grid, "");
        text_key_cells(&grid, look, t, row);
        shown++;
    }
    if (shown)
        fprintf(look->out, "\n%s%s%s (%s)\n", look->bold, titles[direction], look->plain,
                measure_name(report));
    return grid_print(&grid, look);
}

static void print_overall(const Look *look, const Report *report) {
    Options rates = *report->options;
    rates.shares = false;
    Report whole = *report;
    whole.options = &rates;
    const View *after = &report->views[SIDE_AFTER], *before = &report->views[SIDE_BEFORE];
    Change change = report_change(&whole, (Amount[]){view_total(after), view_total(before)});
    fprintf(look->out, "%s%-9s%s %s to %s %s: %s (%s), from %s and %s samples of ", look->bold,
            "In all", look->plain, text_measure(&whole, change.before).text,
            text_measure(&whole, change.after).text, measure_name(&whole),
            text_difference(&whole, change).text,
            change.is_noise ? "noise" : format_factor(change).text,
            format_count(view_total(before).count).text,
            format_count(view_total(after).count).text);
    print_name(look->out, view_event_name(after), 0);
    fputc('\n', look->out);
}

/* Returns how many there are. */
static int print_culprits(const Look *look, const Report *report) {
    Culprit culprits[DIFF_CULPRITS_MAX];
    int count = culprits_of_diff(report, culprits);
    if (count <= 0)
        return count;
    AUTO(grid_done) Grid grid = {0};
    static const char *const columns[] = {"change", "", "before", "after", "process", "culprit"};
    for (size_t i = 0; i < ARRAY_SIZE(columns); i++)
        grid_column(&grid, columns[i], i < 4 ? ALIGN_RIGHT : ALIGN_LEFT);
    AUTO(buffer_done) Buffer name = {0};
    for (const Culprit *c = culprits; c < culprits + count; c++) {
        Change change = report_change(report, c->amounts);
        grid_cell(&grid, text_difference(report, change).text);
        grid_style(&grid, change.after > change.before ? look->red : look->green);
        grid_cell(&grid, format_factor(change).text);
        grid_cell(&grid, text_measure(report, change.before).text);
        grid_cell(&grid, text_measure(report, change.after).text);
        grid_cell(&grid, task_process_name(c->view->result->profile, c->task));
        buffer_clear(&name);
        culprit_describe(report, c, &name);
        if (c->below != c->symbol)
            buffer_printf(&name, ", mostly in %s", symbol_name(&report->symbols, c->below));
        grid_cell(&grid, buffer_string(&name));
    }
    fprintf(look->out, "\n%sCulprits%s, with all that they call (%s)\n", look->bold, look->plain,
            measure_name(report));
    return grid_print(&grid, look) < 0 ? -ENOMEM : count;
}

int text_diff(const Look *look, Report *report) {
    text_scope(look, report, &report->views[SIDE_BEFORE], "Before");
    text_losses(look, report->views[SIDE_BEFORE].result);
    text_scope(look, report, &report->views[SIDE_AFTER], "After");
    text_losses(look, report->views[SIDE_AFTER].result);
    print_overall(look, report);
    if (report->why_empty) {
        print_name(look->out, report->why_empty, 0);
        fputc('\n', look->out);
    }
    int r = report->options->sort.count || report->why_empty ? 0 : print_culprits(look, report);
    if (r < 0 || report->options->tree)
        return r < 0 ? r : text_tree(look, report);
    bool has_culprits = r > 0;
    AUTO(tally_done) Tally tally = {0};
    r = tally_build_as_asked(&tally, report);
    if (r >= 0 && tally.rows.count && report_change(report, tally_row(&tally, 0)->self).is_noise)
        fprintf(look->out, "\nNothing changed by more than sampling noise.%s\n",
                has_culprits ? " That leaves out callees, which the culprits include." : "");
    for (Direction direction = GREW; r >= 0 && direction <= NOISE; direction++)
        r = print_changes(look, &tally, direction);
    return r;
}

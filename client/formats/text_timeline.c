/* A small chart of the whole, and under it a line for each of the busiest units, for steal time
 * and for throttled cgroups. */
#include <math.h>

#include "client/formats/text.h"

#define COLUMNS_MAX 64
#define CHART_HEIGHT 3
#define UNITS_SHOWN 5
#define THROTTLED_SHOWN 3
#define VALUE_WIDTH 8
#define SHARE_WIDTH 10 /* with the spaces around it */
#define NAME_ROOM 22
#define SAMPLES_PER_COLUMN 20 /* of one busy core; with fewer, rounding shows as ripples */

typedef struct Chart {
    const Look *look;
    View view;
    int value_width;
    size_t slices_per_column, column_count;
    uint64_t covered_ns[COLUMNS_MAX];
} Chart;

typedef struct Series {
    uint64_t values[COLUMNS_MAX];
    uint64_t total;
    StringId name;
} Series;

/* A short last column would be noisy, so it joins the one before. */
static size_t column_of(const Chart *c, size_t slice) {
    return MIN(slice / c->slices_per_column, c->column_count - 1);
}

static int gutter(const Chart *c) {
    return c->value_width + SHARE_WIDTH;
}

static void lay_out(Chart *c) {
    c->value_width =
        MAX(strlen(text_value(&c->view, view_total(&c->view).value).text) + 2, VALUE_WIDTH);
    const Result *result = c->view.result;
    size_t room = c->look->width ? MAX(c->look->width, 70) - gutter(c) - NAME_ROOM : COLUMNS_MAX;
    room = MIN(room, COLUMNS_MAX);
    c->slices_per_column = MAX((result->slice_count + room - 1) / room, 1);
    uint64_t period_ns = result_total(result, c->view.event)->most_weight;
    if (view_has_cores(&c->view) && period_ns < NS_PER_SEC * 2)
        c->slices_per_column = MAX(
            c->slices_per_column, (period_ns * SAMPLES_PER_COLUMN * 9 / 10) / result->slice_ns + 1);
    uint64_t column_ns = c->slices_per_column * result->slice_ns;
    c->column_count = (window_length_ns(result->window) + column_ns / 2) / column_ns;
    c->column_count = MAX(MIN(c->column_count, room), 1);
    for (size_t i = 0; i < result->slice_count; i++)
        c->covered_ns[column_of(c, i)] += result_covered_ns(result, result_slice(result, i));
}

static void add(const Chart *c, Series *series, size_t slice, uint64_t value) {
    series->values[column_of(c, slice)] += value;
    series->total += value;
}

static double rate_at(const Chart *c, const Series *series, size_t column) {
    return c->covered_ns[column] ? (double)series->values[column] / (double)c->covered_ns[column]
                                 : 0;
}

static double peak_of(const Chart *c, const Series *series) {
    double peak = 0;
    for (size_t i = 0; i < c->column_count; i++)
        peak = MAX(peak, rate_at(c, series, i));
    return peak;
}

/* Row 0 is the lowest. */
static void print_bars(const Chart *c, const Series *series, double top, int row, int height) {
    static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    for (size_t i = 0; i < c->column_count; i++) {
        double rate = rate_at(c, series, i);
        long eighths = rate > 0 ? MAX(lround(rate / top * 8 * height), 1) : 0;
        bool is_gap = !c->covered_ns[i] && row == 0;
        fputs(is_gap ? "·" : blocks[MIN(MAX(eighths - 8L * row, 0), 8)], c->look->out);
    }
}

static void print_name_after(const Chart *c, const char *name) {
    unsigned used = gutter(c) + c->column_count + 2, width = c->look->width;
    fputs("  ", c->look->out);
    print_name(c->look->out, name, width ? MAX(width, used + 8) - used : 0);
    fputc('\n', c->look->out);
}

static void print_axis(const Chart *c) {
    Window window = c->view.result->window;
    const char *format = window_length_ns(window) >= NS_PER_DAY / 2 ? "%a %H:%M" : "%T";
    ShortText first = format_time_as(window.since, format),
              last = format_time_as(window.until, format);
    int room = (int)c->column_count - (int)strlen(first.text);
    const char *title = view_has_cores(&c->view) ? "CORES" : "TOTAL";
    fprintf(c->look->out, "\n%s%*s  %6s%s  %s%s%*s  a column is %s%s\n", c->look->bold,
            c->value_width, title, "SHARE", c->look->plain, c->look->dim, first.text, MAX(room, 0),
            room > (int)strlen(last.text) ? last.text : "",
            format_duration(c->slices_per_column * c->view.result->slice_ns).text, c->look->plain);
}

static void print_gutter(const Chart *c, uint64_t value) {
    fprintf(c->look->out, "%*s  %6s  ", c->value_width, text_value(&c->view, value).text,
            format_share(value, view_total(&c->view).value).text);
}

static void print_whole(const Chart *c, const Series *whole) {
    double peak = peak_of(c, whole);
    ShortText top = view_unit(&c->view) == UNIT_NANOSECONDS
                        ? format_cores(peak)
                        : format_value(llround(MIN(peak * NS_PER_SEC, 9e18)), view_unit(&c->view));
    for (int row = CHART_HEIGHT - 1; row >= 0; row--) {
        if (row == 0)
            print_gutter(c, whole->total);
        else
            fprintf(c->look->out, "%*s", gutter(c), "");
        print_bars(c, whole, peak, row, CHART_HEIGHT);
        if (row == CHART_HEIGHT - 1)
            fprintf(c->look->out, "  %speak %s%s%s", c->look->dim, top.text,
                    view_unit(&c->view) == UNIT_NANOSECONDS ? "" : " a second", c->look->plain);
        fputs(row == 0 ? "  all\n" : "\n", c->look->out);
    }
}

static int compare_series(const void *left, const void *right) {
    const Series *a = left, *b = right;
    return a->total != b->total ? (a->total > b->total ? -1 : 1) : (int)(a->name - b->name);
}

static void print_units(const Chart *c, Series *units, size_t count, size_t limit) {
    qsort(units, count, sizeof *units, compare_series);
    double top = 0;
    for (size_t i = 0; i < MIN(count, limit); i++)
        top = MAX(top, peak_of(c, &units[i]));
    for (size_t i = 0; i < MIN(count, limit) && (count > 1 || units[i].name); i++) {
        print_gutter(c, units[i].total);
        print_bars(c, &units[i], top, 0, 1);
        print_name_after(c, units[i].name ? profile_string(c->view.result->profile, units[i].name)
                                          : "(no unit)");
    }
}

static int print_held_back(const Chart *c, CounterKind kind, size_t limit) {
    const Result *result = c->view.result;
    Table subjects = TABLE_OF(StringId);
    AUTO(buffer_done) Buffer all = {0}, name = {0};
    for (uint32_t i = 0, id; i < result->counters.count && !all.failed; i++) {
        const TimedCounter *counter = table_row(&result->counters, i);
        if (counter->kind != kind)
            continue;
        int r = table_intern(&subjects, &counter->subject, &id);
        if (r > 0)
            buffer_append(&all, &(Series){.name = counter->subject}, sizeof(Series));
        all.failed |= r < 0;
        if (!all.failed && all.data)
            add(c, (Series *)all.data + id,
                (counter->wall_ns - result->slices_since) / result->slice_ns, counter->value);
    }
    table_done(&subjects);
    if (all.failed || !all.data)
        return all.failed ? -ENOMEM : 0;

    Series *series = (Series *)all.data;
    size_t count = all.size / sizeof *series;
    qsort(series, count, sizeof *series, compare_series);
    for (size_t i = 0; i < MIN(count, limit) && series[i].total; i++) {
        buffer_clear(&name);
        buffer_printf(&name, kind == COUNTER_STEAL_NS ? "%s steal time%s" : "%s throttled: %s",
                      format_duration(series[i].total).text,
                      profile_string(result->profile, series[i].name));
        fprintf(c->look->out, "%*s  %6s  %s", c->value_width,
                format_cores(view_rate(&c->view, series[i].total)).text, "", c->look->red);
        print_bars(c, &series[i], MAX(peak_of(c, &series[i]), 0.25), 0, 1);
        fputs(c->look->plain, c->look->out);
        print_name_after(c, buffer_string(&name));
    }
    return 0;
}

int text_timeline(const Look *look, const Report *report) {
    Chart c = {.look = look, .view = report->views[SIDE_AFTER]};
    const Result *result = c.view.result;
    c.view.column = 0; /* series hold weights */
    lay_out(&c);

    AUTO_FREE Series *units = calloc(result->series.count + 1, sizeof *units);
    if (!units)
        return -ENOMEM;
    Series whole = {0};
    size_t count = 0;
    for (uint32_t i = 0; i < result->series.count; i++) {
        const TimeSeries *series = table_row(&result->series, i);
        units[count].name = series->unit;
        for (size_t slice = 0; series->event == c.view.event && slice < result->slice_count;
             slice++) {
            add(&c, &units[count], slice, series->weights[slice]);
            add(&c, &whole, slice, series->weights[slice]);
        }
        count += units[count].total > 0;
    }
    print_axis(&c);
    print_whole(&c, &whole);
    print_units(&c, units, count, text_row_limit(report, UNITS_SHOWN));
    int r = view_has_cores(&c.view) ? print_held_back(&c, COUNTER_STEAL_NS, 1) : 0;
    if (r >= 0 && view_has_cores(&c.view))
        r = print_held_back(&c, COUNTER_THROTTLED_NS, THROTTLED_SHOWN);
    return r;
}

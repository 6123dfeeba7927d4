/* One page: the viewer of client/viewer/, and the data that its data.js reads. Names are JSON; the
 * tree and the samples are varints, gzipped and in base64. */

#include "client/formats/caption.h"
#include "client/formats/formats.h"
#include "client/formats/page_findings.h"
#include "client/formats/page_memory.h"
#include "client/formats/page_tree.h"
#include "client/report/caveats.h"
#include "common/base/text.h"
#include "common/export/gzip.h"
#include "common/profile/waits.h"
#include "common/protocol/json.h"
#include "common/query/levels.h"

/* What a browser sums and draws without a stall. */
#define NODES_MAX 250000
#define CELLS_MAX 1500000

#define STEP_SAMPLES_MIN 9
#define STEPS_MIN 20

static const char viewer[] =
#include "viewer.html.h"
    ;

/* The samples of one node in one step of the timeline. */
typedef struct Cell {
    uint32_t step, node;
    Amount amount;
} Cell;

/* Most waiting is that of idle threads, which would hide the rest. So it is a measure of its own.
 */
typedef struct Measure {
    View view;
    bool is_of_idle;
} Measure;

typedef struct Page {
    Report *report;
    PageTree tree;
    Gzip gzip;
    Buffer numbers, text;
} Page;

static void page_done(Page *p) {
    page_tree_done(&p->tree);
    gzip_done(&p->gzip);
    buffer_done(&p->numbers);
    buffer_done(&p->text);
}

/* Moves the page's text into a member. */
static void set_text(Page *p, json_object *object, const char *key) {
    json_set_name(object, key, buffer_string(&p->text));
    p->text.size = 0;
}

static void append_name(Page *p, json_object *array, const char *name) {
    text_escape(&p->text, name, NULL);
    json_append(array, json_object_new_string(buffer_string(&p->text)));
    p->text.size = 0;
}

static int compare_cells(const void *left, const void *right) {
    const Cell *a = left, *b = right;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    return (a->node > b->node) - (a->node < b->node);
}

/* Divides the steps by `factor`, sorts, and adds up the cells that then fall together. */
static size_t sum_cells(Cell *cells, size_t count, unsigned factor) {
    for (size_t i = 0; i < count; i++)
        cells[i].step /= factor;
    qsort(cells, count, sizeof *cells, compare_cells);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept && compare_cells(&cells[kept - 1], &cells[i]) == 0)
            amount_add(&cells[kept - 1].amount, cells[i].amount);
        else
            cells[kept++] = cells[i];
    }
    return kept;
}

/* In columns, and with each value less `usual` for each sample, so that most are zero. */
static void write_cells(Page *p, const Cell *cells, size_t count, uint64_t usual) {
    Buffer *out = &p->gzip.pending;
    for (size_t i = 0; i < count; i++)
        buffer_varint(out, cells[i].step - (i ? cells[i - 1].step : 0));
    for (size_t i = 0; i < count; i++)
        buffer_varint(out, cells[i].node -
                               (i && cells[i].step == cells[i - 1].step ? cells[i - 1].node : 0));
    for (size_t i = 0; i < count; i++)
        buffer_varint(out, cells[i].amount.count);
    for (size_t i = 0; i < count; i++)
        buffer_varint(out, cells[i].amount.value - cells[i].amount.count * usual);
    gzip_drain(&p->gzip);
}

static long utc_offset(uint64_t wall_ns) {
    struct tm local;
    return localtime_r(&(time_t){wall_ns / NS_PER_SEC}, &local) ? local.tm_gmtoff : 0;
}

/* For each step: milliseconds in which sampling ran, lost samples, and local time less UTC. */
static int add_steps(json_object *series, const Result *result, uint64_t step_ns) {
    size_t count = howmany(window_length_ns(result->window), step_ns);
    AUTO_FREE uint64_t *lost = calloc(count + 1, sizeof *lost);
    if (!lost)
        return -ENOMEM;
    for (uint32_t i = 0; i < result->counters.count; i++) {
        const TimedCounter *counter = table_row(&result->counters, i);
        if (counter_is_lost_samples(counter->kind))
            lost[MIN((counter->wall_ns - result->slices_since) / step_ns, count)] += counter->value;
    }
    json_object *steps = json_set(series, "steps", json_object_new_array());
    for (size_t i = 0; i < count; i++) {
        uint64_t since = result->slices_since + i * step_ns;
        Window window = window_overlap((Window){since, since + step_ns}, result->window);
        double sampled_ms = (double)result_covered_ns(result, window) / NS_PER_MS;
        json_object *step = json_append(steps, json_object_new_array());
        json_append(step, json_object_new_double(sampled_ms));
        json_append(step, json_object_new_uint64(lost[i]));
        json_append(step, json_object_new_int64(utc_offset(since)));
    }
    return 0;
}

/* In a step that holds a sample or two, a steady load would look like spikes. */
static unsigned least_slices(const View *v) {
    uint64_t period_ns = view_has_cores(v) ? result_total(v->result, v->event)->least_weight : 0;
    uint64_t slices = howmany(MIN(period_ns, NS_PER_SEC) * STEP_SAMPLES_MIN, v->result->slice_ns);
    return MAX(MIN(slices, v->result->slice_count / STEPS_MIN), 1);
}

static bool measure_has(const Measure *m, const Sum *sum) {
    const Profile *profile = m->view.result->profile;
    WaitLabel label = {0};
    if (sum->event != m->view.event)
        return false;
    if (event_has_waits(profile, sum->event))
        profile_stack_label(profile, sum->stack, &label);
    return label.is_idle == m->is_of_idle;
}

static bool measure_has_value(const Measure *m) {
    const Result *result = m->view.result;
    for (uint32_t i = 0; i < result->sums.count; i++)
        if (result_sum(result, i)->values[m->view.column] && measure_has(m, result_sum(result, i)))
            return true;
    return false;
}

static int add_series(Page *p, json_object *series, const Measure *m, size_t side) {
    const View *v = &m->view;
    const Result *result = v->result;
    AUTO_FREE Cell *cells = calloc(view_total(v).count ? result->sums.count : 1, sizeof *cells);
    if (!cells)
        return -ENOMEM;
    size_t count = 0;
    uint64_t usual = UINT64_MAX;
    for (uint32_t i = 0; view_total(v).count && i < result->sums.count; i++) {
        const Sum *sum = result_sum(result, i);
        if (!measure_has(m, sum))
            continue;
        usual = MIN(usual, sum->values[v->column] / MAX(sum->count, 1));
        cells[count++] = (Cell){(sum->wall_ns - result->slices_since) / result->slice_ns,
                                p->tree.leaves[side][i], view_amount(v, sum)};
    }
    unsigned least = least_slices(v), slices = least;
    count = sum_cells(cells, count, slices);
    for (; count > CELLS_MAX && slices < result->slice_count; slices *= 2)
        count = sum_cells(cells, count, 2);
    write_cells(p, cells, count, usual);
    json_set_uint(series, "cells", count);
    json_set_uint(series, "usual", count ? usual : 0);
    json_set_uint(series, "stepMs", slices * result->slice_ns / NS_PER_MS);
    json_set(series, "coarsened", json_object_new_boolean(slices > least));
    return add_steps(series, result, slices * result->slice_ns);
}

/* By the column's name. */
static const struct {
    const char *column, *name, *about;
} wait_words[] = {
    {"off_cpu", "Waiting time",
     "Time that threads spent off a CPU: asleep, or ready to run and waiting for one."},
    {"sleeping", "Time asleep",
     "Time that threads were blocked: on a lock, a disk, the network or a timer."},
    {"runnable", "Time waiting for a CPU",
     "Time that threads were ready to run, but the CPUs were busy or their quota was used up."},
    {"wall", "Wall time", "All of the threads' time: running, asleep, or waiting for a CPU."},
    {"running", "Running time", "Time that threads spent on a CPU."},
};

static void name_measure(Page *p, json_object *measure, const Measure *m) {
    const View *v = &m->view;
    bool is_wait = event_has_waits(v->result->profile, v->event);
    json_set(measure, "isWait", json_object_new_boolean(is_wait));
    for (size_t i = 0; is_wait && i < ARRAY_SIZE(wait_words); i++) {
        if (text_equal(wait_words[i].column, view_column_name(v))) {
            buffer_printf(&p->text, "%s%s", wait_words[i].name,
                          m->is_of_idle ? " of idle threads" : "");
            set_text(p, measure, "name");
            buffer_puts(&p->text, wait_words[i].about);
            if (measure_has_value(&(Measure){*v, true}))
                buffer_printf(&p->text, " Idle threads, which have hardly ever run, %s.",
                              m->is_of_idle ? "are all that is shown" : "are left out");
            set_text(p, measure, "about");
            return;
        }
    }
    caption_measure(v, &p->text);
    set_text(p, measure, "name");
}

static int add_measure(Page *p, json_object *measures, const Measure *m) {
    const View *v = &m->view;
    json_object *measure = json_append(measures, json_object_new_object());
    name_measure(p, measure, m);
    json_set_uint(measure, "event", v->event);
    json_set_name(measure, "unit", value_unit_names[view_unit(v)]);
    json_set(measure, "isCpu", json_object_new_boolean(view_has_cores(v)));
    json_object *series = json_set(measure, "series", json_object_new_array());
    int r = add_series(p, json_append(series, json_object_new_object()), m, SIDE_AFTER);
    if (r >= 0 && p->report->is_diff)
        r = add_series(p, json_append(series, json_object_new_object()),
                       &(Measure){p->report->views[SIDE_BEFORE], m->is_of_idle}, SIDE_BEFORE);
    return r;
}

/* The one that was asked for comes first. A diff has no other. */
static int add_measures(Page *p, json_object *data) {
    json_object *measures = json_set(data, "measures", json_object_new_array());
    const View *chosen = &p->report->views[SIDE_AFTER];
    int r = add_measure(p, measures, &(Measure){*chosen, false});
    for (EventId event = 0; !p->report->is_diff && event < chosen->result->totals.count; event++) {
        Measure m = {*chosen, false}, idle = {*chosen, true};
        m.view.event = idle.view.event = event;
        unsigned columns = profile_event(chosen->result->profile, event)->column_count;
        for (m.view.column = idle.view.column = 0; r >= 0 && m.view.column < columns;
             m.view.column++)
            if ((event != chosen->event || m.view.column != chosen->column) &&
                measure_has_value(&m))
                r = add_measure(p, measures, &m);
        if (r >= 0 && measure_has_value(&idle))
            r = add_measure(p, measures, &idle);
    }
    return r;
}

static int add_memory(json_object *data, Report *report) {
    const Levels *levels = report->levels;
    if (!levels || !levels->processes.count)
        return 0;
    json_object *memory = json_set(data, "memory", json_object_new_object());
    json_set_uint(memory, "stepMs", levels->result.slice_ns / NS_PER_MS);
    int r = add_steps(memory, &levels->result, levels->result.slice_ns);
    return r < 0 ? r : page_add_levels(memory, report);
}

static void add_notes(Page *p, json_object *side, const Result *result) {
    AUTO(buffer_done) Buffer lines = {0};
    describe_losses(result, &lines);
    uint64_t steal_ns = result_counter(result, COUNTER_STEAL_NS);
    uint64_t throttled_ns = result_counter(result, COUNTER_THROTTLED_NS);
    if (steal_ns > result_covered_ns(result, result->window) / 50)
        buffer_printf(&lines, "The hypervisor took %s of CPU time.\n",
                      format_duration(steal_ns).text);
    if (throttled_ns)
        buffer_printf(&lines, "Cgroups were held at their CPU quota for %s.\n",
                      format_duration(throttled_ns).text);
    json_object *notes = json_set(side, "notes", json_object_new_array());
    AUTO_FREE char *copy = strdup(buffer_string(&lines));
    for (char *rest = copy, *line; (line = strsep(&rest, "\n")) && *line;)
        append_name(p, notes, line);
}

static void add_side(Page *p, json_object *sides, const View *v) {
    const Result *result = v->result;
    json_object *side = json_append(sides, json_object_new_object());
    caption_hosts(result, &p->text);
    set_text(p, side, "hosts");
    caption_selection(p->report, v, &p->text);
    set_text(p, side, "selection");
    json_set_name(side, "scope", result->origin.scope);
    json_set_uint(side, "cpus", result->origin.cpu_count);
    json_set_uint(side, "sinceMs", result->slices_since / NS_PER_MS);
    json_set_uint(side, "untilMs", result->window.until / NS_PER_MS);
    json_set_name(side, "zone", format_time_as(result->window.since, "%Z").text);
    add_notes(p, side, result);
}

static void add_tree(Page *p, json_object *data) {
    const Symbols *symbols = &p->report->symbols;
    json_object *names = json_set(data, "names", json_object_new_array());
    json_object *objects = json_set(data, "objects", json_object_new_array());
    AUTO(table_done) Table seen = TABLE_OF(uint32_t);
    Buffer *out = &p->gzip.pending;
    for (SymbolId id = 0; id < symbols->rows.count; id++) {
        uint32_t object = 0;
        int r = table_intern(&seen, &symbol_row(symbols, id)->object, &object);
        out->failed |= r < 0;
        if (r > 0)
            append_name(p, objects, symbol_object(symbols, id));
        append_name(p, names, symbol_name(symbols, id));
        buffer_varint(out, symbol_row(symbols, id)->kind);
        buffer_varint(out, object);
    }
    for (uint32_t id = 1; id < p->tree.nodes.count; id++) {
        buffer_varint(out, id - page_node(&p->tree.nodes, id)->parent);
        buffer_varint(out, page_node(&p->tree.nodes, id)->symbol);
    }
    json_set_uint(data, "nodes", p->tree.nodes.count);
    json_set(data, "mergedShare", json_object_new_double(p->tree.merged_share));
}

/* With no "<" in it, nothing in a name can end the element or open a comment. */
static void print_data(FILE *out, const char *json) {
    fputs("<script type=\"application/json\" id=\"data\">", out);
    for (; *json; json++) {
        if (*json == '<')
            fputs("\\u003c", out);
        else
            putc_unlocked(*json, out);
    }
    fputs("</script>\n", out);
}

int format_html(FILE *out, Report *report) {
    AUTO(page_done) Page p = {.report = report};
    AUTO_JSON json_object *data = json_object_new_object();
    if (!data || gzip_init(&p.gzip, &p.numbers, GZIP_LEVEL) < 0 ||
        page_tree_build(&p.tree, report, NODES_MAX) < 0)
        return -ENOMEM;
    json_set_name(data, "empty", report->why_empty);
    json_set(data, "shares", json_object_new_boolean(report->is_diff && report->options->shares));
    json_object *sides = json_set(data, "sides", json_object_new_array());
    for (size_t side = 0; side < report_side_count(report); side++)
        add_side(&p, sides, &report->views[side]);
    if (add_memory(data, report) < 0 || page_add_findings(data, report) < 0)
        return -ENOMEM;
    add_tree(&p, data);
    if (add_measures(&p, data) < 0 || gzip_finish(&p.gzip) < 0)
        return -ENOMEM;
    page_add_changes(data, report);
    text_base64(&p.text, p.numbers.data, p.numbers.size);
    if (p.text.failed)
        return -ENOMEM;

    fputs(viewer, out);
    print_data(out, json_text(data));
    fputs("<script type=\"application/gzip\" id=\"numbers\">", out);
    fputs(buffer_string(&p.text), out);
    fputs("</script>\n</body>\n</html>\n", out);
    return 0;
}

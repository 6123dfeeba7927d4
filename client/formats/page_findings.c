#include "client/formats/page_findings.h"

#include "client/changes/changes.h"
#include "client/formats/page_tree.h"
#include "client/report/nearness.h"
#include "common/base/text.h"

#define FINDINGS_MAX 9 /* a mark on the timeline has room for one digit */

/* Nearness, with the distinctions that a table of waits needs at its low end. */
enum {
    RANK_NO_FRAME,
    RANK_SAYS_NOTHING,
    RANK_KERNEL,
    RANK_NAMED, /* and above */
};

/* Every wait ends in the scheduler and its label, and every thread starts in the C library. */
static bool is_on_every_stack(const Symbols *symbols, SymbolId id) {
    static const char *const starts[] = {"_start", "__libc_start_", "start_thread", "__clone",
                                         "clone3"};
    const char *name = symbol_name(symbols, id);
    if (symbol_row(symbols, id)->kind == FRAME_KERNEL)
        return *name == '[' || strstr(name, "schedule");
    for (size_t i = 0; i < ARRAY_SIZE(starts); i++)
        if (text_after(name, starts[i]))
            return true;
    return false;
}

static unsigned rank_frame(const Report *report, const View *v, FrameId frame) {
    SymbolId id = view_symbol(v, frame);
    Nearness nearness = frame_nearness(report, v, frame);
    if (nearness == NEARNESS_NAMELESS || is_on_every_stack(&report->symbols, id))
        return RANK_SAYS_NOTHING;
    return symbol_row(&report->symbols, id)->kind == FRAME_KERNEL ? RANK_KERNEL
                                                                  : RANK_NAMED + nearness;
}

static int add_nearness(json_object *list, const Report *report) {
    AUTO_FREE uint8_t *ranks = calloc(report->symbols.rows.count + 1, sizeof *ranks);
    if (!ranks)
        return -ENOMEM;
    for (const View *v = report->views; v < report->views + report_side_count(report); v++)
        for (FrameId frame = 0; frame < v->result->profile->frames.count; frame++)
            if (ranks[view_symbol(v, frame)] == RANK_NO_FRAME)
                ranks[view_symbol(v, frame)] = rank_frame(report, v, frame);
    for (SymbolId id = 0; id < report->symbols.rows.count; id++)
        json_append(list, json_object_new_int(ranks[id]));
    return 0;
}

static int add_culprits(json_object *list, const Report *report) {
    Culprit culprits[DIFF_CULPRITS_MAX];
    int count = report->is_diff && !report->why_empty ? culprits_of_diff(report, culprits) : 0;
    for (int i = 0; i < count; i++)
        json_append(list, json_object_new_uint64(culprits[i].symbol));
    return MIN(count, 0);
}

static int add_finding(json_object *list, Report *report, const Finding *f, Window window) {
    const Result *result = f->view->result;
    SymbolId process;
    if (page_process(report, result->profile, f->task, &process) < 0)
        return -ENOMEM;
    json_object *json = json_append(list, json_object_new_object());
    json_object *span = json_set(json, "span", json_object_new_array());
    json_append(span, json_object_new_uint64((f->window.since - window.since) / NS_PER_MS));
    /* A kill is a moment, and a selection needs a length. */
    uint64_t until_ns = MAX(f->window.until, f->window.since + NS_PER_MS);
    json_append(span, json_object_new_uint64((until_ns - window.since) / NS_PER_MS));
    json_set_uint(json, "measure", f->measure); /* until the page's own are known */
    json_set(json, "isMemory", json_object_new_boolean(f->measure == MEASURE_BYTES));
    json_set_uint(json, "process", process);
    json_set(json, "culprit",
             json_object_new_int64(f->has_culprit ? (int64_t)f->culprit.symbol : -1));
    double scale = f->measure == MEASURE_BYTES ? 1 : NS_PER_SEC;
    json_set(json, "before", json_object_new_double(f->before * scale));
    json_set(json, "after", json_object_new_double(f->after * scale));
    json_set_name(json, "remark",
                  f->is_oom_kill  ? "killed for lack of memory"
                  : f->new_build  ? "a new build"
                  : f->is_restart ? "restarted"
                                  : "");
    return 0;
}

static void free_list(void *list) {
    json_object_put(list);
}

int page_keep_changes(Report *report, const View *v, Window window) {
    AUTO(findings_done) Findings all = {0};
    json_object *list = report->state = json_object_new_array();
    report->free_state = free_list;
    int r = list ? changes_find(report, *v, &all) : -ENOMEM;
    for (uint32_t i = 0; r >= 0 && i < all.rows.count && json_length(list) < FINDINGS_MAX; i++) {
        const Finding *f = table_row(&all.rows, i);
        r = f->cause == FINDING_IS_CAUSE ? add_finding(list, report, f, window) : 0;
    }
    return r;
}

/* The first of the page's measures that is of this kind, or their number. Memory is not one. */
static size_t find_measure(json_object *measures, Measure kind) {
    size_t i = 0;
    while (kind != MEASURE_BYTES && i < json_length(measures) &&
           !json_object_get_boolean(json_get(json_object_array_get_idx(measures, i),
                                             kind == MEASURE_CORES ? "isCpu" : "isWait")))
        i++;
    return i;
}

void page_add_changes(json_object *data, const Report *report) {
    json_object *list = json_set(data, "findings", json_object_new_array());
    json_object *measures = json_get(data, "measures");
    for (size_t i = 0; i < json_length(report->state); i++) {
        json_object *finding = json_object_array_get_idx(report->state, i);
        size_t measure = find_measure(measures, json_get_uint(finding, "measure"));
        json_set_uint(finding, "measure", measure);
        if (measure < json_length(measures))
            json_append(list, json_object_get(finding));
    }
}

int page_add_findings(json_object *data, Report *report) {
    int r = add_culprits(json_set(data, "culprits", json_object_new_array()), report);
    return r < 0 ? r : add_nearness(json_set(data, "nearness", json_object_new_array()), report);
}

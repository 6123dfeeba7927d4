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

static int add_finding(json_object *list, Report *report, const Finding *f) {
    const Result *result = f->view->result;
    SymbolId process;
    if (page_process(report, result->profile, f->task, &process) < 0)
        return -ENOMEM;
    json_object *json = json_append(list, json_object_new_object());
    json_object *span = json_set(json, "span", json_object_new_array());
    json_append(span, json_object_new_uint64(page_time_ms(result, f->window.since)));
    json_append(span, json_object_new_uint64(page_time_ms(result, f->window.until)));
    json_set_uint(json, "measure", 0);
    json_set_uint(json, "process", process);
    json_set(json, "culprit",
             json_object_new_int64(f->has_culprit ? (int64_t)f->culprit.symbol : -1));
    json_set(json, "before", json_object_new_double(f->before * NS_PER_SEC));
    json_set(json, "after", json_object_new_double(f->after * NS_PER_SEC));
    json_set_name(json, "remark", f->new_build ? "a new build" : f->is_restart ? "restarted" : "");
    return 0;
}

static void free_list(void *list) {
    json_object_put(list);
}

int page_keep_changes(Report *report, const View *v) {
    AUTO(table_done) Table findings = TABLE_OF(Finding);
    json_object *list = report->state = json_object_new_array();
    report->free_state = free_list;
    int r = list ? changes_find(report, v, &findings) : -ENOMEM;
    changes_rank(&findings);
    for (uint32_t i = 0; r >= 0 && i < findings.count && json_length(list) < FINDINGS_MAX; i++) {
        const Finding *f = table_row(&findings, i);
        r = f->cause == FINDING_IS_CAUSE ? add_finding(list, report, f) : 0;
    }
    return r;
}

int page_add_findings(json_object *data, Report *report) {
    bool has_changes = report->state && view_has_cores(&report->views[SIDE_AFTER]);
    json_set(data, "findings",
             has_changes ? json_object_get(report->state) : json_object_new_array());
    int r = add_culprits(json_set(data, "culprits", json_object_new_array()), report);
    return r < 0 ? r : add_nearness(json_set(data, "nearness", json_object_new_array()), report);
}

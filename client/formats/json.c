/* One JSON document, or with --samples a line for each sample. Stacks can be too many to build as
 * one tree, so they are printed one by one, from frames and tasks that are rendered once. */
#include "client/formats/json.h"

#include <inttypes.h>

#include "client/formats/formats.h"
#include "client/report/call_sites.h"
#include "client/report/caveats.h"
#include "client/report/tally.h"
#include "common/protocol/interface.h"

static void set_hex(json_object *object, const char *key, uint64_t value) {
    char text[24];
    snprintf(text, sizeof text, "0x%" PRIx64, value);
    json_set_name(object, key, text);
}

static void set_text(json_object *object, const char *key, const Profile *profile, StringId text) {
    if (text)
        json_set_name(object, key, profile_string(profile, text));
}

static void set_id(json_object *object, const char *key, uint32_t id) {
    if (id != PROFILE_UNKNOWN_ID)
        json_set_uint(object, key, id);
}

static json_object *frame_to_json(const Report *report, uint32_t id) {
    const View *v = &report->views[SIDE_AFTER];
    const Profile *profile = v->result->profile;
    const ProfileFrame *frame = profile_frame(profile, id);
    const ProfileFunction *function = profile_function(profile, frame->function);
    const ProfileObject *object = profile_object(profile, function->object);
    const char *name = symbol_name(&report->symbols, view_symbol(v, id));
    json_object *json = json_object_new_object();
    json_set_name(json, "function", name);
    if (strcmp(name, profile_string(profile, function->name)) != 0)
        set_text(json, "symbol", profile, function->name);
    json_set_name(json, "kind", frame_kind_names[function->kind]);
    set_text(json, "object", profile, object->path);
    set_text(json, "build_id", profile, object->build_id);
    set_hex(json, "offset", frame->offset);
    set_text(json, "file", profile, function->file);
    if (frame->line)
        json_set_uint(json, "line", frame->line);
    return json;
}

json_object *task_to_json(const Report *report, uint32_t id) {
    const Profile *profile = report->views[SIDE_AFTER].result->profile;
    const ProfileTask *task = profile_task(profile, id);
    json_object *json = json_object_new_object();
    json_set_name(json, "comm", task_process_name(profile, id));
    set_id(json, "pid", task->pid);
    set_id(json, "tid", task->tid);
    set_id(json, "parent_pid", task->parent_pid);
    set_id(json, "uid", task->uid);
    for (size_t i = TASK_PROCESS + 1; i < TASK_TEXT_COUNT; i++)
        set_text(json, task_text_names[i], profile, task->text[i]);
    return json;
}

/* The JSON text of each row of a table. */
typedef struct Rendered {
    Buffer text;
    size_t *starts;
} Rendered;

static void rendered_done(Rendered *r) {
    buffer_done(&r->text);
    free(r->starts);
}

static int render(Rendered *r, const Report *report, uint32_t count,
                  json_object *(*to_json)(const Report *report, uint32_t id)) {
    r->starts = calloc(count + 1, sizeof *r->starts);
    for (uint32_t id = 0; r->starts && id < count; id++) {
        AUTO_JSON json_object *json = to_json(report, id);
        buffer_puts(&r->text, json_text(json));
        r->starts[id + 1] = r->text.size;
    }
    return !r->starts || r->text.failed ? -ENOMEM : 0;
}

static void append_rendered(Buffer *out, const Rendered *r, uint32_t id) {
    buffer_append(out, r->text.data + r->starts[id], r->starts[id + 1] - r->starts[id]);
}

static void append_measures(Buffer *line, const Result *result, const Sum *sum) {
    const ProfileEvent *event = profile_event(result->profile, sum->event);
    if (result->detail & DETAIL_SAMPLES)
        buffer_printf(line, "\"time\":\"%s\",\"time_ns\":%" PRIu64 ",",
                      format_time_iso(sum->wall_ns).text, sum->wall_ns);
    if (sum->cpu != SAMPLE_NO_CPU)
        buffer_printf(line, "\"cpu\":%u,", sum->cpu);
    buffer_puts(line, "\"event\":");
    json_quote_name(line, profile_string(result->profile, event->name));
    buffer_printf(line, ",\"samples\":%" PRIu64 ",\"weight\":%" PRIu64, sum->count, sum->values[0]);
    for (size_t i = 0; event->column_count > 1 && i < event->column_count; i++) {
        buffer_puts(line, i ? "," : ",\"values\":{");
        json_quote_name(line, profile_string(result->profile, event->columns[i].name));
        buffer_printf(line, ":%" PRIu64 "%s", sum->values[i],
                      i + 1 < event->column_count ? "" : "}");
    }
}

static int print_sums(FILE *out, const Report *report, const char *separator) {
    const Result *result = report->views[SIDE_AFTER].result;
    AUTO(rendered_done) Rendered frames = {0};
    AUTO(rendered_done) Rendered tasks = {0};
    AUTO(buffer_done) Buffer line = {0};
    if (render(&frames, report, result->profile->frames.count, frame_to_json) < 0 ||
        render(&tasks, report, result->profile->tasks.count, task_to_json) < 0)
        return -ENOMEM;
    for (uint32_t i = 0; i < result->sums.count; i++) {
        const Sum *sum = result_sum(result, i);
        Stack stack;
        profile_stack(result->profile, sum->stack, &stack);
        buffer_clear(&line);
        buffer_puts(&line, "{");
        append_measures(&line, result, sum);
        buffer_printf(&line, ",\"end\":\"%s\",\"task\":", stack_end_names[stack.end]);
        append_rendered(&line, &tasks, sum->task);
        buffer_puts(&line, ",\"frames\":[");
        while (stack.depth-- > 0) {
            append_rendered(&line, &frames, stack.frames[stack.depth]);
            buffer_puts(&line, stack.depth ? "," : "");
        }
        buffer_printf(&line, "]}%s\n", i + 1 < result->sums.count ? separator : "");
        if (line.failed)
            return -ENOMEM;
        fwrite(line.data, 1, line.size, out);
    }
    return 0;
}

int format_json_samples(FILE *out, Report *report) {
    return print_sums(out, report, "");
}

static json_object *window_to_json(Window window) {
    json_object *json = json_object_new_object();
    json_set_name(json, "since", format_time_iso(window.since).text);
    json_set_name(json, "until", format_time_iso(window.until).text);
    json_set_uint(json, "since_ns", window.since);
    json_set_uint(json, "until_ns", window.until);
    return json;
}

static json_object *event_to_json(const Result *result, EventId id) {
    View v = {.result = result, .event = id};
    json_object *json = json_object_new_object();
    json_set_name(json, "name", view_event_name(&v));
    json_set_uint(json, "samples", view_total(&v).count);
    json_set_uint(json, "weight", view_total(&v).value);
    json_set_name(json, "unit", value_unit_names[view_unit(&v)]);
    if (view_has_cores(&v))
        json_set(json, "cores", json_object_new_double(view_rate(&v, view_total(&v).value)));

    json_object *columns = json_set(json, "columns", json_object_new_array());
    for (; v.column < profile_event(result->profile, id)->column_count; v.column++) {
        json_object *column = json_append(columns, json_object_new_object());
        json_set_name(column, "name", view_column_name(&v));
        json_set_name(column, "unit", value_unit_names[view_unit(&v)]);
        json_set_uint(column, "total", view_total(&v).value);
    }
    json_object *timeline = json_set(json, "timeline", json_object_new_array());
    for (size_t i = 0; i < result->slice_count; i++)
        json_append(timeline, json_object_new_uint64(result_slice_weight(result, id, i)));
    return json;
}

json_object *scope_to_json(const Result *result) {
    json_object *json = json_object_new_object();
    json_object *window = json_set(json, "window", window_to_json(result->window));
    json_set_uint(window, "sampled_ns", result_covered_ns(result, result->window));
    json_set_uint(window, "slice_ns", result->slice_ns);
    json_object *gaps = json_set(window, "gaps", json_object_new_array());
    Window gap;
    for (uint32_t position = 0; next_gap(result, &position, &gap);)
        json_append(gaps, window_to_json(gap));

    json_set(json, "origin", origin_to_json(&result->origin));
    return json;
}

static json_object *result_to_json(const Result *result) {
    json_object *json = scope_to_json(result);
    json_object *events = json_set(json, "events", json_object_new_array());
    for (EventId id = 0; id < result->totals.count; id++)
        json_append(events, event_to_json(result, id));
    json_set_uint(json, "lost", result_lost_samples(result));
    json_object *counters = json_set(json, "counters", json_object_new_object());
    for (CounterKind kind = 0; kind < COUNTER_KIND_COUNT; kind++)
        json_set_uint(counters, counter_kind_names[kind], result_counter(result, kind));
    return json;
}

static json_object *amounts_to_json(const Report *report, const Amount amounts[SIDE_COUNT]) {
    json_object *json = json_object_new_object();
    if (report->is_diff) {
        Change change = report_change(report, amounts);
        json_set(json, "before", json_object_new_double(change.before));
        json_set(json, "after", json_object_new_double(change.after));
        json_set(json, "change", json_object_new_double(change.after - change.before));
        json_set(json, "noise", json_object_new_boolean(change.is_noise));
    } else {
        json_set_uint(json, "samples", amounts[SIDE_AFTER].count);
        json_set_uint(json, "weight", amounts[SIDE_AFTER].value);
    }
    return json;
}

static int add_rows(json_object *document, Report *report) {
    AUTO(tally_done) Tally tally = {0};
    AUTO(buffer_done) Buffer cell = {0};
    int r = tally_build_as_asked(&tally, report);
    json_object *rows = json_set(document, "rows", json_object_new_array());
    uint32_t limit = report->options->rows ? report->options->rows : UINT32_MAX;
    for (uint32_t i = 0; r >= 0 && i < MIN(tally.rows.count, limit); i++) {
        const TallyRow *row = tally_row(&tally, i);
        json_object *json = json_append(rows, json_object_new_object());
        for (size_t k = 0; k < tally.keys.count; k++) {
            const SortKey *key = &tally.keys.items[k];
            tally_cell(&tally, row, k, &cell);
            if (sort_key_is_number(key) && cell.size)
                json_set_uint(json, key->name, strtoull(buffer_string(&cell), NULL, 10));
            else if (cell.size && key->kind == SORT_LABEL)
                json_set_name(json_get(json, "label")
                                  ?: json_set(json, "label", json_object_new_object()),
                              key->name, buffer_string(&cell));
            else if (cell.size)
                json_set_name(json, key->name, buffer_string(&cell));
        }
        json_set(json, "self", amounts_to_json(report, row->self));
        json_set(json, "total", amounts_to_json(report, row->total));
    }
    return r;
}

static int add_call_sites(json_object *document, const View *kmem) {
    AUTO(table_done) Table sites = {0};
    AUTO(buffer_done) Buffer name = {0};
    int r = call_sites_build(kmem, &sites);
    json_object *list = json_set(document, "call_sites", json_object_new_array());
    for (uint32_t i = 0; r >= 0 && i < sites.count; i++) {
        const CallSite *site = table_row(&sites, i);
        json_object *json = json_append(list, json_object_new_object());
        json_set_name(json, "call_site", call_site_name(kmem, site, &name));
        for (View v = {kmem->result, .event = kmem->event}; v.column < KMEM_COLUMN_COUNT;
             v.column++)
            json_set_uint(json, view_column_name(&v), site->values[v.column]);
        json_set(json, "fragmentation", json_object_new_double(kmem_fragmentation(site->values)));
    }
    return r;
}

static json_object *diff_to_json(const Report *report) {
    const View *after = &report->views[SIDE_AFTER], *before = &report->views[SIDE_BEFORE];
    json_object *json = json_object_new_object();
    json_set(json, "before", result_to_json(before->result));
    json_set(json, "after", result_to_json(after->result));
    json_set_name(json, "measure",
                  report->options->shares ? "share"
                  : view_has_cores(after) ? "cores"
                                          : "rate");
    json_set(json, "total",
             amounts_to_json(report, (Amount[]){view_total(after), view_total(before)}));
    return json;
}

int format_json(FILE *out, Report *report) {
    AUTO_JSON json_object *document =
        report->is_diff ? diff_to_json(report) : result_to_json(report->views[SIDE_AFTER].result);
    if (!document)
        return -ENOMEM;
    json_set_name(document, "empty", report->why_empty);
    if (report->is_diff || report->options->sort.count) {
        int r = add_rows(document, report);
        if (r >= 0)
            fprintf(out, "%s\n", json_text(document));
        return r;
    }
    const View *v = &report->views[SIDE_AFTER];
    if (!report->why_empty && view_is_kmem(v) && add_call_sites(document, v) < 0)
        return -ENOMEM;
    const char *head = json_text(document);
    fprintf(out, "%.*s,\"stacks\":[\n", (int)strlen(head) - 1, head);
    int r = print_sums(out, report, ",");
    fputs("]}\n", out);
    return r;
}

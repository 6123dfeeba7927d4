/* The findings of `perfctl changes`, as text and as JSON. */
#include <inttypes.h>
#include <math.h>

#include "client/changes/changes.h"
#include "client/formats/formats.h"
#include "client/formats/text.h"
#include "common/base/text.h"
#include "common/profile/memory.h"
#include "common/protocol/interface.h"
#include "common/protocol/json.h"

#define FINDINGS_SHOWN 10
#define SIDES_SHOWN 3

static const char *const units[] = {
    [MEASURE_CORES] = "cores", [MEASURE_THREADS] = "threads", [MEASURE_BYTES] = "bytes"};

static const char *task_text(const Finding *f, TaskText which) {
    return profile_task_text(f->view->result->profile, f->task, which);
}

static const char *new_build_text(const Finding *f, bool is_path) {
    const Profile *profile = f->view->result->profile;
    const ProfileObject *object = profile_object(profile, f->new_build);
    return profile_string(profile, is_path ? object->path : object->build_id);
}

/* Quoted for a shell, unless it needs none. */
static void append_word(Buffer *out, const char *word) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@";
    const char *quote = *word && !word[strspn(word, plain)] ? "" : "'";
    buffer_printf(out, " %s", quote);
    for (; *word; word++)
        buffer_printf(out, *word == '\'' ? "'\\''" : "%c", *word);
    buffer_puts(out, quote);
}

static void append_flag(Buffer *out, const char *name, const char *value) {
    if (!value || !*value)
        return;
    buffer_printf(out, " --%s", name);
    append_word(out, value);
}

static void append_time(Buffer *out, const char *name, uint64_t wall_ns) {
    buffer_printf(out, " --%s @%" PRIu64, name, wall_ns / NS_PER_SEC);
    if (wall_ns % NS_PER_SEC >= NS_PER_MS)
        buffer_printf(out, ".%03u", (unsigned)(wall_ns % NS_PER_SEC / NS_PER_MS));
}

/* What shows the finding, from the same input. */
static void describe_command(const Options *o, const Finding *f, Buffer *out) {
    static const char *const verbs[] = {[MEASURE_CORES] = "diff",
                                        [MEASURE_THREADS] = "diff --off-cpu",
                                        [MEASURE_BYTES] = "report --memory"};
    buffer_printf(out, "perfctl %s", verbs[f->measure]);
    for (size_t i = 0; i < options_arguments(o)->count; i++)
        append_word(out, options_arguments(o)->items[i]);
    append_flag(out, "socket", text_equal(o->socket, PERFD_DEFAULT_SOCKET) ? NULL : o->socket);
    append_flag(out, "clickhouse", o->store.clickhouse);
    append_flag(out, "credentials", o->store.credentials);
    append_flag(out, "ca-file", o->store.ca_file);
    const char *own[SELECTOR_KEY_COUNT] = {
        [SELECT_COMM] = task_text(f, TASK_PROCESS),
        [SELECT_UNIT] = task_text(f, TASK_UNIT),
        [SELECT_CONTAINER] = task_text(f, TASK_CONTAINER),
    };
    const Selector *selector = &o->sides[0].selector;
    for (SelectorKey key = 0; key < SELECTOR_KEY_COUNT; key++)
        append_flag(out, selector_key_names[key], selector_has(selector, key) ? NULL : own[key]);
    for (const SelectorTerm *term = selector->terms; term < selector->terms + selector->term_count;
         term++)
        append_flag(out, selector_key_names[term->key], selector_term_text(term));
    append_time(out, "since", f->usual.since);
    if (f->measure != MEASURE_BYTES) {
        append_time(out, "until", f->usual.until);
        buffer_puts(out, " --vs");
        append_time(out, "since", f->window.since);
    }
    append_time(out, "until", f->window.until + (f->is_oom_kill ? NS_PER_SEC : 0));
}

static void describe_service(const Finding *f, Buffer *out) {
    static const TaskText owners[] = {TASK_POD, TASK_CONTAINER, TASK_UNIT};
    const char *owner = "", *script = path_basename(task_text(f, TASK_SCRIPT));
    for (size_t i = 0; !*owner && i < ARRAY_SIZE(owners); i++)
        owner = task_text(f, owners[i]);
    buffer_printf(out, "%s%s%s%s%s%s", owner, *owner ? " (" : "",
                  task_process_name(f->view->result->profile, f->task), *script ? " " : "", script,
                  *owner ? ")" : "");
}

static void describe_change(const Report *report, const Finding *f, Buffer *out) {
    describe_service(f, out);
    buffer_puts(out, "  ");
    if (f->has_culprit) {
        culprit_describe(report, &f->culprit, out);
        buffer_puts(out, "  ");
    }
    if (f->measure == MEASURE_BYTES)
        buffer_printf(out, "%s -> %s resident%s", format_size(llround(f->before)).text,
                      format_size(llround(f->after)).text,
                      f->is_oom_kill ? ", killed for lack of memory" : "");
    else
        buffer_printf(out, "%.2f -> %.2f %s%s", f->before, f->after, units[f->measure],
                      f->measure == MEASURE_THREADS ? " waiting" : "");
}

/* To the nearest second, and with the day where the window has several. */
static ShortText format_moment(const Finding *f, uint64_t wall_ns) {
    Window all = f->view->result->window;
    bool is_one_day =
        text_equal(format_time_as(all.since, "%F").text, format_time_as(all.until - 1, "%F").text);
    return format_time_as(wall_ns + NS_PER_SEC / 2, is_one_day ? "%T" : "%F %T");
}

static void print_line(const Look *look, const char *style, Buffer *line) {
    fputs(style, look->out);
    print_name(look->out, buffer_string(line), 0);
    fprintf(look->out, "%s\n", *style ? look->plain : "");
    buffer_clear(line);
}

static void print_finding(const Look *look, const Report *report, const Table *findings,
                          uint32_t index) {
    const Finding *f = table_row(findings, index);
    AUTO(buffer_done) Buffer line = {0};
    fputc('\n', look->out);
    buffer_printf(&line, "%s to %s  ", format_moment(f, f->window.since).text,
                  f->lasts ? "the end " : format_moment(f, f->window.until).text);
    describe_change(report, f, &line);
    print_line(look, look->bold, &line);
    if (f->has_culprit && f->culprit.below != f->culprit.symbol) {
        buffer_printf(&line, "  Mostly in %s.", symbol_name(&report->symbols, f->culprit.below));
        print_line(look, "", &line);
    }
    if (f->is_restart)
        fputs("  It was restarted then.\n", look->out);
    if (f->new_build) {
        buffer_printf(&line, "  A new build of %s began to run: %.12s", new_build_text(f, true),
                      new_build_text(f, false));
        print_line(look, "", &line);
    }
    for (uint32_t i = index + 1, shown = 0; i < findings->count && shown < SIDES_SHOWN; i++) {
        const Finding *side = table_row(findings, i);
        if (side->cause != index)
            continue;
        buffer_puts(&line, "  With it: ");
        describe_change(report, side, &line);
        print_line(look, "", &line);
        shown++;
    }
    buffer_puts(&line, "  ");
    describe_command(report->options, f, &line);
    print_line(look, look->dim, &line);
}

int format_changes_text(FILE *out, Report *report) {
    AUTO(findings_done) Findings all = {0};
    if (changes_find(report, report->views[SIDE_AFTER], &all) < 0)
        return -ENOMEM;
    const Table findings = all.rows;
    Look look = look_of(out);
    const View *v = &report->views[SIDE_AFTER];
    text_scope(&look, report, v, "Window");
    uint32_t count = 0, limit = text_row_limit(report, FINDINGS_SHOWN);
    for (uint32_t i = 0; i < findings.count; i++)
        if (((const Finding *)table_row(&findings, i))->cause == FINDING_IS_CAUSE &&
            count++ < limit)
            print_finding(&look, report, &findings, i);
    if (count > limit)
        fprintf(out, "\nand %u more; --rows all shows them\n", count - limit);
    if (!count) {
        fputc('\n', out);
        print_name(out, report->why_empty ?: "Nothing changed by more than it usually varies.", 0);
        fputc('\n', out);
    }
    text_losses(&look, v->result);
    return 0;
}

static void set_rate(json_object *json, const char *key, double rate) {
    char text[32];
    snprintf(text, sizeof text, "%.4f", rate);
    json_set(json, key, json_object_new_double_s(rate, text));
}

static void set_task_text(json_object *json, const char *key, const Finding *f, TaskText which) {
    json_set_name(json, key, *task_text(f, which) ? task_text(f, which) : NULL);
}

static void set_culprit(json_object *json, const Report *report, const Culprit *culprit) {
    const Profile *profile = culprit->view->result->profile;
    const ProfileFrame *frame = profile_frame(profile, culprit->frame);
    StringId file = profile_function(profile, frame->function)->file;
    json_set_name(json, "function", symbol_name(&report->symbols, culprit->symbol));
    json_set_name(json, "file", file ? profile_string(profile, file) : NULL);
    if (frame->line)
        json_set_uint(json, "line", frame->line);
    if (culprit->below != culprit->symbol)
        json_set_name(json, "mostly_in", symbol_name(&report->symbols, culprit->below));
}

static json_object *finding_to_json(const Report *report, const Finding *f) {
    json_object *json = json_object_new_object();
    json_set_uint(json, "since_ns", f->window.since);
    json_set_uint(json, "until_ns", f->window.until);
    json_set_name(json, "event",
                  f->measure == MEASURE_BYTES ? RESIDENT_EVENT : view_event_name(f->view));
    json_set_name(json, "process", task_process_name(f->view->result->profile, f->task));
    json_set_name(json, "function", "");
    if (f->has_culprit)
        set_culprit(json, report, &f->culprit);
    set_rate(json, "before", f->before);
    set_rate(json, "after", f->after);
    json_set_name(json, "unit", units[f->measure]);
    set_task_text(json, "script", f, TASK_SCRIPT);
    set_task_text(json, "systemd_unit", f, TASK_UNIT);
    set_task_text(json, "container", f, TASK_CONTAINER);
    set_task_text(json, "pod", f, TASK_POD);
    json_set(json, "lasts", json_object_new_boolean(f->lasts));
    json_set(json, "restarted", json_object_new_boolean(f->is_restart));
    json_set(json, "oom_killed", json_object_new_boolean(f->is_oom_kill));
    json_set_name(json, "new_build", f->new_build ? new_build_text(f, true) : NULL);
    json_set_name(json, "new_build_id", f->new_build ? new_build_text(f, false) : NULL);
    AUTO(buffer_done) Buffer command = {0};
    describe_command(report->options, f, &command);
    json_set_name(json, "command", buffer_string(&command));
    return json;
}

int format_changes_json(FILE *out, Report *report) {
    AUTO(findings_done) Findings all = {0};
    AUTO_JSON json_object *document = json_object_new_object();
    if (!document || changes_find(report, report->views[SIDE_AFTER], &all) < 0)
        return -ENOMEM;
    const Table findings = all.rows;
    Window window = report->views[SIDE_AFTER].result->window;
    json_set_uint(document, "since_ns", window.since);
    json_set_uint(document, "until_ns", window.until);
    json_set_name(document, "empty", report->why_empty);
    json_object *list = json_set(document, "changes", json_object_new_array());
    for (uint32_t i = 0;
         i < findings.count && json_length(list) < text_row_limit(report, UINT32_MAX); i++) {
        const Finding *f = table_row(&findings, i);
        if (f->cause != FINDING_IS_CAUSE)
            continue;
        json_object *json = json_append(list, finding_to_json(report, f));
        json_object *sides = json_set(json, "with_it", json_object_new_array());
        for (const Finding *side = f + 1; side < f + (findings.count - i); side++)
            if (side->cause == i)
                json_append(sides, finding_to_json(report, side));
    }
    fprintf(out, "%s\n", json_text(document));
    return 0;
}

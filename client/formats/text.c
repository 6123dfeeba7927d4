/* The report for people: when and how busy, who, in which functions, and what is missing. */
#include "client/formats/text.h"

#include <inttypes.h>

#include "client/formats/formats.h"
#include "client/report/call_sites.h"
#include "client/report/caveats.h"
#include "common/base/text.h"
#include "common/profile/memory.h"
#include "common/profile/waits.h"

const char *text_value_title(const View *v) {
    return view_has_cores(v) ? "cores" : view_column_name(v);
}

ShortText text_value(const View *v, uint64_t value) {
    return view_has_cores(v) ? format_cores(view_rate(v, value))
                             : format_value(value, view_unit(v));
}

static void print_field(const Look *look, const char *title, Buffer *value) {
    if (value->size) {
        fprintf(look->out, "%s%-9s%s ", look->bold, title, look->plain);
        print_name(look->out, buffer_string(value), 0);
        fputc('\n', look->out);
    }
    buffer_clear(value);
}

void text_scope(const Look *look, const Report *report, const View *v, const char *title) {
    const Result *result = v->result;
    AUTO(buffer_done) Buffer line = {0};
    uint64_t length_ns = window_length_ns(result->window);
    uint64_t step_ns = length_ns < NS_PER_SEC ? 1 : 10 * NS_PER_MS;
    if (length_ns)
        buffer_printf(&line, "%s (%s%s)", format_window(result->window).text,
                      report->options->peak_ns == length_ns ? "the busiest " : "",
                      format_duration((length_ns + step_ns / 2) / step_ns * step_ns).text);
    print_field(look, title, &line);

    if (result->hosts.entries.count > 1)
        buffer_printf(&line, "%s hosts", format_count(result->hosts.entries.count).text);
    else
        buffer_puts(&line, result->origin.host);
    if (*result->origin.scope)
        buffer_printf(&line, "%sonly the cgroup %s", line.size ? ", " : "", result->origin.scope);
    print_field(look, report->is_diff ? "" : "Host", &line);

    if (report->options->anonymize)
        return;
    describe_selection(report->options, v->selector, &line);
    for (char **word = report->options->command; word && *word; word++)
        buffer_printf(&line, "%s%s%s", line.size ? " " : "",
                      word == report->options->command ? "-- " : "", *word);
    print_field(look, report->is_diff ? "" : "Selected", &line);
}

static uint64_t kernel_value(const View *v) {
    const Profile *profile = v->result->profile;
    uint64_t value = 0;
    for (uint32_t i = 0; i < v->result->sums.count; i++) {
        const Sum *sum = result_sum(v->result, i);
        if (sum->event != v->event || sum->stack < STACK_ROOTS)
            continue;
        const ProfileFrame *frame =
            profile_frame(profile, profile_node(profile, sum->stack)->frame);
        if (profile_function(profile, frame->function)->kind == FRAME_KERNEL)
            value += sum->values[v->column];
    }
    return value;
}

static void describe_cores(const View *v, Buffer *line) {
    uint64_t ns = view_total(v).value, in_kernel = kernel_value(v);
    double cores = view_rate(v, ns);
    buffer_printf(line, cores < 0.1 ? "%.3f cores used" : "%.2f cores used", cores);
    if (v->result->origin.cpu_count)
        buffer_printf(line, " of %u", v->result->origin.cpu_count);
    buffer_printf(line, " (%s of CPU time", format_duration(ns).text);
    if (in_kernel)
        buffer_printf(line, ", %s in the kernel", format_share(in_kernel, ns).text);
    buffer_puts(line, ")");
}

static void print_totals(const Look *look, const View *v, bool has_looks) {
    const EventTotal *total = result_total(v->result, v->event);
    AUTO(buffer_done) Buffer line = {0};
    if (view_has_cores(v))
        describe_cores(v, &line);
    size_t column_count = profile_event(v->result->profile, v->event)->column_count;
    for (View each = {v->result, .event = v->event}; each.column < column_count; each.column++)
        if (each.column != v->column || !view_has_cores(v))
            buffer_printf(&line, "%s%s %s", line.size ? ", " : "",
                          format_value(total->values[each.column], view_unit(&each)).text,
                          view_column_name(&each));
    print_field(look, view_has_cores(v) ? "CPU" : "Total", &line);

    if (has_looks)
        buffer_puts(&line, "waits are estimates, from a sample of each thread about once a second");
    else
        buffer_printf(&line, "%s of %s", format_count(total->count).text, view_event_name(v));
    if (view_has_cores(v) && total->least_weight) {
        double slowest = NS_PER_SEC / (double)total->most_weight;
        double fastest = NS_PER_SEC / (double)total->least_weight;
        buffer_printf(&line, fastest - slowest < 1 ? " at %.0f Hz" : " at %.0f to %.0f Hz", slowest,
                      fastest);
    }
    print_field(look, "Samples", &line);
}

static int print_functions(const Look *look, Report *report) {
    const View *v = &report->views[SIDE_AFTER];
    if (view_is_kmem(v))
        return text_call_sites(look, report);
    int r = view_has_waits(v) ? text_waits(look, report) : 0;
    if (r < 0 || (view_has_waits(v) && text_equal(view_event_name(v), OFF_CPU_EVENT)))
        return r;
    return text_functions(look, report);
}

static int print_event(const Look *look, Report *report) {
    const Options *o = report->options;
    bool has_looks = report_has_looks(report);
    print_totals(look, &report->views[SIDE_AFTER], has_looks);
    int r;
    if (o->tree) {
        r = text_tree(look, report);
    } else if (o->sort.count) {
        r = text_sorted(look, report);
    } else if (has_looks) {
        r = text_looks(look, report);
    } else {
        /* ClickHouse sums over time, unless the format needs slices. */
        r = o->store.clickhouse && !o->peak_ns ? 0 : text_timeline(look, report);
        if (r >= 0)
            r = text_processes(look, report);
        if (r >= 0)
            r = print_functions(look, report);
        if (r >= 0)
            r = text_stacks(look, report);
    }
    return r < 0 ? r : text_cuts(look, report);
}

void text_losses(const Look *look, const Result *result) {
    AUTO(buffer_done) Buffer lines = {0};
    describe_losses(result, &lines);
    if (lines.size)
        fprintf(look->out, "%s%s%s", look->red, buffer_string(&lines), look->plain);
}

int format_text(FILE *out, Report *report) {
    Look look = look_of(out);
    if (report->is_diff)
        return text_diff(&look, report);
    View *v = &report->views[SIDE_AFTER], chosen = *v;
    text_scope(&look, report, v, "Window");
    int r = 0;
    if (report->why_empty) {
        fputs(window_length_ns(v->result->window) ? "\n" : "", out);
        print_name(out, report->why_empty, 0);
        fputc('\n', out);
    } else {
        r = print_event(&look, report);
    }
    for (EventId event = 0; r >= 0 && event < v->result->totals.count; event++) {
        if (event == chosen.event || !result_total(v->result, event)->count)
            continue;
        v->event = event;
        v->column = 0;
        if (view_is_kmem(&chosen) && text_after(view_event_name(v), "kmem:k"))
            continue; /* one of the tracepoints that it was made from */
        fputc('\n', out);
        r = print_event(&look, report);
    }
    *v = chosen;
    if (!report->why_empty && text_equal(view_event_name(v), GROWTH_EVENT))
        fputs("A page counts for the stack that touched it first. If that freed it, the allocator "
              "may have given it to another.\n",
              out);
    if (!report->why_empty && !result_lost_samples(v->result))
        fputs("No samples were lost.\n", out);
    text_losses(&look, v->result);
    return r;
}

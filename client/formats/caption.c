#include "client/formats/caption.h"

#include "client/report/caveats.h"
#include "common/base/text.h"

void caption_hosts(const Result *result, Buffer *out) {
    if (result->hosts.entries.count > 1)
        buffer_printf(out, "%u hosts", result->hosts.entries.count);
    else
        buffer_puts(out, result->origin.host);
}

void caption_selection(const Report *report, const View *v, Buffer *out) {
    if (!report->options->anonymize)
        describe_selection(report->options, v->selector, out);
}

void caption_title(const Report *report, const View *v, Buffer *out) {
    size_t start = out->size;
    caption_hosts(v->result, out);
    buffer_printf(out, "%s%s", out->size > start ? ", " : "",
                  format_window(v->result->window).text);
    AUTO(buffer_done) Buffer selection = {0};
    caption_selection(report, v, &selection);
    if (selection.size)
        buffer_printf(out, ", %s", buffer_string(&selection));
}

void caption_measure(const View *v, Buffer *out) {
    if (view_has_cores(v) && text_equal(view_event_name(v), event_type_cpu_clock.name))
        buffer_puts(out, "CPU time");
    else if (profile_event(v->result->profile, v->event)->column_count == 1 ||
             text_equal(view_event_name(v), view_column_name(v)))
        buffer_puts(out, view_event_name(v));
    else
        buffer_printf(out, "%s: %s", view_event_name(v), view_column_name(v));
}

#include "client/verbs/report_memory.h"

#include "client/cli/output.h"
#include "client/formats/memory.h"
#include "client/report/caveats.h"
#include "common/base/text.h"

static const char *find_unfit_option(const Options *o) {
    const Selector *s = &o->sides[0].selector;
    const struct {
        bool is_given;
        const char *name;
    } options[] = {
        {o->store.clickhouse, "--clickhouse"},
        {o->event, "--event"},
        {o->capture.off_cpu, "--off-cpu"},
        {o->capture.wall, "--wall"},
        {o->peak_ns, "--peak"},
        {o->sort.count, "--sort"},
        {o->tree, "--tree"},
        {o->samples, "--samples"},
        {o->anonymize, "--anonymize"},
        {o->focus.count, "--focus"},
        {o->ignore.count, "--ignore"},
        {selector_has(s, SELECT_CPU), "--cpu"},
        {selector_has(s, SELECT_BUILD_ID), "--build-id"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(options); i++)
        if (options[i].is_given)
            return options[i].name;
    return NULL;
}

int report_memory_format(const Options *o, const Format **ret) {
    const char *unfit = find_unfit_option(o);
    if (unfit)
        return usage_error("--memory reads whole processes' sizes from snapshots: omit %s", unfit);
    const Format *format;
    int r = format_choose(o, &format);
    if (r < 0)
        return r;
    if (!text_equal(format->name, "text") && !text_equal(format->name, "json") &&
        !text_equal(format->name, "html"))
        return usage_error("History has no stacks of memory, so --memory gives text, json or html. "
                           "For stacks, use perfctl capture --memory");
    *ret = format;
    return 0;
}

static void explain_no_levels(const Input *input, const Levels *levels, Buffer *out) {
    if (!levels->result.coverage.count) {
        explain_empty(input, &levels->result, out);
        return;
    }
    buffer_printf(
        out, "No process's memory is known in %s: ", format_window(levels->result.window).text);
    if (levels->passed_count) {
        buffer_puts(out, "nothing matched ");
        selector_describe(input->selector, out);
        buffer_puts(out, ".");
    } else {
        buffer_puts(out, "there was none, or Sampling.Memory was off, or this is not perfd's own "
                         "history. A file from capture --memory is read without --memory.");
    }
}

int report_memory(Options *o, const Format *format) {
    AUTO(output_done) Output output = {0};
    AUTO(input_done) Input input = {0};
    AUTO(levels_done) Levels levels = {0};
    AUTO(buffer_done) Buffer why_gaps = {0}, why_empty = {0};
    bool is_json = text_equal(format->name, "json");
    int r = output_open(&output, o->output);
    if (r >= 0)
        r = input_open(&input, o, &o->sides[0]);
    if (r < 0)
        return r;
    r = levels_read(&input.history, input_closed_window(&input), input.selector, &levels);
    if (r < 0)
        return log_errno(r, "Cannot make the report");

    explain_gaps(&input, &levels.result, &why_gaps);
    levels.result.why_gaps = buffer_string(&why_gaps);
    if (!levels.processes.count)
        explain_no_levels(&input, &levels, &why_empty);
    Report report = {o, .views = {{&levels.result, input.selector}},
                     .why_empty = why_empty.size ? buffer_string(&why_empty) : NULL};
    r = (is_json ? format_memory_json : format_memory_text)(output.stream, &report, &levels);
    return r < 0 ? log_errno(r, "Cannot write %s", output.name) : output_commit(&output);
}

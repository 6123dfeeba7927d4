#include "client/report/caveats.h"

#include "client/formats/grid.h"
#include "client/report/filter.h"

#define GAP_MIN_NS (20 * NS_PER_MS)
#define GAPS_SHOWN 3

void describe_selection(const Options *o, const Selector *selector, Buffer *out) {
    AUTO(buffer_done) Buffer flags = {0};
    if (selector)
        selector_describe(selector, &flags);
    filter_describe(o, &flags);
    const char *text = buffer_string(&flags);
    buffer_puts(out, text + (*text == ' '));
}

GapCause leading_gap_cause(const Input *input, Window window) {
    uint64_t oldest_ns = history_span(&input->history).since;
    if (window.since >= oldest_ns)
        return GAP_NOT_RUNNING;
    /* The files cannot tell what was deleted from what never was. Their directory can. */
    if (!input->began_ns)
        return GAP_UNKNOWN;
    Window deleted = window_overlap(window, (Window){input->began_ns, oldest_ns});
    return window_length_ns(deleted) >= NS_PER_MS ? GAP_EXPIRED : GAP_NOT_RUNNING;
}

static const char *explain_before_history(const Input *input, Window window) {
    static const char *const causes[] = {
        [GAP_UNKNOWN] = "perfd was not running before that, or older data has expired",
        [GAP_NOT_RUNNING] = "perfd was not running then",
        [GAP_EXPIRED] = "older data has expired (see Storage in perfd.conf)",
    };
    return causes[leading_gap_cause(input, window)];
}

static void explain_no_sampling(const Input *input, Window window, Buffer *out) {
    Window span = history_span(&input->history);
    if (input->options->store.clickhouse)
        buffer_puts(out, "no such host has pushed any for that time");
    else if (!window_length_ns(span))
        buffer_puts(out, input->is_daemons ? "perfd has no history yet" : "the input is empty");
    else if (window.since >= clock_wall_ns())
        buffer_puts(out, "that is in the future");
    else if (window.until <= span.since)
        buffer_printf(out, "history starts at %s; %s", format_time(span.since).text,
                      explain_before_history(input, window));
    else if (window.since >= span.until)
        buffer_printf(out, "history ends at %s; perfd was not running after that%s",
                      format_time(span.until).text,
                      input->is_daemons ? "" : ", or later files are missing");
    else if (selector_has(input->selector, SELECT_HOST) ||
             selector_has(input->selector, SELECT_LABEL))
        buffer_puts(out, "nothing matched: no such host was sampled then");
    else
        buffer_puts(out, "perfd was not running then, or the clock skipped that time");
}

void explain_empty(const Input *input, const Result *result, Buffer *out) {
    AUTO(buffer_done) Buffer selection = {0};
    describe_selection(input->options, input->selector, &selection);
    if (input->options->event && (!input->is_selected || input->options->store.clickhouse))
        buffer_printf(&selection, "%s--event %s", selection.size ? " " : "", input->options->event);

    Window window = window_length_ns(result->window) ? result->window : input->window;
    buffer_printf(out, "No samples in %s: ", format_window(window).text);
    if (result->passed_count)
        buffer_printf(out, "nothing matched %s among %s samples", buffer_string(&selection),
                      format_count(result->passed_count).text);
    else if (!result->coverage.count)
        explain_no_sampling(input, window, out);
    else if (selection.size)
        buffer_printf(out, "nothing that matched %s %s", buffer_string(&selection),
                      input->options->event ? "was sampled" : "used a CPU");
    else if (input->options->event)
        buffer_printf(out, "sampling was on, but took no sample of %s", input->options->event);
    else
        buffer_puts(out, "sampling was on, but nothing used a CPU for long enough");
    buffer_puts(out, ".");
}

bool next_gap(const Result *result, uint32_t *position, Window *ret) {
    const Table *coverage = &result->coverage;
    while (*position <= coverage->count) {
        uint32_t i = (*position)++;
        Window gap = result->window;
        if (i > 0)
            gap.since = ((const Window *)table_row(coverage, i - 1))->until;
        if (i < coverage->count)
            gap.until = ((const Window *)table_row(coverage, i))->since;
        if (window_length_ns(gap) > GAP_MIN_NS) {
            *ret = gap;
            return true;
        }
    }
    return false;
}

/* The oldest files expire first, so only a gap at the start can be their doing. */
static const char *explain_gaps(const Result *result, size_t count) {
    uint32_t position = 0;
    Window first;
    if (!next_gap(result, &position, &first) || first.since > result->window.since)
        return "perfd was not running, or the clock skipped that time";
    if (result->leading_gap == GAP_NOT_RUNNING)
        return "perfd was not running";
    if (result->leading_gap == GAP_UNKNOWN)
        return "perfd was not running, or it has expired";
    return count == 1 ? "it has expired" : "the first has expired; later perfd was not running";
}

static void describe_gaps(const Result *result, Buffer *out) {
    AUTO(buffer_done) Buffer list = {0};
    uint64_t total_ns = 0;
    size_t count = 0;
    Window gap;
    for (uint32_t position = 0; next_gap(result, &position, &gap); count++) {
        total_ns += window_length_ns(gap);
        if (count < GAPS_SHOWN)
            buffer_printf(&list, "%s%s", count ? "; " : "", format_window(gap).text);
    }
    if (count > GAPS_SHOWN)
        buffer_printf(&list, "; and %zu more", count - GAPS_SHOWN);
    if (count && result->coverage.count)
        buffer_printf(out, "The window has %s %s with no data (%s): %s.\n",
                      count == 1 ? "a gap of" : "gaps of", format_duration(total_ns).text,
                      explain_gaps(result, count), buffer_string(&list));
}

void describe_losses(const Result *result, Buffer *out) {
    static const struct {
        const char *sentence, *one, *many;
    } texts[COUNTER_KIND_COUNT] = {
        [COUNTER_LOST_RING] = {"%s %s lost because the recorder did not read in time.\n",
                               "sample was", "samples were"},
        [COUNTER_LOST_MEMORY] = {"%s %s lost to perfd's memory limit.\n", "sample was",
                                 "samples were"},
        [COUNTER_LOST_STORE] = {"%s %s lost because writing failed.\n", "sample was",
                                "samples were"},
        [COUNTER_LOST_CLIENT] = {"%s %s lost because perfctl did not read in time.\n", "sample was",
                                 "samples were"},
        [COUNTER_LOST_RECORDS] = {"%s process %s lost, so some names may be missing.\n",
                                  "record was", "records were"},
        [COUNTER_THROTTLES] = {"The kernel paused sampling %s %s, so totals may be too low.\n",
                               "time", "times"},
        [COUNTER_RATE_LOWERED] = {"perfd lowered its rate %s %s, and scaled the weights.\n", "time",
                                  "times"},
    };
    describe_gaps(result, out);
    for (CounterKind kind = 0; kind < COUNTER_KIND_COUNT; kind++) {
        uint64_t value = result_counter(result, kind);
        if (value && texts[kind].sentence)
            buffer_printf(out, texts[kind].sentence, format_count(value).text,
                          value == 1 ? texts[kind].one : texts[kind].many);
    }
}

#include "client/report/caveats.h"

#include "client/cli/grid.h"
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

/* Why there is no data at the start of a window, where no record says. */
typedef enum GapCause {
    GAP_UNKNOWN,
    GAP_NOT_RUNNING,
    GAP_EXPIRED,
} GapCause;

/* What is on record about some gaps. */
typedef struct KnownCauses {
    bool has[ABSENCE_CAUSE_COUNT];
    uint64_t unexplained_ns;
} KnownCauses;

static void find_known_causes(const Input *input, Window gap, KnownCauses *known) {
    Absences all = input->absences;
    const History *h = &input->history;
    for (const HistoryFile *f = h->files; f < h->files + h->file_count; f++) {
        /* Without its summary, there is no telling where a damaged file ends. */
        Window span = window_length_ns(f->span) ? f->span : gap;
        if (!f->is_finished && span.since <= gap.since && gap.since <= span.until)
            span.until = gap.until;
        if (f->is_damaged && window_meets(span, gap))
            absences_add(&all, (Absence){span.since, span.until, ABSENCE_DAMAGED});
    }

    uint64_t left_ns = window_length_ns(gap);
    for (const Absence *a = all.items; a < all.items + all.count; a++) {
        uint64_t ns =
            window_length_ns(window_overlap(gap, (Window){a->since_wall_ns, a->until_wall_ns}));
        known->has[a->cause] |= ns > GAP_MIN_NS || (ns && ns == window_length_ns(gap));
        left_ns -= MIN(left_ns, ns);
    }
    known->unexplained_ns += left_ns;
}

/* Returns whether there are any. */
static bool put_known_causes(const KnownCauses *known, Buffer *out) {
    size_t count = 0;
    for (AbsenceCause cause = 0; cause < ABSENCE_CAUSE_COUNT; cause++)
        if (known->has[cause])
            buffer_printf(out, "%s%s", count++ ? "; or " : "", absence_explanations[cause]);
    if (count && known->unexplained_ns > NS_PER_SEC)
        buffer_printf(out, "; for %s of it, perfd was not running or there is no record",
                      format_duration(known->unexplained_ns).text);
    return count;
}

static GapCause leading_gap_cause(const Input *input, Window window) {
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
    KnownCauses known = {0};
    find_known_causes(input, window, &known);
    if (window_length_ns(window) == UINT64_MAX)
        known.unexplained_ns = 0;
    if (put_known_causes(&known, out))
        return;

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
    else if (options_want_waits(input->options))
        buffer_puts(out, "no waits were recorded then. perfctl status says whether they are now");
    else if (input->options->memory)
        buffer_puts(out, "no process that is still there kept memory that it touched first then");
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

void explain_gaps(const Input *input, const Result *result, Buffer *out) {
    KnownCauses known = {0};
    size_t count = 0;
    bool is_leading = false;
    Window gap;
    for (uint32_t position = 0; next_gap(result, &position, &gap); count++) {
        find_known_causes(input, gap, &known);
        is_leading |= gap.since == result->window.since;
    }
    if (put_known_causes(&known, out))
        return;

    /* The oldest files expire first, so only a gap at the start can be their doing. */
    GapCause leading = leading_gap_cause(input, result->window);
    buffer_puts(out, !is_leading ? "perfd was not running, or the clock skipped that time"
                     : leading == GAP_NOT_RUNNING ? "perfd was not running"
                     : leading == GAP_UNKNOWN     ? "perfd was not running, or it has expired"
                     : count == 1                 ? "it has expired"
                                  : "the first has expired; later perfd was not running");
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
                      result->why_gaps, buffer_string(&list));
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
    uint64_t unsampled_ns = result_counter(result, COUNTER_UNSAMPLED_NS);
    if (unsampled_ns)
        buffer_printf(out,
                      "The kernel counted %s of CPU time that no sample stands for, so totals may "
                      "be too low.\n",
                      format_duration(unsampled_ns).text);
    for (CounterKind kind = 0; kind < COUNTER_KIND_COUNT; kind++) {
        uint64_t value = result_counter(result, kind);
        if (value && texts[kind].sentence)
            buffer_printf(out, texts[kind].sentence, format_count(value).text,
                          value == 1 ? texts[kind].one : texts[kind].many);
    }
}

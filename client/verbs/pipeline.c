#include "client/verbs/pipeline.h"

#include "client/changes/changes.h"
#include "client/cli/sort_keys.h"
#include "client/formats/page_findings.h"
#include "client/report/call_sites.h"
#include "client/report/caveats.h"
#include "client/report/near_names.h"
#include "client/report/transforms.h"
#include "common/base/text.h"
#include "common/profile/waits.h"
#include "common/query/abridge.h"
#include "common/query/levels.h"
#include "common/query/merge.h"
#include "common/query/scan.h"

#define PIECE_ROWS 250000
#define PEAK_STEPS 200 /* a peak is placed to this fraction of its length, or finer */
#define PEAK_SLICES_MAX 2000000
#define SLICED_BYTES (12 * MIB) /* of history, that get all of a format's slices */
#define SLICES_DIVISOR_MAX 5
#define LONG_NS (2 * NS_PER_HOUR) /* the least window that is read by the minute */
#define LONG_BYTES (64 * MIB)     /* of history: with more, finer ticks take too much memory */

static int check_text_options(Pipeline *p, const Options *o) {
    if (o->tree && *o->tree && !text_equal(o->tree, "callers") && !text_equal(o->tree, "callees"))
        return usage_error("--tree: '%s' is neither callers nor callees", o->tree);
    if (o->tree && (o->sort.count || !(p->format->flags & FORMAT_TREES)))
        return usage_error("--tree goes only with the text format, and not with --sort");
    if (o->sort.count && !(p->format->flags & FORMAT_SORTS))
        return usage_error("--sort goes only with the formats text and json");
    SortKeys keys;
    int r = sort_keys_parse(&o->sort, &keys);
    if (r >= 0)
        p->detail |= sort_keys_detail(&keys);
    /* Its timeline leaves out the idle threads, which only their stacks tell. */
    if (o->capture.off_cpu && !o->capture.wall && (p->format->flags & FORMAT_TREES) &&
        !o->store.clickhouse)
        p->detail |= DETAIL_SLICES;
    return r;
}

int pipeline_open(Pipeline *p, const Options *o) {
    const Format *format;
    int r = format_choose(o, &format);
    return r < 0 ? r : pipeline_open_as(p, o, format);
}

int pipeline_open_as(Pipeline *p, const Options *o, const Format *format) {
    *p = (Pipeline){.options = o, .format = format, .event = o->event};
    if (options_want_waits(o) && o->event)
        return usage_error("--off-cpu and --wall do not go with --event");
    if (options_want_waits(o))
        p->event = o->capture.wall ? WALL_EVENT : OFF_CPU_EVENT;
    p->detail = p->format->detail | transforms_detail(o);
    int r = check_text_options(p, o);
    if (r >= 0)
        r = filter_init(&p->filter, o);
    if (r >= 0)
        r = late_names_init(&p->names, o);
    if (r >= 0)
        r = output_open(&p->output, o->output);
    if (r >= 0 && (p->format->flags & FORMAT_BINARY) && isatty(fileno(p->output.stream)))
        return usage_error("The format %s is not for a terminal; name a file with -o",
                           p->format->name);
    return r;
}

void pipeline_done(Pipeline *p) {
    filter_done(&p->filter);
    late_names_done(&p->names);
    output_done(&p->output);
}

/* One pass over an input. */
typedef struct Pass {
    Pipeline *pipeline;
    Input *input;
    Aggregator *aggregator;
    Result result;
    Report *pieces; /* if the format takes them */
    Result losses;  /* the coverage and the counters of all pieces */
    Buffer why_gaps;
    bool may_abridge;
    bool surveys; /* for FORMAT_SURVEYS */
    Levels levels;
    bool has_samples;
} Pass;

static void pass_done(Pass *pass) {
    aggregator_free(pass->aggregator);
    result_done(&pass->result);
    result_done(&pass->losses);
    levels_done(&pass->levels);
    buffer_done(&pass->why_gaps);
    *pass = (Pass){0};
}

static int cannot_report(int error) {
    progress_clear();
    return log_errno(error, "Cannot make the report");
}

static int choose_column(const Options *o, View *v) {
    const Profile *profile = v->result->profile;
    const ProfileEvent *event = profile_event(profile, v->event);
    AUTO(buffer_done) Buffer known = {0};
    for (v->column = 0; v->column < event->column_count; v->column++) {
        if (!o->column || strcasecmp(o->column, view_column_name(v)) == 0)
            return 0;
        buffer_printf(&known, "%s%s", known.size ? ", " : "", view_column_name(v));
    }
    v->column = 0;
    if (!o->column || !view_total(v).count)
        return 0;
    return usage_error("--column: %s has no value '%s'; it has: %s", view_event_name(v), o->column,
                       buffer_string(&known));
}

/* The event of this name, if given and there; else kmem, or the one with the most samples. */
static EventId choose_event(const Result *result, const char *name) {
    EventId best = 0;
    for (View v = {.result = result}; v.event < result->totals.count; v.event++) {
        if (name && text_equal(name, view_event_name(&v)))
            return v.event;
        if (view_total(&v).count > result_total(result, best)->count)
            best = v.event;
    }
    result_find_kmem(result, &best);
    return best;
}

static int open_view(Report *report, size_t side, Pass *pass) {
    View *v = &report->views[side];
    int r = transforms_apply(report->options, &pass->result);
    if (r < 0)
        return r;
    buffer_clear(&pass->why_gaps);
    explain_gaps(pass->input, pass->pieces ? &pass->losses : &pass->result, &pass->why_gaps);
    pass->result.why_gaps = pass->losses.why_gaps = buffer_string(&pass->why_gaps);
    const char *event = side == SIDE_BEFORE ? view_event_name(&report->views[SIDE_AFTER]) : NULL;
    *v = (View){&pass->result, pass->input->selector, .event = choose_event(&pass->result, event)};
    /* History's waits come along unasked, so they must not take the place of its CPU time. */
    for (View cpu = {.result = v->result}; pass->surveys && cpu.event < v->result->totals.count;
         cpu.event++)
        if (event_has_waits(v->result->profile, v->event) && view_has_cores(&cpu) &&
            view_total(&cpu).count)
            v->event = cpu.event;
    r = choose_column(report->options, v);
    if (r < 0)
        return r;
    r = symbols_of_profile(&report->symbols, pass->result.profile, &v->symbols);
    return r < 0 ? cannot_report(r) : 0;
}

static void close_views(Report *report) {
    for (size_t side = 0; side < SIDE_COUNT; side++)
        free(TAKE(report->views[side].symbols));
    symbols_done(&report->symbols);
}

static void report_done(Report *report) {
    close_views(report);
    if (report->state)
        report->free_state(report->state);
}

static int print(Pipeline *p, Report *report) {
    progress_clear();
    int r = p->format->print(p->output.stream, report);
    return r < 0 ? log_errno(r, "Cannot write %s", p->output.name) : 0;
}

static int keep_losses(Result *losses, const Result *piece) {
    int r = losses->profile ? 0 : result_init_like(losses, piece);
    for (uint32_t i = 0; r >= 0 && i < piece->coverage.count; i++)
        r = result_add_coverage(losses, *(const Window *)table_row(&piece->coverage, i));
    for (CounterKind kind = 0; r >= 0 && kind < COUNTER_KIND_COUNT; kind++)
        r = result_add_counter(losses,
                               (TimedCounter){.kind = kind, .value = result_counter(piece, kind)});
    result_sort_coverage(losses);
    return r;
}

static int take_piece(Pass *pass) {
    result_done(&pass->result);
    int r = aggregator_take(pass->aggregator, &pass->result);
    if (r >= 0)
        r = keep_losses(&pass->losses, &pass->result);
    /* Formats write the first piece's origin for the whole output, so omit it if origins differ. */
    if (!history_has_one_origin(&pass->input->history, pass->result.window, pass->input->selector))
        pass->result.origin = (Origin){0};
    pass->has_samples |= result_sample_count(&pass->result) > 0;
    return r < 0 ? cannot_report(r) : 0;
}

static int print_piece(Pass *pass) {
    int r = take_piece(pass);
    if (r >= 0)
        r = open_view(pass->pieces, SIDE_AFTER, pass);
    if (r >= 0)
        r = print(pass->pipeline, pass->pieces);
    close_views(pass->pieces);
    return r;
}

static void show_progress(double done) {
    progress_show("Reading history: %.0f%%", 100 * done);
}

static int add_to_piece(void *userdata, const Chunk *chunk) {
    Pass *pass = userdata;
    show_progress(chunk->progress);
    int r = aggregator_size(pass->aggregator) >= PIECE_ROWS ? print_piece(pass) : 0;
    if (r < 0)
        return r;
    r = aggregator_add(pass->aggregator, chunk);
    return r < 0 ? cannot_report(r) : 0;
}

/* Prints all but the last. */
static int read_pieces(Pass *pass, const Query *query) {
    if (aggregator_new(query, &pass->aggregator) < 0)
        return cannot_report(-ENOMEM);
    int r = history_read(&pass->input->history, query->window, query->selector, add_to_piece, pass);
    return r < 0 ? r : take_piece(pass);
}

/* The kind of sums that would answer the query, if nothing were selected. */
static SumsKind choose_sums(const Pass *pass, const Query *query) {
    Input *input = pass->input;
    uint64_t length_ns = window_length_ns(query->window);
    if (length_ns < LONG_NS || input->is_selected)
        return SUMS_NONE;
    if (query->detail & DETAIL_TICKS)
        return length_ns > CHANGES_SLICES_MAX * NS_PER_MIN / 2 ||
                       history_bytes(&input->history, query->window, input->selector) > LONG_BYTES
                   ? SUMS_OF_CHANGES
                   : SUMS_NONE;
    return pass->may_abridge && query->detail == pass->pipeline->detail ? SUMS_OF_REPORT
                                                                        : SUMS_NONE;
}

/* A long window is read in the same way whether or not its sums are stored. */
static Scan plan_scan(const Pass *pass, const Query *query) {
    SumsKind kind = choose_sums(pass, query);
    if (!kind)
        return (Scan){*query, show_progress, pass->may_abridge ? abridge : NULL};
    Scan scan = scan_of_sums(kind);
    unsigned detail = scan.query.detail;
    if ((query->detail & ~detail) || query->event || query->selector->term_count ||
        !filter_keeps_all(&pass->pipeline->filter))
        scan.sums = SUMS_NONE;
    scan.progress = show_progress;
    scan.query = *query;
    scan.query.detail |= detail & ~DETAIL_LEVELS;
    scan.query.by_minutes = true;
    if (scan.by_file)
        scan.query.window = (Window){roundup(query->window.since, NS_PER_MIN),
                                     query->window.until / NS_PER_MIN * NS_PER_MIN};
    return scan;
}

static int read_whole(Pass *pass, const Query *query) {
    Scan scan = plan_scan(pass, query);
    int r = scan_history(&pass->input->history, &scan, &pass->result);
    /* A file that is summed whole may have all its samples outside the window. */
    pass->has_samples =
        result_sample_count(&pass->result) > 0 && (!scan.by_file || pass->result.coverage.count);
    if (r >= 0 && (query->detail & DETAIL_LEVELS))
        r = levels_of_result(&pass->result, pass->input->selector, &pass->levels);
    table_done(&pass->result.levels);
    return r < 0 ? cannot_report(r) : 0;
}

/* Fills in the query's selection. */
static int run_pass(Pass *pass, Query query) {
    Input *input = pass->input;
    query.selector = input->is_selected ? NULL : input->selector;
    if (input->resolution_ns)
        query.slice_limit =
            MIN(query.slice_limit, window_length_ns(query.window) / input->resolution_ns + 1);
    query.event = pass->pipeline->event;
    query.makes_wall = pass->pipeline->options->capture.wall;
    bool has_waits = options_want_waits(pass->pipeline->options) || (pass->surveys && !query.event);
    input->history.extras =
        (has_waits ? EXTRA_WAITS : 0) | (query.detail & DETAIL_LEVELS ? EXTRA_MEMORY : 0);
    query.filter = pass->pipeline->filter.stacks;
    input->history.namer = &pass->pipeline->names.namer;
    int r = pass->pieces ? read_pieces(pass, &query) : read_whole(pass, &query);
    input->history.extras &= ~EXTRA_MEMORY;
    progress_clear();
    return r;
}

static int narrow_to_peak(Pipeline *p, Input *input, Window *window) {
    uint64_t peak_ns = p->options->peak_ns, length_ns = window_length_ns(*window);
    if (!peak_ns || length_ns <= peak_ns)
        return 0;
    AUTO(pass_done) Pass pass = {.pipeline = p, .input = input};
    size_t limit = MIN(length_ns / MAX(peak_ns / PEAK_STEPS / 2, 1), PEAK_SLICES_MAX);
    int r = run_pass(&pass, (Query){.window = *window, .slice_limit = limit});
    if (r < 0 || !pass.has_samples)
        return r;

    const Result *result = &pass.result;
    EventId event = choose_event(result, NULL);
    size_t width = MAX(peak_ns / result->slice_ns, 1), best = 0;
    uint64_t weight = 0, most = 0;
    for (size_t i = 0; i < result->slice_count; i++) {
        weight += result_slice_weight(result, event, i);
        weight -= i >= width ? result_slice_weight(result, event, i - width) : 0;
        if (weight > most) {
            most = weight;
            best = i + 1 - MIN(i + 1, width);
        }
    }
    window->since = MIN(result_slice(result, best).since, window->until - peak_ns);
    window->until = window->since + peak_ns;
    return 0;
}

/* Sums that are kept by slice take memory for each, so much history gets fewer slices. */
static size_t affordable_slices(Pass *pass, Window window) {
    const Format *format = pass->pipeline->format;
    if (!(format->detail & DETAIL_SLICES))
        return format->slice_limit;
    uint64_t bytes = history_bytes(&pass->input->history, window, pass->input->selector);
    return format->slice_limit / MIN(bytes / SLICED_BYTES + 1, SLICES_DIVISOR_MAX);
}

/* Levels are those of whole processes, under their real names. */
static unsigned levels_detail(const Pass *pass) {
    const Input *input = pass->input;
    const Options *o = pass->pipeline->options;
    return o->anonymize || o->event || input->is_selected ||
                   selector_has(input->selector, SELECT_CPU) ||
                   selector_has(input->selector, SELECT_BUILD_ID)
               ? 0
               : DETAIL_LEVELS;
}

/* In the slices of `perfctl changes`, so that both find the same. It comes before the main pass, so
 * that their memory does not add up. */
static int survey(Pass *outer, Report *report, Window window) {
    AUTO(pass_done) Pass pass = {outer->pipeline, outer->input, .surveys = true};
    size_t slices = MIN(window_length_ns(window) / CHANGES_SLICE_NS_MIN + 1, CHANGES_SLICES_MAX);
    unsigned detail = CHANGES_DETAIL | DETAIL_PID | DETAIL_CGROUP | levels_detail(outer) |
                      transforms_detail(report->options);
    int r = run_pass(&pass, (Query){.window = window, .detail = detail, .slice_limit = slices});
    outer->levels = pass.levels;
    pass.levels = (Levels){0};
    if (r < 0 || (r = transforms_apply(report->options, &pass.result)) < 0)
        return r;
    View v = {&pass.result, pass.input->selector, .symbols = NULL};
    r = symbols_of_profile(&report->symbols, pass.result.profile, &v.symbols);
    if (r >= 0 && !report->options->capture.wall)
        r = page_keep_changes(report, &v, window);
    free(v.symbols);
    return r < 0 ? cannot_report(r) : 0;
}

static int summarise(Pass *pass, Report *report) {
    Pipeline *p = pass->pipeline;
    Query query = {
        .window = input_closed_window(pass->input),
        .detail = p->detail,
        .by_unit = p->format->flags & FORMAT_BY_UNIT,
    };
    int r = narrow_to_peak(p, pass->input, &query.window);
    query.slice_limit = affordable_slices(pass, query.window);
    if (pass->surveys && levels_detail(pass))
        report->levels = &pass->levels;
    if (pass->surveys && (query.detail & DETAIL_TICKS))
        query.detail |= levels_detail(pass);
    else if (r >= 0 && pass->surveys)
        r = survey(pass, report, query.window);
    if (r >= 0)
        r = run_pass(pass, query);

    /* Addresses cost memory, so they are read, in a second pass, only if kmem needs call sites. */
    EventId kmem;
    if (r < 0 || !(p->format->flags & FORMAT_CALL_SITES) || (query.detail & DETAIL_ADDRESSES) ||
        !result_find_kmem(&pass->result, &kmem))
        return r;
    query.detail |= DETAIL_ADDRESSES;
    result_done(&pass->result);
    return run_pass(pass, query);
}

/* Reads the window again, to learn what could have been selected. */
static void suggest_selectors(const Pass *pass, Buffer *out) {
    const Input *input = pass->input;
    AUTO(result_done) Result all = {0};
    Scan scan = {.query = {.window = pass->result.window}};
    if (!input->is_selected && input->selector->term_count &&
        scan_history(&pass->input->history, &scan, &all) >= 0)
        describe_near_names(input->selector, &all, out);
}

static void warn_of_other_events(const View *shown) {
    for (View v = {.result = shown->result}; v.event < v.result->totals.count; v.event++)
        if (v.event != shown->event && view_total(&v).count)
            log_warning("This shows %s and leaves out %s; choose with --event",
                        view_event_name(shown), view_event_name(&v));
}

static void warn_of_frames_without_address(const Format *format, const Profile *profile) {
    for (FunctionId id = 0; id < profile->functions.count; id++) {
        if (profile_function(profile, id)->kind > FRAME_KERNEL) {
            log_warning("The format %s holds only addresses, so it lacks interpreted and inlined "
                        "frames, and the names of generated code. pprof keeps them",
                        format->name);
            return;
        }
    }
}

/* Whether the user sees the caveats in the report, so that warnings would repeat them. */
static bool is_on_screen(const Pipeline *p) {
    return (p->format->flags & FORMAT_FOR_PEOPLE) && isatty(fileno(p->output.stream));
}

static void warn(const Pass *pass, const Report *report, const View *v) {
    const Pipeline *p = pass->pipeline;
    if (is_on_screen(p))
        return;
    if (!(p->format->flags & FORMAT_FOR_PEOPLE) && !p->options->quiet && !report->why_empty &&
        isatty(STDERR_FILENO))
        log_info("Wrote %s to %s", format_window(v->result->window).text, p->output.name);
    if ((p->format->flags & FORMAT_ONE_EVENT) || report->is_diff)
        warn_of_other_events(v);
    if (p->format->flags & FORMAT_BY_ADDRESS)
        warn_of_frames_without_address(p->format, v->result->profile);
    AUTO(buffer_done) Buffer lines = {0};
    describe_losses(pass->pieces ? &pass->losses : v->result, &lines);
    for (const char *line = buffer_string(&lines); *line; line += strcspn(line, "\n") + 1)
        log_warning("%.*s", (int)strcspn(line, "\n"), line);
}

static int run(Pipeline *p, Pass *passes, size_t count, Report *report) {
    AUTO(buffer_done) Buffer why_empty = {0};
    for (size_t side = 0; side < count; side++) {
        int r = summarise(&passes[side], report);
        if (r >= 0)
            r = open_view(report, side, &passes[side]);
        if (r < 0)
            return r;
        if (!passes[side].has_samples && !why_empty.size) {
            explain_empty(passes[side].input, &passes[side].result, &why_empty);
            suggest_selectors(&passes[side], &why_empty);
        }
    }
    const View *after = &report->views[SIDE_AFTER], *before = &report->views[SIDE_BEFORE];
    if (report->is_diff && !why_empty.size &&
        (view_unit(after) != view_unit(before) || view_has_cores(after) != view_has_cores(before)))
        return log_error(-EINVAL, "Cannot compare %s with %s", view_event_name(before),
                         view_event_name(after));

    /* The reason names what was selected, so --anonymize leaves it to the warning. */
    if (why_empty.size)
        report->why_empty = p->options->anonymize ? "No samples." : buffer_string(&why_empty);
    report->is_last = true;
    int r = print(p, report);
    if (r >= 0)
        r = output_commit(&p->output);
    if (r >= 0 && why_empty.size && (p->options->anonymize || !is_on_screen(p)))
        log_warning("%s", buffer_string(&why_empty));
    for (size_t side = count; r >= 0 && side-- > 0;)
        warn(&passes[side], report, &report->views[side]);
    report->why_empty = NULL;
    return r;
}

int pipeline_run(Pipeline *p, Input *inputs, size_t count) {
    bool is_diff = count == SIDE_COUNT;
    if (is_diff && !(p->format->flags & FORMAT_DIFFS))
        return usage_error("The format %s cannot show a diff", p->format->name);
    SymbolMatch match = p->format->flags & FORMAT_BY_NAME ? MATCH_BY_NAME : MATCH_BY_OBJECT;
    AUTO(report_done)
    Report report = {.options = p->options,
                     .symbols = SYMBOLS(is_diff || (p->format->flags & FORMAT_ACROSS_BUILDS)
                                            ? MATCH_ACROSS_BUILDS
                                            : match),
                     .is_diff = is_diff};
    report.symbols.keeps_inlining = match == MATCH_BY_NAME;
    Pass passes[SIDE_COUNT] = {
        [SIDE_AFTER] = {p, &inputs[count - 1],
                        .pieces = p->format->flags & FORMAT_IN_PIECES ? &report : NULL},
        [SIDE_BEFORE] = {p, &inputs[0], .pieces = NULL},
    };
    passes[SIDE_AFTER].may_abridge = (p->format->flags & FORMAT_TOP_ONLY) && !is_diff &&
                                     !p->options->tree && !p->options->sort.count &&
                                     p->detail == p->format->detail &&
                                     !options_want_waits(p->options);
    passes[SIDE_AFTER].surveys = (p->format->flags & FORMAT_SURVEYS) && !is_diff;
    int r = run(p, passes, count, &report);
    for (size_t side = 0; side < SIDE_COUNT; side++)
        pass_done(&passes[side]);
    return r;
}

#include "client/verbs/pipeline.h"
#include "client/verbs/verbs.h"
#include "common/protocol/fleet.h"

static bool has_window(const Side *side) {
    return side->window.since != WINDOW_ALL.since || side->window.until != WINDOW_ALL.until;
}

/* Views of the options' sides, which own nothing. */
static int choose_sides(Options *o, Side *before, Side *after) {
    *before = o->sides[0];
    *after = o->sides[1];
    if (o->side_count == 1 && before->arguments.count != 2)
        return usage_error("Name two files, or put --vs between two sides, as in "
                           "'perfctl diff --since -20m --until -10m --vs --since -10m'");
    if (o->side_count == 1) {
        before->arguments.count = 1;
        after->arguments = (Words){before->arguments.items + 1, 1, 1};
    }
    if (!after->arguments.count)
        after->arguments = before->arguments;
    if (!has_window(after))
        after->window = before->window;
    return 0;
}

/* No slice after the present has samples. */
static Window until_now(Window w) {
    return window_overlap(w, (Window){0, MAX(clock_wall_ns(), w.since + 1)});
}

/* ClickHouse has only whole slices. Widened to them, windows that are apart could share one. It
 * goes to neither, unless it is all that one of them has. */
static int keep_slices_apart(Side *a, Side *b) {
    Window *early = a->window.since < b->window.since ? &a->window : &b->window;
    Window *late = early == &a->window ? &b->window : &a->window;
    Window shared = fleet_slices((Window){late->since, late->since + 1});
    if (early->until > late->since || early->until <= shared.since)
        return 0;
    bool has_later_slice = until_now(*late).until > shared.until;
    if (early->since >= shared.since && !has_later_slice)
        return usage_error(
            "Both windows lie in one of ClickHouse's slices of 15 s; that needs the snapshots");
    if (early->since < shared.since)
        early->until = shared.since;
    if (has_later_slice)
        late->since = shared.until;
    return 0;
}

static void warn_if_mostly_other_times(const char *name, Window asked, Window kept) {
    Window whole = until_now(fleet_slices(kept));
    if (window_length_ns(window_overlap(asked, whole)) < window_length_ns(whole) / 2)
        log_warning(
            "Most of the %s side is outside its window, since ClickHouse has only slices of "
            "15 s. Choose a longer window, or use the snapshots.",
            name);
}

static int fit_to_slices(Side *sides) {
    Window asked[] = {sides[0].window, sides[1].window};
    int r = keep_slices_apart(&sides[0], &sides[1]);
    for (size_t i = 0; r >= 0 && i < SIDE_COUNT; i++)
        warn_if_mostly_other_times(i ? "second" : "first", asked[i], sides[i].window);
    return r;
}

int verb_diff(Options *o) {
    AUTO(pipeline_done) Pipeline pipeline = {0};
    Side sides[SIDE_COUNT];
    Input inputs[SIDE_COUNT] = {0};
    int r = choose_sides(o, &sides[0], &sides[1]);
    if (r >= 0 && o->store.clickhouse)
        r = fit_to_slices(sides);
    if (r >= 0)
        r = pipeline_open(&pipeline, o);
    for (size_t i = 0; r >= 0 && i < SIDE_COUNT; i++) {
        Selector *selector = &o->sides[o->sides[i].selector.term_count ? i : 0].selector;
        sides[i].selector = *selector;
        inputs[i].detail = pipeline.detail;
        r = input_open(&inputs[i], o, &sides[i]);
        inputs[i].selector = selector;
    }
    if (r >= 0)
        r = pipeline_run(&pipeline, inputs, SIDE_COUNT);
    for (size_t i = 0; i < SIDE_COUNT; i++)
        input_done(&inputs[i]);
    return r;
}

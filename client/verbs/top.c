#include <signal.h>
#include <sys/time.h>

#include "client/report/filter.h"
#include "client/top/screen.h"
#include "client/verbs/verbs.h"
#include "common/base/text.h"
#include "common/protocol/capture_client.h"

#define DEFAULT_INTERVAL_NS (2 * NS_PER_SEC)
#define FIRST_INTERVAL_NS (400 * NS_PER_MS)
#define KEY_POLL_US 40000

/* A capture's stack table only grows, so `top` runs a series of short captures. */
#define CAPTURE_NS NS_PER_MIN

/* Sums past this many start afresh, so that a `top` that was left summing up stays small. */
#define SUMS_MAX 500000

static volatile sig_atomic_t is_quitting;

typedef struct Top {
    Options *options;
    Filter filter;
    CaptureClient *client;
    Aggregator *aggregator;
    Window gathered; /* since the last update */
    Result shown;
    Drill drill;
    size_t cursor;
    bool is_paused, is_summing;
    Problem problem;
} Top;

static void top_done(Top *t) {
    capture_client_free(t->client);
    aggregator_free(t->aggregator);
    drill_done(&t->drill);
    result_done(&t->shown);
    filter_done(&t->filter);
}

static int start_capture(Top *t) {
    CaptureRequest request = t->options->capture;
    request.selector = t->options->sides[0].selector;
    request.duration_ns = CAPTURE_NS;
    request.from_looks = options_want_waits(t->options);
    capture_client_free(TAKE(t->client));
    return capture_client_start(t->options->socket, &request, &t->client, &t->problem);
}

static int redraw(Top *t) {
    size_t count = drill_row_count(&t->drill);
    t->cursor = count ? MIN(t->cursor, count - 1) : 0;
    return screen_draw(&t->drill, t->cursor,
                       t->is_paused    ? "paused"
                       : t->is_summing ? "summing up"
                                       : "");
}

/* The cursor stays on `keep`, wherever that row has moved to. */
static int update_rows(Top *t, const Choice *keep) {
    int r = drill_update(&t->drill, t->options, &t->shown);
    size_t row = r < 0 ? SIZE_MAX : drill_find_row(&t->drill, keep);
    t->cursor = row == SIZE_MAX ? t->cursor : row;
    return r;
}

/* Gives the shown sums to the aggregator again. */
static int carry_over(Top *t) {
    const Result *shown = &t->shown;
    AUTO(batch_done) Batch batch = {0};
    int r = batch_count(&batch, COUNTER_LOST_RING, 0, result_lost_samples(shown));
    batch.start_ns = shown->window.since;
    batch.end_ns = shown->window.until;
    for (uint32_t i = 0; r >= 0 && i < shown->sums.count; i++) {
        Sample sample = sum_as_sample(result_sum(shown, i));
        sample.time_ns = batch.start_ns;
        r = batch_add(&batch, &sample);
    }
    t->gathered = window_hull(t->gathered, shown->window);
    return r < 0 ? r
                 : aggregator_add(t->aggregator,
                                  &(Chunk){&shown->origin, shown->profile, &batch, WINDOW_ALL, 0});
}

static int show_next_interval(Top *t) {
    AUTO(choice_done) Choice keep = {0};
    int r = t->cursor > 0 ? drill_describe_row(&t->drill, t->cursor, &keep) : 0;
    if (r >= 0 && t->is_summing && window_length_ns(t->shown.window) &&
        t->shown.sums.count < SUMS_MAX)
        r = carry_over(t);
    AUTO(result_done) Result next = {0};
    if (r >= 0)
        r = aggregator_take(t->aggregator, &next);
    next.window = t->gathered;
    t->gathered = WINDOW_NONE;
    if (r < 0 || t->is_paused)
        return r;
    Result old = t->shown;
    t->shown = next;
    next = old;
    r = update_rows(t, &keep);
    return r < 0 ? r : redraw(t);
}

static int handle_key(Top *t, Key key) {
    AUTO(choice_done) Choice keep = {0};
    size_t step = key == PRESS_UP || key == PRESS_DOWN ? 1 : screen_page_rows();
    int r = 0;
    if (key == PRESS_UP || key == PRESS_PAGE_UP) {
        t->cursor -= MIN(t->cursor, step);
    } else if (key == PRESS_DOWN || key == PRESS_PAGE_DOWN) {
        t->cursor += step;
    } else if (key == PRESS_ENTER && (r = drill_enter(&t->drill, t->cursor)) > 0) {
        t->cursor = 0;
        r = update_rows(t, &keep);
    } else if (key == PRESS_BACK && t->drill.depth > 0) {
        drill_leave(&t->drill, &keep);
        r = update_rows(t, &keep);
    }
    t->is_paused ^= key == PRESS_PAUSE;
    t->is_summing ^= key == PRESS_SUM;
    is_quitting |= key == PRESS_QUIT;
    return r < 0 ? r : redraw(t);
}

static void on_signal(int signal_number) {
    is_quitting |= signal_number != SIGALRM;
}

/* The wait for a batch is interrupted often, to look at the keyboard. */
static void set_key_timer(suseconds_t us) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, us}, {0, us}}, NULL);
}

static int read_batch(Top *t) {
    Chunk chunk = {.origin = capture_client_origin(t->client), .window = WINDOW_ALL};
    set_key_timer(KEY_POLL_US);
    int r = capture_client_next(t->client, &chunk.profile, &chunk.batch, &t->problem);
    set_key_timer(0);
    if (r == 0 && text_equal(capture_client_ended(t->client), "exited")) {
        is_quitting = true;
        return problem_set(&t->problem, 0, "The target has exited");
    }
    if (r <= 0)
        return r == 0 ? start_capture(t) : r == -EINTR ? 0 : r;

    t->gathered = window_hull(t->gathered, batch_window(chunk.batch));
    uint64_t interval_ns = t->options->interval_ns ? t->options->interval_ns : DEFAULT_INTERVAL_NS;
    if (!window_length_ns(t->shown.window))
        interval_ns = MIN(interval_ns, FIRST_INTERVAL_NS);
    r = aggregator_add(t->aggregator, &chunk);
    if (r >= 0 && window_length_ns(t->gathered) >= interval_ns - interval_ns / 20)
        r = show_next_interval(t);
    return r;
}

static int run(Top *t) {
    Query query = {.window = WINDOW_ALL,
                   .makes_wall = t->options->capture.wall,
                   .filter = t->filter.stacks,
                   .detail = DETAIL_STACKS | DETAIL_PROCESS | DETAIL_PID | DETAIL_CGROUP};
    int r = aggregator_new(&query, &t->aggregator);
    if (r >= 0)
        r = show_next_interval(t);
    while (r >= 0 && !is_quitting) {
        t->problem = (Problem){0};
        Key key = screen_key();
        r = key == PRESS_NOTHING ? read_batch(t) : handle_key(t, key);
    }
    return r;
}

int verb_top(Options *o) {
    AUTO(top_done) Top t = {.options = o, .gathered = WINDOW_NONE};
    int r = filter_init(&t.filter, o);
    if (r < 0)
        return r;
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return log_error(-ENOTTY, "top needs a terminal; for a script, use perfctl capture");
    r = start_capture(&t);
    if (r < 0)
        return log_error(r, "%s", t.problem.text);

    static const int signals[] = {SIGALRM, SIGHUP, SIGINT, SIGTERM, SIGQUIT};
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
        sigaction(signals[i], &(struct sigaction){.sa_handler = on_signal}, NULL);
    r = screen_open();
    if (r < 0)
        return r;
    r = run(&t);
    screen_close();
    if (r == -ENOMEM)
        return log_errno(r, "Cannot go on");
    if (r < 0)
        return log_error(r, "%s", t.problem.text);
    if (*t.problem.text)
        log_info("%s", t.problem.text);
    return 0;
}

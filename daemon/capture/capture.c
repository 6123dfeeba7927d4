/* The life of a capture: check its targets, sample for its window, wait for the unwinder, end. */
#include "daemon/capture/capture.h"

#include <inttypes.h>
#include <sys/queue.h>
#include <sys/syscall.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "daemon/capture/collection.h"
#include "daemon/capture/preparation.h"

#define DEFAULT_DURATION_NS (10 * NS_PER_SEC)
#define TICK_NS (250 * NS_PER_MS)
#define LOOK_POLL_NS (5 * NS_PER_MS)
#define FLUSH_TIMEOUT_NS (15 * NS_PER_SEC)
#define SHUTDOWN_FLUSH_TIMEOUT_NS (2 * NS_PER_SEC)
#define WATCHED_PROCESSES_MAX 32 /* with more PIDs than this, a capture runs for its full time */

typedef enum CaptureState {
    CAPTURE_PREPARING,
    CAPTURE_RUNNING,
    CAPTURE_FLUSHING,
    CAPTURE_ENDED,
} CaptureState;

struct Capture {
    Captures *all;
    LIST_ENTRY(Capture) link;
    uint64_t id;
    CaptureOwner owner;
    CaptureRequest request;
    CaptureState state;
    const char *reason;
    uint64_t start_ns, end_ns;
    Collection collection;
    Failures *failures;

    Preparation *preparation;
    sd_event_source *timer;
    sd_event_source *exits[WATCHED_PROCESSES_MAX];
    size_t exit_count, living;
    int lineage_bit; /* or -1 */

    bool reads_always_on;
    CollectorHost collector_host;
    Collector *collectors[COLLECTORS_MAX + 1]; /* ended by NULL */
};

struct Captures {
    sd_event *loop;
    CapturesSettings stages;
    JobPool *jobs;
    LIST_HEAD(, Capture) list;
    uint64_t last_id;
    CapturesStats stats; /* without the losses of the active ones */
    bool shutting_down;
};

static bool is_gathering(const Capture *c) {
    return c->state == CAPTURE_RUNNING || c->state == CAPTURE_FLUSHING;
}

static bool selects(Capture *c, const Profile *profile, const Sample *sample, uint64_t lineage) {
    return is_gathering(c) && sample->time_ns >= c->start_ns && sample->time_ns < c->end_ns &&
           (c->lineage_bit < 0 || (lineage >> c->lineage_bit & 1)) &&
           selector_matches(&c->request.selector, profile, sample);
}

void captures_add(Captures *all, const Profile *profile, const Sample *sample, uint64_t lineage) {
    for (Capture *c = LIST_FIRST(&all->list); c; c = LIST_NEXT(c, link))
        if (c->reads_always_on && selects(c, profile, sample, lineage))
            collection_add(&c->collection, profile, sample);
}

/* Some counters are about the always-on event, and the others about the machine. */
static bool concerns(const Capture *c, CounterKind kind) {
    return kind != COUNTER_LOST_STORE && (c->reads_always_on || kind == COUNTER_LOST_RECORDS ||
                                          kind == COUNTER_STEAL_NS || kind == COUNTER_THROTTLED_NS);
}

void captures_count(Captures *all, CounterKind kind, const char *subject, uint64_t value) {
    for (Capture *c = LIST_FIRST(&all->list); c; c = LIST_NEXT(c, link))
        if (c->state == CAPTURE_RUNNING && concerns(c, kind))
            collection_count(&c->collection, kind, subject, value);
}

static void add_from_collector(void *userdata, const Profile *profile, const Sample *sample,
                               uint64_t lineage) {
    Capture *c = userdata;
    if (selects(c, profile, sample, lineage))
        collection_add(&c->collection, profile, sample);
}

static void cut_from_collector(void *userdata, const Profile *profile, const Sample *sample,
                               const RawSample *raw, const SampleContext *context) {
    Capture *c = userdata;
    if (c->failures && selects(c, profile, sample, context->lineage))
        failures_add(c->failures, raw, context);
}

static void count_from_collector(void *userdata, CounterKind kind, uint64_t value) {
    Capture *c = userdata;
    collection_count(&c->collection, kind, NULL, value);
}

static void wake_at(Capture *c, uint64_t time_ns) {
    sd_event_source_set_time(c->timer, howmany(time_ns, NS_PER_US));
    sd_event_source_set_enabled(c->timer, SD_EVENT_ONESHOT);
}

static void stop_sampling(Capture *c) {
    const CapturesSettings *stages = &c->all->stages;
    unwinder_cancel_flush(stages->unwinder, c);
    for (size_t i = 0; i < COLLECTORS_MAX; i++)
        collector_dispose(c->all->jobs, TAKE(c->collectors[i]));
    if (c->lineage_bit >= 0)
        tracker_unfollow(stages->tracker, c->lineage_bit);
    c->lineage_bit = -1;
    while (c->exit_count > 0)
        sd_event_source_disable_unref(c->exits[--c->exit_count]);
    c->timer = sd_event_source_disable_unref(c->timer);
}

static void on_concluded(void *userdata) {
    Capture *c = userdata;
    for (Collector **p = c->collectors; *p; p++)
        if ((*p)->kind->finish)
            (*p)->kind->finish(*p);
    stop_sampling(c);
    c->state = CAPTURE_ENDED;
    c->owner.progress(c->owner.userdata);
}

static void on_flushed(void *userdata) {
    Capture *c = userdata;
    Collector *p = c->collectors[0];
    if (!p || !p->kind->conclude || p->kind->conclude(p, c->all->jobs, on_concluded) < 0)
        on_concluded(c);
}

static void flush(Capture *c) {
    Unwinder *unwinder = c->all->stages.unwinder;
    uint64_t timeout_ns = c->all->shutting_down ? SHUTDOWN_FLUSH_TIMEOUT_NS : FLUSH_TIMEOUT_NS;
    c->state = CAPTURE_FLUSHING;
    unwinder_cancel_flush(unwinder, c);
    if (unwinder_flush(unwinder, timeout_ns, on_flushed, c) < 0)
        on_flushed(c);
}

static void extend_batch(Capture *c, uint64_t end_ns) {
    const WaitSource *waits = &c->all->stages.waits;
    Batch *batch = &c->collection.batch;
    if (c->request.from_looks && end_ns > batch->end_ns)
        waits->list(waits->userdata, batch->end_ns, end_ns, add_from_collector, c);
    batch->end_ns = end_ns;
}

static void close_window(Capture *c) {
    for (Collector **p = c->collectors; *p; p++)
        if ((*p)->stream)
            live_stream_stop((*p)->stream);
    live_drain(c->all->stages.live);
    for (Collector **p = c->collectors; *p; p++)
        if ((*p)->kind->stop)
            (*p)->kind->stop(*p);
    extend_batch(c, c->end_ns);
}

static void tick(Capture *c) {
    uint64_t now_ns = live_drain(c->all->stages.live);
    for (Collector **p = c->collectors; *p; p++)
        if ((*p)->kind->tick)
            (*p)->kind->tick(*p, now_ns);
    extend_batch(c, MIN(now_ns, c->end_ns));
    wake_at(c, MIN(now_ns + TICK_NS, c->end_ns));
    c->owner.progress(c->owner.userdata);
}

static int on_timer(sd_event_source *source, uint64_t time_us, void *userdata) {
    Capture *c = userdata;
    (void)source, (void)time_us;
    if (clock_now_ns() < c->end_ns) {
        tick(c);
        return 0;
    }
    if (c->collectors[0] && c->collectors[0]->look) {
        wake_at(c, clock_now_ns() + LOOK_POLL_NS);
        return 0;
    }
    if (c->state == CAPTURE_RUNNING)
        close_window(c);
    flush(c);
    return 0;
}

static void set_end(Capture *c, uint64_t end_ns) {
    c->end_ns = end_ns;
    for (Collector **p = c->collectors; *p; p++)
        if ((*p)->kind->set_window)
            (*p)->kind->set_window(*p, c->start_ns, end_ns);
}

void capture_stop(Capture *c, const char *reason) {
    uint64_t now_ns = clock_now_ns();
    if (c->state != CAPTURE_RUNNING || now_ns >= c->end_ns)
        return;
    set_end(c, now_ns);
    c->reason = reason;
    wake_at(c, 0);
}

static int on_process_exit(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    Capture *c = userdata;
    (void)fd, (void)events;
    if (--c->living == 0)
        capture_stop(c, "exited");
    return sd_event_source_set_enabled(source, SD_EVENT_OFF);
}

static int watch_process(Capture *c, uint32_t pid, Problem *problem) {
    AUTO_CLOSE int fd = syscall(SYS_pidfd_open, pid, 0);
    sd_event_source **source = &c->exits[c->exit_count];
    int r =
        fd < 0 ? -errno : sd_event_add_io(c->all->loop, source, fd, EPOLLIN, on_process_exit, c);
    if (r < 0)
        return problem_set(problem, r, "Cannot watch PID %u: %s", pid, strerror(-r));
    sd_event_source_set_io_fd_own(*source, true);
    take_fd(&fd);
    c->exit_count++;
    c->living++;
    return 0;
}

static int follow(Capture *c, Problem *problem) {
    int bit = tracker_follow(c->all->stages.tracker, c->request.follow_pid);
    if (bit < 0)
        return problem_set(problem, bit, "Cannot follow PID %u: %s", c->request.follow_pid,
                           strerror(-bit));
    c->lineage_bit = bit;
    return watch_process(c, c->request.follow_pid, problem);
}

static int watch_targets(Capture *c, Problem *problem) {
    const Selector *s = &c->request.selector;
    if (c->request.follow_pid)
        return follow(c, problem);
    int r = 0;
    for (size_t i = 0; r >= 0 && i < s->term_count; i++) {
        if (s->terms[i].key != SELECT_PID)
            continue;
        if (c->exit_count < WATCHED_PROCESSES_MAX)
            r = watch_process(c, strtoul(s->terms[i].value, NULL, 10), problem);
        else
            c->living++;
    }
    return r;
}

static void log_start(const Capture *c) {
    const CaptureRequest *request = &c->request;
    AUTO(buffer_done) Buffer text = {0};
    selector_describe(&request->selector, &text);
    if (request->follow_pid)
        buffer_printf(&text, "%sPID %u and its children", text.size ? " " : "",
                      request->follow_pid);
    if (text.size == 0)
        buffer_puts(&text, "everything");
    if (request->event[0] || request->off_cpu || request->wall)
        buffer_printf(&text, ", %s",
                      request->wall      ? "wall"
                      : request->off_cpu ? "off-CPU"
                                         : request->event);
    if (request->frequency_hz)
        buffer_printf(&text, " at %u Hz", request->frequency_hz);
    log_info("Capture %" PRIu64 " by UID %u, for up to %s: %s", c->id, c->owner.uid,
             format_duration(request->duration_ns).text, buffer_string(&text));
}

static int start_sampling(Capture *c, Problem *problem) {
    Captures *all = c->all;
    if (all->shutting_down)
        return problem_set(problem, -ESHUTDOWN, "perfd is shutting down");
    /* What happened before, losses included, is not this capture's. */
    live_drain(all->stages.live);
    int r = watch_targets(c, problem);
    for (Collector **p = c->collectors; r >= 0 && *p; p++)
        r = (*p)->kind->start(*p, problem);
    if (r < 0)
        return r;
    r = sd_event_add_time(all->loop, &c->timer, CLOCK_MONOTONIC, 0, 1, on_timer, c);
    if (r < 0)
        return problem_set(problem, r, "Cannot set a timer: %s", strerror(-r));

    Batch *batch = &c->collection.batch;
    c->state = CAPTURE_RUNNING;
    c->start_ns = batch->start_ns = batch->end_ns = clock_now_ns();
    set_end(c, c->start_ns + c->request.duration_ns);
    batch->wall_offset_ns = clock_wall_offset_ns();
    wake_at(c, MIN(c->start_ns + TICK_NS, c->end_ns));
    all->stats.started++;
    all->stats.entitled_started += c->owner.may_open_events;
    if (!c->owner.is_trigger)
        log_start(c);
    return 0;
}

static void on_prepared(void *userdata, int result, Collector *collectors[COLLECTORS_MAX],
                        const Problem *refusal) {
    Capture *c = userdata;
    c->preparation = NULL;
    for (size_t i = 0; result >= 0 && i < COLLECTORS_MAX; i++)
        c->collectors[i] = TAKE(collectors[i]);
    Problem problem;
    int r = result < 0 ? result : start_sampling(c, &problem);
    if (r < 0)
        c->owner.failed(c->owner.userdata, r, result < 0 ? refusal : &problem);
    else
        c->owner.progress(c->owner.userdata);
}

static int check_limits(const Captures *all, const CaptureRequest *request,
                        const CaptureOwner *owner, Problem *problem) {
    const Config *config = all->stages.config;
    if (request->keep_failed && !owner->is_root)
        return problem_set(problem, -EACCES,
                           "Permission denied: raw samples hold the bytes of stacks, so only root "
                           "may keep them");
    if (request_needs_collectors(request, config) && !owner->may_open_events)
        return problem_set(problem, -EACCES,
                           "Permission denied: UID %u may read the always-on samples, but not open "
                           "another rate or event. Run as root, or see Access.EventsGroup in "
                           "perfd.conf(5)",
                           owner->uid);
    if (request_needs_collectors(request, config) &&
        request->frequency_hz > config->capture_frequency_hz)
        return problem_set(problem, -EINVAL,
                           "A frequency of %u Hz is over the limit of %" PRIu64
                           " Hz. Ask for less, or raise Limits.CaptureFrequency in perfd.conf",
                           request->frequency_hz, config->capture_frequency_hz);
    const WaitSource *waits = &all->stages.waits;
    if (request->from_looks && waits->problem(waits->userdata))
        return problem_set(problem, -EOPNOTSUPP, "perfd records no waits. %s",
                           waits->problem(waits->userdata));
    if (request->duration_ns > config->capture_ns)
        return problem_set(problem, -EINVAL,
                           "A capture may last %s. Ask for less, use perfctl report afterwards, or "
                           "raise Limits.CaptureTime in perfd.conf",
                           format_duration(config->capture_ns).text);

    uint64_t rivals = 0;
    for (const Capture *c = LIST_FIRST(&all->list); c; c = LIST_NEXT(c, link))
        rivals += c->owner.is_root || !owner->is_root;
    if (rivals >= config->captures_max && !owner->is_trigger)
        return problem_set(problem, -EBUSY,
                           "%" PRIu64 " captures are running already. Try again later, or raise "
                           "Limits.Captures in perfd.conf",
                           rivals);
    return 0;
}

DEFINE_AUTO(Capture, capture_free)

int capture_start(Captures *all, CaptureRequest *request, const CaptureOwner *owner, Capture **ret,
                  Problem *problem) {
    const Config *config = all->stages.config;
    if (!request->duration_ns)
        request->duration_ns =
            MIN(request->follow_pid ? UINT64_MAX : DEFAULT_DURATION_NS, config->capture_ns);
    int r = check_limits(all, request, owner, problem);
    if (r < 0)
        return r;

    AUTO(capture_free_at) Capture *c = malloc(sizeof *c);
    if (!c)
        return problem_set(problem, -ENOMEM, "perfd is out of memory");
    *c = (Capture){
        .all = all,
        .id = ++all->last_id,
        .owner = *owner,
        .request = *request,
        .reason = "time",
        .lineage_bit = -1,
        .reads_always_on = request->from_looks
                               ? request->wall
                               : request->threads || !request_needs_collectors(request, config),
    };
    LIST_INSERT_HEAD(&all->list, c, link);
    c->collector_host = (CollectorHost){
        &all->stages, &c->request, c, add_from_collector, count_from_collector, cut_from_collector};
    *request = (CaptureRequest){0};

    r = collection_init(&c->collection, config->capture_memory_bytes);
    if (r >= 0 && c->request.keep_failed)
        r = failures_new(&c->failures);
    if (r >= 0)
        r = preparation_start(all->jobs, &c->collector_host, on_prepared, &c->preparation);
    if (r < 0)
        return problem_set(problem, r, "Cannot start a capture: %s", strerror(-r));
    *ret = TAKE(c);
    return 0;
}

void capture_free(Capture *c) {
    if (!c)
        return;
    LIST_REMOVE(c, link);
    c->all->stats.lost += c->collection.lost_count;

    preparation_cancel(c->preparation);
    stop_sampling(c);
    collection_done(&c->collection);
    failures_free(c->failures);
    capture_request_done(&c->request);
    free(c);
}

uint64_t capture_id(const Capture *c) {
    return c->id;
}

const char *capture_ended(const Capture *c) {
    return c->state == CAPTURE_ENDED ? c->reason : NULL;
}

const Profile *capture_profile(const Capture *c) {
    return c->collection.profile;
}

const Batch *capture_batch(const Capture *c) {
    return &c->collection.batch;
}

Failures *capture_failures(const Capture *c) {
    return c->failures;
}

void capture_next_batch(Capture *c) {
    collection_next_batch(&c->collection);
}

void capture_take_collection(Capture *c, Collection *ret) {
    *ret = c->collection;
    c->collection = (Collection){.lost_count = ret->lost_count};
}

void capture_count_dropped(Capture *c, uint64_t count) {
    collection_count(&c->collection, COUNTER_LOST_CLIENT, NULL, count);
}

int captures_new(sd_event *loop, const CapturesSettings *settings, Captures **ret) {
    static const JobPoolSettings pool = {
        .name = "perfd-capture",
        .threads_max = 4,
        .patience_ns = NS_PER_SEC,
        .deadline_ns = 10 * NS_PER_SEC,
        .queue_max = 256,
    };
    AUTO_FREE Captures *all = malloc(sizeof *all);
    if (!all)
        return -ENOMEM;
    *all = (Captures){.loop = loop, .stages = *settings};
    int r = job_pool_new(loop, &pool, &all->jobs);
    if (r < 0)
        return r;
    *ret = TAKE(all);
    return 0;
}

void captures_free(Captures *all) {
    if (!all)
        return;
    assert(LIST_EMPTY(&all->list));
    job_pool_free(all->jobs);
    free(all);
}

int captures_stop_by_id(Captures *all, uint64_t id, uint32_t uid, bool is_root) {
    Capture *c = LIST_FIRST(&all->list);
    while (c && c->id != id)
        c = LIST_NEXT(c, link);
    if (!c)
        return -ESRCH;
    if (c->owner.uid != uid && !is_root)
        return -EACCES;
    capture_stop(c, "stopped");
    return 0;
}

void captures_shutdown(Captures *all) {
    all->shutting_down = true;
    for (Capture *c = LIST_FIRST(&all->list); c; c = LIST_NEXT(c, link)) {
        capture_stop(c, "shutdown");
        if (c->state == CAPTURE_FLUSHING)
            wake_at(c, 0); /* to flush again, with less patience */
    }
}

JobPool *captures_jobs(Captures *all) {
    return all->jobs;
}

CapturesStats captures_stats(const Captures *all) {
    CapturesStats stats = all->stats;
    stats.entitled_ended = stats.entitled_started;
    for (const Capture *c = LIST_FIRST(&all->list); c; c = LIST_NEXT(c, link)) {
        stats.active++;
        stats.entitled_ended -= c->owner.may_open_events && c->state != CAPTURE_PREPARING;
        stats.lost += c->collection.lost_count;
    }
    return stats;
}

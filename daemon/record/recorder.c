#include "daemon/record/recorder.h"

#include <malloc.h>
#include <signal.h>
#include <sys/queue.h>
#include <sys/timerfd.h>

#include "common/base/clock.h"
#include "common/base/units.h"
#include "daemon/record/contention.h"
#include "daemon/record/coverage.h"
#include "daemon/record/governor.h"
#include "daemon/record/resident.h"
#include "daemon/settings.h"
#include "daemon/source/catalog.h"

#define CHUNK_NS (5 * NS_PER_SEC)
#define FLUSH_PATIENCE_NS (5 * NS_PER_SEC)
#define SUSPEND_MIN_NS (100 * NS_PER_MS)
#define TRIM_EVERY_NS NS_PER_MIN
/* The limits are checked with each chunk, and on a busy machine in between. */
#define SAMPLES_PER_CHECK 1024

typedef struct FlushRequest {
    LIST_ENTRY(FlushRequest) link;
    Recorder *recorder;
    StoreCommit commit;
} FlushRequest;

/* Kept after a reload, for the samples that still wait in the unwinder. */
typedef struct ChosenEvent {
    SLIST_ENTRY(ChosenEvent) link;
    EventChoice choice;
    EventType type;
} ChosenEvent;

struct Recorder {
    RecorderSettings uses;
    LiveStream *sampling;
    UnwindStream *history;
    uint64_t period_ns;
    bool is_stopping;
    sd_event_source *tick, *check, *clock_step;
    int64_t wall_offset_ns; /* that has held since the last step of the clock */
    LIST_HEAD(, FlushRequest) flushes;
    SLIST_HEAD(, ChosenEvent) events; /* the present one first */
    Governor governor;
    CapturesStats captures; /* at the governor's last decision */
    Contention *contention;
    Coverage *coverage;
    SeenRuntimes seen_runtimes;
    Residents *residents;
    uint64_t slept_ns; /* in suspend, when that was last looked at */
    uint64_t trimmed_ns;
};

void recorder_count(Recorder *r, CounterKind kind, const char *subject, uint64_t value) {
    captures_count(r->uses.captures, kind, subject, value);
    store_count(r->uses.store, kind, subject, value);
}

void recorder_add_record(Recorder *r, const PerfRecord *record) {
    if (record->type == PERF_RECORD_LOST)
        recorder_count(r, COUNTER_LOST_RECORDS, NULL, record->lost.count);
    residents_add_record(r->residents, record);
}

void recorder_note_look(Recorder *r) {
    residents_look_if_due(r->residents);
}

static void on_raw_sample(void *userdata, RawSample *sample, const PerfRecord *record) {
    (void)record;
    const Recorder *r = userdata;
    coverage_add(r->coverage, sample->cpu, sample->values[0]);
    if (!sample->is_kernel_thread)
        residents_note(r->residents, sample->pid, sample->cgroup_id);
    unwinder_add(r->history, sample);
}

static void on_record(void *userdata, const PerfRecord *record) {
    Recorder *r = userdata;
    if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES) {
        recorder_count(r, COUNTER_LOST_RING, NULL, record->lost.count);
        r->governor.lost += record->lost.count;
        coverage_add(r->coverage, record->cpu, record->lost.count * r->period_ns);
    } else if (record->type == PERF_RECORD_THROTTLE) {
        recorder_count(r, COUNTER_THROTTLES, NULL, 1);
    }
}

static void on_sample(void *userdata, const Sample *sample, uint64_t lineage) {
    Recorder *r = userdata;
    const Profile *profile = store_profile(r->uses.store);
    if (++r->governor.sampled % SAMPLES_PER_CHECK == 0)
        sd_event_source_set_enabled(r->check, SD_EVENT_ONESHOT);
    contention_note(r->contention, profile, sample->task);
    captures_add(r->uses.captures, profile, sample, lineage);
    store_set_horizon(r->uses.store, unwinder_oldest_waiting_ns(r->uses.unwinder));
    store_add(r->uses.store, sample);
}

static void on_lost(void *userdata) {
    recorder_count(userdata, COUNTER_LOST_MEMORY, NULL, 1);
}

static void on_contention(void *userdata, CounterKind kind, const char *subject, uint64_t value) {
    recorder_count(userdata, kind, subject, value);
}

/* The kernel fits the period of any event but a clock to the rate. */
static int choose_event(Recorder *r, const Config *config, StreamSettings *settings,
                        Problem *problem) {
    AUTO_FREE ChosenEvent *event = calloc(1, sizeof *event);
    if (!event)
        return problem_set(problem, -ENOMEM, "Out of memory");
    Problem why;
    int result = catalog_find(config->event, &event->choice, &why);
    if (result < 0)
        return problem_set(problem, result, "Sampling.Event: %s", why.text);
    event->type = event_choice_type(&event->choice);
    event_choice_apply(&event->choice, settings);
    settings->event = &event->type;
    if (!event_choice_is_clock(&event->choice)) {
        settings->period = 0;
        settings->frequency_hz = config->frequency_hz;
    }
    SLIST_INSERT_HEAD(&r->events, event, link);
    event = NULL;
    return 0;
}

/* The old stream goes on until the new one is open, so a failure leaves it as it was. */
static int replace_stream(Recorder *r, const StreamSettings *settings, Problem *problem) {
    LiveStream *stream;
    int result = live_stream_open(r->uses.live, settings, &stream, problem);
    if (result < 0)
        return result;
    if (r->sampling) {
        live_stream_stop(r->sampling);
        live_drain(r->uses.live);
        live_stream_close(r->sampling);
    }
    r->sampling = stream;
    return 0;
}

int recorder_open_event(Recorder *r, const Config *config, Problem *problem) {
    StreamSettings settings = settings_sampling(config);
    settings.sink = (SourceSink){.userdata = r, .sample = on_raw_sample, .record = on_record};
    int result = choose_event(r, config, &settings, problem);
    if (result >= 0)
        result = replace_stream(r, &settings, problem);
    if (result < 0)
        return result;
    r->period_ns = NS_PER_SEC / config->frequency_hz;
    r->governor = (Governor){.configured_period = r->period_ns, .period = r->period_ns};
    return 0;
}

static Load measure_load(const Recorder *r, uint64_t now_ns) {
    const Config *config = r->uses.config;
    /* Captures that may open events have limits of their own. These ran at some time since the last
     * decision. */
    CapturesStats captures = captures_stats(r->uses.captures);
    uint64_t capture_count = captures.entitled_started - r->captures.entitled_ended;
    UserWorkersUsage workers = user_workers_usage(r->uses.workers);
    return (Load){
        .time_ns = now_ns,
        .cpu_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) + workers.cpu_ns,
        .cpu_percent_max = config->cpu_percent + capture_count * config->capture_cpu_percent,
        .memory_bytes = own_resident_bytes() + workers.resident_bytes,
        .memory_bytes_max = config->memory_bytes + captures.active * config->capture_memory_bytes,
    };
}

static void govern(Recorder *r, uint64_t now_ns) {
    Load load = measure_load(r, now_ns);
    r->captures = captures_stats(r->uses.captures);
    if (now_ns - r->trimmed_ns >= TRIM_EVERY_NS || load.memory_bytes > load.memory_bytes_max) {
        r->trimmed_ns = now_ns;
        unwinder_trim(r->uses.unwinder);
        malloc_trim(0);
        load.memory_bytes = own_resident_bytes();
    }
    quota_grant_cpu(r->uses.index_quota, governor_spare_cpu_ns(&r->governor, &load));
    UnwinderSettings unwinder = settings_unwinder(r->uses.config);
    if (load.memory_bytes > load.memory_bytes_max)
        unwinder.queue_bytes = 0;
    unwinder_configure(r->uses.unwinder, &unwinder);

    uint64_t period = governor_decide(&r->governor, &load);
    if (period == r->period_ns || live_stream_set_period(r->sampling, period) < 0)
        return;
    if (period > r->period_ns) {
        recorder_count(r, COUNTER_RATE_LOWERED, NULL, 1);
        log_warning("Overloaded, because %s: sampling every %s for now. Weights stay true",
                    r->governor.reason, format_duration(period).text);
    } else if (period == r->governor.configured_period) {
        log_info("Sampling at the configured rate again");
    }
    r->period_ns = period;
}

static int on_check(sd_event_source *source, void *userdata) {
    (void)source;
    Recorder *r = userdata;
    Load load = measure_load(r, clock_now_ns());
    if (governor_is_urgent(&r->governor, &load, CHUNK_NS))
        govern(r, load.time_ns);
    return 0;
}

static void commit(Recorder *r, StoreCommit request, bool is_clock_step) {
    request.now_ns = live_drain(r->uses.live);
    waits_store(r->uses.waits, request.now_ns, request.done || is_clock_step);
    /* No span may reach across a step of the clock. */
    store_set_horizon(r->uses.store,
                      is_clock_step ? UINT64_MAX : unwinder_oldest_waiting_ns(r->uses.unwinder));
    request.wall_offset_ns = r->wall_offset_ns;
    seen_runtimes_save(&r->seen_runtimes, r->uses.store, request.done);
    store_commit(r->uses.store, &request);
}

static void check_coverage(Recorder *r) {
    live_drain(r->uses.live);
    bool is_clock = event_choice_is_clock(&SLIST_FIRST(&r->events)->choice);
    CoverageReport report = coverage_check(r->coverage, r->uses.excluded_cpus, r->period_ns);
    if (!is_clock || r->is_stopping || !report.unsampled_ns)
        return;
    recorder_count(r, COUNTER_UNSAMPLED_NS, NULL, report.unsampled_ns);
    if (!cpus_count(&report.silent_cpus))
        return;
    log_warning("%s of CPU time was not sampled. Opening the events of %d silent CPUs again",
                format_duration(report.unsampled_ns).text, cpus_count(&report.silent_cpus));
    live_reopen_cpus(r->uses.live, &report.silent_cpus);
}

/* The unit leaves perfd no right to make its directory, but systemd does so at each start. */
static void restart_if_displaced(const Recorder *r) {
    if (r->is_stopping || !store_stats(r->uses.store).is_displaced || !getenv("STATE_DIRECTORY"))
        return;
    log_warning("The state directory %s was moved or deleted. Stopping, for systemd to make it "
                "again and restart perfd",
                r->uses.state_directory);
    kill(getpid(), SIGTERM);
}

static int on_tick(sd_event_source *source, uint64_t usec, void *userdata) {
    Recorder *r = userdata;
    contention_report(r->contention);
    check_coverage(r);
    commit(r, (StoreCommit){0}, false);
    restart_if_displaced(r);
    uint64_t now_ns = clock_now_ns();
    /* After an urgent decision, the next needs some time to judge by. */
    if (now_ns - r->governor.last.time_ns >= CHUNK_NS / 2)
        govern(r, now_ns);
    live_update_cpus(r->uses.live, r->uses.excluded_cpus);
    live_update_cgroup(r->uses.live);
    sd_event_source_set_time(source, MAX(usec + CHUNK_NS / NS_PER_US, now_ns / NS_PER_US));
    return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

/* A timer that never expires, and that the kernel cancels when the clock is set or resumes. */
static int arm_clock_step(Recorder *r, int fd) {
    struct itimerspec never = {.it_value.tv_sec = (time_t)1 << 33};
    if (timerfd_settime(fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL) < 0 &&
        errno != ECANCELED)
        return -errno;
    r->wall_offset_ns = clock_wall_offset_ns();
    return 0;
}

static int on_clock_step(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    (void)source, (void)events;
    uint64_t expirations;
    if (read(fd, &expirations, sizeof expirations) < 0 && errno != ECANCELED)
        return 0;
    Recorder *r = userdata;
    commit(r, (StoreCommit){0}, true);
    /* A suspend takes CPUs offline with no uevent, and they come back with their events off. */
    uint64_t slept_ns = clock_slept_ns();
    if (slept_ns > r->slept_ns + SUSPEND_MIN_NS) {
        log_info("Opening the events again after a suspend");
        live_reopen_cpus(r->uses.live, NULL);
    }
    r->slept_ns = slept_ns;
    return arm_clock_step(userdata, fd);
}

static int start_timers(Recorder *r, sd_event *loop) {
    AUTO_CLOSE int fd = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK | TFD_CLOEXEC);
    int result = fd < 0 ? -errno : arm_clock_step(r, fd);
    if (result >= 0)
        result = sd_event_add_defer(loop, &r->check, on_check, r);
    if (result >= 0)
        result = sd_event_add_io(loop, &r->clock_step, fd, EPOLLIN, on_clock_step, r);
    if (result < 0)
        return result;
    sd_event_source_set_io_fd_own(r->clock_step, true);
    take_fd(&fd);
    return sd_event_add_time_relative(loop, &r->tick, CLOCK_MONOTONIC, CHUNK_NS / NS_PER_US, 1000,
                                      on_tick, r);
}

int recorder_new(sd_event *loop, const RecorderSettings *settings, Recorder **ret,
                 Problem *problem) {
    Recorder *r = calloc(1, sizeof *r);
    if (!r)
        return problem_set(problem, -ENOMEM, "Out of memory");
    r->uses = *settings;
    r->seen_runtimes = seen_runtimes_load(settings->runtimes, settings->state_directory);
    r->trimmed_ns = clock_now_ns();
    r->slept_ns = clock_slept_ns();
    UnwindSink sink = {.profile = store_profile(r->uses.store),
                       .userdata = r,
                       .sample = on_sample,
                       .lost = on_lost};
    int result = unwinder_stream_new(r->uses.unwinder, &sink, &r->history);
    if (result >= 0)
        result = contention_new(on_contention, r, &r->contention);
    if (result >= 0)
        result = coverage_new(r->uses.config->cgroup, &r->coverage);
    ResidentsSettings residents = {r->uses.config, r->uses.live, r->uses.tracker, r->uses.store};
    if (result >= 0)
        result = residents_new(loop, &residents, &r->residents);
    if (result >= 0)
        result = start_timers(r, loop);
    if (result < 0)
        problem_format(problem, "Cannot start recording: %s", strerror(-result));
    else
        result = recorder_open_event(r, r->uses.config, problem);
    if (result < 0) {
        recorder_free(r);
        return result;
    }
    *ret = r;
    return 0;
}

static void flush_request_free(Recorder *r, FlushRequest *request) {
    LIST_REMOVE(request, link);
    unwinder_cancel_flush(r->uses.unwinder, request);
    free(request);
}

void recorder_free(Recorder *r) {
    if (!r)
        return;
    for (FlushRequest *request = LIST_FIRST(&r->flushes), *next; request; request = next) {
        next = LIST_NEXT(request, link);
        flush_request_free(r, request);
    }
    live_stream_close(TAKE(r->sampling));
    unwinder_stream_free(TAKE(r->history));
    for (ChosenEvent *event; (event = SLIST_FIRST(&r->events));) {
        SLIST_REMOVE_HEAD(&r->events, link);
        free(event);
    }
    contention_free(r->contention);
    coverage_free(r->coverage);
    seen_runtimes_done(&r->seen_runtimes);
    residents_free(r->residents);
    sd_event_source_disable_unref(r->tick);
    sd_event_source_disable_unref(r->check);
    sd_event_source_disable_unref(r->clock_step);
    free(r);
}

void recorder_stop(Recorder *r) {
    r->is_stopping = true;
    waits_stop(r->uses.waits);
    live_stream_stop(r->sampling);
}

RecorderStats recorder_stats(const Recorder *r) {
    return (RecorderStats){
        .period_ns = r->period_ns,
        .fixed_copy_reason = live_stream_fixed_copy_reason(r->sampling),
        .stacks = unwinder_stream_stats(r->history),
        .runtimes = &r->seen_runtimes,
    };
}

static void on_unwound(void *userdata) {
    FlushRequest request = *(FlushRequest *)userdata;
    flush_request_free(request.recorder, userdata);
    commit(request.recorder, request.commit, false);
}

int recorder_flush(Recorder *r, FlushKind kind, StoreDone *done, void *userdata) {
    AUTO_FREE FlushRequest *request = malloc(sizeof *request);
    if (!request)
        return -ENOMEM;
    *request = (FlushRequest){.recorder = r,
                              .commit = {.rotate = kind != FLUSH_ONLY,
                                         .keeps_schedule = kind == FLUSH_ROTATE_EARLY,
                                         .done = done,
                                         .userdata = userdata}};
    live_drain(r->uses.live);
    residents_look(r->residents);
    int result = unwinder_flush(r->uses.unwinder, FLUSH_PATIENCE_NS, on_unwound, request);
    if (result < 0)
        return result;
    LIST_INSERT_HEAD(&r->flushes, request, link);
    request = NULL;
    return 0;
}

void recorder_cancel_flush(Recorder *r, void *userdata) {
    for (FlushRequest *request = LIST_FIRST(&r->flushes), *next; request; request = next) {
        next = LIST_NEXT(request, link);
        if (request->commit.userdata == userdata)
            flush_request_free(r, request);
    }
    store_cancel(r->uses.store, userdata);
}

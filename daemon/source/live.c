#include "daemon/source/live.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/cpus.h"
#include "daemon/source/channel.h"

/* An alert is acted on after a short delay, in which a new process maps the rest of its files. A
 * burst of such wake-ups is allowed; past it they come one to an interval. That can be long where
 * the BPF program reports the samples that cannot wait. */
#define PROMPT_DELAY_NS (4 * NS_PER_MS)
#define PROMPT_INTERVAL_NS (100 * NS_PER_MS)
#define PROMPT_INTERVAL_WITH_BPF_NS NS_PER_SEC
#define PROMPT_BURST 30
#define STAYS_PROMPT_NS (10 * NS_PER_MIN)
/* A process that was running before perfd is known only once one of its samples has been drained,
 * and until then they lack an interpreter's frames. So the first drains come early, ever further
 * apart, until the rings' own wake-ups are as frequent. */
#define EARLY_DRAIN_FIRST_NS (15 * NS_PER_MS)
#define EARLY_DRAIN_LAST_NS (500 * NS_PER_MS)
#define TRACKING_RECORD_MAX (PATH_MAX + 256)

/* A CPU that runs a stack beyond the usual copy gets the largest copy, and a ring to hold it. */
#define DEEP_RING_BYTES (4 * (size_t)STACK_CAP_MAX)
#define DEEP_CPUS_MAX 32
#define DEEP_LASTS_NS (10 * NS_PER_MIN)

/* A stream's part on one CPU. */
typedef struct Feed {
    Channel channel;
    LiveStream *stream;
    sd_event_source *readable;
    bool overflowed;  /* its ring was found full */
    uint64_t deep_ns; /* when it last had a stack beyond the usual copy */
} Feed;

struct LiveStream {
    Live *live;
    LIST_ENTRY(LiveStream) link;
    StreamSettings settings;
    EventPlan plan;
    Feed *feeds[CPUS_MAX];
    CpuSet deep_cpus, resized_cpus; /* the second have yet to be opened again */
    uint64_t earlier_period, period_changed_ns;
    bool stopped;
    Problem fixed_copy_reason; /* empty if every feed has a attachment */
};

struct Live {
    sd_event *loop;
    LiveSettings settings;
    char cgroup_directory[PATH_MAX];
    int cgroup_fd;
    bool cgroup_is_gone;
    bool lacks_events; /* some could not be opened, and are tried again */
    CpuSet online, excluded;
    LiveStream *tracking, *alerts;
    LIST_HEAD(, LiveStream) streams;

    Feed **feeds; /* of all streams */
    Feed **heap;  /* those with records to deliver, the oldest first */
    size_t feed_count, feed_capacity, heap_capacity;
    ChannelReader reader;

    StackProgram *program; /* loaded for the first stream that wants it */
    Problem program_problem;
    sd_event_source *bpf_wakeup;

    sd_event_source *timed_drain;
    uint64_t timed_delay_ns; /* the least that was asked for the one to come */

    sd_event_source *resize;

    sd_event_source *prompt;
    bool prompt_armed;
    uint64_t prompt_debt_ns; /* when the wake-ups so far will have been paid for */
    uint64_t stays_prompt_until_ns;
    uint64_t wakeups;
};

static bool is_tracking(const Feed *f) {
    return f->stream == f->stream->live->tracking;
}

static void fit_copy(Feed *f, const RawSample *sample) {
    LiveStream *s = f->stream;
    unsigned cpu = f->channel.cpu;
    bool was_deep = cpus_have(&s->deep_cpus, cpu);
    if (sample->stack.size >= s->settings.live_stack_bytes || !f->deep_ns)
        f->deep_ns = sample->time_ns;

    if (!was_deep && sample->stack.size >= s->settings.live_stack_bytes &&
        cpus_count(&s->deep_cpus) < DEEP_CPUS_MAX)
        cpus_add(&s->deep_cpus, cpu);
    else if (was_deep && sample->time_ns > f->deep_ns + DEEP_LASTS_NS)
        cpus_remove(&s->deep_cpus, cpu);
    else
        return;
    cpus_add(&s->resized_cpus, cpu);
    sd_event_source_set_enabled(s->live->resize, SD_EVENT_ONESHOT);
}

static void deliver(Live *l, Feed *f) {
    LiveStream *s = f->stream;
    const SourceSink *sink = &s->settings.sink;
    PerfRecord record;
    RawSample sample;
    channel_read(&f->channel, &l->reader, &record, &sample);
    if (record.type != PERF_RECORD_SAMPLE) {
        if (sink->record)
            sink->record(sink->userdata, &record);
        return;
    }
    if (s->plan.relies_on_idle_filter && !f->channel.attachment && record.pid == 0)
        return;
    if (s->settings.may_grow_copy && f->channel.attachment)
        fit_copy(f, &sample);
    if (record.time_ns < s->period_changed_ns)
        record.sample.period = s->earlier_period;
    sample.values[0] = record.sample.period;
    sample.event = s->settings.event;
    sink->sample(sink->userdata, &sample, &record);
}

/* The kernel reports a loss only with the next record that fits, which may never come. Until then
 * lost samples would go uncounted, and samples would be trusted to mappings that are incomplete. */
static void report_overflow(Feed *f) {
    f->overflowed = false;
    PerfRecord record = {
        .type = PERF_RECORD_LOST, .time_ns = f->channel.next_ns, .cpu = f->channel.cpu};
    record.lost.count = channel_take_losses(&f->channel);
    const SourceSink *sink = &f->stream->settings.sink;
    if (sink->record && (record.lost.count || is_tracking(f)))
        sink->record(sink->userdata, &record);
}

static void sift_down(Feed **heap, size_t count, size_t i) {
    for (size_t child; (child = 2 * i + 1) < count; i = child) {
        if (child + 1 < count && heap[child + 1]->channel.next_ns < heap[child]->channel.next_ns)
            child++;
        if (heap[i]->channel.next_ns <= heap[child]->channel.next_ns)
            return;
        Feed *parent = heap[i];
        heap[i] = heap[child];
        heap[child] = parent;
    }
}

uint64_t live_drain(Live *l) {
    /* A mapping's record is written before its code can run. So once the clock has been read, the
     * rings hold every record that a sample older than that reading depends on. */
    uint64_t now_ns = clock_now_ns();
    size_t count = 0;
    for (size_t i = 0; i < l->feed_count; i++) {
        Feed *f = l->feeds[i];
        if (f->stream == l->alerts)
            continue;
        size_t unread = ring_refresh(&f->channel.ring);
        if (unread + (is_tracking(f) ? TRACKING_RECORD_MAX : f->channel.ring.size / 3) >
            f->channel.ring.size)
            f->overflowed = true;
        if (channel_has_record_until(&f->channel, now_ns))
            l->heap[count++] = f;
    }
    for (size_t i = count / 2; i-- > 0;)
        sift_down(l->heap, count, i);

    while (count > 0) {
        Feed *f = l->heap[0];
        deliver(l, f);
        ring_consume(&f->channel.ring);
        if (!channel_has_record_until(&f->channel, now_ns)) {
            if (f->overflowed)
                report_overflow(f);
            l->heap[0] = l->heap[--count];
        }
        sift_down(l->heap, count, 0);
    }
    l->settings.drained(l->settings.userdata, now_ns);
    return now_ns;
}

static int on_prompt(sd_event_source *source, uint64_t usec, void *userdata) {
    (void)source, (void)usec;
    Live *l = userdata;
    l->prompt_armed = false;
    l->wakeups++;
    for (size_t i = 0; i < l->feed_count; i++) {
        Feed *f = l->feeds[i];
        if (f->stream == l->alerts) {
            /* Listening anew uses up a ring's wake-up, and a ring that has filled gives no more. */
            sd_event_source_set_enabled(f->readable, SD_EVENT_ON);
            ring_discard(&f->channel.ring);
        }
    }
    live_drain(l);
    return 0;
}

/* More follow at growing intervals, since this one may find nothing that asks for the next. */
static int on_timed_drain(sd_event_source *source, uint64_t usec, void *userdata) {
    (void)source, (void)usec;
    Live *l = userdata;
    uint64_t next_ns = MAX(2 * l->timed_delay_ns, EARLY_DRAIN_FIRST_NS);
    l->wakeups++;
    live_drain(l);
    if (next_ns <= EARLY_DRAIN_LAST_NS)
        live_drain_within(l, next_ns);
    return 0;
}

static void drain_promptly(Live *l, Feed *f) {
    sd_event_source_set_enabled(f->readable, SD_EVENT_OFF);
    if (l->prompt_armed)
        return;
    uint64_t now_ns = clock_now_ns();
    uint64_t interval_ns = l->program && now_ns > l->stays_prompt_until_ns
                               ? PROMPT_INTERVAL_WITH_BPF_NS
                               : PROMPT_INTERVAL_NS;
    uint64_t burst_ns = PROMPT_BURST * interval_ns;
    l->prompt_debt_ns = MIN(MAX(l->prompt_debt_ns, now_ns), now_ns + burst_ns) + interval_ns;
    uint64_t due_ns = MAX(now_ns + PROMPT_DELAY_NS + burst_ns, l->prompt_debt_ns) - burst_ns;
    sd_event_source_set_time(l->prompt, due_ns / NS_PER_US);
    sd_event_source_set_enabled(l->prompt, SD_EVENT_ONESHOT);
    l->prompt_armed = true;
}

static int on_readable(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    (void)fd;
    Feed *f = userdata;
    Live *l = f->stream->live;
    if (events & (EPOLLHUP | EPOLLERR))
        return sd_event_source_set_enabled(source, SD_EVENT_OFF);
    if (ring_refresh(&f->channel.ring) == 0)
        return 0;
    l->wakeups++;
    if (f->stream == l->alerts)
        drain_promptly(l, f);
    else
        live_drain(l);
    return 0;
}

static void feed_free(Feed *f) {
    if (!f)
        return;
    Live *l = f->stream->live;
    for (size_t i = 0; i < l->feed_count; i++)
        if (l->feeds[i] == f)
            l->feeds[i] = l->feeds[--l->feed_count];
    sd_event_source_disable_unref(f->readable);
    channel_close(&f->channel);
    free(f);
}
DEFINE_AUTO(Feed, feed_free)

/* Without an attachment the event's ordinary samples go through. */
static void feed_attach(Feed *f, unsigned cpu) {
    LiveStream *s = f->stream;
    StackProgram *program = s->live->program;
    if (!s->settings.live_stack_bytes || !program)
        return;
    uint32_t cap = cpus_have(&s->deep_cpus, cpu) ? STACK_CAP_MAX : s->settings.live_stack_bytes;
    int r = attachment_new(program, s->plan.outputs, f->channel.fd, cpu, cap,
                           s->settings.with_count, &f->channel.attachment);
    if (r < 0)
        problem_format(&s->fixed_copy_reason, "Cannot attach the BPF program on CPU %u: %s", cpu,
                       strerror(-r));
}

static int feed_open(LiveStream *s, unsigned cpu, Problem *problem) {
    Live *l = s->live;
    if (ARRAY_RESERVE(l->feeds, l->feed_capacity, l->feed_count + 1) < 0 ||
        ARRAY_RESERVE(l->heap, l->heap_capacity, l->feed_count + 1) < 0)
        return problem_set(problem, -ENOMEM, "Out of memory");
    AUTO(feed_free_at) Feed *f = calloc(1, sizeof *f);
    if (!f)
        return problem_set(problem, -ENOMEM, "Out of memory");
    f->stream = s;
    size_t ring_bytes =
        MAX(s->plan.ring_bytes, cpus_have(&s->deep_cpus, cpu) ? DEEP_RING_BYTES : 0);
    int r = channel_open(&f->channel, &s->plan, ring_bytes, l->cgroup_fd, cpu, problem);
    if (r < 0)
        return r;
    feed_attach(f, cpu);
    if (s->settings.opened)
        r = s->settings.opened(s->settings.sink.userdata, cpu, f->channel.fd);
    if (r >= 0)
        r = sd_event_add_io(l->loop, &f->readable, f->channel.fd, EPOLLIN, on_readable, f);
    if (r >= 0)
        r = channel_enable(&f->channel, true);
    if (r < 0)
        return problem_set(problem, r, "Cannot start a perf event: %s", strerror(-r));
    l->feeds[l->feed_count++] = f;
    s->feeds[cpu] = TAKE(f);
    return 0;
}

/* Opens and closes the stream's events to match the CPUs. Tracking covers the excluded ones too:
 * it costs them no interrupt, and a process can map a file on any. */
static int stream_follow_cpus(LiveStream *s, Problem *problem) {
    const Live *l = s->live;
    for (unsigned cpu = 0; cpu < CPUS_MAX && !s->stopped; cpu++) {
        if (!cpus_have(&l->online, cpu) || (s != l->tracking && cpus_have(&l->excluded, cpu))) {
            feed_free(TAKE(s->feeds[cpu]));
        } else if (!s->feeds[cpu]) {
            int r = feed_open(s, cpu, problem);
            if (r < 0 && r != -ENODEV) /* the CPU has just gone offline */
                return r;
        }
    }
    return 0;
}

static int on_resize(sd_event_source *source, void *userdata) {
    (void)source;
    Live *l = userdata;
    for (LiveStream *s = LIST_FIRST(&l->streams); s; s = LIST_NEXT(s, link)) {
        for (unsigned cpu = 0; cpu < CPUS_MAX && !s->stopped; cpu++) {
            if (!cpus_have(&s->resized_cpus, cpu) || !s->feeds[cpu])
                continue;
            channel_enable(&s->feeds[cpu]->channel, false);
            live_drain(l);
            feed_free(TAKE(s->feeds[cpu]));
            cpus_remove(&s->resized_cpus, cpu);
            if (feed_open(s, cpu, NULL) >= 0)
                continue;
            /* The kernel may not lock that much memory. */
            s->settings.may_grow_copy = false;
            cpus_remove(&s->deep_cpus, cpu);
            l->lacks_events |= feed_open(s, cpu, NULL) < 0;
        }
    }
    return 0;
}

static LiveStream *stream_new(Live *l, const StreamSettings *settings, EventPlan plan) {
    LiveStream *s = calloc(1, sizeof *s);
    if (!s)
        return NULL;
    s->live = l;
    s->settings = *settings;
    s->plan = plan;
    LIST_INSERT_HEAD(&l->streams, s, link);
    return s;
}

static unsigned count_sampled_cpus(const Live *l) {
    unsigned count = 0;
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++)
        count += cpus_have(&l->online, cpu) && !cpus_have(&l->excluded, cpu);
    return count;
}

static int on_bpf_wakeup(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    (void)source, (void)fd, (void)events;
    Live *l = userdata;
    stack_program_clear_wakeup(l->program);
    l->wakeups++;
    live_drain(l);
    return 0;
}

static void load_program(Live *l) {
    if (stack_program_load(&l->program, &l->program_problem) < 0) {
        log_warning(
            "Stacks are cut at the kernel's fixed size, and lack the frames of interpreters. %s",
            l->program_problem.text);
        return;
    }
    sd_event_add_defer(l->loop, &l->resize, on_resize, l);
    sd_event_add_io(l->loop, &l->bpf_wakeup, stack_program_wakeup_fd(l->program), EPOLLIN,
                    on_bpf_wakeup, l);
}

static void prepare_live_stacks(Live *l, LiveStream *s) {
    if (!s->settings.live_stack_bytes) {
        problem_format(&s->fixed_copy_reason, "Sampling.LiveStack is off");
        return;
    }
    if (!l->program && !*l->program_problem.text)
        load_program(l);
    s->fixed_copy_reason = l->program_problem;
}

int live_stream_open(Live *l, const StreamSettings *settings, LiveStream **ret, Problem *problem) {
    LiveStream *s = stream_new(l, settings, event_plan_sampling(settings));
    if (!s)
        return problem_set(problem, -ENOMEM, "Out of memory");
    prepare_live_stacks(l, s);
    /* The kernel's filter would drop the interrupts and softirqs of an idle CPU too. */
    s->plan.relies_on_idle_filter = s->plan.attr.exclude_idle && !*s->fixed_copy_reason.text;
    s->plan.attr.exclude_idle &= !s->plan.relies_on_idle_filter;
    int r = stream_follow_cpus(s, problem);
    if (r < 0) {
        live_stream_close(s);
        return r;
    }
    *ret = s;
    return 0;
}

void live_stream_stop(LiveStream *s) {
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++)
        if (s->feeds[cpu])
            channel_enable(&s->feeds[cpu]->channel, false);
    s->stopped = true;
}

void live_stream_close(LiveStream *s) {
    if (!s)
        return;
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++)
        feed_free(s->feeds[cpu]);
    LIST_REMOVE(s, link);
    free(s);
}

int live_stream_set_cpu_period(LiveStream *s, unsigned cpu, uint64_t period) {
    const Feed *f = cpu < CPUS_MAX ? s->feeds[cpu] : NULL;
    return f && ioctl(f->channel.fd, PERF_EVENT_IOC_PERIOD, &period) < 0 ? -errno : 0;
}

int live_stream_set_period(LiveStream *s, uint64_t period) {
    if (s->plan.attr.freq)
        return -EINVAL;
    s->earlier_period = s->plan.attr.sample_period;
    s->period_changed_ns = clock_now_ns();
    s->plan.attr.sample_period = period;
    int r = 0;
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++)
        r = live_stream_set_cpu_period(s, cpu, period) ?: r;
    return r;
}

uint64_t live_stream_count(const LiveStream *s, unsigned cpu) {
    return s->feeds[cpu] ? event_read(s->feeds[cpu]->channel.counter_fd).events : 0;
}

const char *live_stream_fixed_copy_reason(const LiveStream *s) {
    return *s->fixed_copy_reason.text ? s->fixed_copy_reason.text : NULL;
}

StackProgram *live_stack_program(const Live *l) {
    return l->program;
}

void live_stay_prompt(Live *l) {
    uint64_t now_ns = clock_now_ns();
    if (now_ns > l->stays_prompt_until_ns && l->prompt_armed)
        sd_event_source_set_time(l->prompt, (now_ns + PROMPT_DELAY_NS) / NS_PER_US);
    l->stays_prompt_until_ns = now_ns + STAYS_PROMPT_NS;
}

void live_drain_within(Live *l, uint64_t delay_ns) {
    uint64_t due_us = (clock_now_ns() + delay_ns) / NS_PER_US, set_us = UINT64_MAX;
    if (sd_event_source_get_enabled(l->timed_drain, NULL) > 0)
        sd_event_source_get_time(l->timed_drain, &set_us);
    l->timed_delay_ns = set_us == UINT64_MAX ? delay_ns : MIN(l->timed_delay_ns, delay_ns);
    if (due_us >= set_us)
        return;
    sd_event_source_set_time(l->timed_drain, due_us);
    sd_event_source_set_enabled(l->timed_drain, SD_EVENT_ONESHOT);
}

void live_update_cpus(Live *l, const CpuSet *excluded_cpus) {
    CpuSet online;
    if (cpus_read("online", &online) < 0 || (!l->lacks_events && cpus_equal(&online, &l->online) &&
                                             cpus_equal(excluded_cpus, &l->excluded)))
        return;
    live_drain(l);
    l->online = online;
    l->excluded = *excluded_cpus;
    Problem problem;
    bool lacks_events = false;
    for (LiveStream *s = LIST_FIRST(&l->streams); s; s = LIST_NEXT(s, link))
        lacks_events |= stream_follow_cpus(s, &problem) < 0;
    if (lacks_events && !l->lacks_events)
        log_warning("Some CPUs are not sampled for now. %s", problem.text);
    l->lacks_events = lacks_events;
    /* Processes ran on a new CPU before its tracking began. */
    l->settings.record(l->settings.userdata,
                       &(PerfRecord){.type = PERF_RECORD_LOST, .time_ns = clock_now_ns()});
}

void live_reopen_cpus(Live *l, const CpuSet *cpus) {
    live_drain(l);
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++) {
        if (cpus && !cpus_have(cpus, cpu))
            continue;
        for (LiveStream *s = LIST_FIRST(&l->streams); s; s = LIST_NEXT(s, link))
            feed_free(TAKE(s->feeds[cpu]));
        cpus_remove(&l->online, cpu);
    }
    live_update_cpus(l, &l->excluded);
}

static int open_cgroup(const Live *l) {
    return open(l->cgroup_directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

void live_update_cgroup(Live *l) {
    if (l->cgroup_fd < 0)
        return;
    AUTO_CLOSE int fd = open_cgroup(l);
    if (fd < 0 && errno == ENOENT && !l->cgroup_is_gone) {
        log_warning("The cgroup %s was removed. Nothing is sampled until it is made again",
                    l->cgroup_directory);
        l->cgroup_is_gone = true;
    }
    struct stat watched, present;
    if (fd < 0 || fstat(l->cgroup_fd, &watched) < 0 || fstat(fd, &present) < 0 ||
        watched.st_ino == present.st_ino)
        return;

    log_info("The cgroup %s was removed and made again. Sampling the new one", l->cgroup_directory);
    close_at(&l->cgroup_fd);
    l->cgroup_fd = take_fd(&fd);
    l->cgroup_is_gone = false;
    live_reopen_cpus(l, NULL);
}

static int live_start(Live *l, Problem *problem) {
    const char *directory = l->settings.cgroup_directory;
    snprintf(l->cgroup_directory, sizeof l->cgroup_directory, "%s", directory ? directory : "");
    if (directory && (l->cgroup_fd = open_cgroup(l)) < 0)
        return problem_set(problem, -errno, "Cannot open the cgroup %s: %m", directory);
    int r = cpus_read("online", &l->online);
    if (r < 0)
        return problem_set(problem, r, "Cannot read the online CPUs from /sys: %s", strerror(-r));

    StreamSettings tracking = {
        .sink = {.userdata = l->settings.userdata, .record = l->settings.record}};
    l->tracking = stream_new(l, &tracking, event_plan_tracking());
    l->alerts = stream_new(l, &(StreamSettings){0}, event_plan_alert());
    l->reader.scratch = malloc(RING_RECORD_MAX);
    if (!l->tracking || !l->alerts || !l->reader.scratch ||
        sd_event_add_time(l->loop, &l->timed_drain, CLOCK_MONOTONIC, 0, 1, on_timed_drain, l) < 0 ||
        sd_event_add_time(l->loop, &l->prompt, CLOCK_MONOTONIC, UINT64_MAX, 1, on_prompt, l) < 0)
        return problem_set(problem, -ENOMEM, "Out of memory");
    return stream_follow_cpus(l->tracking, problem) ?: stream_follow_cpus(l->alerts, problem);
}

int live_new(sd_event *loop, const LiveSettings *settings, Live **ret, Problem *problem) {
    Live *l = malloc(sizeof *l);
    if (!l)
        return problem_set(problem, -ENOMEM, "Out of memory");
    *l = (Live){.loop = loop, .settings = *settings, .cgroup_fd = -1};
    if (settings->excluded_cpus)
        l->excluded = *settings->excluded_cpus;
    int r = live_start(l, problem);
    if (r < 0) {
        live_free(l);
        return r;
    }
    *ret = l;
    return 0;
}

void live_free(Live *l) {
    if (!l)
        return;
    for (LiveStream *s = LIST_FIRST(&l->streams), *next; s; s = next) {
        next = LIST_NEXT(s, link);
        live_stream_close(s);
    }
    sd_event_source_disable_unref(l->prompt);
    sd_event_source_disable_unref(l->timed_drain);
    sd_event_source_disable_unref(l->bpf_wakeup);
    sd_event_source_disable_unref(l->resize);
    stack_program_free(l->program);
    assembly_done(&l->reader.assembly);
    close_at(&l->cgroup_fd);
    free(l->feeds);
    free(l->heap);
    free(l->reader.scratch);
    free(l);
}

LiveStats live_stats(const Live *l) {
    LiveStats stats = {
        .cpus = count_sampled_cpus(l),
        .bpf_bytes = l->program ? stack_program_bytes(l->program) : 0,
        .wakeups = l->wakeups,
        .live_copies = l->reader.live_copies,
        .fixed_copies = l->reader.fixed_copies,
    };
    for (size_t i = 0; i < l->feed_count; i++)
        stats.ring_bytes += l->feeds[i]->channel.ring.size + getpagesize();
    return stats;
}

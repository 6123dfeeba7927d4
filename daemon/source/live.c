#include "daemon/source/live.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/cpus.h"
#include "daemon/source/bpf/assembly.h"
#include "daemon/source/event.h"

/* A tracking record is acted on after a short delay, in which a new process maps the rest of its
 * files. A burst of such wake-ups is allowed; past it they come one to an interval. */
#define PROMPT_DELAY_NS (4 * NS_PER_MS)
#define PROMPT_INTERVAL_NS (100 * NS_PER_MS)
#define PROMPT_BURST 30
/* A process that was running before perfd is known only once one of its samples has been drained,
 * and until then they lack an interpreter's frames. So the first drains come early, ever further
 * apart, until the rings' own wake-ups are as frequent. */
#define EARLY_DRAIN_FIRST_NS (15 * NS_PER_MS)
#define EARLY_DRAIN_LAST_NS (500 * NS_PER_MS)
#define TRACKING_RECORD_MAX (PATH_MAX + 256)

/* One event on one CPU. */
typedef struct Channel {
    LiveStream *stream;
    int fd;
    Ring ring;
    StackTap *tap; /* or NULL */
    sd_event_source *readable;
    uint64_t next_ns; /* of its next record */
    uint64_t lost_by_records, lost_passed_on;
    bool overflowed; /* its ring was found full */
    bool muted;      /* its wake-up is off until the prompt drain */
} Channel;

struct LiveStream {
    Live *live;
    LiveStream *next;
    StreamSettings settings;
    EventPlan plan;
    Channel *channels[CPUS_MAX];
    uint64_t earlier_period, period_changed_ns;
    bool stopped;
    Problem fixed_copy_reason; /* empty if every channel has a tap */
};

struct Live {
    sd_event *loop;
    LiveSettings settings;
    char cgroup_directory[PATH_MAX];
    int cgroup_fd;
    bool cgroup_is_gone;
    bool lacks_events; /* some could not be opened, and are tried again */
    CpuSet online, excluded;
    LiveStream *tracking, *streams;

    Channel **channels; /* of all streams */
    Channel **heap;     /* those with records to deliver, the oldest first */
    size_t channel_count, channel_capacity, heap_capacity;
    void *scratch;

    StackProgram *program; /* loaded for the first stream that wants it */
    Problem program_problem;
    Assembly assembly;
    uint64_t live_copies, fixed_copies;

    sd_event_source *early_drain;
    uint64_t early_drain_ns; /* since the one before */

    sd_event_source *prompt;
    bool prompt_armed;
    uint64_t prompt_debt_ns; /* when the wake-ups so far will have been paid for */
    uint64_t wakeups;
};

static bool is_tracking(const Channel *c) {
    return c->stream == c->stream->live->tracking;
}

static bool is_from_tap(const Channel *c, const Ring *ring, TapOutput output) {
    return c->tap && event_sample_id(ring) == c->tap->ids[output];
}

static int decode(Live *l, const Channel *c, const struct perf_event_attr *attr, PerfRecord *ret) {
    return perf_record_decode(attr, ring_record(&c->ring, l->scratch), ring_header(&c->ring).size,
                              ret);
}

static int read_ordinary_record(Live *l, Channel *c, PerfRecord *record, RawSample *sample) {
    int r = decode(l, c, &c->stream->plan.attr, record);
    if (r >= 0 && record->type == PERF_RECORD_SAMPLE) {
        raw_sample_from_perf(record, ARCH_NATIVE, sample);
        l->fixed_copies += record->sample.stack_capacity > 0;
    }
    return r;
}

static int read_tapped_sample(Live *l, Channel *c, PerfRecord *record, RawSample *sample) {
    const EventPlan *plan = &c->stream->plan;
    PerfSample *fields = &record->sample;
    int r = decode(l, c, &plan->outputs[TAP_SAMPLES], record);
    if (r < 0)
        return r;
    raw_sample_from_perf(record, ARCH_NATIVE, sample);
    r = assembly_finish(&l->assembly, fields->raw, fields->raw_size, sample, &fields->period);
    if (!plan->attr.freq)
        fields->period = plan->attr.sample_period;
    sample->stack_capacity = c->stream->settings.live_stack_bytes;
    l->live_copies++;
    return r;
}

static void read_pieces(Live *l, Channel *c) {
    for (PerfRecord piece; is_from_tap(c, &c->ring, TAP_PIECES); ring_consume(&c->ring))
        if (decode(l, c, &c->stream->plan.outputs[TAP_PIECES], &piece) >= 0)
            assembly_add(&l->assembly, piece.sample.raw, piece.sample.raw_size);
}

/* How many of this total of losses have not been passed on yet. */
static uint64_t take_new_losses(Channel *c, uint64_t total) {
    uint64_t count = total - MIN(total, c->lost_passed_on);
    c->lost_passed_on += count;
    return count;
}

static void deliver(Live *l, Channel *c) {
    LiveStream *s = c->stream;
    const SourceSink *sink = &s->settings.sink;
    PerfRecord record;
    RawSample sample;
    read_pieces(l, c);
    int r = is_from_tap(c, &c->ring, TAP_SAMPLES) ? read_tapped_sample(l, c, &record, &sample)
                                                  : read_ordinary_record(l, c, &record, &sample);
    if (r >= 0 && record.type == PERF_RECORD_LOST)
        record.lost.count = take_new_losses(c, c->lost_by_records += record.lost.count);
    if (r < 0)
        record = (PerfRecord){.type = PERF_RECORD_LOST, .time_ns = c->next_ns, .lost.count = 1};

    if (record.type != PERF_RECORD_SAMPLE) {
        if (sink->record)
            sink->record(sink->userdata, &record);
        return;
    }
    if (record.time_ns < s->period_changed_ns)
        record.sample.period = s->earlier_period;
    sample.values[0] = record.sample.period;
    sample.event = s->settings.event;
    sink->sample(sink->userdata, &sample, &record);
}

/* The kernel reports a loss only with the next record that fits, which may never come. Until then
 * lost samples would go uncounted, and samples would be trusted to mappings that are incomplete. */
static void report_overflow(Channel *c) {
    c->overflowed = false;
    uint64_t total = event_read(c->fd).lost;
    for (TapOutput output = 0; c->tap && output < TAP_OUTPUT_COUNT; output++)
        total += event_read(c->tap->fds[output]).lost;
    PerfRecord record = {.type = PERF_RECORD_LOST, .time_ns = c->next_ns};
    record.lost.count = take_new_losses(c, total);
    const SourceSink *sink = &c->stream->settings.sink;
    if (sink->record && (record.lost.count || is_tracking(c)))
        sink->record(sink->userdata, &record);
}

/* Pieces stay in the ring until the record after them is there: their sample's last, or the report
 * of its loss. So a sample is put together in one go, and one assembly serves all rings. */
static bool has_record_until(Channel *c, uint64_t time_ns) {
    Ring ahead = c->ring;
    while (!ring_is_empty(&ahead) && is_from_tap(c, &ahead, TAP_PIECES))
        ring_skip(&ahead);
    if (ring_is_empty(&ahead))
        return false;
    c->next_ns = event_record_time_ns(&ahead);
    return c->next_ns <= time_ns;
}

static void sift_down(Channel **heap, size_t count, size_t i) {
    for (size_t child; (child = 2 * i + 1) < count; i = child) {
        if (child + 1 < count && heap[child + 1]->next_ns < heap[child]->next_ns)
            child++;
        if (heap[i]->next_ns <= heap[child]->next_ns)
            return;
        Channel *parent = heap[i];
        heap[i] = heap[child];
        heap[child] = parent;
    }
}

uint64_t live_drain(Live *l) {
    /* A mapping's record is written before its code can run. So once the clock has been read, the
     * rings hold every record that a sample older than that reading depends on. */
    uint64_t now_ns = clock_now_ns();
    size_t count = 0;
    for (size_t i = 0; i < l->channel_count; i++) {
        Channel *c = l->channels[i];
        size_t unread = ring_refresh(&c->ring);
        if (unread + (is_tracking(c) ? TRACKING_RECORD_MAX : c->ring.size / 3) > c->ring.size)
            c->overflowed = true;
        if (is_tracking(c) && unread > c->ring.size / 8)
            l->prompt_debt_ns = 0; /* a lost mapping costs more than a wake-up */
        if (has_record_until(c, now_ns))
            l->heap[count++] = c;
    }
    for (size_t i = count / 2; i-- > 0;)
        sift_down(l->heap, count, i);

    while (count > 0) {
        Channel *c = l->heap[0];
        deliver(l, c);
        ring_consume(&c->ring);
        if (!has_record_until(c, now_ns)) {
            if (c->overflowed)
                report_overflow(c);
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
    live_drain(l);
    for (size_t i = 0; i < l->channel_count; i++) {
        Channel *c = l->channels[i];
        if (c->muted)
            sd_event_source_set_enabled(c->readable, SD_EVENT_ON);
        c->muted = false;
    }
    return 0;
}

static int on_early_drain(sd_event_source *source, uint64_t usec, void *userdata) {
    (void)usec;
    Live *l = userdata;
    l->wakeups++;
    l->early_drain_ns = MAX(2 * l->early_drain_ns, EARLY_DRAIN_FIRST_NS);
    sd_event_source_set_time(source, (live_drain(l) + l->early_drain_ns) / NS_PER_US);
    return sd_event_source_set_enabled(
        source, l->early_drain_ns <= EARLY_DRAIN_LAST_NS ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
}

static void drain_promptly(Live *l, Channel *c) {
    sd_event_source_set_enabled(c->readable, SD_EVENT_OFF);
    c->muted = true;
    if (l->prompt_armed)
        return;
    uint64_t now_ns = clock_now_ns(), burst_ns = PROMPT_BURST * PROMPT_INTERVAL_NS;
    l->prompt_debt_ns = MAX(l->prompt_debt_ns, now_ns) + PROMPT_INTERVAL_NS;
    uint64_t due_ns = MAX(now_ns + PROMPT_DELAY_NS + burst_ns, l->prompt_debt_ns) - burst_ns;
    sd_event_source_set_time(l->prompt, due_ns / NS_PER_US);
    sd_event_source_set_enabled(l->prompt, SD_EVENT_ONESHOT);
    l->prompt_armed = true;
}

static int on_readable(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    (void)fd;
    Channel *c = userdata;
    Live *l = c->stream->live;
    if (events & (EPOLLHUP | EPOLLERR))
        return sd_event_source_set_enabled(source, SD_EVENT_OFF);
    if (ring_refresh(&c->ring) == 0)
        return 0;
    l->wakeups++;
    if (is_tracking(c))
        drain_promptly(l, c);
    else
        live_drain(l);
    return 0;
}

static void channel_free(Channel *c) {
    if (!c)
        return;
    Live *l = c->stream->live;
    for (size_t i = 0; i < l->channel_count; i++)
        if (l->channels[i] == c)
            l->channels[i] = l->channels[--l->channel_count];
    sd_event_source_disable_unref(c->readable);
    stack_tap_free(c->tap);
    ring_unmap(&c->ring);
    close_at(&c->fd);
    free(c);
}
DEFINE_AUTO(Channel, channel_free)

/* Without a tap the event's ordinary samples go through. */
static void channel_tap(Channel *c, unsigned cpu) {
    LiveStream *s = c->stream;
    StackProgram *program = s->live->program;
    if (!s->settings.live_stack_bytes || !program)
        return;
    int r =
        stack_tap_new(program, s->plan.outputs, c->fd, cpu, s->settings.live_stack_bytes, &c->tap);
    if (r < 0)
        problem_format(&s->fixed_copy_reason, "Cannot attach the BPF program on CPU %u: %s", cpu,
                       strerror(-r));
}

static int channel_open(LiveStream *s, unsigned cpu, Problem *problem) {
    Live *l = s->live;
    AUTO(channel_free_at) Channel *c = malloc(sizeof *c);
    if (c)
        *c = (Channel){.stream = s, .fd = -1};
    if (!c || ARRAY_RESERVE(l->channels, l->channel_capacity, l->channel_count + 1) < 0 ||
        ARRAY_RESERVE(l->heap, l->heap_capacity, l->channel_count + 1) < 0)
        return problem_set(problem, -ENOMEM, "Out of memory");

    c->fd = event_open(&s->plan, l->cgroup_fd, cpu, problem);
    if (c->fd < 0)
        return c->fd;
    int r = ring_map(&c->ring, c->fd, s->plan.ring_bytes);
    if (r < 0)
        return problem_set(problem, r, "Cannot map a perf ring of %zu KiB: %s",
                           s->plan.ring_bytes / KIB,
                           r == -EPERM ? "perfd needs CAP_IPC_LOCK, or a higher RLIMIT_MEMLOCK or "
                                         "kernel.perf_event_mlock_kb"
                                       : strerror(-r));
    channel_tap(c, cpu);
    if (s->settings.opened)
        r = s->settings.opened(s->settings.sink.userdata, cpu, c->fd);
    if (r >= 0)
        r = sd_event_add_io(l->loop, &c->readable, c->fd, EPOLLIN, on_readable, c);
    if (r >= 0 && ioctl(c->fd, PERF_EVENT_IOC_ENABLE, 0) < 0)
        r = -errno;
    if (r < 0)
        return problem_set(problem, r, "Cannot start a perf event: %s", strerror(-r));
    l->channels[l->channel_count++] = c;
    s->channels[cpu] = TAKE(c);
    return 0;
}

/* Opens and closes the stream's events to match the CPUs. Tracking covers the excluded ones too:
 * it costs them no interrupt, and a process can map a file on any. */
static int stream_follow_cpus(LiveStream *s, Problem *problem) {
    const Live *l = s->live;
    for (unsigned cpu = 0; cpu < CPUS_MAX && !s->stopped; cpu++) {
        if (!cpus_have(&l->online, cpu) || (s != l->tracking && cpus_have(&l->excluded, cpu))) {
            channel_free(TAKE(s->channels[cpu]));
        } else if (!s->channels[cpu]) {
            int r = channel_open(s, cpu, problem);
            if (r < 0 && r != -ENODEV) /* the CPU has just gone offline */
                return r;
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
    s->next = l->streams;
    return l->streams = s;
}

static void prepare_live_stacks(Live *l, LiveStream *s) {
    if (!s->settings.live_stack_bytes) {
        problem_format(&s->fixed_copy_reason, "Sampling.LiveStack is off");
        return;
    }
    if (!l->program && !*l->program_problem.text &&
        stack_program_load(&l->program, &l->program_problem) < 0)
        log_warning("Stacks are cut at the kernel's fixed size, and have no Python frames. %s",
                    l->program_problem.text);
    s->fixed_copy_reason = l->program_problem;
}

int live_stream_open(Live *l, const StreamSettings *settings, LiveStream **ret, Problem *problem) {
    LiveStream *s = stream_new(l, settings, event_plan_sampling(settings));
    if (!s)
        return problem_set(problem, -ENOMEM, "Out of memory");
    prepare_live_stacks(l, s);
    int r = stream_follow_cpus(s, problem);
    if (r < 0) {
        live_stream_close(s);
        return r;
    }
    *ret = s;
    return 0;
}

static int stream_ioctl(LiveStream *s, unsigned long request, void *argument) {
    int r = 0;
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++)
        if (s->channels[cpu] && ioctl(s->channels[cpu]->fd, request, argument) < 0)
            r = -errno;
    return r;
}

void live_stream_stop(LiveStream *s) {
    stream_ioctl(s, PERF_EVENT_IOC_DISABLE, NULL);
    s->stopped = true;
}

void live_stream_close(LiveStream *s) {
    if (!s)
        return;
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++)
        channel_free(s->channels[cpu]);
    LiveStream **link = &s->live->streams;
    while (*link != s)
        link = &(*link)->next;
    *link = s->next;
    free(s);
}

int live_stream_set_period(LiveStream *s, uint64_t period) {
    if (s->plan.attr.freq)
        return -EINVAL;
    s->earlier_period = s->plan.attr.sample_period;
    s->period_changed_ns = clock_now_ns();
    s->plan.attr.sample_period = period;
    return stream_ioctl(s, PERF_EVENT_IOC_PERIOD, &period);
}

uint64_t live_stream_count(const LiveStream *s, unsigned cpu) {
    return s->channels[cpu] ? event_read(s->channels[cpu]->fd).events : 0;
}

const char *live_stream_fixed_copy_reason(const LiveStream *s) {
    return *s->fixed_copy_reason.text ? s->fixed_copy_reason.text : NULL;
}

int live_read_interpreter(Live *l, uint32_t pid, const InterpreterProcess *how) {
    return l->program ? stack_program_read_interpreter(l->program, pid, how) : -EOPNOTSUPP;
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
    for (LiveStream *s = l->streams; s; s = s->next)
        lacks_events |= stream_follow_cpus(s, &problem) < 0;
    if (lacks_events && !l->lacks_events)
        log_warning("Some CPUs are not sampled for now. %s", problem.text);
    l->lacks_events = lacks_events;
    /* Processes ran on a new CPU before its tracking began. */
    l->settings.record(l->settings.userdata,
                       &(PerfRecord){.type = PERF_RECORD_LOST, .time_ns = clock_now_ns()});
}

/* The next live_update_cpus opens them again. */
static void close_events(Live *l, unsigned cpu) {
    for (LiveStream *s = l->streams; s; s = s->next)
        channel_free(TAKE(s->channels[cpu]));
    cpus_remove(&l->online, cpu);
}

void live_cpu_replugged(Live *l, unsigned cpu) {
    if (cpu >= CPUS_MAX)
        return;
    live_drain(l);
    close_events(l, cpu);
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
    live_drain(l);
    close_at(&l->cgroup_fd);
    l->cgroup_fd = take_fd(&fd);
    l->cgroup_is_gone = false;
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++)
        close_events(l, cpu);
    live_update_cpus(l, &l->excluded);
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
    l->scratch = malloc(RING_RECORD_MAX);
    if (!l->tracking || !l->scratch ||
        sd_event_add_time(l->loop, &l->early_drain, CLOCK_MONOTONIC, 0, 1, on_early_drain, l) < 0 ||
        sd_event_add_time(l->loop, &l->prompt, CLOCK_MONOTONIC, UINT64_MAX, 1, on_prompt, l) < 0)
        return problem_set(problem, -ENOMEM, "Out of memory");
    return stream_follow_cpus(l->tracking, problem);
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
    while (l->streams)
        live_stream_close(l->streams);
    sd_event_source_disable_unref(l->prompt);
    sd_event_source_disable_unref(l->early_drain);
    stack_program_free(l->program);
    assembly_done(&l->assembly);
    close_at(&l->cgroup_fd);
    free(l->channels);
    free(l->heap);
    free(l->scratch);
    free(l);
}

LiveStats live_stats(const Live *l) {
    LiveStats stats = {
        .bpf_bytes = l->program ? stack_program_bytes(l->program) : 0,
        .wakeups = l->wakeups,
        .live_copies = l->live_copies,
        .fixed_copies = l->fixed_copies,
    };
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++)
        stats.cpus += cpus_have(&l->online, cpu) && !cpus_have(&l->excluded, cpu);
    for (size_t i = 0; i < l->channel_count; i++)
        stats.ring_bytes += l->channels[i]->ring.size + getpagesize();
    return stats;
}

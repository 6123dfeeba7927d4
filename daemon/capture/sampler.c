/* Samples one event, by frequency or by period, within the capture's limits. */
#include <fcntl.h>

#include "common/base/clock.h"
#include "common/base/map.h"
#include "common/profile/waits.h"
#include "daemon/capture/collector.h"
#include "daemon/capture/pacer.h"
#include "daemon/source/catalog.h"

#define COUNTER_DEFAULT_HZ 999
#define WALL_DEFAULT_HZ 999
#define HELD_UP_HZ 500                       /* while binaries are being indexed */
#define CLOCK_PERIOD_MIN_NS (10 * NS_PER_US) /* the kernel's */

/* The value that carries a sample's serial number through the unwinder. */
#define SERIAL 1

/* The kernel counts software events and tracepoints exactly, whatever it samples. So a sample is
 * held until the next on its CPU, and stands for all the events up to that one. Weights then add up
 * to the true count, through full rings and changes of period. The last one also gets the events
 * that happened while the kernel throttled sampling, as it may at a change of period. */
typedef struct Tally {
    bool has_sampled;
    bool is_open;
    uint64_t count;   /* of events, at the last sample */
    uint64_t closed;  /* events that the samples before it stand for */
    uint64_t serial;  /* of that sample; 0 if it was not wanted */
    uint64_t earlier; /* events before it that no other sample stands for */
    bool is_unwound;
    Sample sample;
    uint64_t lineage;
} Tally;

typedef struct Sampler {
    Collector collector;
    char name[sizeof((CaptureRequest *)0)->event];
    EventChoice choice;
    EventType type;
    bool is_wall;
    bool is_paced;
    Pacer pacer;
    uint64_t wanted_hz; /* a rate that the request itself asked the pacer to keep; or 0 */
    uint64_t most_hz;
    Tally tallies[CPUS_MAX];
    uint64_t last_serial;
    int tracepoint_fd;
    Map weights; /* by serial number, of samples that are still with the unwinder */
} Sampler;

static bool is_counted(const EventChoice *choice) {
    return choice->type == PERF_TYPE_TRACEPOINT ||
           (choice->type == PERF_TYPE_SOFTWARE && !event_choice_is_clock(choice));
}

static void add_weighed(Sampler *s, Sample sample, uint64_t lineage, uint64_t events) {
    sample.values[0] = events;
    collector_add(&s->collector, &sample, lineage);
}

static void close_tally(Sampler *s, Tally *t, uint64_t events) {
    events += t->earlier;
    if (t->is_unwound)
        add_weighed(s, t->sample, t->lineage, events);
    else if (t->serial)
        map_put(&s->weights, t->serial, (void *)(uintptr_t)events);
    *t = (Tally){.has_sampled = true, .closed = t->closed + events};
}

static void close_tallies(Sampler *s) {
    uint64_t period = s->pacer.least_period;
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++) {
        Tally *t = &s->tallies[cpu];
        if (!t->is_open)
            continue;
        uint64_t count = live_stream_count(s->collector.stream, cpu);
        uint64_t rest = count - MIN(count, t->closed + t->earlier);
        close_tally(s, t, MAX(rest / period, 1) * period);
    }
}

/* A CPU keeps the least period until its first sample. With a longer one it might never have any,
 * and no sample would stand for its events. */
static void apply_period(Sampler *s) {
    if (!is_counted(&s->choice)) {
        live_stream_set_period(s->collector.stream, s->pacer.period);
        return;
    }
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++)
        if (s->tallies[cpu].has_sampled)
            live_stream_set_cpu_period(s->collector.stream, cpu, s->pacer.period);
}

static void open_tally(Sampler *s, RawSample *sample, uint64_t count, bool is_wanted) {
    Tally *t = &s->tallies[sample->cpu % CPUS_MAX];
    if (!t->has_sampled && s->pacer.period > s->pacer.least_period) {
        live_stream_set_cpu_period(s->collector.stream, sample->cpu, s->pacer.period);
        pacer_restart(&s->pacer, clock_now_ns());
    }
    /* The count starts again when a CPU comes back online. */
    bool has_restarted = count < t->count;
    uint64_t before = count - MIN(count, s->pacer.least_period);
    if (t->is_open)
        close_tally(
            s, t, has_restarted ? sample->values[0] : before - MIN(before, t->closed + t->earlier));
    if (has_restarted)
        t->closed = 0;
    t->has_sampled = t->is_open = true;
    t->count = count;
    t->earlier = before - MIN(before, t->closed);
    t->serial = sample->values[SERIAL] = is_wanted ? ++s->last_serial : 0;
}

static void hold(Tally *t, const Sample *sample, uint64_t lineage) {
    t->is_unwound = true;
    t->sample = *sample;
    t->lineage = lineage;
}

static void on_unwound(void *userdata, const Sample *sample, uint64_t lineage) {
    Sampler *s = userdata;
    Tally *t = &s->tallies[sample->cpu % CPUS_MAX];
    uint64_t serial = sample->values[SERIAL];
    if (!is_counted(&s->choice))
        collector_add(&s->collector, sample, lineage);
    else if (serial == t->serial)
        hold(t, sample, lineage);
    else
        add_weighed(s, *sample, lineage,
                    (uintptr_t)map_remove(&s->weights, serial) ?: sample->values[0]);
}

static uint64_t allowed_hz(const Sampler *s) {
    bool is_held_up = is_counted(&s->choice) && collector_queue_exceeds(&s->collector, 4);
    return MIN(is_held_up ? HELD_UP_HZ : s->most_hz, collector_affordable_hz(&s->collector));
}

/* The pacer aims at half of the rate that it is given. */
static uint64_t paced_hz(const Sampler *s) {
    return s->wanted_hz ? MIN(2 * s->wanted_hz, allowed_hz(s)) : allowed_hz(s);
}

static void pace(Sampler *s, uint64_t samples, uint64_t time_ns) {
    uint64_t before = s->pacer.period, most_hz = paced_hz(s);
    if (!s->is_paced || !pacer_count(&s->pacer, samples, time_ns, clock_now_ns(), most_hz))
        return;
    apply_period(s);
    if (s->pacer.period > before && most_hz != 2 * s->wanted_hz)
        collector_count(&s->collector, COUNTER_RATE_LOWERED, 1);
}

/* The kernel writes a sample for each period that one hit completes. That can be several after a
 * change of period, or for a tracepoint that counts nanoseconds. The first stands for them all. */
static bool is_repeat(const Sampler *s, const RawSample *sample, const PerfRecord *record) {
    return record->sample.counter_count > 0 &&
           record->sample.counters[0] == s->tallies[sample->cpu % CPUS_MAX].count;
}

static void on_sample(void *userdata, RawSample *sample, const PerfRecord *record) {
    Sampler *s = userdata;
    if (is_repeat(s, sample, record)) {
        pace(s, 1, sample->time_ns);
        return;
    }
    bool is_wanted = collector_wants_process(&s->collector, sample->pid);
    if (record->sample.counter_count > 0)
        open_tally(s, sample, record->sample.counters[0], is_wanted);
    if (s->is_wall) {
        sample->values[WAIT_SLEEPING] = sample->values[WAIT_RUNNABLE] = 0;
        sample->values[WAIT_RUNNING] = sample->values[0];
    }
    if (is_wanted)
        collector_unwind(&s->collector, sample);
    pace(s, 1, sample->time_ns);
}

static void on_record(void *userdata, const PerfRecord *record) {
    Sampler *s = userdata;
    if (record->type == PERF_RECORD_THROTTLE)
        collector_count(&s->collector, COUNTER_THROTTLES, 1);
    if (record->type != PERF_RECORD_LOST && record->type != PERF_RECORD_LOST_SAMPLES)
        return;
    if (is_counted(&s->choice))
        collector_count(&s->collector, COUNTER_RATE_LOWERED, 1);
    else
        collector_count(&s->collector, COUNTER_LOST_RING, record->lost.count);
    pace(s, record->lost.count, record->time_ns);
}

/* Closing a tracepoint's last event waits for every CPU, so that is left to sampler_free. */
static int hold_tracepoint(void *userdata, unsigned cpu, int fd) {
    Sampler *s = userdata;
    (void)cpu;
    if (s->tracepoint_fd < 0)
        s->tracepoint_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return 0;
}

static int sampler_prepare(Collector *p, Problem *problem) {
    Sampler *s = (Sampler *)p;
    int r = catalog_find(s->name, &s->choice, problem);
    if (r >= 0 && s->choice.type != PERF_TYPE_SOFTWARE && s->choice.type != PERF_TYPE_TRACEPOINT &&
        !event_choice_is_available(&s->choice))
        return problem_set(problem, -EINVAL,
                           "This machine has no counter for %s; virtual machines often have no "
                           "hardware counters at all. perfctl events lists what it has",
                           s->name);
    return r;
}

static void plan_clock(Sampler *s, StreamSettings *settings) {
    const CaptureRequest *request = s->collector.host->request;
    const Config *config = collector_config(&s->collector);
    uint64_t usual_hz = s->is_wall ? WALL_DEFAULT_HZ : config->frequency_hz;
    uint64_t hz =
        request->frequency_hz ? request->frequency_hz : MIN(usual_hz, config->capture_frequency_hz);
    uint64_t least_ns = MAX(NS_PER_SEC / config->capture_frequency_hz, CLOCK_PERIOD_MIN_NS);
    settings->period = MAX(request->period ? request->period : NS_PER_SEC / hz, least_ns);
    settings->ring_bytes = 0;
    if (request->period && request->period < least_ns)
        collector_count(&s->collector, COUNTER_RATE_LOWERED, 1);
    s->most_hz = UINT32_MAX;
}

static void plan_rate(Sampler *s, StreamSettings *settings) {
    const CaptureRequest *request = s->collector.host->request;
    s->most_hz = collector_config(&s->collector)->capture_frequency_hz;
    settings->with_count = is_counted(&s->choice);
    if (event_choice_is_clock(&s->choice)) {
        plan_clock(s, settings);
    } else if (settings->with_count || request->period) {
        settings->period = MAX(request->period, 1);
        s->wanted_hz = request->frequency_hz;
    } else {
        settings->frequency_hz =
            request->frequency_hz ? request->frequency_hz : MIN(COUNTER_DEFAULT_HZ, s->most_hz);
        settings->ring_bytes = 0;
    }
    s->is_paced = settings->period > 0;
    s->pacer = (Pacer){settings->period, settings->period, clock_now_ns(), 0};
}

static int sampler_start(Collector *p, Problem *problem) {
    Sampler *s = (Sampler *)p;
    int r = collector_open_unwinding(p, on_unwound, problem);
    if (r < 0)
        return r;
    s->type = s->is_wall ? event_type_wall : event_choice_type(&s->choice);
    StreamSettings settings = collector_stream_settings(p);
    settings.event = &s->type;
    settings.sink.sample = on_sample;
    settings.sink.record = on_record;
    event_choice_apply(&s->choice, &settings);
    if (s->choice.type == PERF_TYPE_TRACEPOINT)
        settings.opened = hold_tracepoint;
    else
        settings.live_stack_bytes = config_live_stack_bytes(collector_config(p));
    plan_rate(s, &settings);

    Problem why;
    r = live_stream_open(p->host->stages->live, &settings, &p->stream, &why);
    return r < 0 ? problem_set(problem, -EIO, "Cannot sample %s. %s", s->name, why.text) : 0;
}

static void sampler_tick(Collector *p, uint64_t now_ns) {
    Sampler *s = (Sampler *)p;
    if (collector_table_is_full(p)) {
        close_tallies(s);
        profile_clear(p->profile);
    }
    /* The unwinder passes over the samples of excluded cgroups. */
    if (unwinder_stats(p->host->stages->unwinder).waiting == 0)
        map_done(&s->weights);
    if (s->is_paced && pacer_relax(&s->pacer, now_ns, paced_hz(s)))
        apply_period(s);
}

static void sampler_stop(Collector *p) {
    close_tallies((Sampler *)p);
}

static void sampler_free(Collector *p) {
    Sampler *s = (Sampler *)p;
    close_at(&s->tracepoint_fd);
    map_done(&s->weights);
    free(s);
}

Collector *sampler_new(const CollectorHost *host) {
    static const CollectorKind kind = {
        .prepare = sampler_prepare,
        .start = sampler_start,
        .tick = sampler_tick,
        .stop = sampler_stop,
        .free = sampler_free,
    };
    Sampler *s = calloc(1, sizeof *s);
    if (!s)
        return NULL;
    const CaptureRequest *request = host->request;
    const char *name = request->event[0] ? request->event : host->stages->config->event;
    s->collector = (Collector){.kind = &kind, .host = host};
    s->is_wall = request->wall;
    s->tracepoint_fd = -1;
    snprintf(s->name, sizeof s->name, "%s", s->is_wall ? event_type_cpu_clock.name : name);
    return &s->collector;
}

#include "daemon/capture/collector.h"

#include "common/base/clock.h"

#define RING_BYTES_MIN MIB
#define RING_BYTES_MAX (16 * MIB)
#define TIMED_EVERY 16
/* Reading, selecting and sending a sample cost about as much again as unwinding it. */
#define COST_FACTOR 2

void collector_close(Collector *p) {
    if (p->kind->close)
        p->kind->close(p);
    look_cancel(TAKE(p->look));
    /* Its kind may still hold one of the events. */
    if (p->stream)
        live_stream_stop(p->stream);
    live_stream_close(TAKE(p->stream));
    unwinder_stream_free(TAKE(p->unwinding));
    profile_free(TAKE(p->profile));
    p->host = NULL;
}

static void on_lost(void *userdata) {
    collector_count(userdata, COUNTER_LOST_MEMORY, 1);
}

static void on_cut(void *userdata, const Sample *sample, const RawSample *raw,
                   const SampleContext *context) {
    const Collector *p = userdata;
    p->host->cut(p->host->userdata, p->profile, sample, raw, context);
}

int collector_open_unwinding(Collector *p,
                             void (*unwound)(void *, const Sample *, uint64_t lineage),
                             Problem *problem) {
    int r = profile_new(&p->profile);
    UnwindSink sink = {.profile = p->profile,
                       .userdata = p,
                       .sample = unwound,
                       .lost = on_lost,
                       .cut = on_cut,
                       .is_guest = true};
    if (r >= 0)
        r = unwinder_stream_new(p->host->stages->unwinder, &sink, &p->unwinding);
    return r < 0 ? problem_set(problem, r, "perfd is out of memory") : 0;
}

StreamSettings collector_stream_settings(Collector *p) {
    const Config *config = collector_config(p);
    unsigned cpus = MAX(live_stats(p->host->stages->live).cpus, 1);
    size_t ring_bytes = RING_BYTES_MAX;
    while (ring_bytes > RING_BYTES_MIN && ring_bytes * cpus > config->capture_memory_bytes)
        ring_bytes /= 2;
    return (StreamSettings){
        .stack_bytes = config->stack_bytes,
        .kernel_frames = config->kernel_frames,
        .ring_bytes = ring_bytes,
        .sink.userdata = p,
    };
}

int collector_look(Collector *p, LookDone *done, Problem *problem) {
    const Config *config = collector_config(p);
    const Selector *s = &p->host->request->selector;
    LookPlan plan = {.pid = p->host->request->follow_pid,
                     .budget = MIN(config->capture_memory_bytes / (4 * KIB), UINT32_MAX),
                     .stack_bytes = config_look_stack_bytes(config),
                     .guess_bytes = config->stack_bytes};
    if (s->term_count == 1 && s->terms->key == SELECT_PID)
        plan.pid = strtoul(s->terms->value, NULL, 10);
    return looker_start(p->host->stages->looker, &plan, done, p, &p->look, problem);
}

void collector_unwind(Collector *p, const RawSample *sample) {
    if (++p->unwound % TIMED_EVERY != 0) {
        unwinder_add(p->unwinding, sample);
        return;
    }
    uint64_t before_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    unwinder_add(p->unwinding, sample);
    uint64_t cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns;
    /* A sample that happens to grow a table says little about the others. */
    cost_ns = MIN(COST_FACTOR * cost_ns, 4 * p->cost_ns + 20 * NS_PER_US);
    p->cost_ns = (15 * p->cost_ns + cost_ns) / 16;
}

uint64_t collector_affordable_hz(const Collector *p) {
    return MAX(collector_config(p)->capture_cpu_percent * NS_PER_SEC / 100 / MAX(p->cost_ns, 1), 1);
}

bool collector_queue_exceeds(const Collector *p, unsigned parts) {
    return unwinder_stats(p->host->stages->unwinder).waiting_bytes >
           collector_config(p)->queue_bytes / parts;
}

bool collector_table_is_full(const Collector *p) {
    return profile_bytes(p->profile) > collector_config(p)->capture_memory_bytes / 4;
}

bool collector_wants_process(const Collector *p, uint32_t pid) {
    const Selector *s = &p->host->request->selector;
    for (size_t i = 0; i < s->term_count; i++)
        if (s->terms[i].key == SELECT_PID && strtoul(s->terms[i].value, NULL, 10) == pid)
            return true;
    return !selector_has(s, SELECT_PID);
}

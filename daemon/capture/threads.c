/* One look at every thread, for perfctl stacks. */
#include "daemon/capture/collector.h"
#include "daemon/unwind/wait_kind.h"

static const EventType event_type_thread = {THREAD_EVENT, {{"in_state", UNIT_NANOSECONDS}}};

/* What a sample carries through the unwinder. */
enum {
    VALUE_IN_STATE,
    VALUE_STATE,
    VALUE_CPU,
    VALUE_AGE,
};

typedef struct Threads {
    Collector collector;
    uint64_t start_ns;
} Threads;

static uint64_t time_since(uint64_t since_ns, uint64_t now_ns, uint64_t most_ns) {
    return MIN(now_ns - MIN(now_ns, since_ns), most_ns);
}

static void on_unwound(void *userdata, const Sample *unwound, uint64_t lineage) {
    Threads *t = userdata;
    Profile *profile = t->collector.profile;
    Sample sample = *unwound;
    ThreadState state = sample.values[VALUE_STATE];
    WaitLabel label = wait_label_of(wait_kind_of(profile, sample.stack, state),
                                    sample.values[VALUE_CPU], sample.values[VALUE_AGE]);
    if (label.kind == WAIT_FOR_LOCK) {
        const WaitSource *waits = &t->collector.host->stages->waits;
        uint64_t since_ns = waits->locked_since_ns(
            waits->userdata, profile_task(profile, sample.task)->tid, sample.values[VALUE_CPU]);
        sample.values[VALUE_IN_STATE] =
            MAX(sample.values[VALUE_IN_STATE],
                time_since(since_ns, sample.time_ns, sample.values[VALUE_AGE]));
    }
    sample.time_ns = t->start_ns;
    sample.stack = STACK_NOT_SEEN;
    if (state != THREAD_RUNNING &&
        profile_label_stack(profile, unwound->stack, label, &sample.stack) < 0)
        collector_count(&t->collector, COUNTER_LOST_MEMORY, 1);
    else
        collector_add(&t->collector, &sample, lineage);
}

static void on_looked(void *userdata, LookResult *look) {
    Collector *p = userdata;
    p->look = NULL;
    collector_count(p, COUNTER_LOST_MEMORY, look->error < 0);
    for (const LookHeader *header; (header = look_next(look));) {
        const LookRecord *record = look_record(header);
        if (!collector_wants_process(p, record->pid))
            continue;
        uint64_t age_ns = time_since(record->born_ns, look->time_ns, UINT64_MAX);
        RawSample sample = look_sample(look, record, &event_type_thread);
        sample.values[VALUE_IN_STATE] = time_since(record->since_ns, look->time_ns, age_ns);
        sample.values[VALUE_STATE] = record->state;
        sample.values[VALUE_CPU] = record->cpu_ns;
        sample.values[VALUE_AGE] = age_ns;
        unwinder_add(p->unwinding, &sample);
    }
}

static int threads_prepare(Collector *p, Problem *problem) {
    (void)p, (void)problem;
    return 0;
}

static int threads_start(Collector *p, Problem *problem) {
    int r = collector_open_unwinding(p, on_unwound, problem);
    return r < 0 ? r : collector_look(p, on_looked, problem);
}

static void threads_set_window(Collector *p, uint64_t start_ns, uint64_t end_ns) {
    (void)end_ns;
    ((Threads *)p)->start_ns = start_ns;
}

static void threads_free(Collector *p) {
    free(p);
}

Collector *threads_new(const CollectorHost *host) {
    static const CollectorKind kind = {
        .prepare = threads_prepare,
        .start = threads_start,
        .set_window = threads_set_window,
        .free = threads_free,
    };
    Threads *t = malloc(sizeof *t);
    if (t)
        *t = (Threads){{.kind = &kind, .host = host}};
    return (Collector *)t;
}

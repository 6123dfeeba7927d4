/* Pairs the times that the BPF program reports with the stacks that it took. */

#include <math.h>

#include "common/base/clock.h"
#include "common/base/map.h"
#include "common/base/text.h"
#include "common/profile/waits.h"
#include "daemon/capture/program.h"

#define SHARE_EVERY_NS NS_PER_SEC
#define STACK_PATIENCE_NS (60 * NS_PER_SEC)
#define TRACING_FRAMES_MAX 8
#define DRAIN_WITHIN_NS                                                                            \
    (10 * NS_PER_MS) /* an interpreter's frames are read while the wait lasts                      \
                      */

static const uint8_t object[] = {
#include "daemon/capture/bpf/off_cpu.bpf.h"
};

/* Either half can come first. */
typedef struct Wait {
    bool has_stack, is_looked_at;
    uint64_t reported_ns; /* 0 until it has its report */
    Sample sample;
    uint64_t lineage;
    WaitReport report;
} Wait;

typedef struct OffCpu {
    Program program;
    const EventType *event;
    Map halves;          /* of Wait, by stack ID */
    uint64_t unseen_ids; /* odd, unlike the program's */
    Wait *sampled;       /* that stand for more than themselves, until they are shared out */
    size_t sampled_count, sampled_capacity;
    uint64_t shared_ns;
} OffCpu;

static Wait *find_half(OffCpu *o, uint64_t id) {
    bool has_room = o->halves.count < o->program.memory_bytes / sizeof(Wait);
    Wait *wait = has_room ? map_ensure(&o->halves, id, sizeof *wait) : map_get(&o->halves, id);
    if (!wait)
        collector_count(&o->program.collector, COUNTER_LOST_MEMORY, 1);
    return wait;
}

static void add_wait(OffCpu *o, Wait *wait, uint64_t sleeping_ns, uint64_t runnable_ns) {
    Sample *sample = &wait->sample;
    sample->time_ns = wait->report.site.first_ns;
    sample->count = wait->report.site.count;
    sample->values[WAIT_TOTAL] = sleeping_ns + runnable_ns;
    sample->values[WAIT_SLEEPING] = sleeping_ns;
    sample->values[WAIT_RUNNABLE] = runnable_ns;
    sample->values[WAIT_RUNNING] = 0;
    collector_add(&o->program.collector, sample, wait->lineage);
}

static void pair(OffCpu *o, uint64_t id) {
    const Wait *half = map_get(&o->halves, id);
    if (!half->has_stack || !half->reported_ns)
        return;
    AUTO_FREE Wait *wait = map_remove(&o->halves, id);
    const WaitSite *site = &wait->report.site;
    if (!site->stack_id)
        wait->sample.stack = STACK_NOT_SEEN;
    if (site->stack_id && site->count > 1 &&
        ARRAY_RESERVE(o->sampled, o->sampled_capacity, o->sampled_count + 1) >= 0)
        o->sampled[o->sampled_count++] = *wait;
    else if (site->count > 0)
        add_wait(o, wait, site->sleeping_ns, site->runnable_ns);
}

static int compare_places(const void *left, const void *right) {
    const WaitReport *a = &((const Wait *)left)->report, *b = &((const Wait *)right)->report;
    if (a->who.tid != b->who.tid)
        return a->who.tid < b->who.tid ? -1 : 1;
    if (a->site.place != b->site.place)
        return a->site.place < b->site.place ? -1 : 1;
    return (a->site.callers > b->site.callers) - (a->site.callers < b->site.callers);
}

static double estimate_ns(const Wait *wait) {
    return (double)wait->report.site.first_length_ns * wait->report.site.count;
}

/* The time at one place is exact, but different callers can lead there. Each stack gets the share
 * that its own wait suggests. */
static void share_place(OffCpu *o, Wait *waits, size_t count) {
    uint64_t sleeping_ns = 0, runnable_ns = 0;
    double estimated_ns = 0;
    for (size_t i = 0; i < count; i++) {
        sleeping_ns += waits[i].report.site.sleeping_ns;
        runnable_ns += waits[i].report.site.runnable_ns;
        estimated_ns += estimate_ns(&waits[i]);
    }
    for (size_t i = 0; i < count; i++) {
        double share = estimate_ns(&waits[i]) / estimated_ns;
        add_wait(o, &waits[i], llround(sleeping_ns * share), llround(runnable_ns * share));
    }
}

static void share_sampled(OffCpu *o) {
    if (o->sampled_count == 0)
        return;
    qsort(o->sampled, o->sampled_count, sizeof *o->sampled, compare_places);
    for (size_t first = 0, end = 0; first < o->sampled_count; first = end) {
        while (end < o->sampled_count && compare_places(&o->sampled[first], &o->sampled[end]) == 0)
            end++;
        share_place(o, &o->sampled[first], end - first);
    }
    o->sampled_count = 0;
    collector_count(&o->program.collector, COUNTER_RATE_LOWERED, 1);
}

/* The stack was taken from within the program, some frames above the scheduler. */
static StackId without_tracing(const Profile *profile, StackId stack) {
    StackId id = stack;
    for (unsigned depth = 0; depth < TRACING_FRAMES_MAX && id >= STACK_ROOTS; depth++) {
        const ProfileNode *node = profile_node(profile, id);
        FunctionId function = profile_frame(profile, node->frame)->function;
        if (text_after(profile_string(profile, profile_function(profile, function)->name),
                       "__schedule"))
            return id;
        id = node->parent;
    }
    return stack;
}

static void on_unwound(void *userdata, const Sample *sample, uint64_t lineage) {
    OffCpu *o = userdata;
    Wait *wait = find_half(o, sample->values[0]);
    if (!wait)
        return;
    wait->has_stack = true;
    wait->sample = *sample;
    wait->sample.stack = without_tracing(o->program.collector.profile, sample->stack);
    wait->lineage = lineage;
    pair(o, sample->values[0]);
}

static void on_stack(void *userdata, RawSample *sample, const PerfRecord *record) {
    OffCpu *o = userdata;
    Cursor payload = cursor_make(record->sample.raw, record->sample.raw_size);
    WaitStack stack;
    cursor_read(&payload, &stack, sizeof stack);
    sample->values[0] = stack.id;
    sample->still = &stack.still;
    live_drain_within(o->program.collector.host->stages->live, DRAIN_WITHIN_NS);
    /* The table cannot be cleared while halves refer to it. */
    if (collector_table_is_full(&o->program.collector))
        sample->stack.size = 0;
    program_unwind(&o->program, sample);
    sample->still = NULL;
}

/* Reports wait in their ring until this has been done. */
static void on_looked(void *userdata, LookResult *look) {
    OffCpu *o = userdata;
    Collector *p = &o->program.collector;
    p->look = NULL;
    for (const LookHeader *header; (header = look_next(look));) {
        const LookRecord *record = look_record(header);
        if (record->state == THREAD_RUNNING || !collector_wants_process(p, record->pid))
            continue;
        RawSample sample = look_sample(look, record, o->event);
        sample.values[0] = earlier_wait_id(sample.tid, record->cpu_ns);
        Wait *wait = find_half(o, sample.values[0]);
        if (!wait)
            return;
        wait->is_looked_at = true;
        unwinder_add(p->unwinding, &sample);
    }
}

/* A thread may have woken between the program's start and the look. */
static bool will_have_stack(const OffCpu *o, uint64_t id) {
    if ((id & EARLIER_WAIT_BITS) != EARLIER_WAIT_BITS)
        return id;
    const Wait *wait = map_get(&o->halves, id);
    return wait && wait->is_looked_at;
}

static void add_report(OffCpu *o, const WaitReport *report) {
    bool has_stack = will_have_stack(o, report->site.stack_id);
    uint64_t id = has_stack ? report->site.stack_id : 2 * o->unseen_ids++ + 1;
    Wait *wait = find_half(o, id);
    if (!wait)
        return;
    wait->report = *report;
    wait->report.site.stack_id *= has_stack;
    wait->reported_ns = clock_now_ns();
    if (has_stack) {
        pair(o, id);
        return;
    }
    RawSample sample = program_bare_sample(&report->who, o->event, report->site.first_ns);
    sample.values[0] = id;
    unwinder_add(o->program.collector.unwinding, &sample);
}

static int on_message(void *userdata, void *data, size_t size) {
    if (size == sizeof(WaitReport))
        add_report(userdata, data);
    return 0;
}

static int off_cpu_prepare(Collector *p, Problem *problem) {
    Program *program = (Program *)p;
    uint32_t threads = MIN(program->memory_bytes / 2 / sizeof(Waiter), 1 << 20);
    int r = program_load(program, object, sizeof object, threads, on_message, problem);
    /* The iterator is last. */
    static const char *const names[] = {"perfd_exit", "perfd_wakeup", "perfd_switch", "perfd_new",
                                        "perfd_seed"};
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(names); i++)
        r = program_keep_link(
            program,
            bpf_program__attach(bpf_object__find_program_by_name(program->object, names[i])),
            problem);
    return r;
}

static int find_waiting_threads(Program *program, Problem *problem) {
    AUTO_CLOSE int fd = bpf_iter_create(bpf_link__fd(program->links[program->link_count - 1]));
    char nothing;
    ssize_t r = -1;
    while (fd >= 0 && (r = read(fd, &nothing, 1)) < 0 && errno == EAGAIN)
        continue;
    return r < 0 ? problem_set(problem, -EIO, "Cannot list the waiting threads: %m") : 0;
}

static int off_cpu_start(Collector *p, Problem *problem) {
    OffCpu *o = (OffCpu *)p;
    int r = collector_open_unwinding(p, on_unwound, problem);
    if (r >= 0)
        r = program_start(&o->program, o->event, on_stack, problem);
    if (r >= 0)
        r = find_waiting_threads(&o->program, problem);
    /* On a kernel that cannot look, those threads' waits have no stacks. */
    if (r >= 0)
        collector_look(p, on_looked, &(Problem){0});
    return r;
}

/* The unwinder passes over the samples of excluded cgroups. */
static bool drop_abandoned(void *value, void *userdata) {
    Wait *wait = value;
    const uint64_t *now_ns = userdata;
    if (!wait->reported_ns || wait->reported_ns + STACK_PATIENCE_NS > *now_ns)
        return false;
    free(wait);
    return true;
}

static void off_cpu_tick(Collector *p, uint64_t now_ns) {
    OffCpu *o = (OffCpu *)p;
    if (p->look)
        return;
    program_poll(&o->program);
    if (now_ns < o->shared_ns + SHARE_EVERY_NS)
        return;
    o->shared_ns = now_ns;
    share_sampled(o);
    map_drop_if(&o->halves, drop_abandoned, &now_ns);
}

/* Since the window's end the program has left its table alone. */
static void off_cpu_stop(Collector *p) {
    OffCpu *o = (OffCpu *)p;
    program_poll(&o->program);
    int table = program_map_fd(&o->program, "table");
    uint64_t key;
    for (int r = bpf_map_get_next_key(table, NULL, &key); r == 0;
         r = bpf_map_get_next_key(table, &key, &key)) {
        Waiter w;
        if (bpf_map_lookup_elem(table, &key, &w) < 0)
            continue;
        waiter_end_wait(&w, o->program.controls->start_ns, o->program.controls->end_ns);
        for (size_t i = 0; i < WAITER_SITES; i++)
            if (w.sites[i].count > 0)
                add_report(o, &(WaitReport){w.who, w.sites[i]});
    }
}

static void off_cpu_finish(Collector *p) {
    share_sampled((OffCpu *)p);
}

static void off_cpu_free(Collector *p) {
    OffCpu *o = (OffCpu *)p;
    size_t position = 0;
    for (Wait *wait; (wait = map_next(&o->halves, &position));)
        free(wait);
    map_done(&o->halves);
    free(o->sampled);
    program_done(&o->program);
    free(o);
}

Collector *off_cpu_new(const CollectorHost *host) {
    static const CollectorKind kind = {
        .prepare = off_cpu_prepare,
        .start = off_cpu_start,
        .set_window = program_set_window,
        .tick = off_cpu_tick,
        .stop = off_cpu_stop,
        .finish = off_cpu_finish,
        .free = off_cpu_free,
    };
    AUTO_FREE OffCpu *o = calloc(1, sizeof *o);
    if (!o || program_init(&o->program, &kind, host, "An off-CPU capture") < 0)
        return NULL;
    o->event = host->request->wall ? &event_type_wall : &event_type_off_cpu;
    return &TAKE(o)->program.collector;
}

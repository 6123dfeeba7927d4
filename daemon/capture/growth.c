/* The stacks that make processes grow. Every page fault is noted without a stack, so it is known
 * exactly which pages were new, and which fault was each one's last. A second event takes the
 * stacks of as many faults as the limits allow. In the end each process's kept pages are shared out
 * among the stacks whose own pages were kept. */
#include <signal.h>

#include "common/base/map.h"
#include "common/profile/memory.h"
#include "daemon/capture/collector.h"
#include "daemon/capture/pacer.h"
#include "daemon/capture/residency.h"

#define HELD_UP_HZ 500 /* while binaries are being indexed */
#define MOMENTS_MAX 60 /* into which a stack's faults are told apart */
#define MOMENT_MIN_NS (100 * NS_PER_MS)

/* The values that go through the unwinder. */
enum {
    VALUE_PERIOD,
    VALUE_PAGE,
    VALUE_MARK,
};

/* A page's mark, which each of its faults replaces. */
#define MARK_NONE 0
#define MARK_NO_STACK 1
#define MARK_FIRST_CAUSE 2        /* and up: a row of the causes */
#define MARK_UNWINDING (1U << 31) /* with a serial number */

typedef struct Block {
    uint64_t number;
    uint32_t latest; /* the page of its last fault */
    uint32_t marks[BLOCK_PAGES];
} Block;

/* Small pages and huge ones are shared out apart. */
#define PAGE_KINDS 2

typedef struct Grower {
    uint32_t pid;
    uint64_t cgroup_id;
    Map blocks;
    uint64_t bytes[PAGE_KINDS];   /* that were kept */
    uint64_t periods[PAGE_KINDS]; /* of the kept pages that have a stack */
} Grower;

typedef struct Cause {
    TaskId task;
    StackId stack;
    uint64_t period, moment;
    uint64_t time_ns, lineage;
    uint32_t kept[PAGE_KINDS]; /* pages */
} Cause;

/* A CPU's last fault, if its page was absent. */
typedef struct Fault {
    uint32_t tid;
    uint64_t page;
} Fault;

typedef struct Growth {
    Collector collector; /* its stream has the stacks */
    LiveStream *faults;
    Fault last[CPUS_MAX];
    Map growers;
    size_t block_count;
    Table causes;
    Pacer pacer;
    uint32_t serial;
    uint64_t start_ns, end_ns, page_bytes;
    ResidencyJob *job;
    void (*concluded)(void *userdata);
} Growth;

static const EventType event_type_growth = {GROWTH_EVENT, {{"growth", UNIT_BYTES}}};

static void grower_free(Growth *g, Grower *grower) {
    size_t position = 0;
    for (Block *block; (block = map_next(&grower->blocks, &position));)
        free(block);
    g->block_count -= grower->blocks.count;
    map_done(&grower->blocks);
    free(grower);
}

static Block *find_block(const Growth *g, uint32_t pid, uint64_t page) {
    const Grower *grower = map_get(&g->growers, pid);
    return grower ? map_get(&grower->blocks, page / BLOCK_PAGES) : NULL;
}

static Block *add_block(Growth *g, const RawSample *sample, uint64_t page) {
    if (g->block_count * sizeof(Block) >= collector_config(&g->collector)->capture_memory_bytes)
        return NULL;
    Grower *grower = map_ensure(&g->growers, sample->pid, sizeof *grower);
    if (!grower)
        return NULL;
    grower->pid = sample->pid;
    grower->cgroup_id = sample->cgroup_id;
    Block *block = map_ensure(&grower->blocks, page / BLOCK_PAGES, sizeof *block);
    if (block) {
        block->number = page / BLOCK_PAGES;
        g->block_count++;
    }
    return block;
}

/* Before the fault is handled. One on a page that is there, as after a fork, is no growth. */
static void on_fault(void *userdata, RawSample *sample, const PerfRecord *record) {
    Growth *g = userdata;
    Fault *last = &g->last[sample->cpu % CPUS_MAX];
    *last = (Fault){0};
    if (record->sample.address_page_bytes || !sample->pid ||
        !collector_wants_process(&g->collector, sample->pid))
        return;
    uint64_t page = record->sample.address / g->page_bytes;
    bool is_inside = sample->time_ns >= g->start_ns && sample->time_ns < g->end_ns;
    Block *block = find_block(g, sample->pid, page);
    if (!block && is_inside && !(block = add_block(g, sample, page)))
        collector_count(&g->collector, COUNTER_LOST_MEMORY, 1);
    if (!block)
        return;
    block->latest = page % BLOCK_PAGES;
    block->marks[block->latest] = is_inside ? MARK_NO_STACK : MARK_NONE;
    if (is_inside)
        *last = (Fault){sample->tid, page};
}

static void on_faults_lost(void *userdata, const PerfRecord *record) {
    Growth *g = userdata;
    if (record->type != PERF_RECORD_LOST)
        return;
    g->last[record->cpu % CPUS_MAX] = (Fault){0};
    collector_count(&g->collector, COUNTER_LOST_RING, record->lost.count);
}

static uint64_t allowed_hz(const Growth *g) {
    const Collector *p = &g->collector;
    uint64_t asked_hz = p->host->request->frequency_hz ?: collector_config(p)->capture_frequency_hz;
    return MIN(collector_queue_exceeds(p, 4) ? MIN(HELD_UP_HZ, asked_hz) : asked_hz,
               collector_affordable_hz(p));
}

static void pace(Growth *g, uint64_t samples, uint64_t time_ns) {
    if (pacer_count(&g->pacer, samples, time_ns, clock_now_ns(), allowed_hz(g)))
        live_stream_set_period(g->collector.stream, g->pacer.period);
}

/* After the fault was handled, so it is the last one on its CPU, unless the thread has slept. */
static void on_stack(void *userdata, RawSample *sample, const PerfRecord *record) {
    (void)record;
    Growth *g = userdata;
    Fault fault = g->last[sample->cpu % CPUS_MAX];
    g->last[sample->cpu % CPUS_MAX] = (Fault){0};
    Block *block = fault.tid == sample->tid ? find_block(g, sample->pid, fault.page) : NULL;
    if (block &&
        (collector_table_is_full(&g->collector) ||
         table_bytes(&g->causes) > collector_config(&g->collector)->capture_memory_bytes / 4)) {
        collector_count(&g->collector, COUNTER_LOST_MEMORY, 1);
    } else if (block) {
        sample->values[VALUE_PAGE] = fault.page;
        sample->values[VALUE_MARK] = block->marks[fault.page % BLOCK_PAGES] =
            MARK_UNWINDING | ++g->serial;
        collector_unwind(&g->collector, sample);
    }
    pace(g, 1, sample->time_ns);
}

static void on_stacks_lost(void *userdata, const PerfRecord *record) {
    Growth *g = userdata;
    if (record->type != PERF_RECORD_LOST)
        return;
    collector_count(&g->collector, COUNTER_RATE_LOWERED, 1);
    pace(g, record->lost.count, record->time_ns);
}

static void on_unwound(void *userdata, const Sample *sample, uint64_t lineage) {
    Growth *g = userdata;
    uint64_t page = sample->values[VALUE_PAGE];
    Block *block = find_block(g, profile_task(g->collector.profile, sample->task)->pid, page);
    if (!block || block->marks[page % BLOCK_PAGES] != sample->values[VALUE_MARK])
        return;
    uint64_t moment_ns = MAX(g->collector.host->request->duration_ns / MOMENTS_MAX, MOMENT_MIN_NS);
    Cause cause = {sample->task,
                   sample->stack,
                   sample->values[VALUE_PERIOD],
                   sample->time_ns / MIN(moment_ns, NS_PER_SEC),
                   sample->time_ns,
                   .lineage = lineage};
    uint32_t row;
    if (table_intern(&g->causes, &cause, &row) >= 0)
        block->marks[page % BLOCK_PAGES] = MARK_FIRST_CAUSE + row;
}

static void count_kept(Growth *g, Grower *grower, uint32_t mark, bool is_huge) {
    if (mark == MARK_NONE)
        return;
    grower->bytes[is_huge] += g->page_bytes * (is_huge ? BLOCK_PAGES : 1);
    if (mark == MARK_NO_STACK || (mark & MARK_UNWINDING))
        return;
    Cause *cause = table_row(&g->causes, mark - MARK_FIRST_CAUSE);
    cause->kept[is_huge]++;
    grower->periods[is_huge] += cause->period;
}

/* Then a huge page was made of them later, and its last fault does not stand for it. */
static bool has_mostly_faulted(const Block *block) {
    size_t count = 0;
    for (size_t page = 0; page < BLOCK_PAGES; page++)
        count += block->marks[page] != MARK_NONE;
    return count > BLOCK_PAGES / 2;
}

static void on_residency(void *userdata, const Residency *blocks, size_t count) {
    Growth *g = userdata;
    g->job = NULL;
    live_drain(g->collector.host->stages->live);
    if (!blocks)
        collector_count(&g->collector, COUNTER_LOST_MEMORY, g->causes.count);
    for (const Residency *r = blocks; blocks && r < blocks + count; r++) {
        Grower *grower = map_get(&g->growers, r->pid);
        const Block *block = map_get(&grower->blocks, r->block);
        bool is_one_fault = r->is_huge && !has_mostly_faulted(block);
        if (is_one_fault)
            count_kept(g, grower, block->marks[block->latest], true);
        for (size_t page = 0; !is_one_fault && page < BLOCK_PAGES; page++)
            if (r->is_huge || residency_has(r, page))
                count_kept(g, grower, block->marks[page], false);
    }
    g->concluded(g->collector.host->userdata);
}

static int growth_conclude(Collector *p, JobPool *jobs, void (*done)(void *userdata)) {
    Growth *g = (Growth *)p;
    if (g->job)
        return 0;
    Residency *blocks = calloc(g->block_count + 1, sizeof *blocks);
    size_t count = 0, position = 0;
    for (const Grower *grower; blocks && (grower = map_next(&g->growers, &position));) {
        size_t at = 0;
        for (const Block *block; (block = map_next(&grower->blocks, &at));)
            blocks[count++] = (Residency){.pid = grower->pid, .block = block->number};
    }
    g->concluded = done;
    int r = blocks ? residency_ask(jobs, blocks, count, on_residency, g, &g->job) : -ENOMEM;
    if (r < 0)
        collector_count(p, COUNTER_LOST_MEMORY, g->causes.count);
    return r;
}

static void add_cause(Growth *g, Sample sample, const Cause *cause) {
    const Grower *grower =
        map_get(&g->growers, profile_task(g->collector.profile, cause->task)->pid);
    sample.time_ns = cause->time_ns;
    sample.task = cause->task;
    sample.stack = cause->stack;
    for (size_t kind = 0; kind < PAGE_KINDS; kind++) {
        sample.count += cause->kept[kind];
        if (cause->kept[kind])
            sample.values[0] += (__uint128_t)grower->bytes[kind] * cause->kept[kind] *
                                cause->period / grower->periods[kind];
    }
    if (sample.count)
        collector_add(&g->collector, &sample, cause->lineage);
}

/* What the process has kept, where no stack's page is among it. */
static void add_without_stack(Growth *g, Sample sample, const Grower *grower) {
    Tracker *tracker = g->collector.host->stages->tracker;
    for (size_t kind = 0; kind < PAGE_KINDS; kind++)
        sample.values[0] += grower->periods[kind] ? 0 : grower->bytes[kind];
    sample.time_ns = g->end_ns - 1;
    sample.stack = STACK_NOT_SEEN;
    sample.count = 1;
    AUTO(sample_context_done) SampleContext context = {0};
    if (sample.values[0] &&
        tracker_identify(tracker, grower->pid, grower->cgroup_id, g->end_ns, &context) >= 0 &&
        !tracker_context_is_excluded(tracker, &context) &&
        sample_context_intern_task(&context, g->collector.profile, &sample.task) >= 0)
        collector_add(&g->collector, &sample, context.lineage);
}

static void growth_finish(Collector *p) {
    Growth *g = (Growth *)p;
    EventId event;
    if (profile_intern_event_type(p->profile, &event_type_growth, &event) < 0) {
        collector_count(p, COUNTER_LOST_MEMORY, g->causes.count);
        return;
    }
    Sample blank = {.cpu = SAMPLE_NO_CPU, .event = event};
    for (uint32_t i = 0; i < g->causes.count; i++)
        add_cause(g, blank, table_row(&g->causes, i));
    size_t position = 0;
    for (const Grower *grower; (grower = map_next(&g->growers, &position));)
        add_without_stack(g, blank, grower);
}

static int growth_prepare(Collector *p, Problem *problem) {
    (void)p, (void)problem;
    return 0;
}

static int growth_start(Collector *p, Problem *problem) {
    Growth *g = (Growth *)p;
    const CaptureRequest *request = p->host->request;
    if (request->period || selector_has(&request->selector, SELECT_CPU))
        return problem_set(problem, -EINVAL, "Memory growth has neither a period nor a CPU");
    int r = collector_open_unwinding(p, on_unwound, problem);
    if (r < 0)
        return r;
    StreamSettings stacks = collector_stream_settings(p);
    stacks.type = PERF_TYPE_SOFTWARE;
    stacks.config = PERF_COUNT_SW_PAGE_FAULTS_MIN;
    stacks.period = 1;
    stacks.live_stack_bytes = config_live_stack_bytes(collector_config(p));
    stacks.event = &event_type_growth;
    stacks.ring_bytes /= 2;
    stacks.sink = (SourceSink){g, on_stack, on_stacks_lost};
    StreamSettings faults = {.type = PERF_TYPE_SOFTWARE,
                             .config = PERF_COUNT_SW_PAGE_FAULTS,
                             .period = 1,
                             .with_address = true,
                             .ring_bytes = stacks.ring_bytes,
                             .sink = {g, on_fault, on_faults_lost}};
    g->pacer = (Pacer){1, 1, clock_now_ns(), 0};
    Problem why;
    r = live_stream_open(p->host->stages->live, &faults, &g->faults, &why);
    if (r == -EINVAL)
        return problem_set(problem, -EIO, "Finding memory growth needs Linux 5.11 or later");
    if (r >= 0)
        r = live_stream_open(p->host->stages->live, &stacks, &p->stream, &why);
    return r < 0 ? problem_set(problem, -EIO, "Cannot sample page faults. %s", why.text) : 0;
}

static void growth_set_window(Collector *p, uint64_t start_ns, uint64_t end_ns) {
    ((Growth *)p)->start_ns = start_ns;
    ((Growth *)p)->end_ns = end_ns;
}

static bool drop_if_exited(void *value, void *userdata) {
    Grower *grower = value;
    if (kill((pid_t)grower->pid, 0) == 0 || errno != ESRCH)
        return false;
    grower_free(userdata, grower);
    return true;
}

static void growth_tick(Collector *p, uint64_t now_ns) {
    Growth *g = (Growth *)p;
    map_drop_if(&g->growers, drop_if_exited, g);
    if (pacer_relax(&g->pacer, now_ns, allowed_hz(g)))
        live_stream_set_period(p->stream, g->pacer.period);
}

/* Faults are still noted until the end, since a page that is faulted again was not kept. */
static void growth_stop(Collector *p) {
    (void)p;
}

static void growth_close(Collector *p) {
    Growth *g = (Growth *)p;
    residency_cancel(TAKE(g->job));
    live_stream_close(TAKE(g->faults));
}

static void growth_free(Collector *p) {
    Growth *g = (Growth *)p;
    size_t position = 0;
    for (Grower *grower; (grower = map_next(&g->growers, &position));)
        grower_free(g, grower);
    map_done(&g->growers);
    table_done(&g->causes);
    free(g);
}

Collector *growth_new(const CollectorHost *host) {
    static const CollectorKind kind = {
        .prepare = growth_prepare,
        .start = growth_start,
        .set_window = growth_set_window,
        .tick = growth_tick,
        .stop = growth_stop,
        .conclude = growth_conclude,
        .finish = growth_finish,
        .close = growth_close,
        .free = growth_free,
    };
    Growth *g = calloc(1, sizeof *g);
    if (!g)
        return NULL;
    g->collector = (Collector){.kind = &kind, .host = host};
    g->causes = TABLE_KEYED(Cause, time_ns);
    g->page_bytes = getpagesize();
    return &g->collector;
}

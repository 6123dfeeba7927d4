#include "daemon/record/waits.h"

#include <linux/random.h>
#include <sys/random.h>

#include "common/base/map.h"
#include "common/profile/copier.h"
#include "daemon/unwind/wait_kind.h"

#define CHECKPOINT_NS NS_PER_MIN
#define RETAKE_PAUSE_NS (5 * NS_PER_SEC)
#define SYMBOLS_PAUSE_NS (20 * NS_PER_MS)
/* A thread that has used less than this between looks has done nothing. */
#define RETRY_CPU_NS (500 * NS_PER_US)
#define SHARE_OF_CPU_LIMIT 0.25 /* that looks may use */
#define LAG_STEPS 16            /* to a look. A finer start would cost bytes, and tell nothing */
#define BYTES_PER_THREAD 256    /* that the table may have beyond Limits.StackTable */

/* One thread in one wait. Looks decide its length, so that short waits get their true share. It is
 * stored `lag_ns` earlier, where it really began. */
typedef struct Span {
    uint32_t tid;
    uint32_t look;     /* the last that saw it */
    uint32_t one_in;   /* the threads that it stands for */
    uint64_t alone_ns; /* the next look, from which it stands for itself alone; or 0 */
    ThreadState state;
    uint64_t since_ns, lag_ns;
    uint64_t stored_ns; /* up to here */
    uint64_t ended_ns;  /* the look that no longer saw it; or 0 */
    uint64_t born_ns, cpu_ns;
    uint64_t serial; /* while the unwinder has its stack; else 0 */

    /* The thread's last wait, if that was for a lock and this may be its next try. */
    StackId tried_stack;
    uint64_t tried_since_ns;

    bool has_stack; /* a thread of an excluded cgroup never gets one */
    bool is_provisional;
    uint16_t cpu;
    TaskId task;
    StackId stack;
    WaitKind kind;
} Span;

/* What a stack of a sleeping thread waits for. */
typedef struct KnownKind {
    StackId stack;
    uint32_t state;
    WaitKind kind;
} KnownKind;

struct Waits {
    WaitsSettings uses;
    sd_event_source *timer;
    LookJob *look;
    LookPlan plan;
    Problem problem;
    WaitsStats stats;
    double cost_ns; /* of a look, lately */
    uint64_t looked_ns, committed_ns, checkpoint_ns, retaken_ns;

    EventType stored_event;
    Profile *profile; /* of the spans. It outlasts the store's, which ends with each file */
    UnwindStream *unwinding;
    Copier copier;
    Table kinds;
    Map open;    /* of Span, by thread ID */
    Map pending; /* of Span, by serial number. It owns those that have ended */
    uint64_t last_serial;
};

/* Without its event, and with the IDs of the spans' own table. */
static Sample span_sample(const Span *s, uint64_t time_ns, uint64_t length_ns) {
    Sample sample = {time_ns, s->task, s->stack, s->cpu, .count = s->one_in};
    sample.values[WAIT_TOTAL] = length_ns * s->one_in;
    sample.values[s->state < THREAD_SLEEPING ? WAIT_RUNNABLE : WAIT_SLEEPING] =
        sample.values[WAIT_TOTAL];
    return sample;
}

static int label_sample(Profile *p, const EventType *type, const Span *s, Sample *sample) {
    uint64_t age_ns = sample->time_ns - MIN(sample->time_ns, s->born_ns);
    EventId event;
    if (profile_intern_event_type(p, type, &event) < 0)
        return -ENOMEM;
    sample->event = event;
    return profile_label_stack(p, sample->stack, wait_label_of(s->kind, s->cpu_ns, age_ns),
                               &sample->stack);
}

static void store_span(Waits *w, Span *s, uint64_t until_ns) {
    uint64_t length_ns = until_ns - MIN(until_ns, s->stored_ns);
    length_ns -= length_ns % NS_PER_MS;
    if (!s->has_stack || !length_ns)
        return;
    s->stored_ns += length_ns;
    /* Its lag must not take it out of its chunk. */
    uint64_t end_ns = MAX(until_ns, MIN(until_ns + s->lag_ns, w->committed_ns));
    Sample sample = span_sample(s, end_ns, length_ns);
    Profile *to = store_profile(w->uses.store);
    copier_bind(&w->copier, w->profile, to);
    if (copier_task(&w->copier, s->task, &sample.task) < 0 ||
        copier_stack(&w->copier, s->stack, &sample.stack) < 0 ||
        label_sample(to, &w->stored_event, s, &sample) < 0)
        w->stats.lost++;
    else
        store_add(w->uses.store, &sample);
}

/* The threads that were passed over with it have had their own chance at the next look. */
static void end_scaling(Waits *w, Span *s) {
    if (s->one_in == 1 || !s->alone_ns || !s->has_stack)
        return;
    store_span(w, s, s->alone_ns - s->lag_ns);
    s->one_in = 1;
}

static void end_span(Waits *w, Span *s, uint64_t time_ns) {
    s->ended_ns = time_ns;
    if (s->serial)
        return;
    store_span(w, s, time_ns - s->lag_ns);
    free(s);
}

static WaitKind find_kind(Waits *w, StackId stack, ThreadState state) {
    KnownKind *known = table_ensure(&w->kinds, &(KnownKind){stack, state, WAIT_KIND_COUNT});
    if (known && known->kind == WAIT_KIND_COUNT)
        known->kind = wait_kind_of(w->profile, stack, state);
    return known ? known->kind : WAIT_FOR_OTHER;
}

/* It was cut for want of an index, or because the process was busy with its mappings. */
static bool may_get_better(const Profile *p, StackId stack, bool has_copy) {
    while (stack >= STACK_ROOTS)
        stack = profile_node(p, stack)->parent;
    return stack == STACK_NOT_INDEXED || (stack == STACK_COPY_ENDED && !has_copy);
}

static void on_unwound(void *userdata, const Sample *sample, uint64_t lineage) {
    (void)lineage;
    Waits *w = userdata;
    Span *s = map_remove(&w->pending, sample->values[0]);
    if (!s)
        return;
    s->serial = 0;
    s->has_stack = true;
    s->is_provisional = may_get_better(w->profile, sample->stack, sample->values[1]);
    s->cpu = sample->cpu;
    s->task = sample->task;
    s->stack = sample->stack;
    s->kind = find_kind(w, sample->stack, s->state);
    if (s->stack == s->tried_stack)
        s->since_ns = MIN(s->since_ns, s->tried_since_ns);
    end_scaling(w, s);
    if (s->ended_ns)
        end_span(w, s, s->ended_ns);
}

static void on_lost(void *userdata) {
    ((Waits *)userdata)->stats.lost++;
}

static Span *span_new(Waits *w, const LookResult *look, const LookRecord *record) {
    Span *s = malloc(sizeof *s);
    if (!s || map_put(&w->pending, ++w->last_serial, s) < 0) {
        free(s);
        return NULL;
    }
    /* One that began before the last look has been counted there, if only by another's weight. */
    bool is_new = record->since_ns > w->looked_ns && record->since_ns < look->time_ns;
    uint64_t lag_ns = is_new ? look->time_ns - record->since_ns : 0;
    lag_ns -= lag_ns % (w->uses.config->look_interval_ns / LAG_STEPS);
    *s = (Span){
        .tid = record->header.tid,
        .look = w->plan.number,
        .one_in = record->one_in,
        .state = record->state,
        .since_ns = record->since_ns,
        .lag_ns = lag_ns,
        .stored_ns = look->time_ns - lag_ns,
        .born_ns = record->born_ns,
        .cpu_ns = record->cpu_ns,
        .serial = w->last_serial,
    };
    return s;
}

static bool is_same_wait(const Span *a, const Span *b) {
    return a->has_stack && b->has_stack && a->stack == b->stack && a->task == b->task &&
           a->state == b->state && a->one_in == 1 && b->one_in == 1 &&
           (a->state >= THREAD_SLEEPING || a->cpu == b->cpu);
}

static uint64_t locked_since_ns(void *userdata, uint32_t tid, uint64_t cpu_ns) {
    const Span *s = map_get(&((Waits *)userdata)->open, tid);
    return s && s->has_stack && s->kind == WAIT_FOR_LOCK && cpu_ns - s->cpu_ns < RETRY_CPU_NS
               ? s->since_ns
               : UINT64_MAX;
}

static void take_wait(Waits *w, const LookResult *look, const LookRecord *record) {
    Span *s = span_new(w, look, record), *earlier = map_get(&w->open, record->header.tid);
    if (!s) {
        w->stats.lost++;
        return;
    }
    s->tried_stack = earlier ? earlier->stack : 0;
    s->tried_since_ns = locked_since_ns(w, s->tid, s->cpu_ns);
    RawSample sample = look_sample(look, record, &event_type_off_cpu);
    sample.values[0] = s->serial;
    sample.values[1] = record->stack_size;
    unwinder_add(w->unwinding, &sample);
    w->stats.stacks++;

    if (earlier && is_same_wait(earlier, s)) {
        earlier->look = s->look;
        earlier->since_ns = s->since_ns;
        earlier->cpu_ns = s->cpu_ns;
        free(s);
    } else if (map_put(&w->open, s->tid, s) < 0) {
        w->stats.lost++;
        end_span(w, s, look->time_ns);
    } else if (earlier) {
        end_span(w, earlier, look->time_ns);
    }
}

static void continue_wait(Waits *w, uint32_t tid, uint64_t time_ns) {
    Span *s = map_get(&w->open, tid);
    if (!s)
        return;
    s->look = w->plan.number;
    s->alone_ns = s->alone_ns ?: time_ns;
    end_scaling(w, s);
}

static bool end_if_unseen(void *value, void *userdata) {
    Span *s = value;
    Waits *w = userdata;
    if (s->look == w->plan.number)
        return false;
    end_span(w, s, w->looked_ns);
    return true;
}

static bool drop_pending(void *value, void *userdata) {
    (void)userdata;
    Span *s = value;
    s->serial = 0;
    if (s->ended_ns)
        free(s);
    return true;
}

/* The next look starts afresh, since it does not continue the last. */
static void end_all(Waits *w, uint64_t time_ns) {
    w->plan.number++;
    w->looked_ns = time_ns;
    map_drop_if(&w->open, end_if_unseen, w);
}

static void take_look(Waits *w, LookResult *look) {
    uint64_t wanted = 0, most_one_in = 1;
    for (const LookHeader *header; (header = look_next(look));) {
        const LookRecord *record = look_record(header);
        if (!record) {
            continue_wait(w, header->tid, look->time_ns);
            continue;
        }
        wanted += record->one_in * (1 + record->stack_size / (4 * KIB));
        most_one_in = MAX(most_one_in, record->one_in);
        take_wait(w, look, record);
    }
    w->looked_ns = look->time_ns;
    map_drop_if(&w->open, end_if_unseen, w);
    w->plan.one_in = 1 + wanted / w->plan.budget;
    w->stats.looks++;
    w->stats.partial_looks += most_one_in > 1;
}

/* Only while the unwinder has none of the stacks, so before a look: after one it always has those
 * of interpreters. Those that never came out are excluded. */
static void tidy(Waits *w) {
    map_drop_if(&w->pending, drop_pending, NULL);
    if (profile_bytes(w->profile) >
        w->uses.config->table_bytes + w->open.count * BYTES_PER_THREAD) {
        end_all(w, clock_now_ns());
        table_done(&w->kinds);
        profile_clear(w->profile);
    }
    if (w->looked_ns < w->retaken_ns + RETAKE_PAUSE_NS)
        return;
    w->retaken_ns = w->looked_ns;
    size_t position = 0;
    for (const Span *s; (s = map_next(&w->open, &position));)
        w->plan.retake[s->tid % LOOK_RETAKE_SLOTS] |= s->is_provisional;
}

/* At random, so that looks keep no step with a periodic program. */
static void schedule(Waits *w, uint64_t from_ns) {
    const Config *config = w->uses.config;
    double affordable_ns = w->cost_ns * 100 / (double)config->cpu_percent / SHARE_OF_CPU_LIMIT;
    uint64_t interval_ns = MAX(config->look_interval_ns, (uint64_t)affordable_ns), draw = 0;
    getrandom(&draw, sizeof draw, GRND_INSECURE);
    w->stats.interval_ns = interval_ns;
    sd_event_source_set_time(w->timer, (from_ns + interval_ns / 4 * 3 + draw % (interval_ns / 2)) /
                                           NS_PER_US);
    sd_event_source_set_enabled(w->timer, SD_EVENT_ONESHOT);
}

static void on_looked(void *userdata, LookResult *look) {
    Waits *w = userdata;
    uint64_t before_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    w->look = NULL;
    *w->problem.text = '\0';
    memset(w->plan.retake, 0, sizeof w->plan.retake);
    if (look->error) {
        problem_format(&w->problem, "The last look failed: %s", strerror(-look->error));
        end_all(w, look->time_ns);
    } else {
        take_look(w, look);
    }

    uint64_t cost_ns = look->cpu_ns + clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns;
    w->stats.cpu_ns += cost_ns;
    w->cost_ns += ((double)cost_ns - w->cost_ns) / (double)MIN(w->stats.looks + 1, 4);
    schedule(w, look->time_ns);
    w->uses.looked(w->uses.userdata);
}

static void start_look(Waits *w) {
    const Config *config = w->uses.config;
    /* A stack that finds no room in the unwinder's queue would stay nameless for its whole wait. */
    if (config->kernel_frames && !kernel_symbols_prepare(w->uses.kernel, clock_now_ns())) {
        sd_event_source_set_time_relative(w->timer, SYMBOLS_PAUSE_NS / NS_PER_US);
        sd_event_source_set_enabled(w->timer, SD_EVENT_ONESHOT);
        return;
    }
    if (!unwinder_stream_stats(w->unwinding).waiting)
        tidy(w);
    w->plan.number = MAX(w->plan.number + 1, 1);
    w->plan.budget = config->look_stacks;
    w->plan.stack_bytes = config_look_stack_bytes(config);
    w->plan.guess_bytes = config->stack_bytes;
    int r = looker_start(w->uses.looker, &w->plan, on_looked, w, &w->look, &w->problem);
    if (r == -EOPNOTSUPP) {
        log_warning("History will have no waits. %s", w->problem.text);
    } else if (r < 0) {
        end_all(w, clock_now_ns());
        schedule(w, w->looked_ns);
    }
}

static int on_timer(sd_event_source *source, uint64_t time_us, void *userdata) {
    (void)source, (void)time_us;
    start_look(userdata);
    return 0;
}

void waits_stop(Waits *w) {
    look_cancel(TAKE(w->look));
    sd_event_source_set_enabled(w->timer, SD_EVENT_OFF);
}

void waits_configure(Waits *w) {
    waits_stop(w);
    end_all(w, clock_now_ns());
    w->stats.interval_ns = w->uses.config->look_interval_ns;
    problem_format(&w->problem, "%s", w->uses.config->waits ? "" : "Waits.Enabled is off");
    if (!w->uses.config->waits)
        return;
    looker_prepare(w->uses.looker); /* now, before any ring can fill meanwhile */
    start_look(w);
}

void waits_store(Waits *w, uint64_t now_ns, bool all) {
    if (all || now_ns >= w->checkpoint_ns + CHECKPOINT_NS)
        w->checkpoint_ns = now_ns;
    /* A wait that is young may be why the machine is about to be reset. */
    size_t position = 0;
    for (Span *s; (s = map_next(&w->open, &position));)
        if (w->checkpoint_ns == now_ns ||
            (s->kind < WAIT_FOR_NETWORK && s->since_ns + CHECKPOINT_NS > now_ns))
            store_span(w, s, now_ns);
    w->committed_ns = now_ns;
}

static void list_waits(void *userdata, uint64_t since_ns, uint64_t until_ns, SampleTaker *take,
                       void *taker) {
    Waits *w = userdata;
    size_t position = 0;
    for (const Span *s; (s = map_next(&w->open, &position));) {
        Sample sample = span_sample(s, since_ns, until_ns - since_ns);
        if (s->has_stack && label_sample(w->profile, &event_type_off_cpu, s, &sample) >= 0)
            take(taker, w->profile, &sample, 0);
    }
}

static const char *find_problem(void *userdata) {
    return waits_stats(userdata).problem;
}

WaitSource waits_as_source(Waits *w) {
    return (WaitSource){w, find_problem, locked_since_ns, list_waits};
}

uint64_t waits_count(const Waits *w, WaitKind kind, Selector *selector, uint64_t since_ns) {
    uint64_t count = 0;
    size_t position = 0;
    for (const Span *s; (s = map_next(&w->open, &position));)
        if (s->has_stack && s->kind == kind && s->since_ns >= since_ns &&
            selector_matches_task(selector, w->profile, s->task))
            count += s->one_in;
    return count;
}

WaitsStats waits_stats(const Waits *w) {
    WaitsStats stats = w->stats;
    stats.problem = *w->problem.text ? w->problem.text : NULL;
    stats.threads = w->open.count;
    return stats;
}

DEFINE_AUTO(Waits, waits_free)

int waits_new(sd_event *loop, const WaitsSettings *settings, Waits **ret) {
    AUTO(waits_free_at) Waits *w = calloc(1, sizeof *w);
    if (!w || profile_new(&w->profile) < 0)
        return -ENOMEM;
    w->uses = *settings;
    w->plan.one_in = 1;
    w->kinds = TABLE_KEYED(KnownKind, kind);
    w->stored_event = event_type_off_cpu;
    w->stored_event.name = STORED_WAITS_EVENT;
    w->checkpoint_ns = clock_now_ns();
    UnwindSink sink = {w->profile, w, on_unwound, on_lost, .is_background = true};
    int r = unwinder_stream_new(settings->unwinder, &sink, &w->unwinding);
    if (r >= 0)
        r = sd_event_add_time(loop, &w->timer, CLOCK_MONOTONIC, 0, 1, on_timer, w);
    if (r < 0)
        return r;
    waits_configure(w);
    *ret = TAKE(w);
    return 0;
}

void waits_free(Waits *w) {
    if (!w)
        return;
    look_cancel(w->look);
    sd_event_source_disable_unref(w->timer);
    unwinder_stream_free(w->unwinding);
    map_drop_if(&w->pending, drop_pending, NULL);
    size_t position = 0;
    for (Span *s; (s = map_next(&w->open, &position));)
        free(s);
    map_done(&w->open);
    map_done(&w->pending);
    table_done(&w->kinds);
    copier_done(&w->copier);
    profile_free(w->profile);
    free(w);
}

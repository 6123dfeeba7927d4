#include "daemon/unwind/runtimes.h"

#include "common/base/clock.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "daemon/source/bpf/program.h"

#define YOUNG_ANSWERS_BYTES (5 * MIB)
#define AGE_EVERY_NS (10 * NS_PER_MIN)
#define STILL_FOR_NS (2 * NS_PER_MS) /* after this, a thread has often moved on */
#define CANDIDATES_MAX 256
#define SEARCH_EVERY_NS NS_PER_SEC
#define REFUSAL_LASTS_NS (5 * NS_PER_SEC)
/* What a decoder reads goes with its process. So the samples of a young one are looked at sooner.
 */
#define DRAINS_PER_AGE 20
#define DRAIN_MIN_NS (40 * NS_PER_MS)
#define DRAIN_MAX_NS NS_PER_SEC

typedef struct ProcessRuntimes {
    Runtimes *all;
    FoundRuntime *found[RUNTIME_COUNT];
    FoundRuntime *read; /* the one whose reader runs */
    uint64_t searched_ns;
} ProcessRuntimes;

/* A mapping whose file may have a runtime, until its index tells. */
typedef struct Candidate {
    uint32_t pid;
    uint64_t address;
} Candidate;

struct Runtimes {
    Live *live;
    Tracker *tracker;
    Resolver resolver;
    void (*answered)(void *userdata);
    void *userdata;
    bool is_enabled;
    Map read_processes; /* of ProcessRuntimes, by PID, as BPF has them */
    Answers saved;      /* with the sample that is being replayed */
    uint64_t last_serial, aged_ns, paced_until_ns;
    Candidate candidates[CANDIDATES_MAX];
    size_t candidate_count;
    uint64_t unhinted[256];                      /* hashes of paths that suggest no runtime */
    RuntimeBuild builds[RUNTIME_BUILDS_MAX + 1]; /* the last serves where memory has run out */
    size_t build_count;
};

static StackProgram *program_of(const Runtimes *all) {
    return all->live ? live_stack_program(all->live) : NULL;
}

/* Each call starts a new epoch, which makes the reader describe each code again. */
static void send_layout_to_bpf(Runtimes *all, FoundRuntime *f) {
    const RuntimeProcess *p = &f->process;
    const RuntimeDriver *driver = runtime_drivers[p->id];
    ProcessRuntimes *owner = p->process->runtimes;
    if (!all->live || !driver->reader.size || f->is_refused || (driver->needs_setup && !f->setup) ||
        (owner->read && owner->read != f) || p->process->replaced_ns)
        return;

    ReaderProcess how = {p->secret, p->bias, ++all->last_serial, p->id};
    memcpy(how.layout, p->layout, MIN(driver->layout_size, sizeof how.layout));
    int r = program_of(all) ? map_put(&all->read_processes, p->process->pid, owner) : -EOPNOTSUPP;
    if (r >= 0) {
        owner->read = f;
        r = stack_program_start_reading(program_of(all), p->process->pid, &how, driver->reader);
    }
    f->sent_ns = clock_now_ns();

    Problem *problem = &f->build->problem;
    if (r >= 0)
        *problem->text = '\0';
    else if (r == -EOPNOTSUPP)
        problem_format(problem, "its frames are read by the BPF program, which is not in use");
    else if (r == -ENOEXEC)
        problem_format(problem,
                       "the kernel has refused its BPF program. With PERFD_DEBUG=1 perfd logs why");
    else
        problem_format(problem, "not all its processes are read: %s",
                       r == -E2BIG ? "there are too many" : strerror(-r));
}

static void stop_reading(Process *p) {
    Runtimes *all = p->runtimes->all;
    if (map_get(&all->read_processes, p->pid) != p->runtimes)
        return;
    map_remove(&all->read_processes, p->pid);
    if (!all->resolver.is_closing)
        stack_program_stop_reading(program_of(all), p->pid);
}

static void on_process_freed(Process *p) {
    stop_reading(p);
    for (RuntimeId id = 0; id < RUNTIME_COUNT; id++) {
        AUTO_FREE FoundRuntime *f = p->runtimes->found[id];
        if (f) {
            resolver_forget(&p->runtimes->all->resolver, &f->process);
            free(f->setup);
        }
    }
    free(p->runtimes);
}

static void on_forked(Process *parent, Process *child);

static ProcessRuntimes *runtimes_of(Runtimes *all, Process *p) {
    static const ProcessHooks hooks = {on_forked, stop_reading, on_process_freed};
    if (!p->runtimes && (p->runtimes = calloc(1, sizeof *p->runtimes))) {
        p->runtimes->all = all;
        p->hooks = &hooks;
    }
    return p->runtimes;
}

static FoundRuntime *add_found(Runtimes *all, Process *p, RuntimeId id, const void *layout) {
    size_t size = runtime_drivers[id]->layout_size;
    FoundRuntime *f =
        runtimes_of(all, p) ? p->runtimes->found[id] ?: malloc(sizeof *f + size) : NULL;
    if (!f)
        return NULL;
    memset(f, 0, sizeof *f);
    uint64_t serial = ++all->last_serial;
    f->process =
        (RuntimeProcess){id, p, serial, hash_pair(serial, clock_now_ns()), .layout = f->own_layout};
    if (layout)
        memcpy(f->own_layout, layout, size);
    return p->runtimes->found[id] = f;
}

static CachedAnswer *copy_answer(const CachedAnswer *a) {
    return a ? answer_decode(a->runtime, &a->query, &(Cursor){a->wire.data, a->wire.size}) : NULL;
}

static void on_forked(Process *parent, Process *child) {
    Runtimes *all = parent->runtimes->all;
    for (RuntimeId id = RUNTIME_FALLBACK + 1; all->is_enabled && id < RUNTIME_COUNT; id++) {
        const FoundRuntime *model = parent->runtimes->found[id];
        FoundRuntime *f = model ? add_found(all, child, id, model->own_layout) : NULL;
        if (!f)
            continue;
        f->process.secret = model->process.secret;
        f->process.bias = model->process.bias;
        f->build = model->build;
        f->address = model->address;
        f->binary_id = model->binary_id;
        f->is_refused = model->is_refused;
        f->setup = copy_answer(model->setup);
        send_layout_to_bpf(all, f);
    }
}

static RuntimeBuild *find_build(Runtimes *all, const IndexRuntime *claim, const char *path) {
    const RuntimeDriver *driver = runtime_drivers[claim->id];
    RuntimeBuild *build = all->builds;
    size_t count = 0;
    for (; build < all->builds + all->build_count; build++)
        if (build->driver == driver &&
            (++count == BUILDS_PER_DRIVER ||
             (text_equal(build->path, path) && text_equal(build->version, claim->version_text))))
            return build;
    bool is_last = count == BUILDS_PER_DRIVER - 1;
    if (!(build->path = strdup(is_last ? "[others]" : path)))
        return &all->builds[RUNTIME_BUILDS_MAX];
    build->driver = driver;
    snprintf(build->version, sizeof build->version, "%s", is_last ? "" : claim->version_text);
    all->build_count++;
    return build;
}

static uint64_t load_bias(const Mapping *m, const IndexInfo *info) {
    const Segment *segment = info->segments;
    for (size_t i = 1; i < info->segment_count && segment->offset + segment->size <= m->offset; i++)
        segment++;
    return m->start - m->offset + segment->offset - segment->address;
}

/* Only one copy of a runtime is followed in a process: the executable's, or else the first that is
 * still mapped. If copies took turns, each would outdate what the other has asked. */
static bool gives_way(const FoundRuntime *f, const Mapping *other) {
    const Process *p = f->process.process;
    const Mapping *own = mappings_find(p->mappings, f->address);
    return !f->process.is_busy && (!own || !own->binary || own->binary->id != f->binary_id ||
                                   (other->binary->id != f->binary_id &&
                                    text_equal(other->binary->path, p->executable ?: "")));
}

FoundRuntime *runtimes_find_in_mapping(Runtimes *all, Process *p, const Mapping *m) {
    const Index *index = mapping_index(m);
    const IndexInfo *info = index ? index_info(index) : NULL;
    RuntimeId id = info ? info->runtime.id : RUNTIME_FALLBACK;
    if (id == RUNTIME_FALLBACK || id >= RUNTIME_COUNT || !all->is_enabled)
        return NULL;
    FoundRuntime *f = p->runtimes ? p->runtimes->found[id] : NULL;
    if (f && f->process.bias == load_bias(m, info))
        return f;
    Cursor layout = index_runtime_layout(index);
    const RuntimeDriver *driver = runtime_drivers[id];
    if (layout.size != driver->layout_size)
        return NULL;
    /* One file is two binaries if perfd has seen it both in a record and in /proc. */
    if (driver->starts_copy && driver->starts_copy(layout.data, m->offset))
        return f && memcmp(f->own_layout, layout.data, layout.size) == 0 ? f : NULL;
    if (f && !gives_way(f, m))
        return NULL;
    if (f) {
        resolver_forget(&all->resolver, &f->process);
        p->runtimes->read = p->runtimes->read == f ? NULL : p->runtimes->read;
        stop_reading(p);
        /* This walk may have used it, so it is left to age. */
        answers_put(&all->resolver.answers, f->process.serial, TAKE(f->setup));
    }

    if (!(f = add_found(all, p, id, layout.data)))
        return NULL;
    f->process.bias = load_bias(m, info);
    f->address = m->start;
    f->binary_id = m->binary->id;
    f->build = find_build(all, &info->runtime, m->file->path);
    f->is_refused = *info->runtime.problem;
    if (f->is_refused)
        problem_format(&f->build->problem, "%s", info->runtime.problem);
    send_layout_to_bpf(all, f);
    return f;
}

FoundRuntime *runtimes_find(Runtimes *all, Process *p, RuntimeId id) {
    FoundRuntime *f = p->runtimes ? p->runtimes->found[id] : NULL;
    if (id == RUNTIME_FALLBACK)
        return f ?: add_found(all, p, id, NULL);
    return all->is_enabled ? f : NULL;
}

static bool is_hinted(Runtimes *all, const char *path) {
    uint64_t hash = hash_bytes(path, strlen(path));
    uint64_t *known = &all->unhinted[hash % ARRAY_SIZE(all->unhinted)];
    for (RuntimeId id = 0; *known != hash && id < RUNTIME_COUNT; id++)
        if (runtime_is_hinted(id, path))
            return true;
    *known = hash;
    return false;
}

/* False while its index is still to come. */
static bool examine(Runtimes *all, const SampleContext *context, Mapping *m) {
    if (!m || !m->binary)
        return true;
    if (mapping_find_file(m, all->tracker, context) == -EAGAIN)
        return false;
    runtimes_find_in_mapping(all, context->process, m);
    module_hurry(mapping_module(m));
    return !mapping_module(m) || !mapping_module(m)->request;
}

bool runtimes_search(Runtimes *all, const SampleContext *context, uint64_t time_ns) {
    Process *p = context->process;
    if (!all->is_enabled || !runtimes_of(all, p) ||
        (p->runtimes->searched_ns && time_ns < p->runtimes->searched_ns + SEARCH_EVERY_NS))
        return true;
    bool is_done = true;
    for (const Mappings *set = context->mappings; set; set = set->below)
        for (Mapping *m = set->items; m < set->items + set->count; m++)
            if (m->binary && (is_hinted(all, m->binary->path) ||
                              text_equal(m->binary->path, p->executable ?: "")))
                is_done &= examine(all, context, m);
    if (is_done)
        p->runtimes->searched_ns = time_ns;
    return is_done;
}

static bool examine_candidate(Runtimes *all, Candidate candidate) {
    AUTO(sample_context_done) SampleContext context = {0};
    return !tracker_peek(all->tracker, candidate.pid, &context) ||
           examine(all, &context, mappings_find(context.mappings, candidate.address));
}

void runtimes_retry(Runtimes *all) {
    for (size_t i = all->candidate_count; i-- > 0;)
        if (examine_candidate(all, all->candidates[i]))
            all->candidates[i] = all->candidates[--all->candidate_count];
}

uint64_t runtimes_awaited_batch(const Process *p) {
    uint64_t number = 1;
    bool is_busy = false;
    for (RuntimeId id = 0; p->runtimes && id < RUNTIME_COUNT; id++) {
        const FoundRuntime *f = p->runtimes->found[id];
        number += f ? f->process.batch_count : 0;
        is_busy |= f && f->process.is_busy;
    }
    return is_busy ? number : 0;
}

static void add_candidate(Runtimes *all, Candidate candidate) {
    if (!examine_candidate(all, candidate) && all->candidate_count < CANDIDATES_MAX)
        all->candidates[all->candidate_count++] = candidate;
}

void runtimes_add_record(Runtimes *all, const PerfRecord *record) {
    if (!all->is_enabled || !all->live)
        return;
    if (record->type == PERF_RECORD_MMAP2 && is_hinted(all, record->mmap.path)) {
        add_candidate(all, (Candidate){record->pid, record->mmap.start});
        for (RuntimeId id = 0; id < RUNTIME_COUNT; id++)
            if (!runtime_drivers[id]->reader.size && runtime_is_hinted(id, record->mmap.path))
                live_stay_prompt(all->live);
    }
    if (record->type == PERF_RECORD_FORK && record->pid == record->tid)
        for (size_t i = all->candidate_count; i-- > 0;)
            if (all->candidates[i].pid == record->task.parent_pid)
                add_candidate(all, (Candidate){record->pid, all->candidates[i].address});
}

static void take_items(Runtimes *all, FoundRuntime *f, Cursor items) {
    RuntimeProcess *p = &f->process;
    Item item;
    Cursor bytes, description = items;
    for (size_t position = 0; items_next(&items, &item, &bytes); position = items.position) {
        f->build->over_limit += item.kind == ITEM_OVER_LIMIT;
        if (item.kind == ITEM_NAME)
            description.position = position;
        if (item.kind != ITEM_CODE)
            continue;
        RuntimeQuery query = {QUERY_CODE, {item.value}};
        const CachedAnswer *known = resolver_find(&all->resolver, p, &query);
        Cursor payload = cursor_slice(&description, items.position - description.position);
        if (!known || known->answer.error)
            resolver_ask(&all->resolver, p, &query, payload);
    }
}

void runtimes_add_sample(Runtimes *all, const RawSample *sample, Process *process) {
    if (!all->live) {
        answers_done(&all->saved);
        for (Cursor saved = sample->saved_answers; cursor_left(&saved);)
            if (!answers_put(&all->saved, 0, answer_restore(&saved)))
                break;
    } else if (sample->items_size && process->runtimes && process->runtimes->read) {
        take_items(all, process->runtimes->read, cursor_make(sample->items, sample->items_size));
    }
}

bool runtimes_find_items(Runtimes *all, FoundRuntime *f, const RawSample *sample, Cursor *ret) {
    *ret = cursor_make(sample->items, sample->items_size);
    if (!sample->still)
        return true;
    RuntimeQuery query = {QUERY_READ, {sample->tid, sample->still->progress}};
    CachedAnswer *a = resolver_find(&all->resolver, &f->process, &query);
    if (!a || a->is_asked || (a->answer.error && a->answer.until_ns < sample->time_ns)) {
        Host *host = all->resolver.lookups->host;
        if (clock_now_ns() > sample->time_ns + STILL_FOR_NS &&
            host->read_progress(host, sample->pid, sample->tid) != sample->still->progress &&
            !(a && a->is_asked))
            return true;
        /* The process runs while the worker reads, so a description may be torn. With IDs of its
         * own, that never names a CPU sample. */
        ReadRequest request = {~f->process.secret, sample->still->thread};
        return !resolver_ask(&all->resolver, &f->process, &query,
                             cursor_make(&request, sizeof request));
    }
    if (a->answer.error)
        return true;
    *ret = a->answer.data;
    if (!a->is_used)
        take_items(all, f, *ret);
    a->is_used = true;
    return true;
}

static void pace_drains(Runtimes *all, const Process *p, uint64_t time_ns) {
    uint64_t delay_ns =
        MAX(MIN((time_ns - p->started_ns) / DRAINS_PER_AGE, DRAIN_MAX_NS), DRAIN_MIN_NS);
    if (all->live && (time_ns > all->paced_until_ns || time_ns + delay_ns < all->paced_until_ns)) {
        all->paced_until_ns = time_ns + delay_ns / 4;
        live_drain_within(all->live, delay_ns);
    }
}

AnswerState runtimes_ask(Runtimes *all, FoundRuntime *f, const RuntimeQuery *query,
                         uint64_t time_ns, unsigned flags, const CachedAnswer **ret) {
    RuntimeProcess *p = &f->process;
    if (all->saved.young.count) {
        *ret = answers_find(&all->saved, 0, p->id, query);
        return *ret && !(*ret)->answer.error ? ANSWER_HOLDS : ANSWER_NONE;
    }
    if (runtime_drivers[p->id]->reads_memory)
        pace_drains(all, p->process, time_ns);

    const CachedAnswer *a = resolver_find(&all->resolver, p, query);
    bool is_current = a && a->wire.size && time_ns <= a->answer.until_ns &&
                      (!(flags & ASK_AFTER_SAMPLE) || !all->live || time_ns <= a->answer.asked_ns);
    if (is_current) {
        *ret = time_ns >= a->answer.since_ns ? a : NULL;
        return *ret && !a->answer.error ? ANSWER_HOLDS : ANSWER_NONE;
    }
    bool is_awaited = query->kind == QUERY_CODE
                          ? a && a->is_asked
                          : resolver_ask(&all->resolver, p, query, (Cursor){0});
    *ret = is_awaited && a && !a->answer.error ? a : NULL;
    return is_awaited ? ANSWER_AWAITED : ANSWER_NONE;
}

void runtimes_set_up(Runtimes *all, FoundRuntime *f, const CachedAnswer *answer) {
    size_t size = runtime_drivers[f->process.id]->layout_size;
    const void *layout = answer_record(&answer->answer, size);
    if (layout && (f->setup = copy_answer(answer))) {
        memcpy(f->own_layout, layout, size);
        *f->build->problem.text = '\0';
        send_layout_to_bpf(all, f);
    } else if (answer->answer.frame_count) {
        problem_format(&f->build->problem, "%s", answer->answer.frames[0].name);
    }
}

void runtimes_restart_reader(Runtimes *all, FoundRuntime *f, uint64_t time_ns, bool lacks_code) {
    const Process *p = f->process.process;
    bool has_failed = *f->build->problem.text;
    if (time_ns > f->sent_ns + (has_failed ? REFUSAL_LASTS_NS : 0) &&
        (lacks_code || has_failed || map_get(&all->read_processes, p->pid) != p->runtimes))
        send_layout_to_bpf(all, f);
}

static void age_answers(Runtimes *all) {
    answers_age(&all->resolver.answers);
    all->aged_ns = clock_now_ns();
    size_t position = 0;
    for (ProcessRuntimes *p; (p = map_next(&all->read_processes, &position));)
        send_layout_to_bpf(all, p->read);
}

void runtimes_trim(Runtimes *all) {
    if (clock_now_ns() > all->aged_ns + AGE_EVERY_NS)
        age_answers(all);
}

static void on_answered(void *userdata) {
    Runtimes *all = userdata;
    if (all->resolver.answers.young_bytes > YOUNG_ANSWERS_BYTES)
        age_answers(all);
    all->answered(all->userdata);
}

static void catch_up(void *userdata) {
    const Runtimes *all = userdata;
    if (all->live)
        live_drain(all->live);
}

int runtimes_new(sd_event *loop, Live *live, Tracker *tracker, UserWorkers *workers,
                 void (*answered)(void *userdata), void *userdata, Runtimes **ret) {
    AUTO_FREE Runtimes *all = calloc(1, sizeof *all);
    if (!all)
        return -ENOMEM;
    all->live = live;
    all->tracker = tracker;
    all->answered = answered;
    all->userdata = userdata;
    all->is_enabled = true;
    all->aged_ns = clock_now_ns();
    int r = resolver_init(&all->resolver, loop, tracker_lookups(tracker), workers,
                          (ResolverOwner){all, catch_up, on_answered});
    if (r >= 0)
        *ret = TAKE(all);
    return r;
}

void runtimes_enable(Runtimes *all, bool is_enabled) {
    all->is_enabled = is_enabled;
    for (ProcessRuntimes *p; !is_enabled && (p = map_next(&all->read_processes, &(size_t){0}));)
        stop_reading(p->read->process.process);
}

void runtimes_close(Runtimes *all) {
    if (all)
        resolver_close(&all->resolver);
}

void runtimes_free(Runtimes *all) {
    if (!all)
        return;
    resolver_done(&all->resolver);
    answers_done(&all->saved);
    map_done(&all->read_processes);
    for (size_t i = 0; i < all->build_count; i++)
        free(all->builds[i].path);
    free(all);
}

const RuntimeBuild *runtimes_build(const Runtimes *all, size_t number) {
    return number < all->build_count ? &all->builds[number] : NULL;
}

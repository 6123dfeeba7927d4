#include "daemon/unwind/interpreters/interpreters.h"

#include <signal.h>

#include "common/base/clock.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "daemon/unwind/interpreters/weave.h"

#define YOUNG_CODES_BYTES (2 * MIB)
#define CANDIDATES_MAX 256
#define REFUSAL_LASTS_NS (5 * NS_PER_SEC)

/* A process that has an interpreter. */
typedef struct Subject {
    uint32_t pid;
    uint64_t evaluator; /* its address, which tells a later program with this PID apart */
    InterpreterPlan plan;
    InterpreterBuild *build;
    bool is_read;
    uint64_t told_ns; /* when the BPF program was last told about it, or could not be */
} Subject;

/* A mapping whose file may have an interpreter, until its index tells. */
typedef struct Candidate {
    uint32_t pid;
    uint64_t address;
} Candidate;

struct Interpreters {
    Live *live;
    Tracker *tracker;
    bool is_enabled;
    Map subjects;
    Codes codes;
    Weaver *weaver;
    uint64_t last_serial;
    Candidate candidates[CANDIDATES_MAX];
    size_t candidate_count;
    InterpreterBuild *builds[INTERPRETER_BUILDS_MAX], unlisted_build;
    size_t build_count;
};

int interpreters_new(Live *live, Tracker *tracker, Interpreters **ret) {
    AUTO_FREE Interpreters *all = calloc(1, sizeof *all);
    if (!all || weaver_new(&all->weaver) < 0)
        return -ENOMEM;
    all->live = live;
    all->tracker = tracker;
    *ret = TAKE(all);
    return 0;
}

static bool release(void *subject, void *userdata) {
    const Interpreters *all = userdata;
    const Subject *s = subject;
    if (s && s->is_read)
        live_read_interpreter(all->live, s->pid, NULL);
    free(subject);
    return true;
}

static void forget(Interpreters *all, uint32_t pid) {
    release(map_remove(&all->subjects, pid), all);
}

void interpreters_enable(Interpreters *all, bool is_enabled) {
    all->is_enabled = is_enabled;
    if (is_enabled)
        return;
    map_drop_if(&all->subjects, release, all);
    all->candidate_count = 0;
}

void interpreters_free(Interpreters *all) {
    if (!all)
        return;
    interpreters_enable(all, false);
    map_done(&all->subjects);
    codes_done(&all->codes);
    weaver_free(all->weaver);
    for (size_t i = 0; i < all->build_count; i++) {
        free(all->builds[i]->path);
        free(all->builds[i]);
    }
    free(all);
}

static bool release_if_gone(void *subject, void *userdata) {
    return kill((pid_t)((Subject *)subject)->pid, 0) < 0 && errno == ESRCH &&
           release(subject, userdata);
}

void interpreters_sweep(Interpreters *all) {
    map_drop_if(&all->subjects, release_if_gone, all);
}

static InterpreterBuild *find_build(Interpreters *all, const Interpreter *interpreter,
                                    const char *path, const char *version) {
    for (size_t i = 0; i < all->build_count; i++)
        if (text_equal(all->builds[i]->path, path) && text_equal(all->builds[i]->version, version))
            return all->builds[i];
    AUTO_FREE InterpreterBuild *build =
        all->build_count < INTERPRETER_BUILDS_MAX ? calloc(1, sizeof *build) : NULL;
    if (!build || !(build->path = strdup(path)))
        return &all->unlisted_build;
    build->interpreter = interpreter;
    snprintf(build->version, sizeof build->version, "%s", version);
    return all->builds[all->build_count++] = TAKE(build);
}

/* Also has the process's codes described again. */
static void tell(Interpreters *all, Subject *s) {
    if (s->plan.process.kind == INTERPRETER_NONE)
        return;
    s->plan.process.epoch = ++all->last_serial;
    int r = live_read_interpreter(all->live, s->pid, &s->plan.process);
    s->is_read |= r >= 0;
    s->told_ns = clock_now_ns();
    Problem *problem = &s->build->problem;
    if (r >= 0)
        *problem->text = '\0';
    else if (r == -EOPNOTSUPP)
        problem_format(problem, "its frames are read by the BPF program, which is not in use");
    else
        problem_format(problem, "not all its processes are read: %s",
                       r == -E2BIG ? "there are too many" : strerror(-r));
}

static Subject *add_subject(Interpreters *all, const Subject *model) {
    forget(all, model->pid);
    AUTO_FREE Subject *s = malloc(sizeof *s);
    if (!s || map_put(&all->subjects, model->pid, s) < 0)
        return NULL;
    *s = *model;
    s->is_read = false;
    tell(all, s);
    return TAKE(s);
}

static const IndexInfo *interpreter_info(const Mapping *m) {
    const IndexInfo *info = m && mapping_index(m) ? index_info(mapping_index(m)) : NULL;
    return info && interpreter_of_kind(info->interpreter) ? info : NULL;
}

static uint64_t load_bias(const Mapping *m, const IndexInfo *info) {
    const Segment *segment = info->segments;
    for (size_t i = 1; i < info->segment_count && segment->offset + segment->size <= m->offset; i++)
        segment++;
    return m->start - m->offset + segment->offset - segment->address;
}

/* The mapping has an interpreter. */
static Subject *find_subject(Interpreters *all, uint32_t pid, const Mapping *m) {
    const IndexInfo *info = interpreter_info(m);
    uint64_t bias = load_bias(m, info), evaluator = info->marks[0].address + bias;
    Subject *known = map_get(&all->subjects, pid);
    if (known && known->evaluator == evaluator)
        return known;

    const Interpreter *interpreter = interpreter_of_kind(info->interpreter);
    Subject s = {.pid = pid, .evaluator = evaluator};
    Problem problem;
    int r = interpreter->plan(info->marks, bias, &s.plan, &problem);
    if (r >= 0 && info->arch != ARCH_NATIVE)
        r = problem_set(&problem, -EOPNOTSUPP, "perfd cannot read a 32-bit build");
    s.build = find_build(all, interpreter, m->file->path, s.plan.version_text);
    if (r < 0)
        s.build->problem = problem;
    s.plan.process.kind = r < 0 ? INTERPRETER_NONE : info->interpreter;
    s.plan.process.secret = hash_pair(++all->last_serial, clock_now_ns());
    return add_subject(all, &s);
}

/* False while the answer is still to come. */
static bool examine(Interpreters *all, const Candidate *candidate) {
    AUTO(sample_context_done) SampleContext context = {0};
    if (!tracker_peek(all->tracker, candidate->pid, &context))
        return true;
    Mapping *m = mappings_find(context.mappings, candidate->address);
    if (!m || !m->binary)
        return true;
    if (!m->file && tracker_find_file(all->tracker, &context, m) == -EAGAIN)
        return false;
    if (interpreter_info(m))
        find_subject(all, candidate->pid, m);
    return !mapping_module(m) || !mapping_module(m)->request;
}

void interpreters_retry(Interpreters *all) {
    for (size_t i = all->candidate_count; i-- > 0;)
        if (examine(all, &all->candidates[i]))
            all->candidates[i] = all->candidates[--all->candidate_count];
}

static void add_candidate(Interpreters *all, Candidate candidate) {
    if (!examine(all, &candidate) && all->candidate_count < CANDIDATES_MAX)
        all->candidates[all->candidate_count++] = candidate;
}

static bool is_hinted(const char *path) {
    for (unsigned kind = INTERPRETER_NONE + 1; kind < INTERPRETER_KIND_COUNT; kind++)
        if (strstr(path_basename(path), interpreter_of_kind(kind)->file_hint))
            return true;
    return false;
}

/* A child has its parent's codes, so it keeps the secret, and their descriptions are shared. */
static void on_fork(Interpreters *all, uint32_t pid, uint32_t parent_pid) {
    const Subject *parent = map_get(&all->subjects, parent_pid);
    if (parent) {
        Subject child = *parent;
        child.pid = pid;
        add_subject(all, &child);
        return;
    }
    forget(all, pid);
    for (size_t i = all->candidate_count; i-- > 0;)
        if (all->candidates[i].pid == parent_pid)
            add_candidate(all, (Candidate){pid, all->candidates[i].address});
}

void interpreters_add_record(Interpreters *all, const PerfRecord *record) {
    if (!all->is_enabled)
        return;
    bool is_process = record->pid == record->tid;
    bool is_exec = record->type == PERF_RECORD_COMM && (record->misc & PERF_RECORD_MISC_COMM_EXEC);
    if (record->type == PERF_RECORD_MMAP2 && is_hinted(record->mmap.path))
        add_candidate(all, (Candidate){record->pid, record->mmap.start});
    else if (record->type == PERF_RECORD_FORK && is_process)
        on_fork(all, record->pid, record->task.parent_pid);
    else if ((record->type == PERF_RECORD_EXIT && is_process) || is_exec)
        forget(all, record->pid);
}

void interpreters_learn(Interpreters *all, const RawSample *sample) {
    if (sample->interpreter_size == 0)
        return;
    codes_learn(&all->codes, cursor_make(sample->interpreter, sample->interpreter_size));
    if (!codes_age(&all->codes, YOUNG_CODES_BYTES))
        return;
    size_t position = 0;
    for (Subject *s; (s = map_next(&all->subjects, &position));)
        tell(all, s);
}

static const Mapping *find_interpreter(const Walk *walk) {
    const Mapping *last = NULL;
    for (size_t i = walk->kernel_depth; i < walk->depth; i++) {
        const Mapping *m = walk->frames[i].mapping;
        if (m != last && interpreter_info(m))
            return m;
        last = m;
    }
    return NULL;
}

void interpreters_weave(Interpreters *all, const RawSample *sample, size_t frames_max, Walk *walk) {
    const Mapping *m = all->is_enabled ? find_interpreter(walk) : NULL;
    Subject *s = m ? find_subject(all, sample->pid, m) : NULL;
    if (!s)
        return;
    s->build->samples++;
    if (!s->is_read && sample->time_ns > s->told_ns + REFUSAL_LASTS_NS)
        tell(all, s);
    if (sample->interpreter_size == 0 || s->plan.process.kind == INTERPRETER_NONE)
        return;

    Weave weave = {
        .interpreter = interpreter_of_kind(s->plan.process.kind),
        .plan = &s->plan,
        .file = m->file,
        .codes = &all->codes,
        .items = cursor_make(sample->interpreter, sample->interpreter_size),
        .frames_max = frames_max,
    };
    int r = weaver_weave(all->weaver, &weave, walk);
    s->build->with_frames += r >= 0;
    /* The description came with a sample that was passed over. */
    if (r == -ENOENT && sample->time_ns > s->told_ns)
        tell(all, s);
}

const InterpreterBuild *interpreters_build(const Interpreters *all, size_t number) {
    return number < all->build_count ? all->builds[number] : NULL;
}

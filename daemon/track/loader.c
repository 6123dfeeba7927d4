#include "daemon/track/loader.h"

#include "common/base/clock.h"
#include "common/base/cursor.h"
#include "common/base/text.h"

/* Lists that a job thread builds: each item is a struct or an ID, then a string. */
typedef struct Answer {
    uint64_t started_ns, finished_ns;
    bool has_facts;
    ProcessFacts facts;
    Buffer mappings, threads;
} Answer;

struct ProcessLoad {
    Job *job; /* until it is done */
    Process *process;
    Mappings *base;     /* to be filled, or NULL for facts alone */
    Mappings *fallback; /* what to keep if there is no answer */
    Answer answer;
    LIST_ENTRY(ProcessLoad) link;
};

typedef struct LoadJob {
    Job job;
    Loader *loader;
    ProcessLoad *load;
    Host *host;
    uint32_t pid;
    bool wants_all;
    Answer answer;
} LoadJob;

static void note_mapping(void *userdata, const PerfMmap *mmap) {
    buffer_append(userdata, mmap, sizeof *mmap);
    buffer_append(userdata, mmap->path, strlen(mmap->path) + 1);
}

static void note_task(void *userdata, uint32_t id, const char *name) {
    buffer_uint(userdata, id, sizeof id);
    buffer_append(userdata, name, strlen(name) + 1);
}

static void answer_done(Answer *a) {
    buffer_done(&a->mappings);
    buffer_done(&a->threads);
}

static void load_run(Job *job) {
    LoadJob *j = (LoadJob *)job;
    Answer *a = &j->answer;
    a->started_ns = clock_now_ns();
    a->has_facts = j->host->read_facts(j->host, j->pid, &a->facts) >= 0;
    if (a->has_facts && j->wants_all && !a->facts.is_kernel_thread) {
        if (j->host->read_mappings(j->host, j->pid, note_mapping, &a->mappings) < 0)
            buffer_clear(&a->mappings);
        j->host->read_threads(j->host, j->pid, note_task, &a->threads);
    }
    a->finished_ns = clock_now_ns();
}

static void load_done(Job *job, int result) {
    LoadJob *j = (LoadJob *)job;
    ProcessLoad *load = j->load;
    if (result >= 0) {
        load->answer = j->answer;
        j->answer = (Answer){0};
    }
    load->job = NULL;
    LIST_INSERT_HEAD(&j->loader->answered, load, link);
    lookups_answered(j->loader->lookups, result);
}

static void load_release(Job *job) {
    answer_done(&((LoadJob *)job)->answer);
    free(job);
}

static void load_free(ProcessLoad *load) {
    if (!load)
        return;
    if (load->base)
        load->base->is_pending = false;
    if (load->process->load == load)
        load->process->load = NULL;
    mappings_unref(load->base);
    mappings_unref(load->fallback);
    process_unref(load->process);
    answer_done(&load->answer);
    free(load);
}
DEFINE_AUTO(ProcessLoad, load_free)

int loader_start(Loader *l, Process *p, LoadKind kind, uint64_t time_ns) {
    Host *host = l->lookups->host;
    if (!host->read_facts || p->pid == 0 || p->pid == PROFILE_UNKNOWN_ID)
        return 0;
    if (p->load && (p->load->base || kind == LOAD_FACTS))
        return kind == LOAD_ALL ? -EBUSY : 0;
    /* Most short processes are gone by now, and a job costs two switches of thread. */
    if (kind == LOAD_FACTS && host->has_ended && host->has_ended(host, p->pid)) {
        p->facts_ns = time_ns;
        return -ESRCH;
    }

    AUTO(load_free_at) ProcessLoad *load = calloc(1, sizeof *load);
    if (!load)
        return -ENOMEM;
    load->process = process_ref(p);
    Mappings *top = NULL;
    if (kind != LOAD_FACTS) {
        load->base = mappings_new(NULL);
        if (!load->base || !(top = mappings_new(mappings_ref(load->base))))
            return -ENOMEM;
    }
    LoadJob *j = malloc(sizeof *j);
    if (j)
        *j = (LoadJob){
            .job = {.run = load_run,
                    .done = load_done,
                    .release = load_release,
                    .owner = lookups_owner(l->lookups, p->pid, 0, 0)},
            .loader = l,
            .load = load,
            .host = host,
            .pid = p->pid,
            .wants_all = top,
        };
    if (!j || job_pool_submit(l->lookups->pool, &j->job) < 0) {
        free(j);
        mappings_unref(top);
        return -ENOBUFS;
    }

    p->facts_ns = time_ns;
    if (top) {
        load->base->is_pending = true;
        if (kind == LOAD_ALL_OR_KEEP)
            load->fallback = mappings_ref(p->mappings);
        mappings_unref(p->mappings);
        p->mappings = top;
        p->mappings_ns = time_ns;
    }
    load->job = &j->job;
    p->load = TAKE(load);
    return 0;
}

void loader_retry(Loader *l, Process *p, uint64_t time_ns) {
    if (p->backoff.failures && !p->load && backoff_is_over(&p->backoff, time_ns) &&
        loader_start(l, p, p->lacks_mappings ? LOAD_ALL_OR_KEEP : LOAD_FACTS, time_ns) < 0)
        backoff_fail(&p->backoff);
}

void loader_hurry(Loader *l, const Process *p) {
    if (p->load && p->load->job)
        job_pool_hurry(l->lookups->pool, p->load->job);
}

static void apply_facts(const Loader *l, Process *p, const ProcessFacts *facts) {
    if (!*p->name)
        process_rename(p, facts->name);
    p->has_facts = true;
    p->uid = facts->uid;
    p->is_kernel_thread = facts->is_kernel_thread;
    p->keeps_frame_pointers = facts->keeps_frame_pointers;
    if (p->parent_pid == PROFILE_UNKNOWN_ID)
        p->parent_pid = facts->parent_pid;
    const Process *parent = tasks_process(l->tasks, p->parent_pid);
    if (parent && !*p->parent_name)
        memcpy(p->parent_name, parent->name, sizeof p->parent_name);
    p->version++;

    /* One that is still in exec has no arguments yet, and is asked again. */
    if (*facts->executable && !*facts->command_line && p->facts_ns < p->started_ns + NS_PER_SEC)
        p->facts_ns = 0;
    /* A process that is exiting no longer has these. */
    if (!*facts->executable)
        return;
    process_set_text(p, &p->executable, facts->executable);
    process_set_text(p, &p->script, facts->script);
    process_set_text(p, &p->command_line, l->command_lines ? facts->command_line : NULL);
}

static void apply_threads(const Loader *l, Process *p, const Buffer *list) {
    for (Cursor c = cursor_make(list->data, list->size); cursor_left(&c) > 0;) {
        uint32_t tid = cursor_u32(&c);
        const char *name = cursor_string(&c);
        Thread *thread = tasks_thread(l->tasks, tid);
        if (!thread)
            tasks_add_thread(l->tasks, p, tid, name);
        else if (thread->process == p && !*thread->name)
            thread_rename(thread, name);
    }
}

/* A record calls it anonymous memory, but the host has since traced it to a file. */
static int drop_moved_text(Mappings *records, const ProcessLoad *load) {
    int r = 0;
    for (size_t i = 0; r >= 0 && i < load->base->count; i++) {
        const Mapping *found = &load->base->items[i], *said = mappings_find(records, found->start);
        if (!found->binary || !said || said->binary)
            continue;
        if (said->mapped_ns < load->answer.started_ns)
            r = mappings_remove(records, found->start, found->end);
        else
            load->process->epoch--; /* the record is newer than the answer, so ask again */
    }
    return r;
}

static int fill_base(const Loader *l, const ProcessLoad *load) {
    const Buffer *list = &load->answer.mappings;
    int r = list->failed ? -ENOMEM : 0;
    for (Cursor c = cursor_make(list->data, list->size); r >= 0 && cursor_left(&c) > 0;) {
        PerfMmap mmap;
        cursor_read(&c, &mmap, sizeof mmap);
        mmap.path = cursor_string(&c);
        AUTO(mapping_done) Mapping mapping = {0};
        r = binaries_describe(l->binaries, &mmap, load->answer.started_ns, &mapping);
        if (r >= 0)
            r = mappings_insert(load->base, &mapping);
    }
    Mappings *since = load->process->mappings;
    if (r >= 0 && since)
        r = drop_moved_text(since, load);
    /* Where a record has come since, the answer may show it, and so be wrong for older samples. */
    for (size_t i = 0; r >= 0 && since && i < since->count; i++)
        r = mappings_remove(load->base, since->items[i].start, since->items[i].end);
    return r;
}

/* The process may have executed another program, with no record of it. */
static void apply_new_name(const Loader *l, Process *p, const ProcessFacts *facts) {
    if (!*facts->executable || text_equal(p->executable ?: "", facts->executable))
        return;
    process_rename(p, facts->name);
    Thread *thread = tasks_thread(l->tasks, p->pid);
    if (thread && thread->process == p)
        thread_rename(thread, facts->name);
}

static void note_outcome(Process *p, const ProcessLoad *load) {
    const Answer *a = &load->answer;
    if (load->base)
        p->lacks_mappings = !a->mappings.size && !a->facts.is_kernel_thread;
    if (!a->has_facts || p->lacks_mappings)
        backoff_fail(&p->backoff);
    else
        p->backoff = (Backoff){0};
}

static void apply(const Loader *l, ProcessLoad *load) {
    Process *p = load->process;
    const Answer *a = &load->answer;
    bool is_about_it = a->has_facts && (!p->replaced_ns || p->replaced_ns > a->finished_ns);
    if (is_about_it && load->fallback)
        apply_new_name(l, p, &a->facts);
    if (is_about_it)
        apply_facts(l, p, &a->facts);
    if (is_about_it && tasks_process(l->tasks, p->pid) == p)
        apply_threads(l, p, &a->threads);
    if (!load->base)
        return;
    if (!is_about_it || !a->mappings.size)
        load->base->below = TAKE(load->fallback);
    else if (fill_base(l, load) < 0)
        mappings_remove(load->base, 0, UINT64_MAX);
}

void loader_advance(Loader *l, uint64_t time_ns) {
    for (ProcessLoad *load = LIST_FIRST(&l->answered), *next; load; load = next) {
        next = LIST_NEXT(load, link);
        if (load->answer.finished_ns > time_ns)
            continue;
        LIST_REMOVE(load, link);
        note_outcome(load->process, load);
        apply(l, load);
        load_free(load);
    }
}

void loader_done(Loader *l) {
    for (ProcessLoad *load = LIST_FIRST(&l->answered), *next; load; load = next) {
        next = LIST_NEXT(load, link);
        load_free(load);
    }
}

static void scan_run(Job *job) {
    LoadJob *j = (LoadJob *)job;
    j->host->list_processes(j->host, note_task, &j->answer.threads);
}

static void scan_done(Job *job, int result) {
    LoadJob *j = (LoadJob *)job;
    if (result < 0)
        return;
    Loader *l = j->loader;
    uint64_t now_ns = clock_now_ns();
    const Buffer *list = &j->answer.threads;
    for (Cursor c = cursor_make(list->data, list->size); cursor_left(&c) > 0;) {
        uint32_t pid = cursor_u32(&c);
        cursor_string(&c);
        if (tasks_thread(l->tasks, pid))
            continue;
        /* What does not fit the queue is loaded at its first sample. */
        Process *p = tasks_add_process(l->tasks, pid, "", now_ns);
        if (!p || loader_start(l, p, LOAD_ALL, now_ns) < 0)
            return;
    }
}

void loader_scan(Loader *l) {
    LoadJob *j = l->lookups->host->list_processes ? malloc(sizeof *j) : NULL;
    if (!j)
        return;
    *j = (LoadJob){
        .job = {.run = scan_run, .done = scan_done, .release = load_release},
        .loader = l,
        .host = l->lookups->host,
    };
    if (job_pool_submit(l->lookups->pool, &j->job) < 0)
        free(j);
}

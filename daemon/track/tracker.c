#include "daemon/track/tracker.h"

#include <sys/mman.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "daemon/track/loader.h"

#define EXIT_GRACE_NS (5 * NS_PER_SEC)
#define SWEEP_EVERY_NS NS_PER_MIN
#define FORGET_AFTER_NS (15 * NS_PER_MIN)
#define RELOAD_EVERY_NS (5 * NS_PER_SEC)
/* Unseen for this long, a process may have left the watched cgroup and come back changed. */
#define SCOPED_RELOAD_AFTER_NS (30 * NS_PER_SEC)
#define STACK_RANDOM_BYTES (16384ULL * MIB) /* the range in which exec places the main stack */
#define STACK_GROWTH_BYTES (8 * MIB)        /* how far that stack usually may grow */
/* A new process is read a second time at this age, when a daemon has dropped its privileges. */
#define FACTS_SETTLE_NS NS_PER_SEC
/* New programs are asked about at once, before they are gone, up to this rate and burst. */
#define EAGER_FACTS_INTERVAL_NS NS_PER_SEC
#define EAGER_FACTS_BURST_NS (100 * EAGER_FACTS_INTERVAL_NS)
#define FOLLOWS_MAX 64

struct Tracker {
    TrackerSettings settings;
    Lookups lookups;
    Tasks tasks;
    Binaries binaries;
    Cgroups cgroups;
    Loader loader;
    KernelSymbols *kernel;
    char *const *excluded_cgroups;
    size_t excluded_count;

    Process **changed; /* those that have mapped a file since the last tracker_prefetch */
    size_t changed_count, changed_capacity;
    uint32_t epoch;
    uint64_t reaped_ns, swept_ns, eager_debt_ns;
    uint64_t follow_bits;
    struct {
        uint32_t pid;
        uint64_t since_ns;
    } follows[FOLLOWS_MAX];
};

int tracker_new(sd_event *loop, const TrackerSettings *settings, Tracker **ret) {
    Tracker *t = malloc(sizeof *t);
    if (!t)
        return -ENOMEM;
    *t = (Tracker){
        .settings = *settings,
        .lookups = {.host = settings->host,
                    .progress = settings->progress,
                    .userdata = settings->userdata},
        .tasks = {.exited = STAILQ_HEAD_INITIALIZER(t->tasks.exited)},
        .binaries = {.lookups = &t->lookups, .file_opened = settings->file_opened},
        .cgroups = {.lookups = &t->lookups},
        .loader = {.lookups = &t->lookups,
                   .tasks = &t->tasks,
                   .binaries = &t->binaries,
                   .command_lines = settings->command_lines},
    };
    JobPoolSettings pool = {
        .name = "perfd-lookup",
        .threads_max = 32,
        .patience_ns = 20 * NS_PER_MS,
        .deadline_ns = (settings->host->is_live ? 10 : 120) * NS_PER_SEC,
        .queue_max = 4096,
    };
    int r = job_pool_new(loop, &pool, &t->lookups.pool);
    if (r >= 0)
        r = kernel_symbols_new(&t->lookups, &t->kernel);
    if (r < 0) {
        tracker_free(t);
        return r;
    }
    loader_scan(&t->loader);
    *ret = t;
    return 0;
}

void tracker_free(Tracker *t) {
    if (!t)
        return;
    job_pool_free(t->lookups.pool);
    while (t->changed_count > 0)
        process_unref(t->changed[--t->changed_count]);
    free(t->changed);
    loader_done(&t->loader);
    tasks_done(&t->tasks);
    binaries_done(&t->binaries);
    cgroups_done(&t->cgroups);
    kernel_symbols_free(t->kernel);
    free(t);
}

void tracker_configure(Tracker *t, bool command_lines, char *const *excluded_cgroups,
                       size_t count) {
    t->excluded_cgroups = excluded_cgroups;
    t->excluded_count = count;
    if (command_lines == t->loader.command_lines)
        return;
    t->loader.command_lines = command_lines;
    size_t position = 0;
    for (Process *p; (p = map_next(&t->tasks.processes, &position));) {
        process_set_text(p, &p->command_line, NULL);
        p->facts_ns = 0;
    }
}

static bool knows_mappings(const Tracker *t, const Process *p) {
    return (p->started_ns || p->mappings_ns) && p->epoch == t->epoch;
}

/* Starts reading the process's mappings if records may have been missed. Where that cannot be done
 * now, the stale ones are dropped. */
static void refresh(Tracker *t, Process *p, uint64_t time_ns) {
    if (!t->lookups.host->read_mappings)
        return;
    if (!knows_mappings(t, p)) {
        int r = loader_start(&t->loader, p, LOAD_ALL, time_ns);
        if (r >= 0)
            p->epoch = t->epoch;
        else if (r != -EBUSY)
            mappings_unref(TAKE(p->mappings));
    } else if (t->settings.is_scoped && time_ns > p->seen_ns + SCOPED_RELOAD_AFTER_NS) {
        loader_start(&t->loader, p, LOAD_ALL_OR_KEEP, time_ns);
    }
}

static Process *find_process(Tracker *t, uint32_t pid, uint64_t time_ns) {
    Process *p = tasks_process(&t->tasks, pid);
    return p ? p : tasks_add_process(&t->tasks, pid, pid == 0 ? "swapper" : "", time_ns);
}

/* The same, for a process whose mappings are about to be used. */
static Process *find_current_process(Tracker *t, uint32_t pid, uint64_t time_ns) {
    Process *p = find_process(t, pid, time_ns);
    if (p) {
        refresh(t, p, time_ns);
        p->seen_ns = MAX(p->seen_ns, time_ns);
    }
    return p;
}

static Thread *find_thread(Tracker *t, Process *p, uint32_t tid) {
    Thread *thread = tasks_thread(&t->tasks, tid);
    return thread && thread->process == p ? thread : tasks_add_thread(&t->tasks, p, tid, "");
}

/* A process can be followed before the record of its fork has been read. */
static uint64_t followed_bits(const Tracker *t, uint32_t pid, uint64_t time_ns) {
    uint64_t bits = 0;
    for (uint64_t left = t->follow_bits; left; left &= left - 1) {
        int bit = __builtin_ctzll(left);
        if (t->follows[bit].pid == pid && time_ns <= t->follows[bit].since_ns)
            bits |= 1ULL << bit;
    }
    return bits;
}

static void add_child(Tracker *t, const PerfRecord *record, const char *name, Process *parent) {
    Process *p = tasks_add_process(&t->tasks, record->pid, name, record->time_ns);
    if (!p)
        return;
    p->parent_pid = parent->pid;
    memcpy(p->parent_name, parent->name, sizeof p->parent_name);
    /* perf makes such records up for the processes that were running before it. */
    if (record->misc & PERF_RECORD_MISC_FORK_EXEC)
        return;
    p->uid = parent->uid;
    p->is_kernel_thread = parent->is_kernel_thread;
    p->keeps_frame_pointers = parent->keeps_frame_pointers;
    p->started_ns = record->time_ns;
    p->epoch = parent->epoch;
    p->first_stack = parent->first_stack;
    p->lineage = parent->lineage | followed_bits(t, p->pid, record->time_ns);
    p->mappings = mappings_ref(parent->mappings);
    process_set_text(p, &p->executable, parent->executable);
    process_set_text(p, &p->script, parent->script);
    if (parent->hooks)
        parent->hooks->forked(parent, p);
}

static void on_fork(Tracker *t, const PerfRecord *record) {
    bool is_thread = record->pid != record->tid;
    if (!is_thread && record->pid == record->task.parent_pid)
        return;
    Process *parent =
        find_current_process(t, is_thread ? record->pid : record->task.parent_pid, record->time_ns);
    if (!parent)
        return;
    const Thread *creator = tasks_thread(&t->tasks, record->task.parent_tid);
    char name[TASK_NAME_SIZE];
    memcpy(name, creator && *creator->name ? creator->name : parent->name, sizeof name);
    process_ref(parent);
    if (is_thread)
        tasks_add_thread(&t->tasks, parent, record->tid, name);
    else
        add_child(t, record, name, parent);
    process_unref(parent);
}

static void on_exec(Tracker *t, const PerfRecord *record) {
    Process *before = tasks_process(&t->tasks, record->pid);
    if (before)
        process_ref(before);
    uint64_t now_ns = record->time_ns;
    Process *p = tasks_add_process(&t->tasks, record->pid, record->comm.name, now_ns);
    if (p && before) {
        p->parent_pid = before->parent_pid;
        p->uid = before->uid;
        p->lineage = before->lineage;
        memcpy(p->parent_name, before->parent_name, sizeof p->parent_name);
    }
    process_unref(before);
    if (!p)
        return;
    p->started_ns = now_ns;
    p->epoch = t->epoch;
    p->is_in_exec = true;
}

static void on_rename(Tracker *t, const PerfRecord *record) {
    Process *p = find_process(t, record->pid, record->time_ns);
    Thread *thread = p ? find_thread(t, p, record->tid) : NULL;
    if (!thread)
        return;
    thread_rename(thread, record->comm.name);
    if (record->pid == record->tid)
        process_rename(p, record->comm.name);
}

static bool replaces_file_text(const Process *p, const Mapping *mapping) {
    const Mapping *before = mappings_find(p->mappings, mapping->start);
    return !mapping->binary && before && before->binary;
}

static void on_mmap(Tracker *t, const PerfRecord *record) {
    const PerfMmap *mmap = &record->mmap;
    unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    if (mode == PERF_RECORD_MISC_KERNEL) {
        kernel_symbols_add_mapping(t->kernel, mmap);
        return;
    }
    if (mode == PERF_RECORD_MISC_GUEST_KERNEL || (record->misc & PERF_RECORD_MISC_MMAP_DATA) ||
        (mmap->prot && !(mmap->prot & PROT_EXEC)))
        return;
    Process *p = find_current_process(t, record->pid, record->time_ns);
    if (!p)
        return;

    /* exec maps the vDSO last, so what is mapped after it is the program's own doing. */
    p->is_in_exec &= !p->has_vdso;
    p->has_vdso |= text_equal(mmap->path, "[vdso]");

    AUTO(mapping_done) Mapping mapping = {0};
    int r = binaries_describe(&t->binaries, mmap, record->time_ns, &mapping);
    /* It may be the same text, moved onto huge pages. The host can tell. */
    if (r >= 0 && replaces_file_text(p, &mapping) && t->lookups.host->read_mappings)
        p->epoch = t->epoch - 1;
    if (r >= 0)
        r = mappings_add(&p->mappings, &mapping);
    if (r < 0) {
        mappings_unref(TAKE(p->mappings));
        p->epoch = t->epoch - 1;
        return;
    }
    if (!p->executable && !p->mappings_ns && mapping.binary && mmap->path[0] == '/')
        process_set_text(p, &p->executable, mapping.binary->path);
    if (mapping.binary && t->lookups.host->is_live && !p->changed_ns &&
        ARRAY_RESERVE(t->changed, t->changed_capacity, t->changed_count + 1) >= 0) {
        p->changed_ns = record->time_ns;
        t->changed[t->changed_count++] = process_ref(p);
    }
}

/* Asks for what a sample would need, while the process is there. */
static void prefetch(Tracker *t, Process *p, uint64_t now_ns) {
    bool is_sampled = p->facts_ns;
    if (!is_sampled && t->eager_debt_ns < now_ns + EAGER_FACTS_BURST_NS) {
        t->eager_debt_ns = MAX(t->eager_debt_ns, now_ns) + EAGER_FACTS_INTERVAL_NS;
        loader_start(&t->loader, p, LOAD_FACTS, now_ns);
    }
    for (size_t i = 0; p->mappings && i < p->mappings->count; i++)
        if (p->mappings->items[i].mapped_ns >= p->changed_ns)
            binaries_prefetch(&t->binaries, &p->mappings->items[i], p->pid, p->parent_pid,
                              is_sampled);
}

static void forget_the_past(Tracker *t, uint64_t time_ns) {
    if (time_ns < t->reaped_ns + NS_PER_SEC / 10)
        return;
    t->reaped_ns = time_ns;
    tasks_reap(&t->tasks, time_ns - MIN(time_ns, EXIT_GRACE_NS));
    if (time_ns < t->swept_ns + SWEEP_EVERY_NS)
        return;
    t->swept_ns = time_ns;
    uint64_t before_ns = time_ns - MIN(time_ns, FORGET_AFTER_NS);
    tasks_sweep(&t->tasks, t->lookups.host->read_mappings ? before_ns : 0);
    cgroups_sweep(&t->cgroups, before_ns);
    binaries_sweep(&t->binaries, time_ns, FORGET_AFTER_NS);
}

void tracker_add(Tracker *t, const PerfRecord *record) {
    switch (record->type) {
    case PERF_RECORD_FORK:
        on_fork(t, record);
        break;
    case PERF_RECORD_COMM:
        (record->misc & PERF_RECORD_MISC_COMM_EXEC ? on_exec : on_rename)(t, record);
        break;
    case PERF_RECORD_EXIT:
        tasks_exit(&t->tasks, record->tid, record->time_ns);
        forget_the_past(t, record->time_ns);
        break;
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        on_mmap(t, record);
        break;
    case PERF_RECORD_CGROUP:
        cgroups_add(&t->cgroups, record->cgroup.id, record->cgroup.path, record->time_ns);
        break;
    case PERF_RECORD_KSYMBOL:
        kernel_symbols_add_record(t->kernel, record);
        break;
    case PERF_RECORD_LOST:
        t->epoch++;
        break;
    default:
        break;
    }
}

void tracker_prefetch(Tracker *t, uint64_t time_ns) {
    /* Where processes come and go, most have ended within the records that told of them. */
    for (size_t i = 0; i < t->changed_count; i++) {
        Process *p = t->changed[i];
        const Thread *first = tasks_thread(&t->tasks, p->pid);
        if (!p->replaced_ns && (p->thread_count > 1 || (first && !first->exited_ns)))
            prefetch(t, p, time_ns);
        p->changed_ns = 0;
        process_unref(p);
    }
    t->changed_count = 0;
}

void tracker_advance(Tracker *t, uint64_t time_ns) {
    loader_advance(&t->loader, time_ns);
    forget_the_past(t, time_ns);
}

static bool wants_facts(const Process *p, uint64_t time_ns) {
    uint64_t settled_ns = p->started_ns + FACTS_SETTLE_NS;
    return !p->facts_ns || (p->facts_ns < settled_ns && time_ns >= settled_ns);
}

/* The previous program's stack pointer points at nothing in the new one, unless addresses are not
 * randomized. Then only the kernel's own frames tell, if the sample has them, with names. */
static bool shows_exec_is_over(const Tracker *t, const RawSample *sample) {
    const CallChain *chain = &sample->kernel_chain;
    if (chain->count == 1 || (chain->count > 0 && sample->stack.size == 0))
        return false;
    for (size_t i = 0; i < chain->count; i++) {
        KernelSymbol symbol;
        kernel_symbols_find(t->kernel, chain->addresses[i], &symbol);
        /* A capture's BPF program, where a chain starts, may be too new to have a name. */
        if ((!*symbol.name && i > 0) || text_after(symbol.name, "load_elf_binary"))
            return false;
    }
    return true;
}

void tracker_review_exec(const Tracker *t, const RawSample *sample, SampleContext *context) {
    if (context->is_in_exec && shows_exec_is_over(t, sample))
        context->is_in_exec = context->process->is_in_exec = false;
}

/* A process that executes a program while outside the watched cgroup leaves no record. Two signs
 * give it away: a thread whose start was not seen, or a main stack that has moved. A stack far
 * below the main one is a coroutine's, and is no such sign. */
static void notice_absence(Tracker *t, Process *p, const RawSample *sample) {
    const Registers *r = &sample->registers;
    if (r->arch == ARCH_UNKNOWN || p->is_in_exec ||
        (p->absence_ns && sample->time_ns < p->absence_ns + RELOAD_EVERY_NS))
        return;
    bool has_traces = !tasks_thread(&t->tasks, sample->tid);
    uint64_t sp = r->value[arch_info(r->arch)->sp];
    if (sample->tid == p->pid && sp + STACK_RANDOM_BYTES > p->first_stack) {
        has_traces = p->first_stack &&
                     MAX(sp, p->first_stack) - MIN(sp, p->first_stack) > STACK_GROWTH_BYTES;
        p->first_stack = sp;
    }
    if (has_traces) {
        p->absence_ns = sample->time_ns;
        loader_start(&t->loader, p, LOAD_ALL_OR_KEEP, sample->time_ns);
    }
}

/* No record tells of a change of user, and a short process is gone before the host can. Later the
 * host's answer stands, since some servers change their UID at every request. */
static void notice_user(Process *p, const RawSample *sample) {
    if (!sample->has_uid || sample->uid == p->uid ||
        (p->has_facts && sample->time_ns >= p->started_ns + FACTS_SETTLE_NS))
        return;
    p->uid = sample->uid;
    p->version++;
}

int tracker_context(Tracker *t, const RawSample *sample, SampleContext *ret) {
    Process *p = find_current_process(t, sample->pid, sample->time_ns);
    if (p && t->settings.is_scoped)
        notice_absence(t, p, sample);
    Thread *thread = p ? find_thread(t, p, sample->tid) : NULL;
    if (!thread)
        return -ENOMEM;
    notice_user(p, sample);
    if (!thread->exited_ns)
        loader_retry(&t->loader, p, sample->time_ns);
    if (!thread->exited_ns && wants_facts(p, sample->time_ns))
        loader_start(&t->loader, p, LOAD_FACTS, sample->time_ns);

    thread->references++;
    *ret = (SampleContext){
        .thread = thread,
        .process = p,
        .mappings = mappings_ref(p->mappings),
        .lineage = p->lineage,
        .time_ns = sample->time_ns,
        .is_in_exec = p->is_in_exec,
    };
    tracker_review_exec(t, sample, ret);
    /* After an absence, its name is still to be learned. */
    if (!p->load || !p->absence_ns || p->absence_ns != p->mappings_ns)
        memcpy(ret->thread_name, thread->name, sizeof ret->thread_name);
    /* Some kernels garble the cgroup of an exiting thread: see is_exiting in sample.bpf.c. */
    uint64_t cgroup_id = sample->cgroup_id ?: thread->task.cgroup_id;
    if (cgroup_id)
        ret->cgroup = cgroups_get(&t->cgroups, cgroup_id, sample->tid, sample->time_ns);
    return 0;
}

bool tracker_peek(Tracker *t, uint32_t pid, SampleContext *ret) {
    Thread *thread = tasks_thread(&t->tasks, pid);
    if (!thread || thread->exited_ns)
        return false;
    thread->references++;
    Process *p = thread->process;
    *ret = (SampleContext){.thread = thread, .process = p, .mappings = mappings_ref(p->mappings)};
    return true;
}

int tracker_identify(Tracker *t, uint32_t pid, uint64_t cgroup_id, uint64_t time_ns,
                     SampleContext *ret) {
    Process *p = find_process(t, pid, time_ns);
    Thread *thread = p ? find_thread(t, p, pid) : NULL;
    if (!thread)
        return -ENOMEM;
    if (!thread->exited_ns && wants_facts(p, time_ns))
        loader_start(&t->loader, p, LOAD_FACTS, time_ns);
    thread->references++;
    *ret = (SampleContext){.thread = thread, .process = p, .lineage = p->lineage};
    if (cgroup_id)
        ret->cgroup = cgroups_get(&t->cgroups, cgroup_id, pid, time_ns);
    return 0;
}

bool tracker_context_is_ready(Tracker *t, const SampleContext *context) {
    loader_hurry(&t->loader, context->process);
    return !context->process->load && !mappings_are_pending(context->mappings) &&
           !(context->cgroup && context->cgroup->reading);
}

bool tracker_context_is_excluded(const Tracker *t, const SampleContext *context) {
    const char *path = context->cgroup ? context->cgroup->path : NULL;
    for (size_t i = 0; i < t->excluded_count; i++)
        if (!path || path_is_within(path, t->excluded_cgroups[i]))
            return true;
    return false;
}

int tracker_find_file(Tracker *t, const SampleContext *context, Mapping *mapping) {
    return binaries_resolve(&t->binaries, mapping, context->thread->tid,
                            context->process->parent_pid, context->time_ns);
}

void tracker_reload_maps(Tracker *t, const SampleContext *context) {
    Process *p = context->process;
    if (!p->replaced_ns && !context->thread->exited_ns && !p->lacks_mappings &&
        p->seen_ns >= p->mappings_ns + RELOAD_EVERY_NS)
        loader_start(&t->loader, p, LOAD_ALL_OR_KEEP, p->seen_ns);
}

KernelSymbols *tracker_kernel(Tracker *t) {
    return t->kernel;
}

const Lookups *tracker_lookups(const Tracker *t) {
    return &t->lookups;
}

int tracker_follow(Tracker *t, uint32_t pid) {
    if (t->follow_bits == UINT64_MAX)
        return -EBUSY;
    uint64_t now_ns = clock_now_ns();
    Process *p = find_process(t, pid, now_ns);
    if (!p)
        return -ENOMEM;
    int bit = __builtin_ctzll(~t->follow_bits);
    t->follow_bits |= 1ULL << bit;
    t->follows[bit].pid = pid;
    t->follows[bit].since_ns = now_ns;
    p->lineage |= 1ULL << bit;
    return bit;
}

void tracker_unfollow(Tracker *t, int bit) {
    t->follow_bits &= ~(1ULL << bit);
    size_t position = 0;
    for (Process *p; (p = map_next(&t->tasks.processes, &position));)
        p->lineage &= t->follow_bits;
}

TrackerStats tracker_stats(const Tracker *t) {
    return (TrackerStats){
        .processes = t->tasks.processes.count,
        .threads = t->tasks.threads.count,
        .files = t->binaries.by_stamp.count,
    };
}

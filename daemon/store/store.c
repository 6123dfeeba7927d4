#include "daemon/store/store.h"

#include "common/base/clock.h"
#include "daemon/store/writer.h"

/* Past either limit on what waits for the disk, chunks are dropped. */
#define PENDING_MAX 128
#define PENDING_BYTES_MAX (4 * MIB)
#define WAITERS_MAX 256
#define STALL_NS (10 * NS_PER_SEC)
#define STOP_TIMEOUT_NS (10 * NS_PER_SEC)

/* Expiry deletes whole files, so each must be a small part of the total. */
#define FILES_MIN 8

/* A job, with what must be accounted for when it comes back. */
typedef struct Pending {
    WriteJob job;
    struct Pending *next;
    uint64_t serial;
    size_t bytes;
    uint64_t sample_count;
    Absence span;
    uint64_t counters[COUNTER_KIND_COUNT];
} Pending;

typedef struct Waiter {
    StoreDone *done;
    void *userdata;
    uint64_t serial; /* of its job; 0 once `result` is its answer */
    int result;
} Waiter;

struct Store {
    char *directory;
    Origin origin;
    StoreSettings settings;
    uint64_t started_ns;

    Profile *profile;
    Batch batch;
    size_t extra_count; /* of its samples */
    ChunkEncoder encoder;
    uint64_t unrecorded[COUNTER_KIND_COUNT]; /* counts that the next chunk must carry */
    Absence unwritten;                       /* likewise */
    char *runtimes;                          /* likewise, or NULL */
    uint64_t horizon_ns;
    uint64_t committed_ns, rotation_due_ns;
    bool needs_new_file;

    Writer *writer;
    sd_event_source *finished, *answer;
    Pending *first, **tail;
    size_t pending_count, pending_bytes;
    uint64_t busy_since_ns; /* with the first pending job */
    uint64_t last_serial;
    uint64_t file_serial; /* of the first job of the present file */
    Waiter waiters[WAITERS_MAX];
    size_t waiter_count;

    StoreStats stats;
    ArchiveUsage usage;
};

/* Answers the waiters of one job. A callback may commit or cancel, so each search starts over. */
static void answer_waiters(Store *s, uint64_t serial, int result, const char *path) {
    for (size_t i = 0; i < s->waiter_count;) {
        Waiter waiter = s->waiters[i];
        if (waiter.serial != serial) {
            i++;
            continue;
        }
        memmove(s->waiters + i, s->waiters + i + 1, (--s->waiter_count - i) * sizeof waiter);
        waiter.done(waiter.userdata, serial ? result : waiter.result, result < 0 ? NULL : path);
        i = 0;
    }
}

static int on_answer(sd_event_source *source, void *userdata) {
    (void)source;
    answer_waiters(userdata, 0, 0, NULL);
    return 0;
}

static void fail_waiter(Store *s, Waiter *waiter, int error) {
    waiter->serial = 0;
    waiter->result = error;
    sd_event_source_set_enabled(s->answer, SD_EVENT_ONESHOT);
}

static void set_error(Store *s, int error) {
    if (error == -ETIMEDOUT && !s->stats.error)
        log_warning("The disk under %s has stalled. Samples wait in memory, and past a limit are "
                    "dropped and counted.",
                    s->directory);
    else if (error && !s->stats.error)
        log_warning("Cannot write snapshots in %s: %s. Until that is mended, samples are dropped "
                    "and counted.",
                    s->directory, strerror(-error));
    else if (!error && s->stats.error)
        log_info("Snapshots are being written again in %s.", s->directory);
    s->stats.error = error;
}

static void lose(Store *s, CounterKind kind, uint64_t count) {
    s->unrecorded[kind] += count;
    s->stats.counters[kind] += count;
}

/* The next chunk must use no row that went with this one. */
static void drop(Store *s, const Pending *p, int error) {
    lose(s, error == -ENOMEM ? COUNTER_LOST_MEMORY : COUNTER_LOST_STORE, p->sample_count);
    for (size_t kind = 0; kind < COUNTER_KIND_COUNT; kind++)
        if (!counter_is_time(kind)) /* which fits no other span */
            s->unrecorded[kind] += p->counters[kind];
    if (!s->unwritten.cause)
        s->unwritten = p->span;
    s->unwritten.until_wall_ns = MAX(s->unwritten.until_wall_ns, p->span.until_wall_ns);
    chunk_encoder_done(&s->encoder);
    if (error != -ENOLINK)
        set_error(s, error);
}

static Pending *take_first(Store *s) {
    Pending *p = s->first;
    s->first = p->next;
    if (!s->first)
        s->tail = &s->first;
    s->pending_count--;
    s->pending_bytes -= p->bytes;
    return p;
}

static void pending_free(Pending *p) {
    chunk_free(p->job.chunks);
    free(p->job.runtimes);
    free(p);
}

static int on_finished(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    (void)source, (void)fd, (void)events;
    Store *s = userdata;
    for (size_t count = writer_collect(s->writer); count > 0 && s->first; count--) {
        Pending *p = take_first(s);
        s->busy_since_ns = s->committed_ns;
        s->usage = p->job.usage;
        if (p->serial < s->file_serial)
            s->usage.open_bytes = 0;
        else if (!s->usage.open_bytes) /* the archive may have closed it of its own accord */
            chunk_encoder_done(&s->encoder);
        if (p->job.result < 0) {
            drop(s, p, p->job.result);
        } else if (p->job.chunks) {
            s->stats.samples_written += p->sample_count;
            if (!s->first)
                set_error(s, 0);
        }
        answer_waiters(s, p->serial, p->job.result == -ENOLINK ? -EIO : p->job.result, p->job.path);
        pending_free(p);
    }
    return 0;
}

static bool has_room(const Store *s) {
    return s->pending_count < PENDING_MAX && s->pending_bytes < PENDING_BYTES_MAX;
}

static void submit(Store *s, Pending *p) {
    p->job.origin = s->origin;
    p->job.settings = s->settings;
    p->serial = ++s->last_serial;
    p->job.runtimes = TAKE(s->runtimes);
    p->job.unwritten = s->unwritten;
    s->unwritten = (Absence){0};
    if (!s->first)
        s->busy_since_ns = s->committed_ns;
    for (const EncodedChunk *chunk = p->job.chunks; chunk; chunk = chunk->next)
        p->bytes += chunk->rows.capacity + chunk->samples.capacity;
    *s->tail = p;
    s->tail = &p->next;
    s->pending_count++;
    s->pending_bytes += p->bytes;
    writer_submit(s->writer, &p->job);
}

static void start_file(Store *s) {
    chunk_encoder_done(&s->encoder);
    s->file_serial = s->last_serial + 1;
    s->usage.open_bytes = 0;
}

static bool file_is_full(const Store *s) {
    return s->usage.open_bytes >=
           MIN(s->settings.rotate_bytes, s->settings.limits.max_bytes / FILES_MIN);
}

/* Hands the open batch to the writer, or counts it as lost. */
static int seal(Store *s, uint64_t end_ns, bool sync, bool rotate) {
    Batch *batch = &s->batch;
    batch->end_ns = MAX(batch->start_ns, MIN(end_ns, s->horizon_ns));
    for (size_t kind = 0; kind < COUNTER_KIND_COUNT; kind++)
        if (batch_count(batch, kind, 0, s->unrecorded[kind]) >= 0)
            s->unrecorded[kind] = 0;
    Pending draft = {.sample_count = batch->sample_count - s->extra_count,
                     .span = {batch->start_ns + batch->wall_offset_ns,
                              batch->end_ns + batch->wall_offset_ns, ABSENCE_NOT_WRITTEN}};
    for (size_t i = 0; i < batch->counter_count; i++)
        draft.counters[batch->counters[i].kind] += batch->counters[i].value;

    /* A chunk that says only "nothing ran" is not worth waking the disk for. */
    draft.job.sync = sync || draft.sample_count > 0;
    draft.job.rotate_before = s->needs_new_file || file_is_full(s);
    draft.job.rotate_after = rotate;
    if (draft.job.rotate_before)
        start_file(s);

    AUTO_FREE Pending *p = malloc(sizeof *p);
    int r = !has_room(s) ? -ETIMEDOUT
            : !p         ? -ENOMEM
                         : chunk_encode(&s->encoder, s->profile, batch, &draft.job.chunks);
    if (r < 0) {
        drop(s, &draft, r);
    } else {
        *p = draft;
        submit(s, TAKE(p));
    }
    batch_clear(batch);
    s->extra_count = 0;
    batch->start_ns = batch->end_ns;
    s->needs_new_file = rotate || (r < 0 && draft.job.rotate_before);
    return r;
}

static void clear_table(Store *s) {
    chunk_encoder_done(&s->encoder);
    if (profile_clear(s->profile) < 0)
        log_debug("No memory to start a new table");
}

void store_set_horizon(Store *s, uint64_t time_ns) {
    s->horizon_ns = time_ns;
}

void store_add(Store *s, const Sample *sample) {
    bool is_extra = event_is_extra(s->profile, sample->event);
    s->stats.samples_added += !is_extra;
    if (batch_add(&s->batch, sample) < 0)
        lose(s, COUNTER_LOST_MEMORY, 1);
    else
        s->extra_count += is_extra;
    bool table_is_full = profile_bytes(s->profile) >= s->settings.table_bytes;
    if (table_is_full || s->batch.sample_count >= CHUNK_SAMPLES_MAX)
        seal(s, sample->time_ns, true, false);
    if (table_is_full)
        clear_table(s);
}

void store_count(Store *s, CounterKind kind, const char *subject, uint64_t value) {
    StringId id;
    s->stats.counters[kind] += value;
    if (value && (profile_intern_string(s->profile, subject, &id) < 0 ||
                  batch_count(&s->batch, kind, id, value) < 0))
        s->unrecorded[kind] += value;
}

static void give_up_if_stalled(Store *s, uint64_t now_ns) {
    if (!s->first || now_ns < s->busy_since_ns + STALL_NS)
        return;
    set_error(s, -ETIMEDOUT);
    for (size_t i = 0; i < s->waiter_count; i++)
        if (s->waiters[i].serial)
            fail_waiter(s, &s->waiters[i], -ETIMEDOUT);
}

/* For the last job, unless `result` says that there is none. */
static void add_waiter(Store *s, StoreDone *done, void *userdata, int result) {
    if (s->waiter_count == WAITERS_MAX) {
        done(userdata, -EBUSY, NULL);
        return;
    }
    Waiter *waiter = &s->waiters[s->waiter_count++];
    *waiter = (Waiter){done, userdata, s->last_serial, 0};
    if (result < 0)
        fail_waiter(s, waiter, result);
}

void store_set_runtimes(Store *s, const char *text) {
    free(s->runtimes);
    s->runtimes = text ? strdup(text) : NULL;
}

void store_commit(Store *s, const StoreCommit *commit) {
    /* Commits are late by varying amounts, which must not put a rotation off to the next. */
    bool is_due = commit->now_ns + 500 * NS_PER_MS >= s->rotation_due_ns;
    if (commit->rotate || is_due)
        s->rotation_due_ns =
            s->settings.rotate_ns +
            (commit->keeps_schedule && !is_due ? s->rotation_due_ns : commit->now_ns);
    s->committed_ns = commit->now_ns;
    s->batch.wall_offset_ns = commit->wall_offset_ns;
    int r = seal(s, commit->now_ns, commit->done, commit->rotate || is_due);
    if (commit->rotate || is_due || profile_bytes(s->profile) >= s->settings.table_bytes)
        clear_table(s);
    if (commit->done)
        add_waiter(s, commit->done, commit->userdata, r);
    give_up_if_stalled(s, commit->now_ns);
}

uint64_t store_rotations_ahead(const Store *s) {
    return (MAX(s->rotation_due_ns, s->committed_ns + 1) - s->committed_ns - 1) /
           s->settings.rotate_ns;
}

int store_tidy(Store *s, bool confirm, StoreDone *done, void *userdata) {
    Pending *p = has_room(s) ? calloc(1, sizeof *p) : NULL;
    if (!p)
        return has_room(s) ? -ENOMEM : -ETIMEDOUT;
    p->job.confirms_limits = confirm;
    submit(s, p);
    if (done)
        add_waiter(s, done, userdata, 0);
    return 0;
}

void store_cancel(Store *s, void *userdata) {
    size_t kept = 0;
    for (size_t i = 0; i < s->waiter_count; i++)
        if (s->waiters[i].userdata != userdata)
            s->waiters[kept++] = s->waiters[i];
    s->waiter_count = kept;
}

static bool origins_equal(const Origin *a, const Origin *b) {
    return a->cpu_count == b->cpu_count && !strcmp(a->host, b->host) &&
           !strcmp(a->scope, b->scope) && !strcmp(a->labels, b->labels);
}

void store_configure(Store *s, const Origin *origin, const StoreSettings *settings) {
    s->needs_new_file |= !origins_equal(&s->origin, origin);
    s->origin = *origin;
    s->rotation_due_ns -= (store_rotations_ahead(s) + 1) * s->settings.rotate_ns;
    s->rotation_due_ns += settings->rotate_ns;
    s->settings = *settings;
    store_tidy(s, false, NULL, NULL);
}

IndexCache *store_index_cache(const Store *s) {
    return writer_index_cache(s->writer);
}

Profile *store_profile(Store *s) {
    return s->profile;
}

StoreStats store_stats(const Store *s) {
    StoreStats stats = s->stats;
    stats.bytes_written = s->usage.written_bytes;
    stats.files = s->usage.kept.files;
    stats.bytes = s->usage.kept.bytes;
    stats.oldest_wall_ns = s->usage.kept.oldest_wall_ns;
    stats.held_until_ns = s->usage.kept.held_until_ns;
    stats.is_displaced = s->usage.is_displaced;
    stats.table_bytes = profile_bytes(s->profile);
    stats.table_stacks = s->profile->nodes.count - STACK_ROOTS;

    double ns_per_byte =
        (double)(s->batch.start_ns - s->started_ns) / (double)MAX(stats.bytes_written, 1);
    double reach_ns = ns_per_byte * (double)s->usage.kept.budget_bytes;
    uint64_t max_age_ns = s->settings.limits.max_age_ns;
    stats.reach_ns =
        stats.bytes_written && reach_ns < (double)max_age_ns ? (uint64_t)reach_ns : max_age_ns;
    return stats;
}

void store_free(Store *s) {
    if (!s)
        return;
    sd_event_source_disable_unref(s->finished);
    sd_event_source_disable_unref(s->answer);
    if (s->writer && !writer_free(s->writer, STOP_TIMEOUT_NS))
        log_warning("The disk under %s has stalled: the last chunks are lost.", s->directory);
    else
        while (s->first)
            pending_free(take_first(s));
    chunk_encoder_done(&s->encoder);
    batch_done(&s->batch);
    profile_free(s->profile);
    free(s->directory);
    free(s->runtimes);
    free(s);
}

DEFINE_AUTO(Store, store_free)

static int start(Store *s, sd_event *loop, const char *directory) {
    s->directory = strdup(directory);
    int r = s->directory ? profile_new(&s->profile) : -ENOMEM;
    if (r >= 0)
        r = writer_new(directory, &s->settings, &s->writer, &s->usage);
    if (r >= 0)
        r = sd_event_add_io(loop, &s->finished, writer_fd(s->writer), EPOLLIN, on_finished, s);
    return r < 0 ? r : sd_event_add_defer(loop, &s->answer, on_answer, s);
}

int store_new(sd_event *loop, const char *directory, const Origin *origin,
              const StoreSettings *settings, uint64_t now_ns, Store **ret, Problem *problem) {
    AUTO(store_free_at) Store *s = calloc(1, sizeof *s);
    if (!s)
        return problem_set(problem, -ENOMEM, "Out of memory");
    s->origin = *origin;
    s->settings = *settings;
    s->started_ns = s->committed_ns = s->batch.start_ns = s->batch.end_ns = now_ns;
    s->rotation_due_ns = now_ns + settings->rotate_ns;
    s->horizon_ns = UINT64_MAX;
    s->batch.wall_offset_ns = clock_wall_offset_ns();
    s->tail = &s->first;

    int r = start(s, loop, directory);
    if (r == -EBUSY)
        return problem_set(problem, r,
                           "Another perfd is already using the state directory %s. Stop it, or "
                           "give this one its own --state-dir.",
                           directory);
    if (r < 0)
        return problem_set(problem, r,
                           "Cannot use the state directory %s: %s. Name another with --state-dir.",
                           directory, strerror(-r));
    *ret = TAKE(s);
    return 0;
}

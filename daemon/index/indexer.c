#include "daemon/index/indexer.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/jobs.h"
#include "common/base/text.h"
#include "common/protocol/worker.h"
#include "daemon/index/debug_file.h"
#include "daemon/index/spare_worker.h"
#include "runtime/driver.h"

/* One owner gets half of each. */
#define REQUESTS_MAX 2048
#define THREADS_MAX 8
#define ROOM 32768 /* see index_room: half of vm.max_map_count, and 256 MB */
/* One worker at a time keeps memory low, but a huge binary must not hold up the others. */
#define PATIENCE_NS (250 * NS_PER_MS)
#define DEBUG_FILES_MAX 3
#define IN_MEMORY_BYTES_MAX (32 * MIB)
/* An open file pins its mount, so few are held, and briefly. */
#define HELD_MAX 256
#define HELD_NS (2 * NS_PER_SEC)
#define TRIVIAL_BYTES_MAX (64 * KIB)       /* such a new binary costs less to index than to cache */
#define SPARE_CPU_MAX_NS (100 * NS_PER_MS) /* a worker that has used more is not kept */

struct Indexer {
    JobPool *pool;
    IndexCache *cache; /* or NULL */
    Quota *quota;      /* or NULL */
    WorkerLimits limits;
    char *debug_root;
    IndexerStats stats;
    TAILQ_HEAD(, IndexRequest) held; /* the oldest first */
    size_t held_count;
    SpareWorker *spare;
    sd_event_source *timer;
};

struct IndexRequest {
    Job job;
    Indexer *indexer; /* not for the job's thread, which may outlive it */
    IndexerDone *done;
    void *userdata;

    IndexCache *cache;
    SpareWorker *spare;
    Quota *quota;
    WorkerLimits limits;
    int fd, root_fd;
    char *path, *debug_root;

    TAILQ_ENTRY(IndexRequest) link;
    uint64_t held_until_ns; /* 0 once it has gone to the pool */
    FileStamp stamp;
    bool was_held, is_unwanted;

    Index *index;
    bool was_built;
    Problem problem;
};

static int build(IndexRequest *q, int debug_fd, Index **ret) {
    if (!quota_has_cpu(q->quota, q->job.owner))
        return problem_set(&q->problem, -EDQUOT,
                           "its owner's binaries have used up Limits.CPU for now");
    const int fds[] = {q->fd, debug_fd};
    WorkerMeter meter = {.progress_ns = &q->job.progress_ns};
    Worker worker = q->was_held ? spare_worker_take(q->spare, q->job.owner) : (Worker){0};
    uint64_t before_ns = worker_cpu_ns(&worker);
    AUTO_CLOSE int fd = worker_ask(&worker, WORKER_COMPILE, fds, debug_fd < 0 ? 1 : 2, &q->limits,
                                   &meter, &q->problem);
    quota_spend_cpu(q->quota, q->job.owner, meter.cpu_ns - MIN(meter.cpu_ns, before_ns));
    if (q->was_held && meter.cpu_ns < SPARE_CPU_MAX_NS)
        spare_worker_keep(q->spare, worker, q->job.owner);
    else
        worker_stop(&worker);
    if (fd < 0)
        return fd;
    int r = index_open(fd, ret);
    if (r == -EPROTO)
        return problem_set(&q->problem, r, WORKER_IS_OTHER_VERSION);
    if (r < 0)
        return problem_set(&q->problem, r, "cannot open its index: %s", strerror(-r));
    q->was_built = true;
    return 0;
}

static int load_or_build(IndexRequest *q, int debug_fd, Index **ret) {
    IndexKey key, key_after;
    struct stat st;
    bool is_trivial = q->was_held && debug_fd < 0 && fstat(q->fd, &st) == 0 &&
                      (size_t)st.st_size <= TRIVIAL_BYTES_MAX;
    bool has_key = q->cache && !is_trivial && index_cache_key(q->cache, q->fd, debug_fd, &key) >= 0;
    AUTO(index_unref_at) Index *cached = NULL;
    if (has_key && index_cache_load(q->cache, &key, &cached) >= 0) {
        if (runtime_index_is_current(index_info(cached), q->path)) {
            *ret = TAKE(cached);
            return 0;
        }
        index_cache_remove(q->cache, &key);
    }
    AUTO(index_unref_at) Index *in_memory = NULL;
    int r = build(q, debug_fd, &in_memory);
    if (r < 0)
        return r;
    /* The copy on disk is the better one to map: the kernel can drop its pages. */
    if (has_key && index_cache_key(q->cache, q->fd, debug_fd, &key_after) >= 0 &&
        text_equal(key.name, key_after.name) &&
        index_cache_store(q->cache, &key, in_memory, ret) >= 0)
        return 0;
    if (q->cache && (size_t)lseek(index_fd(in_memory), 0, SEEK_END) > IN_MEMORY_BYTES_MAX)
        return problem_set(&q->problem, -EFBIG,
                           "its index is too large for memory, and cannot be put in the cache");
    *ret = TAKE(in_memory);
    return 0;
}

/* The index of the binary alone tells where to look, and stays if no debug file is any good. */
static void add_debug_file(IndexRequest *q) {
    AUTO_CLOSE int debug_root = open(q->debug_root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    DebugSearch search = {.binary_fd = q->fd,
                          .path = q->path,
                          .roots = {q->root_fd, debug_root},
                          .info = index_info(q->index)};
    for (unsigned tries = 0; tries < DEBUG_FILES_MAX; tries++) {
        AUTO_CLOSE int fd = debug_file_next(&search);
        if (fd < 0)
            return;
        Index *better = NULL;
        int r = load_or_build(q, fd, &better);
        if (r >= 0) {
            index_unref(q->index);
            q->index = better;
            return;
        }
        log_debug("Not using a debug file for %s: %s", q->path, q->problem.text);
        if (r == -ETIMEDOUT)
            return;
    }
}

typedef enum FileChange {
    FILE_UNCHANGED,
    FILE_TOUCHED, /* renamed, say; or written, with its size kept and its time set back */
    FILE_WRITTEN,
} FileChange;

/* Only a deletion is known to change nothing else. A file is emptied before its times move. */
static FileChange find_change(const IndexRequest *q) {
    struct stat st;
    if (!q->stamp.changed_wall_ns || fstat(q->fd, &st) < 0)
        return FILE_UNCHANGED;
    if (timespec_ns(st.st_mtim) != q->stamp.modified_wall_ns ||
        (uint64_t)st.st_size != q->stamp.size || !st.st_size)
        return FILE_WRITTEN;
    return st.st_nlink && timespec_ns(st.st_ctim) != q->stamp.changed_wall_ns ? FILE_TOUCHED
                                                                              : FILE_UNCHANGED;
}

/* It was found to be no binary, but only in the middle of a copy. */
static bool was_read_while_empty(const IndexRequest *q) {
    char start[SELFMAG];
    return text_equal(q->problem.text, INDEX_PROBLEM_NOT_ELF) &&
           (pread(q->fd, start, SELFMAG, 0) != SELFMAG || memcmp(start, ELFMAG, SELFMAG) == 0);
}

static void request_run(Job *job) {
    IndexRequest *q = (IndexRequest *)job;
    if (!q->is_unwanted && !(q->was_held && find_change(q)) &&
        load_or_build(q, -1, &q->index) >= 0) {
        add_debug_file(q);
        index_spare_fd(q->index);
    }
    /* An old file that is no binary stays so: a JIT writes to its own all the time. */
    FileChange change = find_change(q);
    if (change && (q->index || (q->was_held && !*q->problem.text) || was_read_while_empty(q))) {
        index_unref(TAKE(q->index));
        problem_format(&q->problem, "it was rewritten before it was read");
        q->is_unwanted |= change == FILE_TOUCHED; /* so the next sample has it opened afresh */
    }
    close_at(&q->fd);
    close_at(&q->root_fd);
}

static void arm_timer(Indexer *x) {
    if (sd_event_source_get_enabled(x->timer, NULL) > 0)
        return;
    sd_event_source_set_time(x->timer, (clock_now_ns() + HELD_NS) / NS_PER_US);
    sd_event_source_set_enabled(x->timer, SD_EVENT_ONESHOT);
}

static void request_done(Job *job, int result) {
    IndexRequest *q = (IndexRequest *)job;
    IndexerStats *stats = &q->indexer->stats;
    stats->pending--;
    if (result == -ECANCELED)
        return;
    if (q->was_held)
        arm_timer(q->indexer);
    if (q->is_unwanted) {
        q->done(q->userdata, NULL, NULL);
        return;
    }
    if (result < 0 || !q->index) {
        stats->failed++;
        q->done(q->userdata, NULL, result < 0 ? "reading it takes too long" : q->problem.text);
        return;
    }
    if (q->was_built)
        stats->built++;
    else
        stats->cached++;
    q->done(q->userdata, TAKE(q->index), NULL);
}

static void request_release(Job *job) {
    IndexRequest *q = (IndexRequest *)job;
    close_at(&q->fd);
    close_at(&q->root_fd);
    spare_worker_unref(q->spare);
    index_unref(q->index);
    index_cache_unref(q->cache);
    quota_unref(q->quota);
    free(q->path);
    free(q->debug_root);
    free(q);
}

/* Also one that is not wanted goes to the pool, since closing a file can block. */
static bool let_go(Indexer *x, IndexRequest *q, bool is_unwanted) {
    q->is_unwanted = is_unwanted;
    if (job_pool_submit(x->pool, &q->job) < 0)
        return false;
    q->held_until_ns = 0;
    TAILQ_REMOVE(&x->held, q, link);
    x->held_count--;
    x->stats.pending++;
    return true;
}

static int on_timer(sd_event_source *source, uint64_t usec, void *userdata) {
    (void)source, (void)usec;
    Indexer *x = userdata;
    for (IndexRequest *q = TAILQ_FIRST(&x->held), *next; q && q->held_until_ns <= clock_now_ns();
         q = next) {
        next = TAILQ_NEXT(q, link);
        let_go(x, q, true);
    }
    if (spare_worker_expire(x->spare, x->pool, HELD_NS) || x->held_count)
        arm_timer(x);
    return 0;
}

static void hold(Indexer *x, IndexRequest *q) {
    q->was_held = true;
    q->held_until_ns = clock_now_ns() + HELD_NS;
    TAILQ_INSERT_TAIL(&x->held, q, link);
    x->held_count++;
    arm_timer(x);
}

int indexer_submit(Indexer *x, int fd, int root_fd, const char *path, uint64_t owner,
                   const FileStamp *stamp, bool may_hold, IndexerDone *done, void *userdata,
                   IndexRequest **ret) {
    IndexRequest *q = malloc(sizeof *q);
    if (!q) {
        close_at(&fd);
        close_at(&root_fd);
        return -ENOMEM;
    }
    *q = (IndexRequest){
        .job = {.run = request_run,
                .done = request_done,
                .release = request_release,
                .owner = owner},
        .indexer = x,
        .done = done,
        .userdata = userdata,
        .cache = index_cache_ref(x->cache),
        .spare = spare_worker_ref(x->spare),
        .quota = quota_ref(x->quota),
        .limits = x->limits,
        .fd = fd,
        .root_fd = root_fd,
        .path = strdup(path),
        .debug_root = strdup(x->debug_root),
        .stamp = *stamp,
    };
    if (q->path && q->debug_root && may_hold && x->held_count < HELD_MAX) {
        hold(x, *ret = q);
        return 0;
    }
    int r = q->path && q->debug_root ? job_pool_submit(x->pool, &q->job) : -ENOMEM;
    if (r < 0) {
        request_release(&q->job);
        return r;
    }
    x->stats.pending++;
    *ret = q;
    return 0;
}

typedef struct Look {
    Job job;
    DebugFilesFound *found;
    void *userdata;
    IndexInfo info;
    char path[PATH_MAX], roots[2][PATH_MAX];
    uint64_t changed_wall_ns;
} Look;

static void look_run(Job *job) {
    Look *l = (Look *)job;
    AUTO_CLOSE int own = open(l->roots[0], O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int hosts = open(l->roots[1], O_PATH | O_DIRECTORY | O_CLOEXEC);
    l->changed_wall_ns = debug_files_changed_wall_ns(
        &(DebugSearch){.path = l->path, .roots = {own, hosts}, .info = &l->info});
}

static void look_done(Job *job, int result) {
    const Look *l = (Look *)job;
    l->found(l->userdata, result < 0 ? 0 : l->changed_wall_ns);
}

static void look_release(Job *job) {
    free(job);
}

int indexer_look_for_debug_files(Indexer *x, const Index *index, const char *path, uint32_t pid,
                                 uint64_t owner, DebugFilesFound *found, void *userdata) {
    Look *l = malloc(sizeof *l);
    if (!l)
        return -ENOMEM;
    *l = (Look){{.run = look_run, .done = look_done, .release = look_release, .owner = owner},
                found,
                userdata,
                *index_info(index)};
    snprintf(l->path, sizeof l->path, "%s", path);
    snprintf(l->roots[0], sizeof l->roots[0], "/proc/%u/root", pid);
    snprintf(l->roots[1], sizeof l->roots[1], "%s", x->debug_root);
    int r = job_pool_submit(x->pool, &l->job);
    if (r < 0)
        free(l);
    return r;
}

void indexer_hurry(Indexer *x, IndexRequest *request) {
    if (!request->held_until_ns || let_go(x, request, false))
        job_pool_hurry(x->pool, &request->job);
}

Quota *indexer_quota(const Indexer *x) {
    return x->quota;
}

IndexerStats indexer_stats(const Indexer *x) {
    IndexerStats stats = x->stats;
    stats.cache_bytes = index_cache_bytes(x->cache);
    return stats;
}

int indexer_new(sd_event *loop, const IndexerSettings *settings, Indexer **ret) {
    Indexer *x = calloc(1, sizeof *x);
    if (!x)
        return -ENOMEM;
    TAILQ_INIT(&x->held);
    x->limits = (WorkerLimits){settings->worker_memory_bytes, settings->worker_time_ns};
    x->debug_root = strdup(settings->debug_root ?: "/");
    /* A worker that makes progress renews the deadline, and one that hangs is stopped before it. */
    JobPoolSettings pool = {.name = "perfd-index",
                            .threads_max = THREADS_MAX,
                            .patience_ns = PATIENCE_NS,
                            .deadline_ns = worker_hang_ns(&x->limits) + 5 * NS_PER_SEC,
                            .queue_max = REQUESTS_MAX};
    x->spare = spare_worker_new();
    int r = x->debug_root && x->spare ? job_pool_new(loop, &pool, &x->pool) : -ENOMEM;
    if (r >= 0)
        r = sd_event_add_time(loop, &x->timer, CLOCK_MONOTONIC, 0, 0, on_timer, x);
    if (r >= 0 && settings->has_quota)
        r = quota_new(2 * settings->worker_time_ns, ROOM, &x->quota);
    if (r < 0) {
        indexer_free(x);
        return r;
    }
    x->cache = index_cache_ref(settings->cache);
    *ret = x;
    return 0;
}

void indexer_free(Indexer *x) {
    if (!x)
        return;
    for (IndexRequest *q = TAILQ_FIRST(&x->held), *next; q; q = next) {
        next = TAILQ_NEXT(q, link);
        request_release(&q->job);
    }
    sd_event_source_disable_unref(x->timer);
    job_pool_free(x->pool);
    spare_worker_unref(x->spare);
    index_cache_unref(x->cache);
    quota_unref(x->quota);
    free(x->debug_root);
    free(x);
}

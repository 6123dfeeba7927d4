#include "daemon/track/binaries.h"

#include <sys/mman.h>

#include <stdatomic.h>

#include "common/base/clock.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/perf/info.h"

#define RECHECK_AFTER_NS (2 * NS_PER_SEC) /* sooner, only a sample is worth a look at the file */
/* Each answer drains the rings, so without a pause a process that keeps mapping a file would keep
 * perfd looking at it. */
#define RECHECK_SAMPLED_AFTER_NS (10 * NS_PER_MS)
#define FILE_TIME_LAG_NS NS_PER_SEC /* a change may be this much later than its file says */
#define UNUSED_FILES_MAX 4096       /* each keeps an index mapped */

typedef struct OpenJob {
    Job job;
    atomic_uint references; /* the pool's, and while it hangs that of `hung_by_device` */
    Binaries *binaries;
    Binary *binary;
    Host *host;
    MappedFile mapped;
    FileStamp known;
    bool has_known;
    int result;
    uint64_t looked_ns;
    OpenedFile opened;
    char path[];
} OpenJob;

BinaryFile *binary_file_ref(BinaryFile *f) {
    if (f)
        f->references++;
    return f;
}

void binary_file_unref(BinaryFile *f) {
    if (!f || --f->references > 0)
        return;
    if (f->module)
        f->free_module(f->module);
    free(f->path);
    free(f);
}

static void binary_unref(Binary *b) {
    if (!b || --b->references > 0)
        return;
    for (size_t i = 0; i < BINARY_VERSIONS_MAX; i++)
        binary_file_unref(b->versions[i].file);
    free(b->path);
    free(b);
}

Mapping mapping_copy(const Mapping *m) {
    if (m->binary)
        m->binary->references++;
    binary_file_ref(m->file);
    return *m;
}

void mapping_done(Mapping *m) {
    binary_unref(TAKE(m->binary));
    binary_file_unref(TAKE(m->file));
}

static uint64_t identity_key(const PerfMmap *m) {
    if (m->inode)
        return hash_pair(hash_pair((uint64_t)m->major << 32 | m->minor, m->inode),
                         m->inode_generation);
    /* 32-bit processes have a vDSO of their own. */
    bool is_narrow = m->path[0] == '[' && m->start <= UINT32_MAX;
    return hash_pair(hash_bytes(m->path, strlen(m->path)) + is_narrow,
                     hash_bytes(m->build_id, m->build_id_size));
}

static Binary *binary_new(Binaries *b, const PerfMmap *mmap, uint64_t key) {
    static const char deleted[] = " (deleted)";
    size_t length =
        strlen(mmap->path) - (text_ends_with(mmap->path, deleted) ? strlen(deleted) : 0);
    Binary *binary = malloc(sizeof *binary);
    if (!binary)
        return NULL;
    *binary = (Binary){
        .references = 1,
        .id = ++b->last_id,
        .identity = *mmap,
        .path = strndup(mmap->path, length),
    };
    binary->identity.path = binary->path;
    if (!binary->path || map_put(&b->by_identity, key, binary) < 0) {
        binary_unref(binary);
        return NULL;
    }
    return binary;
}

/* No loader shares a binary's text. A JIT shares its code with a second mapping, to write it. */
static bool holds_generated_code(const PerfMmap *mmap) {
    return (mmap->flags & MAP_SHARED) && !(mmap->prot & PROT_JIT_SYMBOLS);
}

int binaries_describe(Binaries *b, const PerfMmap *mmap, uint64_t time_ns, Mapping *ret) {
    Mapping m = {
        .start = mmap->start,
        .end = mmap->start + MIN(mmap->size, UINT64_MAX - mmap->start),
        .offset = mmap->offset,
        .mapped_ns = time_ns,
        .is_shared = mmap->flags & MAP_SHARED,
    };
    bool is_live = b->lookups->host->is_live;
    /* Tools that write or edit recordings make inode numbers up. */
    uint64_t key = identity_key(mmap) + (is_live ? 0 : hash_bytes(mmap->path, strlen(mmap->path)));
    Binary *known = map_get(&b->by_identity, key);
    if (!(holds_generated_code(mmap) && is_live) &&
        (known || !path_is_anonymous_memory(mmap->path))) {
        if (!(m.binary = known) && !(m.binary = binary_new(b, mmap, key)))
            return -ENOMEM;
        m.binary->used_ns = time_ns;
        m.binary->is_generated = holds_generated_code(mmap);
        if (text_equal(mmap->path, "[vdso]"))
            m.offset = 0; /* old kernels report its address */
    }
    *ret = mapping_copy(&m);
    return 0;
}

/* Several identities can lead to one file: /proc knows no inode generations, for one. */
static BinaryFile *find_file(Binaries *b, const Binary *binary, OpenedFile *opened) {
    uint64_t key = hash_pair(hash_bytes(&opened->stamp, sizeof opened->stamp),
                             hash_bytes(opened->build_id, strlen(opened->build_id)));
    BinaryFile *file = map_get(&b->by_stamp, key);
    if (file && !file->wants_reopening)
        return file;
    unsigned retries = file ? file->retries + (file->retry_ns > 0) : 0;
    binary_file_unref(map_remove(&b->by_stamp, key));
    file = malloc(sizeof *file);
    if (!file)
        return NULL;
    *file = (BinaryFile){
        .references = 1,
        .id = ++b->last_id,
        .stamp = opened->stamp,
        .uid = opened->uid,
        .retries = retries,
        .path = strdup(binary->path),
    };
    memcpy(file->build_id, opened->build_id, sizeof file->build_id);
    if (!file->path || map_put(&b->by_stamp, key, file) < 0) {
        binary_file_unref(file);
        return NULL;
    }
    file->fd = take_fd(&opened->fd);
    file->root_fd = take_fd(&opened->root_fd);
    b->file_opened(b->lookups->userdata, file);
    close_at(&file->fd);
    close_at(&file->root_fd);
    return file;
}

static int add_version(Binaries *b, Binary *binary, OpenedFile *opened, uint64_t looked_ns) {
    BinaryVersion *latest = &binary->versions[0];
    if (opened->fd >= 0) {
        BinaryFile *file = find_file(b, binary, opened);
        if (!file || file->wants_reopening)
            return file ? -EBUSY : -ENOMEM;
        binary_file_unref(binary->versions[BINARY_VERSIONS_MAX - 1].file);
        memmove(latest + 1, latest, (BINARY_VERSIONS_MAX - 1) * sizeof *latest);
        *latest = (BinaryVersion){
            .file = binary_file_ref(file), .from_ns = UINT64_MAX, .written_ns = opened->written_ns};
    }
    latest->from_ns = MIN(latest->from_ns, opened->unchanged_since_ns);
    latest->until_ns = b->lookups->host->is_live ? looked_ns : UINT64_MAX;
    return 0;
}

static void open_run(Job *job) {
    OpenJob *j = (OpenJob *)job;
    j->looked_ns = clock_now_ns();
    j->result =
        j->host->open_file(j->host, &j->mapped, j->has_known ? &j->known : NULL, &j->opened);
}

static void open_release(Job *job) {
    OpenJob *j = (OpenJob *)job;
    close_at(&j->opened.fd);
    close_at(&j->opened.root_fd);
    if (--j->references == 0)
        free(j);
}

static uint64_t device_of(const Binary *binary) {
    return (uint64_t)binary->identity.major << 32 | binary->identity.minor;
}

static bool drop_hung_job(void *value, void *userdata) {
    OpenJob *j = value;
    if (userdata && j->references > 1)
        return false;
    if (--j->references == 0)
        free(j);
    return true;
}

/* One file system that hangs must not take all of an owner's threads. It is avoided for that owner
 * alone, since a process can make the way to a healthy file hang. */
static bool is_hanging(Binaries *b, uint64_t owner, const Binary *binary) {
    map_drop_if(&b->hung_by_device, drop_hung_job, b);
    return map_get(&b->hung_by_device, hash_pair(owner, device_of(binary)));
}

static void open_done(Job *job, int result) {
    OpenJob *j = (OpenJob *)job;
    Binary *binary = j->binary;
    binary->opening = NULL;
    int r = result < 0 ? result : j->result;
    if (r >= 0)
        r = add_version(j->binaries, binary, &j->opened, j->looked_ns);
    if (r < 0) {
        binary->error = r;
        binary->failed_pids[binary->backoff.failures % BINARY_FAILURES_MAX] = j->mapped.pid;
        backoff_fail(&binary->backoff);
    } else {
        binary->backoff = (Backoff){0};
    }
    if (result == -ETIMEDOUT && !is_hanging(j->binaries, job->owner, binary) &&
        map_put(&j->binaries->hung_by_device, hash_pair(job->owner, device_of(binary)), j) >= 0)
        j->references++;
    binary_unref(binary);
    lookups_answered(j->binaries->lookups, result);
}

/* A file that one process could not give may still be reached through another. */
static bool may_open(const Binaries *b, const Mapping *m, uint32_t tid) {
    const Backoff *backoff = &m->binary->backoff;
    if (!b->lookups->host->open_file)
        return false;
    if (!backoff->failures || !b->lookups->host->is_live)
        return !backoff->failures;
    uint64_t now_ns = clock_now_ns();
    if (backoff_is_over(backoff, now_ns) || m->mapped_ns > backoff->failed_ns)
        return true;
    for (size_t i = 0; i < BINARY_FAILURES_MAX; i++)
        if (m->binary->failed_pids[i] == tid)
            return false;
    return backoff->failures <= 2 * BINARY_FAILURES_MAX ||
           now_ns - backoff->failed_ns >= NS_PER_SEC;
}

static void start_opening(Binaries *b, Mapping *m, uint32_t tid, uint32_t parent_pid) {
    Binary *binary = m->binary;
    if (binary->opening || !may_open(b, m, tid))
        return;
    uint64_t owner = lookups_owner(b->lookups, tid, parent_pid, device_of(binary));
    if (is_hanging(b, owner, binary))
        return;
    size_t path_size = strlen(binary->path) + 1;
    OpenJob *j = malloc(sizeof *j + path_size);
    if (!j)
        return;
    *j = (OpenJob){
        .job = {.run = open_run, .done = open_done, .release = open_release, .owner = owner},
        .references = 1,
        .binaries = b,
        .binary = binary,
        .host = b->lookups->host,
        .mapped = {.pid = tid,
                   .parent_pid = parent_pid,
                   .mmap = binary->identity,
                   .mapped_ns = m->mapped_ns},
        .has_known = binary->versions[0].file,
        .opened = {.fd = -1, .root_fd = -1},
    };
    j->mapped.mmap.path = memcpy(j->path, binary->path, path_size);
    j->mapped.mmap.start = m->start;
    j->mapped.mmap.size = m->end - m->start;
    j->mapped.mmap.offset = m->offset;
    if (j->has_known)
        j->known = binary->versions[0].file->stamp;
    if (job_pool_submit(b->lookups->pool, &j->job) < 0) {
        free(j);
        return;
    }
    binary->references++;
    binary->opening = &j->job;
    m->was_followed = true;
}

void binaries_prefetch(Binaries *b, Mapping *m, uint32_t tid, uint32_t parent_pid,
                       bool is_sampled) {
    if (!m->binary || !b->lookups->host->is_live)
        return;
    const BinaryVersion *latest = &m->binary->versions[0];
    uint64_t pause_ns = is_sampled ? RECHECK_SAMPLED_AFTER_NS : RECHECK_AFTER_NS;
    if (!latest->file || m->mapped_ns > latest->until_ns + pause_ns)
        start_opening(b, m, tid, parent_pid);
}

bool mapping_recall_file(Mapping *m) {
    for (size_t i = 0; i < BINARY_VERSIONS_MAX && m->binary && !m->file; i++) {
        const BinaryVersion *v = &m->binary->versions[i];
        if (v->file && v->from_ns <= m->mapped_ns && m->mapped_ns <= v->until_ns)
            m->file = binary_file_ref(v->file);
    }
    return m->file;
}

void mapping_forget_file(Mapping *m) {
    BinaryVersion *versions = m->binary->versions;
    m->file->wants_reopening = true;
    size_t kept = 0;
    for (size_t i = 0; i < BINARY_VERSIONS_MAX; i++) {
        BinaryVersion version = versions[i];
        versions[i] = (BinaryVersion){0};
        if (version.file == m->file)
            binary_file_unref(version.file);
        else
            versions[kept++] = version;
    }
    binary_file_unref(TAKE(m->file));
}

/* A file's times do not tell a rename, link or chmod from a write whose time was set back. But a
 * mapping that is still in use after the change shows what the file has now. */
static bool has_outlived_change(const Mapping *m, const BinaryVersion *v, uint64_t used_ns) {
    return v->file && v->written_ns <= m->mapped_ns && m->mapped_ns < v->from_ns &&
           used_ns >= v->from_ns + FILE_TIME_LAG_NS;
}

int binaries_resolve(Binaries *b, Mapping *m, uint32_t tid, uint32_t parent_pid, uint64_t used_ns) {
    Binary *binary = m->binary;
    const BinaryVersion *latest = &binary->versions[0];
    if (!mapping_recall_file(m) && has_outlived_change(m, latest, used_ns))
        m->file = binary_file_ref(latest->file);
    if (m->file)
        return 1;
    /* The file has changed since. Only the mapping itself can show that it was just deleted. */
    if (m->was_followed && !binary->opening && latest->file && m->mapped_ns <= latest->until_ns) {
        binary->error = -ESTALE;
        return 0;
    }
    if (binary->opening)
        job_pool_hurry(b->lookups->pool, binary->opening);
    start_opening(b, m, tid, parent_pid);
    return binary->opening ? -EAGAIN : 0;
}

typedef struct Sweep {
    uint64_t now_ns, unused_ns;
} Sweep;

static bool is_unused(unsigned references, uint64_t *used_ns, const Sweep *sweep) {
    if (references > 1 || !*used_ns)
        *used_ns = sweep->now_ns;
    return references == 1 && *used_ns + sweep->unused_ns <= sweep->now_ns;
}

static bool drop_binary(void *value, void *userdata) {
    Binary *binary = value;
    if (userdata && !is_unused(binary->references, &binary->used_ns, userdata))
        return false;
    binary_unref(binary);
    return true;
}

static bool drop_file(void *value, void *userdata) {
    BinaryFile *file = value;
    if (userdata && !is_unused(file->references, &file->used_ns, userdata))
        return false;
    binary_file_unref(file);
    return true;
}

void binaries_sweep(Binaries *b, uint64_t now_ns, uint64_t unused_ns) {
    Sweep sweep = {now_ns, b->by_identity.count > UNUSED_FILES_MAX ? 0 : unused_ns};
    map_drop_if(&b->by_identity, drop_binary, &sweep);
    map_drop_if(&b->by_stamp, drop_file, &(Sweep){now_ns, 0});
}

void binaries_done(Binaries *b) {
    map_drop_if(&b->by_identity, drop_binary, NULL);
    map_drop_if(&b->by_stamp, drop_file, NULL);
    map_drop_if(&b->hung_by_device, drop_hung_job, NULL);
    map_done(&b->hung_by_device);
    map_done(&b->by_identity);
    map_done(&b->by_stamp);
}

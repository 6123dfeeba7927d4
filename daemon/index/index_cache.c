#include "daemon/index/index_cache.h"

#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/uapi.h"
#include "common/index/index_format.h"

#define SECRET_NAME "key"
#define SUFFIX ".index"
#define BLOCK_BYTES 4096
#define COPY_BYTES (32 * KIB)
#define WRITE_PATIENCE_NS (2 * NS_PER_SEC)

struct IndexCache {
    atomic_uint references;
    char *path;
    int directory; /* keeps its number when the directory is made again */
    _Atomic uint64_t bytes, bytes_max;
    pthread_mutex_t writing;
    _Atomic uint64_t writing_since_ns;
    uint8_t secret[192];
};

typedef struct CacheEntry {
    IndexKey key;
    uint64_t bytes;
    uint64_t used_wall_ns;
} CacheEntry;

typedef struct Fingerprint {
    uint64_t file_system, device, inode, owner, size;
    struct timespec modified, changed;
    /* Images with fixed times can agree on all of the above; build IDs and headers are here. */
    uint8_t head[BLOCK_BYTES], tail[BLOCK_BYTES];
} Fingerprint;

DEFINE_AUTO(DIR, closedir)

static int compare_use(const void *left, const void *right) {
    const CacheEntry *a = left, *b = right;
    return (a->used_wall_ns > b->used_wall_ns) - (a->used_wall_ns < b->used_wall_ns);
}

/* An index that is open holds a shared lock, which lasts as long as its mapping. */
static bool remove_unless_mapped(const IndexCache *c, const char *name) {
    AUTO_CLOSE int fd = openat(c->directory, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return false;
    return unlinkat(c->directory, name, 0) == 0;
}

static int open_entry(int fd, Index **ret) {
    flock(fd, LOCK_SH | LOCK_NB);
    return index_open(fd, ret);
}

/* Counts the entries, and removes some until they take at most `target` bytes. */
static int trim(IndexCache *c, uint64_t target) {
    AUTO_CLOSE int fd = openat(c->directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO(closedir_at) DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return -errno;
    take_fd(&fd);
    AUTO_FREE CacheEntry *entries = NULL;
    size_t count = 0, capacity = 0;
    uint64_t total = 0;
    for (const struct dirent *found; (found = readdir(directory));) {
        struct stat st;
        size_t length = strlen(found->d_name);
        if (!text_ends_with(found->d_name, SUFFIX) || length >= sizeof(IndexKey) ||
            fstatat(c->directory, found->d_name, &st, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (ARRAY_RESERVE(entries, capacity, count + 1) < 0)
            return -ENOMEM;
        entries[count] = (CacheEntry){.bytes = roundup(st.st_size, BLOCK_BYTES),
                                      .used_wall_ns = timespec_ns(st.st_mtim)};
        memcpy(entries[count].key.name, found->d_name, length);
        total += entries[count++].bytes;
    }
    if (count)
        qsort(entries, count, sizeof *entries, compare_use);
    for (size_t i = 0; i < count && total > target; i++)
        if (remove_unless_mapped(c, entries[i].key.name))
            total -= entries[i].bytes;
    c->bytes = total;
    return 0;
}

/* If the secret cannot be kept, entries are good for this run alone. */
static void save_secret(const IndexCache *c) {
    AUTO_CLOSE int fd = openat(c->directory, SECRET_NAME,
                               O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd >= 0)
        file_write_all(fd, c->secret, sizeof c->secret);
}

/* Takes up what is at the path now, unless that is the directory in use. Returns 1 if it did. */
static int follow_path(IndexCache *c) {
    struct stat held, named;
    if (fstat(c->directory, &held) == 0 && stat(c->path, &named) == 0 &&
        held.st_dev == named.st_dev && held.st_ino == named.st_ino)
        return 0;
    directory_create(c->path, 0700);
    AUTO_CLOSE int fd = open(c->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || (c->directory >= 0 && dup3(fd, c->directory, O_CLOEXEC) < 0))
        return -errno;
    if (c->directory < 0)
        c->directory = take_fd(&fd);
    trim(c, UINT64_MAX);
    return 1;
}

int index_cache_open(const char *directory, IndexCache **ret) {
    AUTO(index_cache_unref_at) IndexCache *c = malloc(sizeof *c);
    if (!c)
        return -ENOMEM;
    *c = (IndexCache){.references = 1,
                      .path = strdup(directory),
                      .directory = -1,
                      .writing = PTHREAD_MUTEX_INITIALIZER};
    if (!c->path || getrandom(c->secret, sizeof c->secret, 0) != sizeof c->secret)
        return -errno;

    int r = follow_path(c);
    if (r < 0)
        log_warning_errno(r, "Keeping indexes in memory while %s is not usable", directory);
    AUTO(buffer_done) Buffer stored = {0};
    if (file_read(c->directory, SECRET_NAME, sizeof c->secret, &stored) >= 0 &&
        stored.size == sizeof c->secret)
        memcpy(c->secret, stored.data, sizeof c->secret);
    else
        save_secret(c);
    *ret = TAKE(c);
    return 0;
}

IndexCache *index_cache_ref(IndexCache *c) {
    if (c)
        c->references++;
    return c;
}

void index_cache_unref(IndexCache *c) {
    if (!c || --c->references > 0)
        return;
    close_at(&c->directory);
    free(c->path);
    free(c);
}

uint64_t index_cache_bytes(const IndexCache *c) {
    return c ? c->bytes : 0;
}

static int take_fingerprint(int fd, Fingerprint *f) {
    struct stat st;
    struct statfs fs;
    if (fstat(fd, &st) < 0 || fstatfs(fd, &fs) < 0)
        return -errno;
    /* A FUSE server says what it likes, and a file in memory is never seen again. */
    if (fs.f_type == FUSE_SUPER_MAGIC || (fs.f_type == TMPFS_MAGIC && st.st_nlink == 0))
        return -EMEDIUMTYPE;
    *f = (Fingerprint){.file_system = fs.f_type,
                       .device = st.st_dev,
                       .inode = st.st_ino,
                       .owner = st.st_uid,
                       .size = st.st_size,
                       .modified = st.st_mtim,
                       .changed = st.st_ctim};
    if (pread(fd, f->head, BLOCK_BYTES, 0) < 0 ||
        pread(fd, f->tail, BLOCK_BYTES, MAX(st.st_size - BLOCK_BYTES, 0)) < 0)
        return -errno;
    return 0;
}

int index_cache_key(const IndexCache *c, int fd, int debug_fd, IndexKey *ret) {
    struct {
        uint64_t version;
        Fingerprint binary, debug;
    } input = {.version = INDEX_VERSION};
    int r = take_fingerprint(fd, &input.binary);
    if (r >= 0 && debug_fd >= 0)
        r = take_fingerprint(debug_fd, &input.debug);
    if (r < 0)
        return r;
    XXH128_hash_t hash = XXH3_128bits_withSecret(&input, sizeof input, c->secret, sizeof c->secret);
    char hex[2 * sizeof hash + 1];
    text_hex(hex, &hash, sizeof hash);
    /* With the owner in the name, not even a collision reaches another user's binaries. */
    snprintf(ret->name, sizeof ret->name, "%08x%s" SUFFIX, (unsigned)input.binary.owner, hex);
    return 0;
}

/* Sums a file's first `size` bytes, and copies them to `copy_fd` unless that is -1. */
static int read_through(int fd, uint64_t size, int copy_fd, uint64_t *ret_sum) {
    uint8_t block[COPY_BYTES];
    uint64_t sum = 0;
    for (uint64_t done = 0; done < size; done += sizeof block) {
        size_t step = MIN(sizeof block, size - done);
        if (pread(fd, block, step, done) != (ssize_t)step)
            return -EIO;
        sum = XXH3_64bits_withSeed(block, step, sum);
        int r = copy_fd < 0 ? 0 : file_write_all(copy_fd, block, step);
        if (r < 0)
            return r;
    }
    *ret_sum = sum;
    return 0;
}

/* An entry ends with its checksum. So it needs no sync and no rename: one that a crash cut short
 * is found out here. */
static bool is_whole(int fd) {
    uint64_t stored, sum;
    off_t size = lseek(fd, 0, SEEK_END) - sizeof stored;
    return size > 0 && pread(fd, &stored, sizeof stored, size) == sizeof stored &&
           read_through(fd, size, -1, &sum) >= 0 && sum == stored;
}

/* One thread writes at a time, so a stalled disk holds only that one: the others do without. */
static bool start_writing(IndexCache *c) {
    uint64_t due_ns = c->writing_since_ns + WRITE_PATIENCE_NS;
    struct timespec due = {(time_t)(due_ns / NS_PER_SEC), (long)(due_ns % NS_PER_SEC)};
    if (pthread_mutex_clocklock(&c->writing, CLOCK_MONOTONIC, &due) != 0)
        return false;
    c->writing_since_ns = clock_now_ns();
    return true;
}

uint64_t index_cache_limit(IndexCache *c, uint64_t bytes_max) {
    c->bytes_max = bytes_max;
    if (!start_writing(c))
        return 0;
    if (follow_path(c) > 0)
        save_secret(c);
    uint64_t before = c->bytes;
    if (before > bytes_max)
        trim(c, bytes_max);
    uint64_t freed = before - MIN(before, c->bytes);
    pthread_mutex_unlock(&c->writing);
    return freed;
}

int index_cache_load(IndexCache *c, const IndexKey *key, Index **ret) {
    AUTO_CLOSE int fd = openat(c->directory, key->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int r = is_whole(fd) ? open_entry(fd, ret) : -EBADMSG;
    if (!start_writing(c))
        return r;
    if (r == -EBADMSG)
        unlinkat(c->directory, key->name, 0);
    else
        futimens(fd, NULL);
    pthread_mutex_unlock(&c->writing);
    return r;
}

static int make_room(IndexCache *c, uint64_t bytes) {
    uint64_t bytes_max = c->bytes_max;
    if (follow_path(c) > 0)
        save_secret(c);
    /* A little more than is needed, so that a full cache is not listed for every new entry. */
    if (bytes <= bytes_max && c->bytes + bytes > bytes_max)
        trim(c, (bytes_max - bytes) / 8 * 7);
    return c->bytes + bytes <= bytes_max ? 0 : -EFBIG;
}

static int write_entry(IndexCache *c, const IndexKey *key, Index *index, Index **ret) {
    uint64_t sum = 0, size = lseek(index_fd(index), 0, SEEK_END);
    uint64_t bytes = roundup(size + sizeof sum, BLOCK_BYTES);
    int r = make_room(c, bytes);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd =
        openat(c->directory, key->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    r = read_through(index_fd(index), size, fd, &sum) ?: file_write_all(fd, &sum, sizeof sum);
    if (r < 0) {
        unlinkat(c->directory, key->name, 0);
        return r;
    }
    c->bytes += bytes;
    /* Workers get an index's descriptor, so it must not be one that can write. */
    AUTO_CLOSE int readable = file_reopen_regular(fd);
    return readable < 0 ? readable : open_entry(readable, ret);
}

void index_cache_remove(IndexCache *c, const IndexKey *key) {
    if (!start_writing(c))
        return;
    unlinkat(c->directory, key->name, 0);
    trim(c, UINT64_MAX);
    pthread_mutex_unlock(&c->writing);
}

int index_cache_store(IndexCache *c, const IndexKey *key, Index *index, Index **ret) {
    if (!start_writing(c))
        return -EBUSY;
    int r = write_entry(c, key, index, ret);
    pthread_mutex_unlock(&c->writing);
    return r;
}

#include "daemon/store/archive.h"

#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"

/* Until it has its first chunk, so that a crash leaves no snapshot that cannot be opened. */
#define UNNAMED ".new"

static int open_directory(Archive *a, const SpaceLimits *limits) {
    int r = directory_create(a->path, 0700);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = open(a->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? -EBUSY : -errno;
    archive_rotate(a);
    close_at(&a->directory_fd);
    a->directory_fd = take_fd(&fd);
    keeper_enter(&a->keeper, a->path, a->directory_fd, limits);
    return 0;
}

int archive_open(Archive *a, const char *path, const StoreSettings *settings) {
    *a = (Archive){
        .path = strdup(path), .directory_fd = -1, .fd = -1, .keeper.group = settings->group};
    int r = a->path ? open_directory(a, &settings->limits) : -ENOMEM;
    if (r < 0)
        return r;
    /* A disk that is read-only now may recover; a lack of permission will not. */
    if (faccessat(a->directory_fd, ".", W_OK, AT_EACCESS) < 0 && errno == EACCES)
        return -EACCES;
    char indexes[PATH_MAX];
    snprintf(indexes, sizeof indexes, "%s/" STATE_INDEXES, path);
    return index_cache_open(indexes, &a->keeper.indexes);
}

void archive_done(Archive *a) {
    archive_rotate(a);
    packer_done(&a->packer);
    keeper_done(&a->keeper);
    close_at(&a->directory_fd);
    free(TAKE(a->path));
}

static bool is_deleted(int fd) {
    struct stat st;
    return fstat(fd, &st) == 0 && st.st_nlink == 0;
}

/* Only the first call for a directory has an effect. Where it fails, perfctl says less. */
static void note_beginning(const Archive *a, uint64_t wall_ns) {
    char text[24];
    int length = snprintf(text, sizeof text, "%" PRIu64, a->keeper.usage.oldest_wall_ns ?: wall_ns);
    fsetxattr(a->directory_fd, STATE_BEGAN_ATTRIBUTE, text, length, XATTR_CREATE);
}

/* Names sort by time, and differ between hosts. */
static int create_snapshot(Archive *a, const ChunkHeader *first) {
    uint64_t wall_ns = first->start_ns + first->wall_offset_ns;
    struct tm utc = {0};
    char date[32], id[9];
    gmtime_r(&(time_t){wall_ns / NS_PER_SEC}, &utc);
    strftime(date, sizeof date, "%Y%m%dT%H%M%S", &utc);
    text_hex(id, a->packer.id, sizeof id / 2);
    snprintf(a->name, sizeof a->name, "%s.%03" PRIu64 "Z-%s" SNAPSHOT_SUFFIX, date,
             wall_ns % NS_PER_SEC / NS_PER_MS, id);

    unlinkat(a->directory_fd, UNNAMED, 0);
    a->fd =
        openat(a->directory_fd, UNNAMED, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600);
    if (a->fd < 0)
        return -errno;
    /* Tells readers that the file lacks its summary because it is open, not because it was cut. */
    flock(a->fd, LOCK_EX | LOCK_NB);
    keeper_share(&a->keeper, a->fd);
    note_beginning(a, wall_ns);
    return 0;
}

/* On failure the snapshot is cut back to its whole chunks. */
static int write_bytes(Archive *a, const Buffer *bytes, bool sync) {
    int r = is_deleted(a->fd) ? -ENOENT : file_write_all(a->fd, bytes->data, bytes->size);
    if (r >= 0 && sync && fdatasync(a->fd) < 0)
        r = -errno;
    if (r >= 0 && !a->open_bytes &&
        renameat(a->directory_fd, UNNAMED, a->directory_fd, a->name) < 0)
        r = -errno;
    if (r >= 0 && sync && !a->is_synced && fsync(a->directory_fd) < 0)
        r = -errno;
    if (r < 0) {
        if (ftruncate(a->fd, a->open_bytes) < 0)
            log_debug("Cannot cut %s back: %m", a->name);
        return r;
    }
    a->is_synced |= sync;
    a->open_bytes += bytes->size;
    a->written_bytes += bytes->size;
    keeper_note_written(&a->keeper, bytes->size);
    return 0;
}

void archive_rotate(Archive *a) {
    if (a->fd < 0)
        return;
    AUTO(buffer_done) Buffer bytes = {0};
    if (!a->open_bytes) {
        unlinkat(a->directory_fd, UNNAMED, 0);
        unlinkat(a->directory_fd, a->name, 0);
    } else if (packer_end(&a->packer, &bytes) >= 0) {
        write_bytes(a, &bytes, true);
    }
    close_at(&a->fd);
    a->is_synced = false;
    a->open_bytes = 0;
    a->keeper.is_listed = false;
}

static void make_room(Archive *a, uint64_t coming_bytes, bool write_failed) {
    keeper_make_room(&a->keeper, (OpenSnapshot){a->fd < 0 ? NULL : a->name, a->open_bytes,
                                                coming_bytes, write_failed});
}

/* Whether the directory is still at its path, or has been made there again. */
static bool follow_path(Archive *a) {
    struct stat held, named;
    if (fstat(a->directory_fd, &held) == 0 && stat(a->path, &named) == 0 &&
        held.st_dev == named.st_dev && held.st_ino == named.st_ino)
        return true;
    if (open_directory(a, &a->keeper.wanted) < 0)
        return false;
    log_warning("The state directory %s was moved or deleted, and has been made again", a->path);
    return true;
}

void archive_tidy(Archive *a) {
    a->is_displaced = !follow_path(a);
    make_room(a, 0, false);
}

static int try_write(Archive *a, const ChunkHeader *first, const Buffer *bytes, bool sync,
                     bool has_failed) {
    make_room(a, bytes->size + SUMMARY_SIZE, has_failed);
    int r = a->fd < 0 ? create_snapshot(a, first) : 0;
    return r < 0 ? r : write_bytes(a, bytes, sync);
}

static int append(Archive *a, const Origin *origin, const EncodedChunk *chunks, bool sync) {
    AUTO(buffer_done) Buffer bytes = {0};
    if (a->fd < 0)
        follow_path(a);
    int r = a->fd < 0 ? packer_begin(&a->packer, origin, &bytes) : 0;
    if (r >= 0)
        r = packer_add(&a->packer, chunks, &bytes);
    if (r >= 0)
        r = try_write(a, &chunks->header, &bytes, sync, false);
    return r == -ENOSPC || r == -EDQUOT ? try_write(a, &chunks->header, &bytes, sync, true) : r;
}

int archive_append(Archive *a, const Origin *origin, const EncodedChunk *chunks, bool sync) {
    SnapshotSummary before = a->packer.summary;
    int r =
        a->fd < 0 && !chunks->header.starts_segment ? -ENOLINK : append(a, origin, chunks, sync);
    if (r < 0) {
        a->packer.summary = before;
        archive_rotate(a);
    }
    return r;
}

ArchiveUsage archive_usage(const Archive *a) {
    ArchiveUsage usage = {a->keeper.usage, a->open_bytes, a->written_bytes, a->is_displaced};
    usage.kept.files += a->fd >= 0;
    usage.kept.bytes += a->open_bytes;
    if (!usage.kept.oldest_wall_ns && a->fd >= 0)
        usage.kept.oldest_wall_ns = a->packer.summary.first_wall_ns;
    return usage;
}

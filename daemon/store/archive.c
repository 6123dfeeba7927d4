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

/* Failure is no reason to stop: perfd may not be root, and then the files stay its own. */
static void share(int fd, uint32_t group, mode_t owner_mode, mode_t group_mode) {
    bool is_shared = group != UINT32_MAX && fchown(fd, -1, group) == 0;
    fchmod(fd, owner_mode | (is_shared ? group_mode : 0));
}

/* A directory such as /tmp is everybody's, and stays so. */
static void share_directory(const Archive *a) {
    struct stat st;
    if (fstat(a->directory_fd, &st) == 0 && !(st.st_mode & S_ISVTX))
        share(a->directory_fd, a->settings.group, 0700, 0050);
}

static int open_directory(Archive *a) {
    int r = directory_create(a->path, 0700);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = open(a->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? -EBUSY : -errno;
    close_at(&a->directory_fd);
    a->directory_fd = take_fd(&fd);
    a->oldest_modified_wall_ns = 0;
    share_directory(a);
    return 0;
}

int archive_open(Archive *a, const char *path, const StoreSettings *settings) {
    *a = (Archive){.path = strdup(path), .directory_fd = -1, .fd = -1, .settings = *settings};
    int r = a->path ? open_directory(a) : -ENOMEM;
    /* A disk that is read-only now may recover; a lack of permission will not. */
    if (r >= 0 && faccessat(a->directory_fd, ".", W_OK, AT_EACCESS) < 0 && errno == EACCES)
        return -EACCES;
    return r;
}

void archive_done(Archive *a) {
    archive_rotate(a);
    packer_done(&a->packer);
    close_at(&a->directory_fd);
    free(TAKE(a->path));
}

void archive_configure(Archive *a, const StoreSettings *settings) {
    bool has_new_group = settings->group != a->settings.group;
    a->settings = *settings;
    if (!has_new_group)
        return;
    share_directory(a);
    if (a->fd >= 0)
        share(a->fd, settings->group, 0600, 0040);
}

static bool is_deleted(int fd) {
    struct stat st;
    return fstat(fd, &st) == 0 && st.st_nlink == 0;
}

/* Only the first call for a directory has an effect. Where it fails, perfctl says less. */
static void note_beginning(const Archive *a) {
    char text[24];
    int length = snprintf(text, sizeof text, "%" PRIu64, a->usage.oldest_wall_ns);
    fsetxattr(a->directory_fd, STATE_BEGAN_ATTRIBUTE, text, length, XATTR_CREATE);
}

/* Names sort by time, and differ between hosts. */
static int create_snapshot(Archive *a, const ChunkHeader *first) {
    int r = is_deleted(a->directory_fd) ? open_directory(a) : 0;
    if (r < 0)
        return r;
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
    share(a->fd, a->settings.group, 0600, 0040);
    a->usage.files++;
    if (!a->usage.oldest_wall_ns)
        a->usage.oldest_wall_ns = wall_ns;
    note_beginning(a);
    return 0;
}

/* On failure the snapshot is cut back to its whole chunks. */
static int write_bytes(Archive *a, const Buffer *bytes, bool sync) {
    int r = is_deleted(a->fd) ? -ENOENT : file_write_all(a->fd, bytes->data, bytes->size);
    if (r >= 0 && sync && fdatasync(a->fd) < 0)
        r = -errno;
    if (r >= 0 && !a->usage.open_bytes &&
        renameat(a->directory_fd, UNNAMED, a->directory_fd, a->name) < 0)
        r = -errno;
    if (r >= 0 && sync && !a->is_synced && fsync(a->directory_fd) < 0)
        r = -errno;
    if (r < 0) {
        if (ftruncate(a->fd, a->usage.open_bytes) < 0)
            log_debug("Cannot cut %s back: %m", a->name);
        return r;
    }
    a->is_synced |= sync;
    a->usage.open_bytes += bytes->size;
    a->usage.bytes += bytes->size;
    a->usage.written_bytes += bytes->size;
    return 0;
}

void archive_rotate(Archive *a) {
    if (a->fd < 0)
        return;
    AUTO(buffer_done) Buffer bytes = {0};
    if (!a->usage.open_bytes) {
        unlinkat(a->directory_fd, UNNAMED, 0);
        unlinkat(a->directory_fd, a->name, 0);
    } else if (packer_end(&a->packer, &bytes) >= 0) {
        write_bytes(a, &bytes, true);
    }
    close_at(&a->fd);
    a->is_synced = false;
    a->usage.open_bytes = a->oldest_modified_wall_ns = 0;
}

static int append(Archive *a, const Origin *origin, const EncodedChunk *chunks, bool sync) {
    AUTO(buffer_done) Buffer bytes = {0};
    int r = a->fd < 0 ? packer_begin(&a->packer, origin, &bytes) : 0;
    if (r >= 0)
        r = packer_add(&a->packer, chunks, &bytes);
    if (r >= 0)
        r = archive_expire(a, bytes.size + SUMMARY_SIZE);
    if (r >= 0 && a->fd < 0)
        r = create_snapshot(a, &chunks->header);
    return r < 0 ? r : write_bytes(a, &bytes, sync);
}

int archive_append(Archive *a, const Origin *origin, const EncodedChunk *chunks, bool sync) {
    if (a->fd < 0 && !chunks->header.starts_segment)
        return -ENOLINK;
    SnapshotSummary before = a->packer.summary;
    int r = append(a, origin, chunks, sync);
    if (r < 0) {
        a->packer.summary = before;
        archive_rotate(a);
    }
    return r;
}

/* The part of the archive that lists and deletes. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "daemon/store/archive.h"

#define AUTOMATIC_FLOOR_MAX (4 * GIB)

typedef struct Listed {
    uint64_t modified_wall_ns;
    uint64_t bytes;
    size_t name; /* in Listing.names */
} Listed;

/* The closed snapshots, oldest first. */
typedef struct Listing {
    Listed *files;
    size_t count, capacity;
    Buffer names;
    uint64_t bytes;
} Listing;

DEFINE_AUTO(DIR, closedir)

static void listing_done(Listing *l) {
    free(l->files);
    buffer_done(&l->names);
}

static const char *name_of(const Listing *l, const Listed *file) {
    return (const char *)l->names.data + file->name;
}

static int compare_age(const void *left, const void *right, void *listing) {
    const Listed *a = left, *b = right;
    if (a->modified_wall_ns != b->modified_wall_ns)
        return a->modified_wall_ns < b->modified_wall_ns ? -1 : 1;
    return strcmp(name_of(listing, a), name_of(listing, b));
}

static int list_closed(const Archive *a, Listing *l) {
    AUTO_CLOSE int fd = openat(a->directory_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO(closedir_at) DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return -errno;
    take_fd(&fd);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        const char *name = entry->d_name;
        struct stat st;
        if (!text_ends_with(name, SNAPSHOT_SUFFIX) || (a->fd >= 0 && text_equal(name, a->name)) ||
            fstatat(a->directory_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(st.st_mode))
            continue;
        if (ARRAY_RESERVE(l->files, l->capacity, l->count + 1) < 0)
            return -ENOMEM;
        uint64_t modified_ns = MAX(timespec_ns(st.st_mtim), 1);
        l->files[l->count++] = (Listed){modified_ns, st.st_size, l->names.size};
        l->bytes += st.st_size;
        buffer_append(&l->names, name, strlen(name) + 1);
    }
    if (l->names.failed)
        return -ENOMEM;
    if (l->count)
        qsort_r(l->files, l->count, sizeof *l->files, compare_age, l);
    return 0;
}

/* How much more may be written before the floor of free disk; negative below it. */
static int64_t measure_room(const Archive *a) {
    struct statvfs fs;
    if (fstatvfs(a->directory_fd, &fs) < 0 || !fs.f_blocks)
        return INT64_MAX / 2;
    uint64_t floor = a->settings.keep_free_bytes;
    if (floor == UINT64_MAX)
        floor = MIN(fs.f_blocks * fs.f_frsize / 20, AUTOMATIC_FLOOR_MAX);
    return (int64_t)MIN(fs.f_bavail * fs.f_frsize, INT64_MAX / 2) - (int64_t)floor;
}

static bool must_delete(const Archive *a, uint64_t modified_wall_ns, int64_t room,
                        uint64_t coming_bytes) {
    uint64_t now_ns = clock_wall_ns();
    return room < (int64_t)coming_bytes || a->usage.bytes + coming_bytes > a->settings.max_bytes ||
           (now_ns > modified_wall_ns && now_ns - modified_wall_ns > a->settings.max_age_ns);
}

static uint64_t read_start_wall_ns(const Archive *a, const char *name) {
    AUTO_CLOSE int fd = file_open_regular(a->directory_fd, name);
    AUTO(snapshot_reader_free_at) SnapshotReader *reader = NULL;
    ChunkInfo first = {0};
    if (fd >= 0 && snapshot_reader_new(fd, &reader, NULL) >= 0)
        snapshot_reader_next(reader, &first, NULL);
    return first.start_wall_ns;
}

static void sweep(Archive *a, int64_t *room, uint64_t coming_bytes) {
    AUTO(listing_done) Listing l = {0};
    if (list_closed(a, &l) < 0)
        return;
    a->usage.files = l.count + (a->fd >= 0);
    a->usage.bytes = l.bytes + a->usage.open_bytes;
    a->usage.oldest_wall_ns = 0;
    a->oldest_modified_wall_ns = UINT64_MAX;
    for (size_t i = 0; i < l.count; i++) {
        const Listed *file = &l.files[i];
        if (must_delete(a, file->modified_wall_ns, *room, coming_bytes) &&
            unlinkat(a->directory_fd, name_of(&l, file), 0) == 0) {
            a->usage.files--;
            a->usage.bytes -= file->bytes;
            /* Some file systems are slow to show freed space, and asking would cost more files. */
            *room += (int64_t)file->bytes;
            continue;
        }
        a->oldest_modified_wall_ns = MIN(a->oldest_modified_wall_ns, file->modified_wall_ns);
        if (!a->usage.oldest_wall_ns)
            a->usage.oldest_wall_ns = read_start_wall_ns(a, name_of(&l, file));
    }
    if (!a->usage.oldest_wall_ns && a->fd >= 0)
        a->usage.oldest_wall_ns = a->packer.summary.first_wall_ns;
}

int archive_expire(Archive *a, uint64_t coming_bytes) {
    int64_t room = measure_room(a);
    if (!a->oldest_modified_wall_ns ||
        must_delete(a, a->oldest_modified_wall_ns, room, coming_bytes))
        sweep(a, &room, coming_bytes);
    a->usage.budget_bytes =
        MIN(a->settings.max_bytes, (uint64_t)MAX((int64_t)a->usage.bytes + room, 0));
    return room < (int64_t)coming_bytes ? -ENOSPC : 0;
}

/* Finds the very file that a process mapped, whatever has happened to its path since. */
#include "daemon/host/host_live.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/base/uapi.h"
#include "daemon/host/procfs.h"

#define VDSO_BYTES_MAX (64 * KIB)

typedef struct Search {
    const PerfMmap *wanted;
    PerfMmap found;
} Search;

/* A file's time on the monotonic clock. One from before the boot or from the future gives 0. */
static uint64_t file_time_ns(uint64_t wall_ns) {
    uint64_t time_ns = wall_ns - clock_wall_offset_ns();
    return time_ns > clock_now_ns() ? 0 : time_ns;
}

static long file_system_type(int fd) {
    struct statfs fs;
    return fstatfs(fd, &fs) == 0 ? fs.f_type : 0;
}

/* btrfs and overlayfs show stat another device than they show perf, and overlayfs may put its
 * layer in the high bits of the inode number. */
static bool has_inode(int fd, const struct stat *st, const PerfMmap *mmap) {
    if (st->st_ino == mmap->inode && st->st_dev == makedev(mmap->major, mmap->minor))
        return true;
    long type = file_system_type(fd);
    return (uint32_t)st->st_ino == (uint32_t)mmap->inode &&
           (type == OVERLAYFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC);
}

/* A file that overlayfs has copied up has one inode number for stat and another for perf. */
static bool is_copied_up(int fd, const PerfMmap *mmap) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return file_system_type(fd) == OVERLAYFS_SUPER_MAGIC &&
           readlink(link, path, sizeof path - 1) > 0 && text_ends_with(path, mmap->path);
}

/* The latest time at which overlayfs may have copied a file up, which leaves its mappings with the
 * lower one. The copy is born then. */
static uint64_t copied_up_ns(int fd, const OpenedFile *file) {
    struct statx st;
    if (file_system_type(fd) != OVERLAYFS_SUPER_MAGIC)
        return 0;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &st) < 0 || !(st.stx_mask & STATX_BTIME))
        return file->unchanged_since_ns;
    return file_time_ns(st.stx_btime.tv_sec * NS_PER_SEC + st.stx_btime.tv_nsec);
}

static int accept_file(int fd, const struct stat *st, const FileStamp *known, OpenedFile *ret) {
    ret->stamp = (FileStamp){
        .device = st->st_dev,
        .inode = st->st_ino,
        .size = st->st_size,
        .modified_wall_ns = timespec_ns(st->st_mtim),
        .changed_wall_ns = timespec_ns(st->st_ctim),
    };
    ret->uid = st->st_uid;
    ret->unchanged_since_ns = file_time_ns(ret->stamp.changed_wall_ns);
    if (known && memcmp(known, &ret->stamp, sizeof *known) == 0)
        return 0;
    ret->written_ns = MAX(file_time_ns(ret->stamp.modified_wall_ns), copied_up_ns(fd, ret));
    ret->fd = file_reopen_regular(fd);
    return MIN(ret->fd, 0);
}

static void note_same_inode(void *userdata, const PerfMmap *mmap) {
    Search *s = userdata;
    if (mmap->inode == s->wanted->inode && mmap->major == s->wanted->major &&
        mmap->minor == s->wanted->minor)
        s->found = *mmap;
}

static int open_through_process(const MappedFile *file, const FileStamp *known, OpenedFile *ret) {
    uint32_t pid = file->pid;
    AUTO_CLOSE int fd = proc_open_map_file(pid, &file->mmap);
    if (fd == -ENOENT) { /* the mapping may have been split or merged since its record */
        Search search = {.wanted = &file->mmap};
        pid = proc_living_thread(pid);
        proc_read_maps(pid, note_same_inode, &search);
        if (search.found.size)
            fd = proc_open_map_file(pid, &search.found);
    }
    struct stat st;
    if (fd < 0 || fstat(fd, &st) < 0)
        return fd < 0 ? fd : -errno;
    bool is_exact = has_inode(fd, &st, &file->mmap);
    if (!is_exact && !is_copied_up(fd, &file->mmap))
        return -ESTALE;
    int r = accept_file(fd, &st, known, ret);
    if (r < 0)
        return r;
    /* The mapping keeps the inode from being reused, and the last change to a deleted file was its
     * deletion. That says nothing of the time before the mapping. */
    if (is_exact && !st.st_nlink)
        ret->unchanged_since_ns =
            MIN(ret->unchanged_since_ns,
                MAX(file->mapped_ns, file_time_ns(ret->stamp.modified_wall_ns)));
    if (ret->fd >= 0)
        ret->root_fd = MAX(proc_open(pid, "root", O_PATH | O_DIRECTORY), -1);
    return 0;
}

static int open_by_path(uint32_t pid, const PerfMmap *mmap, const FileStamp *known,
                        OpenedFile *ret) {
    AUTO_CLOSE int root_fd = proc_open(pid, "root", O_PATH | O_DIRECTORY);
    if (root_fd < 0)
        return root_fd;
    AUTO_CLOSE int fd = file_find_in_root(root_fd, mmap->path, 0);
    struct stat st;
    if (fd < 0 || fstat(fd, &st) < 0)
        return fd < 0 ? fd : -errno;
    int r = has_inode(fd, &st, mmap) ? accept_file(fd, &st, known, ret) : -ESTALE;
    if (r >= 0)
        ret->root_fd = take_fd(&root_fd);
    return r;
}

static void note_vdso(void *userdata, const PerfMmap *mmap) {
    if (text_equal(mmap->path, "[vdso]"))
        *(PerfMmap *)userdata = *mmap;
}

/* The vDSO has no file. All 64-bit processes share perfd's own; a 32-bit one's is in its memory. */
static int open_vdso(const MappedFile *file, const FileStamp *known, OpenedFile *ret) {
    bool is_narrow = file->mmap.start <= UINT32_MAX;
    if (known)
        return 0;
    PerfMmap vdso = {0};
    uint32_t pid = is_narrow ? file->pid : (uint32_t)getpid();
    proc_read_maps(pid, note_vdso, &vdso);
    if (!vdso.size || vdso.size > VDSO_BYTES_MAX || is_narrow != (vdso.start <= UINT32_MAX))
        return -ENOENT;

    AUTO_FREE void *image = malloc(vdso.size);
    AUTO_CLOSE int memory = proc_open(pid, "mem", O_RDONLY);
    AUTO_CLOSE int fd = memfd_create("vdso", MFD_CLOEXEC);
    if (!image || memory < 0 || fd < 0 ||
        pread(memory, image, vdso.size, (off_t)vdso.start) != (ssize_t)vdso.size)
        return -EIO;
    int r = file_write_all(fd, image, vdso.size);
    if (r < 0)
        return r;
    ret->stamp = (FileStamp){.inode = hash_bytes(image, vdso.size), .size = vdso.size};
    ret->fd = take_fd(&fd);
    return 0;
}

bool live_has_ended(Host *h, uint32_t pid) {
    (void)h;
    return getpgid((pid_t)pid) < 0 && errno == ESRCH;
}

int live_open_file(Host *h, const MappedFile *file, const FileStamp *known, OpenedFile *ret) {
    *ret = (OpenedFile){.fd = -1, .root_fd = -1};
    if (text_equal(file->mmap.path, "[vdso]"))
        return open_vdso(file, known, ret);
    if (!file->mmap.inode)
        return -ENOENT;

    bool has_ended = live_has_ended(h, file->pid);
    int r = has_ended ? -ESRCH : open_through_process(file, known, ret);
    const uint32_t roots[] = {file->pid, file->parent_pid, live_host_pid(h)};
    for (size_t i = has_ended; r < 0 && i < ARRAY_SIZE(roots); i++)
        r = open_by_path(roots[i], &file->mmap, known, ret);
    return r;
}

/* Closing a file on FUSE waits for its server, and the event loop closes this one. */
static int reopen_for_event_loop(int fd) {
    struct statfs fs;
    if (fstatfs(fd, &fs) < 0 || fs.f_type == FUSE_SUPER_MAGIC)
        return -EOPNOTSUPP;
    return file_reopen_regular(fd);
}

int live_open_jit_map(Host *h, uint32_t pid) {
    ProcessFacts facts;
    int r = live_read_facts(h, pid, &facts);
    if (r < 0)
        return r;
    AUTO_CLOSE int root_fd = proc_open(proc_living_thread(pid), "root", O_PATH | O_DIRECTORY);
    if (root_fd < 0)
        return root_fd;
    char path[48];
    snprintf(path, sizeof path, "/tmp/perf-%u.map", facts.inner_pid);
    AUTO_CLOSE int fd = file_find_in_root(root_fd, path, O_NOFOLLOW);
    struct stat st;
    if (fd < 0 || fstat(fd, &st) < 0)
        return fd < 0 ? fd : -errno;
    /* Anyone can write to /tmp, and could otherwise name another user's frames. */
    if ((st.st_uid != facts.uid && st.st_uid != 0) || st.st_nlink != 1)
        return -EPERM;
    return reopen_for_event_loop(fd);
}

typedef struct AddressSearch {
    uint64_t address;
    PerfMmap found;
    char path[PATH_MAX];
} AddressSearch;

static void note_at_address(void *userdata, const PerfMmap *mmap) {
    AddressSearch *s = userdata;
    if (s->address - mmap->start < mmap->size) {
        s->found = *mmap;
        snprintf(s->path, sizeof s->path, "%s", mmap->path);
    }
}

/* Whoever may read the mapped file must be able to read the other. And in a directory such as /tmp,
 * anyone could otherwise give another user's frames their lines. */
static bool may_be_companion(const struct stat *other, const struct stat *mapped) {
    const mode_t all = S_IRUSR | S_IRGRP | S_IROTH;
    mode_t needed = other->st_gid == mapped->st_gid ? mapped->st_mode & all : all;
    return other->st_uid == mapped->st_uid && !(needed & ~other->st_mode);
}

int live_open_companion(Host *h, uint32_t pid, uint64_t address, const char *suffix) {
    (void)h;
    AddressSearch search = {address};
    pid = proc_living_thread(pid);
    proc_read_maps(pid, note_at_address, &search);
    char *name = strrchr(search.path, '/'), other_name[NAME_MAX + 1];
    const char *extension = name ? strrchr(name, '.') : NULL;
    if (!extension)
        return -ENOENT;
    *name++ = '\0';
    snprintf(other_name, sizeof other_name, "%.*s%s", (int)(extension - name), name, suffix);

    /* The path may lead elsewhere by now, so the directory must still have the mapped file. */
    AUTO_CLOSE int root_fd = proc_open(pid, "root", O_PATH | O_DIRECTORY);
    AUTO_CLOSE int directory = file_find_in_root(root_fd, *search.path ? search.path : "/", 0);
    AUTO_CLOSE int fd = openat(directory, other_name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    AUTO_CLOSE int mapped_fd = openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat other, mapped;
    if (fstat(fd, &other) < 0 || fstat(mapped_fd, &mapped) < 0)
        return -ENOENT;
    if (!has_inode(mapped_fd, &mapped, &search.found) || !may_be_companion(&other, &mapped))
        return -EPERM;
    return reopen_for_event_loop(fd);
}

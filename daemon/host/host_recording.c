#include "daemon/host/host_recording.h"

#include <elf.h>
#include <linux/fs.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"

int recording_host_memory_file(const void *data, size_t size) {
    AUTO_CLOSE int fd = memfd_create("perfd-recording", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;
    int r = file_write_all(fd, data, size);
    if (r < 0)
        return r;
    return lseek(fd, 0, SEEK_SET) < 0 ? -errno : take_fd(&fd);
}

/* The entry is the binary itself in the caches of old versions of perf. */
static int open_in_cache(const char *parent, const char *cache, const char *build_id,
                         const char *kind) {
    char path[PATH_MAX];

    if (!parent || strlen(build_id) <= 2)
        return -ENOENT;
    snprintf(path, sizeof(path), "%s%s/.build-id/%.2s/%s/%s", parent, cache, build_id, build_id + 2,
             kind);
    int fd = file_open_regular(AT_FDCWD, path);
    if (fd != -ENOTDIR)
        return fd;
    *strrchr(path, '/') = 0;
    return file_open_regular(AT_FDCWD, path);
}

int recording_host_open_cached(const RecordingHost *h, const char *build_id, const char *kind) {
    int fd = open_in_cache(h->symfs, "/.debug", build_id, kind);
    if (fd < 0)
        fd = open_in_cache(getenv("PERF_BUILDID_DIR"), "", build_id, kind);
    return fd >= 0 ? fd : open_in_cache(getenv("HOME"), "/.debug", build_id, kind);
}

/* Links below --symfs are meant as on the recorded machine. */
static int open_in_root(const RecordingHost *h, const char *path) {
    AUTO_CLOSE int fd = path[0] == '/' ? file_find_in_root(h->root_fd, path, 0) : -ENOENT;
    return fd < 0 ? fd : file_reopen_regular(fd);
}

static bool may_be_this_machine(const RecordingHost *h) {
    struct utsname here;

    uname(&here);
    const PerfInfo *info = recording_lock_info(h->recording);
    bool may = !info->is_simpleperf && (!info->host[0] || text_equal(info->host, here.nodename));
    recording_unlock_info(h->recording);
    return may;
}

/* Without a build ID, only the very inode will do, unchanged since the recording. File systems
 * reuse a number at once, but with another generation. */
static bool is_recorded_inode(const RecordingHost *h, int fd, const PerfMmap *m) {
    struct stat status;
    long generation = 0;

    if (!may_be_this_machine(h) || fstat(fd, &status) < 0 || status.st_ino != m->inode)
        return false;
    if (m->inode_generation != 0 && ioctl(fd, FS_IOC_GETVERSION, &generation) == 0 &&
        (uint32_t)generation != (uint32_t)m->inode_generation)
        return false;
    return timespec_ns(status.st_mtim) <= recording_written_wall_ns(h->recording);
}

/* The kernel gives every 64-bit process the same vDSO, this one included. */
static int open_own_vdso(void) {
    const Elf64_Ehdr *header = (const void *)getauxval(AT_SYSINFO_EHDR);

    if (!header)
        return -ENOENT;
    return recording_host_memory_file(header,
                                      header->e_shoff + header->e_shnum * header->e_shentsize);
}

static int open_vdso(RecordingHost *h, const PerfMmap *m, char *build_id) {
    /* A 32-bit process maps another image under the same name. */
    const char *small = m->start <= UINT32_MAX ? h->host.find_build_id(&h->host, "[vdso32]") : NULL;
    if (small)
        snprintf(build_id, 2 * PERF_BUILD_ID_MAX + 1, "%s", small);
    int fd = recording_host_open_cached(h, build_id, "vdso");
    if (fd >= 0)
        return fd;
    if (m->start <= UINT32_MAX || (!build_id[0] && !recording_host_has_kernel(h)))
        return -ENOENT;
    return open_own_vdso();
}

/* perf reads build IDs when it ends, by path. Of a program that was rebuilt meanwhile it lists the
 * last version's, which says nothing about the earlier ones. */
static bool was_replaced_meanwhile(const RecordingHost *h, int fd, const PerfMmap *m) {
    struct stat status;

    return m->inode != 0 && may_be_this_machine(h) && fstat(fd, &status) == 0 &&
           recording_was_running(h->recording, timespec_ns(status.st_mtim));
}

static int open_binary(RecordingHost *h, const PerfMmap *m, const char *build_id) {
    AUTO_CLOSE int fd = open_in_root(h, m->path);

    if (fd >= 0 && (h->symfs || is_recorded_inode(h, fd, m)))
        return take_fd(&fd);
    if (!build_id[0] || (fd >= 0 && was_replaced_meanwhile(h, fd, m)))
        return fd < 0 ? fd : -ESTALE;
    int cached = recording_host_open_cached(h, build_id, "elf");
    return cached >= 0 ? cached : take_fd(&fd);
}

static const char *find_build_id(Host *host, const char *path) {
    RecordingHost *h = (RecordingHost *)host;
    const PerfFile *file = perf_info_file(recording_lock_info(h->recording), path);
    const char *build_id = file && file->build_id[0] ? file->build_id : NULL;

    recording_unlock_info(h->recording);
    return build_id;
}

static int open_file(Host *host, const MappedFile *file, const FileStamp *known, OpenedFile *ret) {
    RecordingHost *h = (RecordingHost *)host;
    const PerfMmap *m = &file->mmap;
    OpenedFile opened = {.fd = -1, .root_fd = -1};
    struct stat status;

    if (m->build_id_size > 0)
        text_hex(opened.build_id, m->build_id, m->build_id_size);
    else
        snprintf(opened.build_id, sizeof(opened.build_id), "%s",
                 find_build_id(host, m->path) ?: "");
    AUTO_CLOSE int fd = text_equal(m->path, "[vdso]") ? open_vdso(h, m, opened.build_id)
                                                      : open_binary(h, m, opened.build_id);
    if (fd < 0)
        return fd;
    if (fstat(fd, &status) < 0)
        return -errno;

    opened.stamp = (FileStamp){status.st_dev, status.st_ino, status.st_size,
                               timespec_ns(status.st_mtim), timespec_ns(status.st_ctim)};
    if (!known || memcmp(known, &opened.stamp, sizeof(*known)) != 0) {
        opened.fd = take_fd(&fd);
        opened.root_fd = fcntl(h->root_fd, F_DUPFD_CLOEXEC, 0);
    }
    *ret = opened;
    return 0;
}

/* What to add to an offset in the file for the address that its symbols use. */
static uint64_t symbol_bias(const PerfFile *file) {
    if (file->kind != PERF_FILE_ELF || file->has_process_addresses)
        return 0;
    return file->base_address - (file->has_base_offset ? file->base_offset : file->offset);
}

static bool find_function(Host *host, const char *path, uint64_t offset, uint64_t *ret_start,
                          const char **ret_name) {
    RecordingHost *h = (RecordingHost *)host;
    PerfInfo *info = recording_lock_info(h->recording);
    PerfFile *file = info->is_simpleperf ? perf_info_file(info, path) : NULL;
    const PerfSymbol *symbol =
        file ? perf_file_find_symbol(file, offset + symbol_bias(file)) : NULL;

    if (symbol) {
        *ret_start = symbol->address - symbol_bias(file);
        *ret_name = symbol->name;
    }
    recording_unlock_info(h->recording);
    return symbol;
}

/* A map has no build ID, and PIDs are reused: one that was created after the recording
 * belongs to another process. */
static int open_jit_map(Host *host, uint32_t pid) {
    RecordingHost *h = (RecordingHost *)host;
    struct statx status;
    char path[64];

    snprintf(path, sizeof(path), "/tmp/perf-%u.map", pid);
    AUTO_CLOSE int fd = open_in_root(h, path);
    if (fd < 0 || h->symfs)
        return take_fd(&fd);
    if (!may_be_this_machine(h) || statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &status) < 0 ||
        ((status.stx_mask & STATX_BTIME) &&
         status.stx_btime.tv_sec * NS_PER_SEC > recording_written_wall_ns(h->recording)))
        return -ESTALE;
    return take_fd(&fd);
}

int recording_host_init(RecordingHost *h, Recording *recording, const char *symfs) {
    int root_fd = open(symfs ?: "/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0)
        return -errno;
    *h = (RecordingHost){
        .host = {.open_file = open_file,
                 .find_function = find_function,
                 .find_build_id = find_build_id,
                 .open_kernel_symbols = recording_host_open_kernel_symbols,
                 .open_jit_map = open_jit_map},
        .recording = recording,
        .root_fd = root_fd,
        .symfs = symfs,
    };
    return 0;
}

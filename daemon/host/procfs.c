#include "daemon/host/procfs.h"

#include <dirent.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "common/base/file.h"
#include "common/base/units.h"

DEFINE_AUTO(DIR, closedir)

int proc_open(uint32_t pid, const char *name, int flags) {
    char path[96];
    snprintf(path, sizeof path, "/proc/%u/%s", pid, name);
    int fd = open(path, flags | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int proc_read(uint32_t pid, const char *name, size_t limit, Buffer *out) {
    AUTO_CLOSE int fd = proc_open(pid, name, O_RDONLY);
    return fd < 0 ? fd : file_read_fd(fd, limit, out);
}

int proc_list_ids(const char *directory, HostTaskFound *found, void *userdata) {
    AUTO(closedir_at) DIR *entries = opendir(directory);
    if (!entries)
        return -errno;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        uint64_t id;
        if (parse_uint(entry->d_name, UINT32_MAX, &id) >= 0)
            found(userdata, id, "");
    }
    return 0;
}

static bool has_memory(uint32_t tid) {
    char path[48], target;
    snprintf(path, sizeof path, "/proc/%u/exe", tid);
    return readlink(path, &target, 1) > 0;
}

static void note_if_living(void *userdata, uint32_t tid, const char *name) {
    (void)name;
    uint32_t *living = userdata;
    if (!*living && has_memory(tid))
        *living = tid;
}

uint32_t proc_living_thread(uint32_t pid) {
    if (has_memory(pid))
        return pid;
    char path[48];
    snprintf(path, sizeof path, "/proc/%u/task", pid);
    uint32_t living = 0;
    proc_list_ids(path, note_if_living, &living);
    return living ? living : pid;
}

/* "55d0c4a00000-55d0c4a21000 r-xp 00002000 fe:00 1234      /usr/bin/cat" */
static bool parse_maps_line(char *line, PerfMmap *ret) {
    char *p;
    *ret = (PerfMmap){.start = strtoull(line, &p, 16)};
    if (*p != '-')
        return false;
    ret->size = strtoull(p + 1, &p, 16) - ret->start;
    if (strnlen(p, 6) < 6)
        return false;
    ret->prot = (p[1] == 'r' ? PROT_READ : 0) | (p[2] == 'w' ? PROT_WRITE : 0) |
                (p[3] == 'x' ? PROT_EXEC : 0);
    ret->flags = p[4] == 's' ? MAP_SHARED : MAP_PRIVATE;
    ret->offset = strtoull(p + 5, &p, 16);
    ret->major = strtoul(p, &p, 16);
    if (*p != ':')
        return false;
    ret->minor = strtoul(p + 1, &p, 16);
    ret->inode = strtoull(p, &p, 10);
    p[strcspn(p, "\n")] = '\0';
    ret->path = p + strspn(p, " ");
    return true;
}

int proc_read_maps(uint32_t pid, HostMappingFound *found, void *userdata) {
    AUTO_CLOSE int fd = proc_open(pid, "maps", O_RDONLY);
    if (fd < 0)
        return fd;
    AUTO_FCLOSE FILE *maps = fdopen(fd, "r");
    if (!maps)
        return -errno;
    take_fd(&fd);
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    for (PerfMmap mmap; getline(&line, &capacity, maps) > 0;)
        if (parse_maps_line(line, &mmap))
            found(userdata, &mmap);
    return ferror(maps) ? -EIO : 0;
}

int proc_open_map_file(uint32_t pid, const PerfMmap *mmap) {
    char name[64];
    snprintf(name, sizeof name, "map_files/%" PRIx64 "-%" PRIx64, mmap->start,
             mmap->start + mmap->size);
    return proc_open(pid, name, O_PATH);
}

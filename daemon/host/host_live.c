#include "daemon/host/host_live.h"

#include <fts.h>
#include <sys/stat.h>

#include "common/base/cgroup.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "daemon/host/procfs.h"

#define FILEID_KERNFS 0xfe
#define STAT_FIELDS_FROM_NAME_TO_START 20

typedef struct LiveHost {
    Host host;
    char cgroup_directory[PATH_MAX];
} LiveHost;

typedef struct ThreadList {
    uint32_t pid;
    HostTaskFound *found;
    void *userdata;
    Buffer name;
    uint64_t names_until_ns;
} ThreadList;

DEFINE_AUTO(FTS, fts_close)

static int open_kernel_symbols(Host *h) {
    (void)h;
    int fd = open("/proc/kallsyms", O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static int open_memory(Host *h, uint32_t pid) {
    (void)h;
    return proc_open(proc_living_thread(pid), "mem", O_RDONLY);
}

static uint64_t read_birth_wall_ns(Host *h, uint32_t pid) {
    (void)h;
    AUTO(buffer_done) Buffer text = {0};
    if (proc_read(pid, "stat", 4 * KIB, &text) < 0)
        return 0;
    const char *field = strrchr(buffer_string(&text), ')');
    for (unsigned i = 0; field && i < STAT_FIELDS_FROM_NAME_TO_START; i++)
        field = strchr(field + 1, ' ');
    if (!field)
        return 0;
    uint64_t since_boot_ns = strtoull(field, NULL, 10) * (NS_PER_SEC / sysconf(_SC_CLK_TCK));
    return clock_wall_ns() - clock_read_ns(CLOCK_BOOTTIME) + since_boot_ns;
}

/* Unlike the files in it, the directory is the user's even if the process is not dumpable. */
static int find_user(Host *h, uint32_t tid, uint32_t *ret_uid) {
    (void)h;
    char path[32];
    snprintf(path, sizeof path, "/proc/%u", tid);
    struct stat st;
    if (stat(path, &st) < 0)
        return -errno;
    *ret_uid = st.st_uid;
    return 0;
}

/* The file has the CPU time, the time spent waiting for a CPU, and the count of runs. */
static uint64_t read_progress(Host *h, uint32_t pid, uint32_t tid) {
    (void)h;
    char name[48], text[80] = {0}, *rest;
    snprintf(name, sizeof name, "task/%u/schedstat", tid);
    AUTO_CLOSE int fd = proc_open(pid, name, O_RDONLY);
    if (fd < 0 || read(fd, text, sizeof text - 1) < 0)
        return 0;
    uint64_t cpu_ns = strtoull(text, &rest, 10);
    strtoull(rest, &rest, 10);
    return cpu_ns + strtoull(rest, NULL, 10);
}

static int list_processes(Host *h, HostTaskFound *found, void *userdata) {
    char *roots[] = {((LiveHost *)h)->cgroup_directory, NULL};
    if (!*roots[0])
        return proc_list_ids("/proc", found, userdata);

    AUTO(fts_close_at) FTS *tree = fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    if (!tree)
        return -errno;
    AUTO(buffer_done) Buffer list = {0};
    for (const FTSENT *entry; (entry = fts_read(tree));) {
        if (strcmp(entry->fts_name, "cgroup.procs") != 0 ||
            file_read(AT_FDCWD, entry->fts_path, 64 * MIB, &list) < 0)
            continue;
        char *end;
        for (const char *p = buffer_string(&list);; p = end) {
            uint32_t pid = strtoul(p, &end, 10);
            if (end == p)
                break;
            found(userdata, pid, "");
        }
    }
    return 0;
}

static void name_thread(void *userdata, uint32_t tid, const char *unnamed) {
    (void)unnamed;
    ThreadList *list = userdata;
    if (clock_now_ns() > list->names_until_ns) {
        list->found(list->userdata, tid, "");
        return;
    }
    char file[48];
    snprintf(file, sizeof file, "task/%u/comm", tid);
    if (proc_read(list->pid, file, KIB, &list->name) < 0 || !list->name.size)
        return;
    list->name.size--; /* its newline */
    list->found(list->userdata, tid, buffer_string(&list->name));
}

static int read_threads(Host *h, uint32_t pid, HostTaskFound *found, void *userdata) {
    (void)h;
    char directory[48];
    snprintf(directory, sizeof directory, "/proc/%u/task", pid);
    /* Tens of thousands of names must not take the lookup past its deadline. */
    ThreadList list = {.pid = pid,
                       .found = found,
                       .userdata = userdata,
                       .names_until_ns = clock_now_ns() + NS_PER_SEC};
    int r = proc_list_ids(directory, name_thread, &list);
    buffer_done(&list.name);
    return r;
}

/* A cgroup's ID is its file handle, and its inode number. */
static int cgroup_path_of_id(int mount_fd, uint64_t id, Buffer *out) {
    union {
        struct file_handle handle;
        char space[sizeof(struct file_handle) + sizeof id];
    } u = {.handle = {.handle_bytes = sizeof id, .handle_type = FILEID_KERNFS}};
    memcpy(u.space + offsetof(struct file_handle, f_handle), &id, sizeof id);
    AUTO_CLOSE int fd = open_by_handle_at(mount_fd, &u.handle, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return cgroup_path_of_directory(link, out);
}

static int read_cgroup(Host *h, uint64_t id, uint32_t tid, Buffer *out) {
    (void)h;
    int r = cgroup_is_in_samples() ? cgroup_mount_point(out) : -EOPNOTSUPP;
    if (r < 0)
        return r;
    AUTO_CLOSE int mount_fd = open(buffer_string(out), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (mount_fd < 0)
        return -errno;
    struct stat st;
    if (cgroup_path_of_pid(tid, out) >= 0 && out->size > 0 &&
        fstatat(mount_fd, buffer_string(out) + 1, &st, AT_EMPTY_PATH) == 0 && st.st_ino == id)
        return 0;
    return cgroup_path_of_id(mount_fd, id, out);
}

uint32_t live_host_pid(Host *h) {
    return *((LiveHost *)h)->cgroup_directory ? getpid() : 1;
}

static int read_container(Host *h, const char *id, const char *cgroup, ContainerNames *ret) {
    return container_names_read(live_host_pid(h) == 1 ? "/proc/1/root" : "", id, cgroup, ret);
}

Host *host_live(const char *cgroup_directory) {
    static LiveHost live = {
        .host = {.is_live = true,
                 .open_file = live_open_file,
                 .find_build_id = live_find_build_id,
                 .open_kernel_symbols = open_kernel_symbols,
                 .read_kernel_extents = live_read_kernel_extents,
                 .open_jit_map = live_open_jit_map,
                 .open_companion = live_open_companion,
                 .read_birth_wall_ns = read_birth_wall_ns,
                 .open_memory = open_memory,
                 .find_user = find_user,
                 .read_progress = read_progress,
                 .has_ended = live_has_ended,
                 .list_processes = list_processes,
                 .read_facts = live_read_facts,
                 .read_threads = read_threads,
                 .read_mappings = live_read_mappings,
                 .read_cgroup = read_cgroup,
                 .read_container = read_container},
    };
    snprintf(live.cgroup_directory, sizeof live.cgroup_directory, "%s",
             cgroup_directory ? cgroup_directory : "");
    return &live.host;
}

#include "daemon/record/census.h"

#include <dirent.h>
#include <sys/stat.h>

#include "common/base/cgroup.h"
#include "common/base/file.h"
#include "common/base/text.h"

#define WAITING_BYTES_MAX MIB
#define PIDS_BYTES_MAX MIB

DEFINE_AUTO(DIR, closedir)

void census_done(Census *c) {
    buffer_done(&c->root);
    buffer_done(&c->root_path);
    buffer_done(&c->waiting);
    buffer_done(&c->pids);
    *c = (Census){0};
}

static int find_root(Census *c, const char *directory) {
    if (!directory)
        return cgroup_mount_point(&c->root);
    int r = cgroup_path_of_directory(directory, &c->root_path);
    if (c->root_path.size == 1)
        buffer_clear(&c->root_path);
    if (r >= 0)
        buffer_puts(&c->root, directory);
    return r;
}

void census_start(Census *c, const char *directory) {
    buffer_clear(&c->waiting);
    buffer_clear(&c->pids);
    c->position = 0;
    if (c->root.size || find_root(c, directory) >= 0)
        buffer_uint(&c->waiting, 0, 1);
}

static bool is_excluded(Census *c, const char *below, const TextList *excluded) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s%s", buffer_string(&c->root_path), below);
    for (size_t i = 0; i < excluded->count; i++)
        if (path_is_within(*path ? path : "/", excluded->items[i]))
            return true;
    return false;
}

static void add_children(Census *c, int *fd, const char *below) {
    AUTO(closedir_at) DIR *entries = fdopendir(*fd);
    if (!entries)
        return;
    take_fd(fd);
    for (const struct dirent *e; c->waiting.size < WAITING_BYTES_MAX && (e = readdir(entries));)
        if (e->d_type == DT_DIR && !text_equal(e->d_name, ".") && !text_equal(e->d_name, ".."))
            buffer_printf(&c->waiting, "%c%s/%s", '\0', below, e->d_name);
}

static void read_cgroup(Census *c, const TextList *excluded) {
    const char *all = buffer_string(&c->waiting), *last = memrchr(all, '\0', c->waiting.size);
    char directory[PATH_MAX];
    size_t length =
        snprintf(directory, sizeof directory, "%s%s", buffer_string(&c->root), last + 1);
    const char *below = directory + MIN(c->root.size, sizeof directory - 1);
    c->waiting.size = last - all;
    buffer_clear(&c->pids);
    c->position = 0;
    if (length >= sizeof directory || is_excluded(c, below, excluded))
        return;

    AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat st;
    if (fd < 0 || fstat(fd, &st) < 0)
        return;
    c->cgroup_id = st.st_ino;
    if (file_read(fd, "cgroup.procs", PIDS_BYTES_MAX, &c->pids) < 0)
        buffer_clear(&c->pids);
    if (st.st_nlink > 2) /* each child adds one */
        add_children(c, &fd, below);
}

CensusStep census_step(Census *c, const TextList *excluded, uint32_t *ret_pid) {
    const char *pids = buffer_string(&c->pids);
    char *end;
    uint32_t pid = strtoul(pids + c->position, &end, 10);
    if (end > pids + c->position) {
        c->position = end - pids;
        *ret_pid = pid;
        return CENSUS_FOUND_PROCESS;
    }
    if (!c->waiting.size || !buffer_string(&c->waiting) || c->waiting.failed)
        return CENSUS_ROUND_ENDED;
    read_cgroup(c, excluded);
    return CENSUS_READ_CGROUP;
}

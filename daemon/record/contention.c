#include "daemon/record/contention.h"

#include "common/base/cgroup.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/hash.h"
#include "common/base/map.h"

#define CGROUPS_MAX 256
#define NOTED_SLOTS 64
#define UNLIMITED_REPORTS 12 /* to skip before a cgroup with no quota is looked at again */
#define IDLE_REPORTS 60      /* without a sample, after which a cgroup is forgotten */

typedef struct Watched {
    uint64_t throttled_ns;
    bool was_read;
    unsigned idle, skip;
    char path[];
} Watched;

struct Contention {
    ContentionFound *found;
    void *userdata;
    int mount_fd;
    Map watched;
    uint64_t generation;
    StringId noted[NOTED_SLOTS];
    uint64_t steal_ns;
    Buffer text;
};

/* These are the kernel's own counters, and reading them takes no lock that a program can hold. */
static int read_steal_ns(uint64_t *ret) {
    char line[256] = "";
    AUTO_CLOSE int fd = open("/proc/stat", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, line, sizeof line - 1) < 4)
        return -EIO;
    char *p = line + strlen("cpu");
    uint64_t ticks = 0;
    for (int column = 0; column < 8; column++)
        ticks = strtoull(p, &p, 10);
    *ret = ticks * (NS_PER_SEC / sysconf(_SC_CLK_TCK));
    return 0;
}

int contention_new(ContentionFound *found, void *userdata, Contention **ret) {
    Contention *c = malloc(sizeof *c);
    if (!c)
        return -ENOMEM;
    *c = (Contention){.found = found, .userdata = userdata, .mount_fd = -1};
    if (cgroup_mount_point(&c->text) >= 0)
        c->mount_fd = open(buffer_string(&c->text), O_PATH | O_DIRECTORY | O_CLOEXEC);
    read_steal_ns(&c->steal_ns);
    *ret = c;
    return 0;
}

void contention_free(Contention *c) {
    if (!c)
        return;
    size_t position = 0;
    for (Watched *w; (w = map_next(&c->watched, &position));)
        free(w);
    map_done(&c->watched);
    buffer_done(&c->text);
    close_at(&c->mount_fd);
    free(c);
}

static void read_throttling(Contention *c, Watched *w) {
    static const char key[] = "\nthrottled_usec ";
    char path[PATH_MAX];
    snprintf(path, sizeof path, ".%s/cpu.stat", w->path);
    const char *line = file_read(c->mount_fd, path, 64 * KIB, &c->text) >= 0
                           ? strstr(buffer_string(&c->text), key)
                           : NULL;
    uint64_t throttled_ns = line ? strtoull(line + strlen(key), NULL, 10) * NS_PER_US : 0;
    if (w->was_read && throttled_ns > w->throttled_ns)
        c->found(c->userdata, COUNTER_THROTTLED_NS, w->path, throttled_ns - w->throttled_ns);
    w->throttled_ns = throttled_ns;
    w->was_read = true;
    /* Periods are counted only under a quota. */
    w->skip = !line || strstr(buffer_string(&c->text), "\nnr_periods 0\n") ? UNLIMITED_REPORTS : 0;
}

static void watch(Contention *c, const char *path, size_t length) {
    uint64_t key = hash_bytes(path, length);
    Watched *w = map_get(&c->watched, key);
    if (w) {
        w->idle = 0;
        return;
    }
    w = c->watched.count < CGROUPS_MAX ? calloc(1, sizeof *w + length + 1) : NULL;
    if (!w || map_put(&c->watched, key, w) < 0) {
        free(w);
        return;
    }
    memcpy(w->path, path, length);
    read_throttling(c, w);
}

void contention_note(Contention *c, const Profile *profile, TaskId task) {
    if (c->generation != profile->generation)
        memset(c->noted, 0, sizeof c->noted);
    c->generation = profile->generation;
    StringId id = profile_task(profile, task)->text[TASK_CGROUP];
    if (c->noted[id % NOTED_SLOTS] == id || c->mount_fd < 0)
        return;
    c->noted[id % NOTED_SLOTS] = id;
    const char *path = profile_string(profile, id);
    for (size_t length = strlen(path); length > 1; length--)
        if (path[length] == '/' || !path[length])
            watch(c, path, length);
}

static bool report_cgroup(void *value, void *userdata) {
    Watched *w = value;
    if (w->skip > 0)
        w->skip--;
    else if (w->idle == 0)
        read_throttling(userdata, w);
    if (++w->idle < IDLE_REPORTS)
        return false;
    free(w);
    return true;
}

void contention_report(Contention *c) {
    uint64_t steal_ns;
    if (read_steal_ns(&steal_ns) >= 0) {
        if (steal_ns > c->steal_ns)
            c->found(c->userdata, COUNTER_STEAL_NS, NULL, steal_ns - c->steal_ns);
        c->steal_ns = steal_ns;
    }
    map_drop_if(&c->watched, report_cgroup, c);
    memset(c->noted, 0, sizeof c->noted);
}

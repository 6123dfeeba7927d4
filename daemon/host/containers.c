/* Finds the files in which runtimes and the kubelet keep a container's names. A worker decodes
 * them. */
#include "daemon/host/host_live.h"

#include <glob.h>
#include <pthread.h>
#include <pwd.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/map.h"
#include "common/base/text.h"
#include "common/protocol/worker.h"

#define ANY_OWNER ((uid_t)(-1))
/* After a worker has read a user's files, the next one waits this many times its CPU time. */
#define PAUSE_FACTOR 9

static const WorkerLimits limits = {.memory_bytes = 64 * MIB, .time_ns = NS_PER_SEC};

/* Each %s is the container's ID. */
static const char *const system_files[] = {
    "/var/lib/docker/containers/%s/config.v2.json",
    "/var/snap/docker/common/var-lib-docker/containers/%s/config.v2.json",
    "/run/containerd/io.containerd.runtime.v2.task/*/%s/config.json",
    "/run/docker/containerd/daemon/io.containerd.runtime.v2.task/*/%s/config.json",
    "/run/k3s/containerd/io.containerd.runtime.v2.task/*/%s/config.json",
    "/run/containers/storage/*-containers/%s/userdata/config.json",
    "/var/lib/containers/storage/*-containers/*containers.json",
};

/* Below Docker's data-root, wherever that has been moved to. */
static const char *const docker_files[] = {"/containers/%s/config.v2.json"};

/* Below a home directory. There is no wildcard, so root never lists what a user has filled. */
static const char *const rootless_files[] = {
    "/.local/share/docker/containers/%s/config.v2.json",
    "/.local/share/containers/storage/{overlay,vfs,btrfs}-containers/{,volatile-}containers.json",
};

/* The descriptors of a WORKER_CONTAINER request, without its output. */
typedef struct Request {
    int fds[WORKER_FDS_MAX - 1];
    size_t count;
} Request;

/* Makes the workers for one user's files run one at a time. Works when zeroed. */
typedef struct UserQueue {
    pthread_mutex_t lock;
    uint64_t next_start_ns;
} UserQueue;

static void request_done(Request *q) {
    while (q->count > 0)
        close_at(&q->fds[--q->count]);
}

static void find_files(const char *directory, const char *pattern, const char *id, glob_t *ret) {
    AUTO(buffer_done) Buffer path = {0};
    for (const char *p = directory; *p; p++)
        buffer_printf(&path, "%s%c", strchr("\\*?[{", *p) ? "\\" : "", *p);
    buffer_printf(&path, pattern, id);
    glob(buffer_string(&path), GLOB_BRACE, NULL, ret);
}

static void add_files(Request *q, const char *directory, const char *pattern, const char *id,
                      uid_t owner) {
    AUTO(globfree) glob_t found = {0};
    find_files(directory, pattern, id, &found);
    for (size_t i = 0; i < found.gl_pathc && q->count < ARRAY_SIZE(q->fds); i++) {
        AUTO_CLOSE int path_fd = open(found.gl_pathv[i], O_PATH | O_CLOEXEC);
        struct stat st;
        if (path_fd < 0 || fstat(path_fd, &st) < 0 || (owner != ANY_OWNER && st.st_uid != owner))
            continue;
        int fd = file_reopen_regular(path_fd);
        if (fd >= 0)
            q->fds[q->count++] = fd;
    }
}

static int decode(const char *directory, const char *const *patterns, size_t pattern_count,
                  const char *id, uid_t owner, WorkerMeter *meter, ContainerReply *reply) {
    AUTO(request_done) Request q = {.fds = {memfd_create("container", MFD_CLOEXEC)}, .count = 1};
    int r = q.fds[0] < 0 ? -errno : file_write_all(q.fds[0], id, strlen(id));
    if (r < 0)
        return r;
    for (size_t i = 0; i < pattern_count; i++)
        add_files(&q, directory, patterns[i], id, owner);
    if (q.count == 1)
        return -ENOENT;

    Problem problem = {0};
    AUTO_CLOSE int fd = worker_run(WORKER_CONTAINER, q.fds, q.count, &limits, meter, &problem);
    if (fd < 0)
        log_debug("Cannot read the names of container %s: %s", id, problem.text);
    if (fd < 0 || pread(fd, reply, sizeof *reply, 0) != sizeof *reply)
        return fd < 0 ? fd : -EPROTO;
    const ContainerNames *n = &reply->names;
    if (n->name[sizeof n->name - 1] || n->pod[sizeof n->pod - 1] ||
        n->namespace[sizeof n->namespace - 1] || reply->data_root[sizeof reply->data_root - 1])
        return -EPROTO;
    return *n->name || *n->pod ? 0 : -ENOENT;
}

static int read_system(const char *root, const char *id, ContainerReply *reply) {
    int r = decode(root, system_files, ARRAY_SIZE(system_files), id, ANY_OWNER, NULL, reply);
    if (r != -ENOENT || !*reply->data_root)
        return r;
    char directory[2 * PATH_MAX];
    snprintf(directory, sizeof directory, "%s%s", root, reply->data_root);
    return decode(directory, docker_files, ARRAY_SIZE(docker_files), id, ANY_OWNER, NULL, reply);
}

/* A queue lasts until exit. There is one for each user who has had a container. */
static UserQueue *find_queue(uid_t uid) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static Map queues;
    pthread_mutex_lock(&lock);
    UserQueue *queue = map_ensure(&queues, uid, sizeof *queue);
    pthread_mutex_unlock(&lock);
    return queue;
}

/* Whose slice a cgroup is in. Only root can make a cgroup at that level. */
static const struct passwd *find_slice_user(const char *cgroup, struct passwd *entry, char *text,
                                            size_t size) {
    const char *number = text_after(cgroup, "/user.slice/user-");
    char *end = NULL;
    uid_t uid = number ? strtoul(number, &end, 10) : 0;
    struct passwd *user = NULL;
    if (end != number && text_after(end, ".slice/"))
        getpwuid_r(uid, entry, text, size, &user);
    return user;
}

static int read_rootless(const char *root, const char *id, const char *cgroup,
                         ContainerReply *reply) {
    char text[16 * KIB], home[PATH_MAX];
    const struct passwd *user = find_slice_user(cgroup, &(struct passwd){0}, text, sizeof text);
    UserQueue *queue = user ? find_queue(user->pw_uid) : NULL;
    if (!queue)
        return -ENOENT;
    snprintf(home, sizeof home, "%s%s", root, user->pw_dir);

    pthread_mutex_lock(&queue->lock);
    struct timespec start = {queue->next_start_ns / NS_PER_SEC, queue->next_start_ns % NS_PER_SEC};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &start, NULL);
    WorkerMeter meter = {0};
    int r =
        decode(home, rootless_files, ARRAY_SIZE(rootless_files), id, user->pw_uid, &meter, reply);
    queue->next_start_ns = clock_now_ns() + PAUSE_FACTOR * meter.cpu_ns;
    pthread_mutex_unlock(&queue->lock);
    return r;
}

/* The kubelet links each log as POD_NAMESPACE_CONTAINER-ID.log, whatever the runtime. */
static bool read_kubelet_link(const char *root, const char *id, ContainerNames *n) {
    AUTO(globfree) glob_t found = {0};
    find_files(root, "/var/log/containers/*_*_*-%s.log", id, &found);
    if (found.gl_pathc == 0)
        return false;
    const char *pod = path_basename(found.gl_pathv[0]);
    const char *namespace = strchr(pod, '_') + 1, *name = strchr(namespace, '_') + 1;
    snprintf(n->pod, sizeof n->pod, "%.*s", (int)(namespace - pod - 1), pod);
    snprintf(n->namespace, sizeof n->namespace, "%.*s", (int)(name - namespace - 1), namespace);
    snprintf(n->name, sizeof n->name, "%.*s", (int)(strrchr(name, '-') - name), name);
    return true;
}

int container_names_read(const char *root, const char *id, const char *cgroup,
                         ContainerNames *ret) {
    if (read_kubelet_link(root, id, ret))
        return 0;
    ContainerReply reply = {0};
    int r = read_system(root, id, &reply);
    if (r == -ENOENT)
        r = read_rootless(root, id, cgroup, &reply);
    if (r >= 0)
        *ret = reply.names;
    return r;
}

#include "common/protocol/worker.h"

#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/base/clock.h"
#include "common/base/sibling.h"
#include "common/base/units.h"

/* The worker gives up its privileges itself, before it reads a request. So its own user need not
 * be able to reach the program. */
static int spawn(char *path, const WorkerLimits *limits, int socket, pid_t *ret) {
    char memory[24], seconds[24];
    snprintf(memory, sizeof memory, "%" PRIu64, limits->memory_bytes);
    snprintf(seconds, sizeof seconds, "%" PRIu64, limits->time_ns / NS_PER_SEC + 1);
    char *arguments[] = {path, memory, seconds, NULL}, *environment[] = {NULL};

    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    /* Its own process group keeps Ctrl-C from it while its caller still needs the result. */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    if (!error)
        error = posix_spawn(ret, path, &actions, &attributes, arguments, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return -error;
}

int worker_start(const WorkerLimits *limits, Worker *ret, Problem *problem) {
    char path[PATH_MAX];
    int r = sibling_find("perfd-worker", path);
    if (r < 0)
        return problem_set(problem, r,
                           "perfd-worker is neither beside %s nor in ../libexec/perfd: reinstall",
                           program_invocation_short_name);
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return problem_set(problem, -errno, "cannot make a socket for perfd-worker: %m");
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    pid_t pid = 0;
    r = spawn(path, limits, theirs, &pid);
    if (r < 0)
        return problem_set(problem, r, "cannot start %s: %s", path, strerror(-r));
    *ret = (Worker){.pid = pid, .socket = take_fd(&ours)};
    return 0;
}

uint64_t worker_cpu_ns(const Worker *w) {
    clockid_t clock;
    return w->pid > 0 && clock_getcpuclockid(w->pid, &clock) == 0 ? clock_read_ns(clock) : 0;
}

int worker_stop(Worker *w) {
    int status = 0;
    if (w->pid > 0) {
        kill(w->pid, SIGKILL);
        close(w->socket);
        TEMP_FAILURE_RETRY(waitpid(w->pid, &status, 0));
    }
    *w = (Worker){0};
    return status;
}

int worker_send(int socket, const struct iovec *parts, size_t part_count, const int *fds,
                size_t fd_count) {
    assert(fd_count <= WORKER_FDS_MAX);
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(WORKER_FDS_MAX * sizeof(int))];
    } control = {.bytes = {0}};
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
    memcpy(CMSG_DATA(&control.header), fds, fd_count * sizeof(int));
    struct msghdr message = {.msg_iov = (struct iovec *)parts,
                             .msg_iovlen = part_count,
                             .msg_control = &control,
                             .msg_controllen = !fd_count ? 0 : CMSG_SPACE(fd_count * sizeof(int))};
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static int explain_death(int status, const WorkerLimits *limits, Problem *problem) {
    if (!WIFSIGNALED(status))
        return problem_set(problem, -EIO, "perfd-worker exited with status %d",
                           WEXITSTATUS(status));
    if (WTERMSIG(status) == SIGXFSZ)
        return problem_set(problem, -EFBIG, "the result is over perfd-worker's limit of %s",
                           format_size(limits->memory_bytes).text);
    return problem_set(problem, -EIO, "perfd-worker died: %s", strsignal(WTERMSIG(status)));
}

/* Returns once the worker has answered or ended (0), or is past a limit. */
static int watch(const Worker *w, const WorkerLimits *limits, WorkerMeter *meter,
                 Problem *problem) {
    struct pollfd wait = {.fd = w->socket, .events = POLLIN};
    int interval_ms = MIN(limits->time_ns / 4, NS_PER_SEC) / NS_PER_MS + 1;
    for (uint64_t ran_ns = clock_now_ns();;) {
        int ready = poll(&wait, 1, interval_ms);
        uint64_t cpu_ns = worker_cpu_ns(w);
        if (cpu_ns > meter->cpu_ns)
            ran_ns = clock_now_ns();
        meter->cpu_ns = MAX(meter->cpu_ns, cpu_ns);
        if (meter->progress_ns)
            *meter->progress_ns = clock_now_ns();
        if (cpu_ns > limits->time_ns)
            return problem_set(problem, -ETIMEDOUT, "perfd-worker took more than %s of CPU time",
                               format_duration(limits->time_ns).text);
        if (ready > 0)
            return 0;
        if (clock_now_ns() - ran_ns > worker_hang_ns(limits))
            return problem_set(problem, -ETIMEDOUT,
                               "perfd-worker took more than %s without running",
                               format_duration(worker_hang_ns(limits)).text);
    }
}

static int await_reply(Worker *w, const WorkerLimits *limits, WorkerMeter *meter,
                       Problem *problem) {
    int late = watch(w, limits, meter, problem);
    WorkerReply reply;
    ssize_t size = recv(w->socket, &reply, sizeof reply, MSG_DONTWAIT);
    /* A worker that ends with the request unread resets the socket, which is reported first. */
    if (size < 0 && errno == ECONNRESET)
        size = recv(w->socket, &reply, sizeof reply, MSG_DONTWAIT);
    if (size == sizeof reply && reply.error == 0)
        return 0;
    int status = worker_stop(w);
    if (size != sizeof reply && late < 0)
        return late;
    if (size != sizeof reply)
        return explain_death(status, limits, problem);
    return problem_set(problem, reply.error < 0 ? reply.error : -EIO, "%.*s",
                       (int)sizeof reply.problem, reply.problem);
}

int worker_ask(Worker *w, WorkerTask task, const int *fds, size_t fd_count,
               const WorkerLimits *limits, WorkerMeter *meter, Problem *problem) {
    assert(fd_count < WORKER_FDS_MAX);
    AUTO_CLOSE int output = memfd_create("perfd-worker-output", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (output < 0)
        return problem_set(problem, -errno, "cannot make a file for perfd-worker: %m");
    int r = w->pid ? 0 : worker_start(limits, w, problem);
    if (r < 0)
        return r;

    int all[WORKER_FDS_MAX] = {output};
    memcpy(all + 1, fds, fd_count * sizeof *fds);
    WorkerRequest request = {.version = WORKER_PROTOCOL_VERSION, .task = task};
    r = worker_send(w->socket, &(struct iovec){&request, sizeof request}, 1, all, fd_count + 1);
    /* If it has ended already, its reply or its status says why. */
    if (r < 0 && r != -EPIPE && r != -ECONNRESET) {
        worker_stop(w);
        return problem_set(problem, r, "cannot write to perfd-worker: %s", strerror(-r));
    }
    r = await_reply(w, limits, meter ?: &(WorkerMeter){0}, problem);
    if (r < 0)
        return r;
    if (fcntl(output, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return problem_set(problem, -errno, "cannot seal perfd-worker's result: %m");
    return take_fd(&output);
}

int worker_run(WorkerTask task, const int *fds, size_t fd_count, const WorkerLimits *limits,
               WorkerMeter *meter, Problem *problem) {
    Worker worker = {0};
    int r = worker_ask(&worker, task, fds, fd_count, limits, meter, problem);
    worker_stop(&worker);
    return r;
}

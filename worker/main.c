/* perfd-worker: decodes what users wrote, for perfd and perfctl, without privileges. */
#include <dlfcn.h>
#include <malloc.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/clock.h"
#include "common/base/units.h"
#include "common/query/scan.h"
#include "worker/cfi/libunwind.h"
#include "worker/compile.h"
#include "worker/containers.h"
#include "worker/lines/debug_file.h"
#include "worker/resolve.h"
#include "worker/sandbox.h"

/* glibc's own uses newfstatat, which the sandbox refuses because it can also look at a path. */
int fstat(int fd, struct stat *buf) {
    return syscall(SYS_fstat, fd, buf);
}

/* Older libdw, such as Debian 11's, would load libdebuginfod before main and so as root, and with
 * it libcurl, TLS and Kerberos. That costs more than most tasks do. */
void *dlopen(const char *file, int mode) {
    (void)file;
    (void)mode;
    return NULL;
}

typedef struct Message {
    Cursor body;
    int fds[WORKER_FDS_MAX];
    size_t fd_count;
} Message;

static bool receive(Message *ret) {
    static _Alignas(uint64_t) uint8_t packet[WORKER_PACKET_MAX];
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof ret->fds)];
    } control;
    struct msghdr message = {.msg_iov = &(struct iovec){packet, sizeof packet},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(STDIN_FILENO, &message, 0));
    if (size <= 0)
        return false;
    ret->body = cursor_make(packet, size);
    ret->fd_count =
        CMSG_FIRSTHDR(&message) ? (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
    memcpy(ret->fds, CMSG_DATA(&control.header), ret->fd_count * sizeof(int));
    return true;
}

static int compile(const Message *m, Problem *problem) {
    AUTO(elf_file_done) ElfFile binary = {0};
    AUTO(elf_file_done) ElfFile debug = {0};
    bool has_debug = m->fd_count > 2;
    int r = elf_file_open(&binary, m->fds[1], problem);
    if (r >= 0 && has_debug)
        r = elf_file_open(&debug, m->fds[2], problem);
    return r < 0 ? r : compile_index(&binary, has_debug ? &debug : NULL, m->fds[0], problem);
}

static void close_all(const Message *m) {
    for (size_t i = 0; i < m->fd_count; i++)
        close(m->fds[i]);
}

static void step(const Message *m, Buffer *out) {
    StepReply reply = step_with_libunwind(m->body, m->fds, m->fd_count);
    close_all(m);
    buffer_append(out, &reply, sizeof reply);
}

/* Returns at a failure, or after a task that no other may follow. */
static int serve(Problem *problem) {
    AUTO(buffer_done) Buffer reply = {0};
    for (Message m; receive(&m);) {
        WorkerRequest request;
        cursor_read(&m.body, &request, sizeof request);
        if (request.version != WORKER_PROTOCOL_VERSION)
            return problem_set(problem, -EPROTO, WORKER_IS_OTHER_VERSION);
        if (request.task == WORKER_CONTAINER && m.fd_count >= 2)
            return containers_decode(m.fds[1], m.fds + 2, m.fd_count - 2, m.fds[0]);
        if ((request.task == WORKER_LINES || request.task == WORKER_NAMES) && m.fd_count >= 3)
            return debug_file_answer(request.task, m.fds, m.fd_count, problem);
        if (request.task == WORKER_SUMS && m.fd_count >= 2)
            return scan_make_sums(m.fds + 1, m.fd_count - 1, m.fds[0]);
        buffer_clear(&reply);
        if (request.task == WORKER_COMPILE && m.fd_count >= 2) {
            int r = compile(&m, problem);
            if (r < 0)
                return r;
            close_all(&m);
            buffer_append(&reply, &(WorkerReply){0}, sizeof(WorkerReply));
        } else if (request.task == WORKER_STEP) {
            step(&m, &reply);
        } else if (request.task == WORKER_RESOLVE) {
            resolve_batch(m.body, m.fds, m.fd_count, &reply);
        }
        if (!reply.size || write(STDIN_FILENO, reply.data, reply.size) < 0)
            break;
    }
    return problem_set(problem, -EPROTO, "perfd-worker got no request that it knows");
}

int main(int argc, char **argv) {
    WorkerLimits limits;
    if (argc != 3 || parse_uint(argv[1], UINT64_MAX, &limits.memory_bytes) < 0 ||
        parse_duration_ns(argv[2], &limits.time_ns) < 0)
        return log_error(2, "perfd and perfctl start this program themselves. See perfd(8).");
    /* Large arrays then grow without a copy, and their memory is returned when they are freed. */
    mallopt(M_MMAP_THRESHOLD, 128 * KIB);

    Problem problem = {0};
    WorkerReply reply = {.error = sandbox_enter(&limits, &problem)};
    if (reply.error == 0)
        reply.error = serve(&problem);
    memcpy(reply.problem, problem.text, sizeof reply.problem - 1);
    bool sent = write(STDIN_FILENO, &reply, sizeof reply) == sizeof reply;
    _exit(sent && reply.error == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

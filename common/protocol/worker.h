/* Starts perfd-worker and talks to it. Its standard input is a sequenced-packet socket: a request
 * is one packet, with descriptors, and gets one reply. All that it answers is untrusted. */
#pragma once

#include <sys/uio.h>

#include "common/base/log.h"

#define WORKER_PROTOCOL_VERSION 3
/* The problem where the installed worker has changed under a running perfd. doctor looks for it. */
#define WORKER_IS_OTHER_VERSION "perfd-worker is of another version: restart"
#define WORKER_FDS_MAX 32
#define WORKER_PACKET_MAX (132 * KIB)

typedef enum WorkerTask {
    WORKER_COMPILE,   /* descriptors: the output, the binary, and maybe its debug file */
    WORKER_STEP,      /* see common/index/libunwind_message.h */
    WORKER_LINES,     /* see worker_lines.h */
    WORKER_CONTAINER, /* see container_names.h */
    WORKER_RESOLVE,   /* see worker_resolve.h */
    WORKER_NAMES,     /* see worker_lines.h */
    WORKER_SUMS,      /* descriptors: the output, and the snapshots of an hour */
} WorkerTask;

/* How every request starts. */
typedef struct WorkerRequest {
    uint32_t version;
    uint32_t task; /* WorkerTask */
} WorkerRequest;

/* The reply to a task whose result goes to a file. */
typedef struct WorkerReply {
    int32_t error; /* 0, or a negative errno */
    char problem[124];
} WorkerReply;

typedef struct WorkerLimits {
    uint64_t memory_bytes; /* also for the file that it writes */
    uint64_t time_ns;      /* of CPU: a busy machine makes a worker slow, not wrong */
} WorkerLimits;

/* How long a worker may go without using any CPU time, before it counts as hung. */
static inline uint64_t worker_hang_ns(const WorkerLimits *limits) {
    return 4 * limits->time_ns;
}

typedef struct WorkerMeter {
    uint64_t cpu_ns;               /* of its whole life; set even after a failure */
    _Atomic uint64_t *progress_ns; /* gets the time at each look, until the worker has ended */
} WorkerMeter;

typedef struct Worker {
    pid_t pid; /* 0: there is none */
    int socket;
} Worker;

/* The worker dies with the calling *thread*. `time_ns` limits its CPU time. */
int worker_start(const WorkerLimits *limits, Worker *ret, Problem *problem);

/* The CPU time that it has used, until it is stopped. */
uint64_t worker_cpu_ns(const Worker *w);

/* Kills it and waits for it. Returns its wait status. */
int worker_stop(Worker *w);

/* Does not block. */
int worker_send(int socket, const struct iovec *parts, size_t part_count, const int *fds,
                size_t fd_count);

/* Has the worker do one task on `fds`, after starting it if there is none. Returns a sealed memfd
 * with what it wrote. A worker that fails is stopped. `meter` may be NULL. */
int worker_ask(Worker *w, WorkerTask task, const int *fds, size_t fd_count,
               const WorkerLimits *limits, WorkerMeter *meter, Problem *problem);

/* The same, with a worker that does nothing else. */
int worker_run(WorkerTask task, const int *fds, size_t fd_count, const WorkerLimits *limits,
               WorkerMeter *meter, Problem *problem);

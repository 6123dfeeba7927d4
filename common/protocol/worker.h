/* Starts perfd-worker and talks to it. Its standard input is a sequenced-packet socket: a request
 * is one packet, with descriptors, and gets one reply. All that it answers is untrusted. */
#pragma once

#include <sys/uio.h>

#include "common/base/log.h"

#define WORKER_PROTOCOL_VERSION 1
/* The problem where the installed worker has changed under a running perfd. doctor looks for it. */
#define WORKER_IS_OTHER_VERSION "perfd-worker is of another version: restart"
#define WORKER_FDS_MAX 32
#define WORKER_PACKET_MAX (132 * KIB)

typedef enum WorkerTask {
    WORKER_COMPILE, /* descriptors: the output, the binary, and maybe its debug file */
    WORKER_STEP,    /* see daemon/unwind/hard_message.h */
    WORKER_LINES,   /* see worker_lines.h */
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
    uint64_t time_ns;
} WorkerLimits;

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

/* Has a fresh worker do one task on `fds`, within `time_ns`. Returns a sealed memfd with what it
 * wrote. Adds the worker's CPU time to `*cpu_ns`, unless that is NULL, even after a failure. */
int worker_run(WorkerTask task, const int *fds, size_t fd_count, const WorkerLimits *limits,
               uint64_t *cpu_ns, Problem *problem);

/* The long-lived workers: one for each user whose processes need something decoded, so that what
 * one user wrote never meets another's. A worker starts when it is needed, and ends when it is
 * idle. */
#pragma once

#include <sys/queue.h>
#include <systemd/sd-event.h>

#include "common/base/buffer.h"
#include "common/base/cursor.h"
#include "common/protocol/worker.h"

typedef struct UserWorkers UserWorkers;

/* The caller's, until `done` is called. So are its descriptors. */
typedef struct UserRequest {
    uint32_t uid;
    Buffer packet; /* see user_request_begin */
    int fds[WORKER_FDS_MAX];
    size_t fd_count;
    /* On the event loop, once. The reply is untrusted and aligned to 8 bytes; it is empty if the
     * worker died, hung or could not be started. */
    void (*done)(struct UserRequest *request, Cursor reply);
    TAILQ_ENTRY(UserRequest) link;
} UserRequest;

static inline void user_request_begin(UserRequest *request, WorkerTask task) {
    buffer_clear(&request->packet);
    buffer_append(&request->packet, &(WorkerRequest){WORKER_PROTOCOL_VERSION, task},
                  sizeof(WorkerRequest));
}

int user_workers_new(sd_event *loop, UserWorkers **ret);

/* Ends the open requests, whose callbacks must submit no more. */
void user_workers_free(UserWorkers *all);

void user_workers_submit(UserWorkers *all, UserRequest *request);
bool user_workers_have(const UserWorkers *all, uint32_t uid);

typedef struct UserWorkersUsage {
    uint64_t count;
    uint64_t cpu_ns, running_cpu_ns; /* of all so far, and of those that run now */
    uint64_t resident_bytes;         /* that is their own */
} UserWorkersUsage;

UserWorkersUsage user_workers_usage(const UserWorkers *all);

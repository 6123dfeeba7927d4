/* A lookup asks the host something that may block, so it runs as a job, off the event loop. */
#pragma once

#include "common/base/jobs.h"
#include "daemon/host/host.h"

typedef struct Lookups {
    Host *host;
    JobPool *pool;
    void (*progress)(void *userdata);
    void *userdata;
} Lookups;

/* Whose share of threads, CPU time or memory something counts against: a user, a block of
 * subordinate UIDs, or for root a file system, which sets containers apart. Never 0. */
uint64_t owner_of(uint32_t uid, uint64_t device);

/* The Job.owner for a lookup about a thread, or about a file on `device` that it has mapped. For a
 * thread that is gone its parent process stands in. Pass 0 for what is unknown. */
uint64_t lookups_owner(const Lookups *l, uint32_t tid, uint32_t parent_pid, uint64_t device);

/* Ends a job's `done`. */
static inline void lookups_answered(const Lookups *l, int result) {
    if (result != -ECANCELED)
        l->progress(l->userdata);
}

/* Spaces out the attempts at a lookup that fails: 1 s, 2 s, 4 s, and so on up to 256 s. Zero it
 * after a success. */
typedef struct Backoff {
    unsigned failures;
    uint64_t failed_ns;
} Backoff;

void backoff_fail(Backoff *b);
bool backoff_is_over(const Backoff *b, uint64_t time_ns);

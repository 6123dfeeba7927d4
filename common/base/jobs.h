/* Threads for work that can block, such as anything that touches another user's file. */
#pragma once

#include <sys/queue.h>
#include <systemd/sd-event.h>

#include "common/base/memory.h"

typedef struct JobPool JobPool;
typedef struct Job Job;

/* The first member of the caller's own struct, which holds the inputs and the outputs. */
struct Job {
    /* On a pool thread. It may outlive the pool, so it touches only what the job owns. */
    void (*run)(Job *job);
    /* On the event loop, once: with 0 after `run`, or with -ETIMEDOUT while `run` is still going
     * (its outputs must not be read), or with -ECANCELED when the pool is freed. */
    void (*done)(Job *job, int result);
    /* Frees the job, on any thread, once both of the others are over. */
    void (*release)(Job *job);
    /* On whose behalf it runs, or 0. Owners take turns. An owner gets another thread, or another
     * place in the queue, only while it holds fewer than are still free. */
    uint64_t owner;

    /* Its deadline counts from here. `run` may renew it while its work is getting on. */
    _Atomic uint64_t progress_ns;

    /* The pool's. */
    TAILQ_ENTRY(Job) link;
    struct JobList *list; /* that it is in, or NULL */
    uint64_t started_ns;
    bool abandoned;
};

typedef struct JobPoolSettings {
    const char *name;     /* of the threads */
    unsigned threads_max; /* hung ones included */
    uint64_t
        patience_ns; /* jobs run one at a time, but one that takes longer lets the next start */
    uint64_t deadline_ns; /* from a job's `progress_ns` */
    size_t queue_max;
} JobPoolSettings;

int job_pool_new(sd_event *loop, const JobPoolSettings *settings, JobPool **ret);

/* Does not wait for running jobs. */
void job_pool_free(JobPool *p);

/* -ENOBUFS if its share of the queue is full or its threads hang; the job is then still the
 * caller's. */
int job_pool_submit(JobPool *p, Job *job);

/* Moves a job that has not started to the front of the queue. */
void job_pool_hurry(JobPool *p, Job *job);

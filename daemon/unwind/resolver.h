/* Gathers the drivers' queries by process, has the user's worker answer them in batches, and keeps
 * the answers. Root only opens the descriptors that the worker reads. */
#pragma once

#include "daemon/track/lookups.h"
#include "daemon/track/process.h"
#include "daemon/unwind/answers.h"
#include "daemon/unwind/user_workers.h"

/* One runtime in one process. It lasts as long as the process. */
typedef struct RuntimeProcess {
    RuntimeId id;
    Process *process;
    uint64_t serial;
    uint64_t secret; /* shared with its forks, which have its codes */
    uint64_t bias;
    const void *layout;

    /* The resolver's. */
    Buffer queries;             /* that have yet to be sent */
    uint64_t batch_count;       /* that have ended */
    bool is_busy;               /* it is in the list or has a batch out, and so holds its process */
    bool has_files;             /* the worker of `worker_uid` is thought to have its descriptors */
    bool has_still_threads;     /* the worker has been asked to read one */
    uint64_t companion_address; /* for the first query, until that is answered; or 0 */
    uint32_t worker_uid;
    Backoff backoff;
    TAILQ_ENTRY(RuntimeProcess) link;
} RuntimeProcess;

typedef struct ResolverOwner {
    void *userdata;
    void (*catch_up)(void *userdata); /* has the tracker take the records up to now */
    void (*answered)(void *userdata);
} ResolverOwner;

typedef struct Resolver {
    ResolverOwner owner;
    const Lookups *lookups;
    UserWorkers *workers;
    Answers answers;
    sd_event_source *send;
    TAILQ_HEAD(, RuntimeProcess) waiting;
    bool is_closing;
} Resolver;

int resolver_init(Resolver *r, sd_event *loop, const Lookups *lookups, UserWorkers *workers,
                  ResolverOwner owner);

/* Nothing more is sent. Then free the workers and the tracker, and call resolver_done. */
void resolver_close(Resolver *r);
void resolver_done(Resolver *r);

/* The latest answer, whatever time it holds for; or NULL. */
CachedAnswer *resolver_find(Resolver *r, const RuntimeProcess *p, const RuntimeQuery *query);

/* Returns false if no answer will come. */
bool resolver_ask(Resolver *r, RuntimeProcess *p, const RuntimeQuery *query, Cursor payload);

/* Before the process is freed. */
void resolver_forget(Resolver *r, RuntimeProcess *p);

/* Starting a worker costs ten times what indexing a small binary does. So the one that has indexed
 * a binary that was just made waits a little for its owner's next. For any thread. */
#pragma once

#include "common/base/jobs.h"
#include "common/protocol/worker.h"

typedef struct SpareWorker SpareWorker;

SpareWorker *spare_worker_new(void);
SpareWorker *spare_worker_ref(SpareWorker *s);
void spare_worker_unref(SpareWorker *s);

/* The owner's worker, or none. */
Worker spare_worker_take(SpareWorker *s, uint64_t owner);

/* Takes over `worker`, and stops the one before it. */
void spare_worker_keep(SpareWorker *s, Worker worker, uint64_t owner);

/* Has the pool stop a worker that has waited this long, since that can block. Returns whether there
 * is a worker still. */
bool spare_worker_expire(SpareWorker *s, JobPool *pool, uint64_t idle_ns);

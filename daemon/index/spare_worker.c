#include "daemon/index/spare_worker.h"

#include <pthread.h>
#include <stdatomic.h>

#include "common/base/clock.h"

struct SpareWorker {
    atomic_uint references;
    pthread_mutex_t lock;
    Worker worker;
    uint64_t owner, since_ns;
};

typedef struct Expiry {
    Job job;
    SpareWorker *spare;
} Expiry;

SpareWorker *spare_worker_new(void) {
    SpareWorker *s = malloc(sizeof *s);
    if (s)
        *s = (SpareWorker){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    return s;
}

SpareWorker *spare_worker_ref(SpareWorker *s) {
    s->references++;
    return s;
}

void spare_worker_unref(SpareWorker *s) {
    if (!s || --s->references > 0)
        return;
    worker_stop(&s->worker);
    free(s);
}

Worker spare_worker_take(SpareWorker *s, uint64_t owner) {
    Worker worker = {0};
    pthread_mutex_lock(&s->lock);
    if (s->owner == owner) {
        worker = s->worker;
        s->worker = (Worker){0};
    }
    pthread_mutex_unlock(&s->lock);
    return worker;
}

void spare_worker_keep(SpareWorker *s, Worker worker, uint64_t owner) {
    pthread_mutex_lock(&s->lock);
    Worker earlier = s->worker;
    s->worker = worker;
    s->owner = owner;
    s->since_ns = clock_now_ns();
    pthread_mutex_unlock(&s->lock);
    worker_stop(&earlier);
}

static void expiry_run(Job *job) {
    spare_worker_keep(((Expiry *)job)->spare, (Worker){0}, 0);
}

static void expiry_done(Job *job, int result) {
    (void)job, (void)result;
}

static void expiry_release(Job *job) {
    spare_worker_unref(((Expiry *)job)->spare);
    free(job);
}

bool spare_worker_expire(SpareWorker *s, JobPool *pool, uint64_t idle_ns) {
    pthread_mutex_lock(&s->lock);
    bool has_worker = s->worker.pid, is_idle = s->since_ns + idle_ns <= clock_now_ns();
    pthread_mutex_unlock(&s->lock);
    Expiry *e = has_worker && is_idle ? malloc(sizeof *e) : NULL;
    if (e) {
        *e = (Expiry){{.run = expiry_run, .done = expiry_done, .release = expiry_release},
                      spare_worker_ref(s)};
        if (job_pool_submit(pool, &e->job) < 0)
            expiry_release(&e->job);
    }
    return has_worker;
}

#include "daemon/capture/preparation.h"

#include "common/profile/kmem.h"
#include "common/profile/memory.h"

struct Preparation {
    Job job;
    JobPool *pool;
    char *watched;
    TextList excluded;
    Selector targets;
    Collector *collectors[COLLECTORS_MAX];
    int result;
    Problem problem;
    Prepared *done;
    void *userdata;
};

typedef struct Disposal {
    Job job;
    Collector *collector;
} Disposal;

static void free_collector(Collector **collector) {
    Collector *p = TAKE(*collector);
    if (p)
        p->kind->free(p);
}

static void disposal_run(Job *job) {
    free_collector(&((Disposal *)job)->collector);
}

static void disposal_done(Job *job, int result) {
    (void)job, (void)result;
}

static void disposal_release(Job *job) {
    disposal_run(job);
    free(job);
}

void collector_dispose(JobPool *pool, Collector *collector) {
    if (!collector)
        return;
    collector_close(collector);
    Disposal *d = malloc(sizeof *d);
    if (d)
        *d = (Disposal){{.run = disposal_run, .done = disposal_done, .release = disposal_release},
                        collector};
    if (!d || job_pool_submit(pool, &d->job) < 0) {
        free_collector(&collector);
        free(d);
    }
}

static void run(Job *job) {
    Preparation *p = (Preparation *)job;
    Scope scope = {p->watched, p->excluded};
    for (size_t i = 0; p->result >= 0 && i < p->targets.term_count; i++)
        p->result = target_check(&scope, &p->targets.terms[i], &p->problem);
    for (size_t i = 0; p->result >= 0 && i < COLLECTORS_MAX && p->collectors[i]; i++)
        p->result = p->collectors[i]->kind->prepare(p->collectors[i], &p->problem);
}

static void finish(Job *job, int result) {
    Preparation *p = (Preparation *)job;
    static const Problem late = {"The kernel took too long to set up the capture. Try again"};
    if (p->done)
        p->done(p->userdata, result < 0 ? result : p->result, p->collectors,
                result < 0 ? &late : &p->problem);
    for (size_t i = 0; result >= 0 && i < COLLECTORS_MAX; i++)
        collector_dispose(p->pool, TAKE(p->collectors[i]));
}

static void release(Job *job) {
    Preparation *p = (Preparation *)job;
    for (size_t i = 0; i < COLLECTORS_MAX; i++)
        free_collector(&p->collectors[i]);
    for (size_t i = 0; i < p->excluded.count; i++)
        free(p->excluded.items[i]);
    free(p->excluded.items);
    free(p->watched);
    selector_done(&p->targets);
    free(p);
}

static int copy_scope(Preparation *p, const CapturesSettings *stages) {
    const TextList *excluded = &stages->config->exclude_cgroups;
    p->watched = strdup(stages->origin->scope);
    p->excluded.items = calloc(excluded->count + 1, sizeof(char *));
    if (!p->watched || !p->excluded.items)
        return -ENOMEM;
    for (size_t i = 0; i < excluded->count; i++) {
        p->excluded.items[p->excluded.count++] = strdup(excluded->items[i]);
        if (!p->excluded.items[i])
            return -ENOMEM;
    }
    return 0;
}

static int copy_targets(Preparation *p, const CaptureRequest *request) {
    const Selector *selector = &request->selector;
    char pid[16];
    snprintf(pid, sizeof pid, "%u", request->follow_pid);
    int r = request->follow_pid ? selector_add(&p->targets, SELECT_PID, pid, NULL) : 0;
    for (size_t i = 0; r >= 0 && i < selector->term_count; i++)
        r = selector_add(&p->targets, selector->terms[i].key, selector->terms[i].value, NULL);
    return r;
}

bool request_needs_collectors(const CaptureRequest *request, const Config *config) {
    if (request->from_looks)
        return false;
    return request->off_cpu || request->wall || request->threads || request->period ||
           request->keep_failed ||
           (request->event[0] && strcasecmp(request->event, config->event) != 0) ||
           (request->frequency_hz && request->frequency_hz != config->frequency_hz);
}

static int make_collectors(Preparation *p, const CollectorHost *host) {
    const CaptureRequest *request = host->request;
    if (!request_needs_collectors(request, host->stages->config))
        return 0;
    if (request->off_cpu || request->wall)
        p->collectors[0] = off_cpu_new(host);
    else if (request->threads)
        p->collectors[0] = threads_new(host);
    else if (strcasecmp(request->event, GROWTH_EVENT) == 0)
        p->collectors[0] = growth_new(host);
    else
        p->collectors[0] = (strcasecmp(request->event, KMEM_EVENT) ? sampler_new : kmem_new)(host);
    if (request->wall)
        p->collectors[1] = sampler_new(host);
    return p->collectors[0] && (!request->wall || p->collectors[1]) ? 0 : -ENOMEM;
}

int preparation_start(JobPool *pool, const CollectorHost *host, Prepared *done, Preparation **ret) {
    Preparation *p = malloc(sizeof *p);
    if (!p)
        return -ENOMEM;
    *p = (Preparation){
        .job = {.run = run, .done = finish, .release = release},
        .pool = pool,
        .done = done,
        .userdata = host->userdata,
    };
    int r = copy_scope(p, host->stages);
    if (r >= 0)
        r = copy_targets(p, host->request);
    if (r >= 0)
        r = make_collectors(p, host);
    if (r >= 0)
        r = job_pool_submit(pool, &p->job);
    if (r < 0) {
        release(&p->job);
        return r;
    }
    *ret = p;
    return 0;
}

void preparation_cancel(Preparation *p) {
    if (p)
        p->done = NULL;
}

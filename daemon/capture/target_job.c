#include "daemon/capture/target_job.h"

#include <string.h>

struct TargetJob {
    Job job;
    char *watched;
    TextList excluded;
    Selector targets;
    int result;
    Problem problem;
    TargetsChecked *done;
    void *userdata;
};

static void run(Job *job) {
    TargetJob *t = (TargetJob *)job;
    Scope scope = {t->watched, t->excluded};
    for (size_t i = 0; t->result >= 0 && i < t->targets.term_count; i++)
        t->result = target_check(&scope, &t->targets.terms[i], &t->problem);
}

static void finish(Job *job, int result) {
    TargetJob *t = (TargetJob *)job;
    static const Problem late = {"Reading /proc or the cgroups took too long. Try again"};
    if (t->done)
        t->done(t->userdata, result < 0 ? result : t->result, result < 0 ? &late : &t->problem);
}

static void release(Job *job) {
    TargetJob *t = (TargetJob *)job;
    for (size_t i = 0; i < t->excluded.count; i++)
        free(t->excluded.items[i]);
    free(t->excluded.items);
    free(t->watched);
    selector_done(&t->targets);
    free(t);
}

static int copy_scope(TargetJob *t, const Scope *scope) {
    t->watched = strdup(scope->watched);
    t->excluded.items = calloc(scope->excluded.count + 1, sizeof(char *));
    if (!t->watched || !t->excluded.items)
        return -ENOMEM;
    for (size_t i = 0; i < scope->excluded.count; i++) {
        t->excluded.items[t->excluded.count++] = strdup(scope->excluded.items[i]);
        if (!t->excluded.items[i])
            return -ENOMEM;
    }
    return 0;
}

static int copy_targets(TargetJob *t, const CaptureRequest *request) {
    const Selector *selector = &request->selector;
    char pid[16];
    snprintf(pid, sizeof pid, "%u", request->follow_pid);
    int r = request->follow_pid ? selector_add(&t->targets, SELECT_PID, pid, NULL) : 0;
    for (size_t i = 0; r >= 0 && i < selector->term_count; i++)
        r = selector_add(&t->targets, selector->terms[i].key, selector->terms[i].value, NULL);
    return r;
}

int target_job_start(JobPool *pool, const Scope *scope, const CaptureRequest *request,
                     TargetsChecked *done, void *userdata, TargetJob **ret) {
    TargetJob *t = malloc(sizeof *t);
    if (!t)
        return -ENOMEM;
    *t = (TargetJob){
        .job = {.run = run, .done = finish, .release = release},
        .done = done,
        .userdata = userdata,
    };
    int r = copy_scope(t, scope);
    if (r >= 0)
        r = copy_targets(t, request);
    if (r >= 0)
        r = job_pool_submit(pool, &t->job);
    if (r < 0) {
        release(&t->job);
        return r;
    }
    *ret = t;
    return 0;
}

void target_job_cancel(TargetJob *job) {
    if (job)
        job->done = NULL;
}

#include "common/base/jobs.h"

#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "common/base/clock.h"

#define THREAD_STACK_BYTES (512 * KIB)

typedef struct JobList {
    TAILQ_HEAD(JobQueue, Job) jobs;
    size_t count;
} JobList;

struct JobPool {
    JobPoolSettings settings;
    sd_event_source *wakeup, *timer;
    bool timer_armed;
    int event_fd;

    /* Guards the rest. Whoever leaves last, the owner or a thread, frees the pool. */
    pthread_mutex_t lock;
    pthread_cond_t work;
    JobList queued, running, hung, finished;
    Job *notifying; /* timed out, and its `done` is being called: its thread must not release it */
    unsigned threads;
    uint64_t last_owner; /* of the job that was started last */
    bool closed;
};

static Job *list_first(const JobList *list) {
    return TAILQ_FIRST(&list->jobs);
}

static void list_append(JobList *list, Job *job) {
    TAILQ_INSERT_TAIL(&list->jobs, job, link);
    job->list = list;
    list->count++;
}

static void list_remove(Job *job) {
    TAILQ_REMOVE(&job->list->jobs, job, link);
    TAKE(job->list)->count--;
}

static void unlock_and_leave(JobPool *p) {
    bool last = p->closed && p->threads == 0;
    pthread_mutex_unlock(&p->lock);
    if (last) {
        close_at(&p->event_fd);
        free(p);
    }
}

static size_t count_owned(const JobList *list, uint64_t owner) {
    size_t count = 0;
    for (const Job *job = list_first(list); owner && job; job = TAILQ_NEXT(job, link))
        count += job->owner == owner;
    return count;
}

/* Whether hung jobs hold so many threads that this job could not start even in an idle pool. */
static bool is_shut_out(const JobPool *p, const Job *job) {
    return p->hung.count + count_owned(&p->hung, job->owner) >= p->settings.threads_max;
}

static bool has_thread_for(const JobPool *p, const Job *job) {
    size_t held = count_owned(&p->running, job->owner) + count_owned(&p->hung, job->owner);
    return p->running.count + p->hung.count + held < p->settings.threads_max;
}

/* The job to start now, or NULL. */
static Job *next_job(const JobPool *p, uint64_t now_ns) {
    const Job *latest = TAILQ_LAST(&p->running.jobs, JobQueue);
    if (latest && now_ns - latest->started_ns < p->settings.patience_ns)
        return NULL;
    Job *out_of_turn = NULL;
    for (Job *job = list_first(&p->queued); job; job = TAILQ_NEXT(job, link)) {
        if (!has_thread_for(p, job))
            continue;
        if (!job->owner || job->owner != p->last_owner)
            return job;
        out_of_turn = out_of_turn ?: job;
    }
    return out_of_turn;
}

static void finish(JobPool *p, Job *job) {
    if (job->abandoned) {
        while (p->notifying == job)
            pthread_cond_wait(&p->work, &p->lock);
        list_remove(job);
        job->release(job);
        return;
    }
    list_remove(job);
    list_append(&p->finished, job);
    /* A run of quick jobs is reported once. The timer reports it if the next job hangs. */
    if (!list_first(&p->queued) || p->settings.patience_ns > 100 * NS_PER_MS)
        eventfd_write(p->event_fd, 1);
}

static void *run_thread(void *userdata) {
    JobPool *p = userdata;
    pthread_setname_np(pthread_self(), p->settings.name);
    pthread_mutex_lock(&p->lock);
    while (!p->closed) {
        uint64_t now_ns = clock_now_ns();
        Job *job = next_job(p, now_ns);
        if (!job) {
            pthread_cond_wait(&p->work, &p->lock);
            continue;
        }
        p->last_owner = job->owner;
        list_remove(job);
        list_append(&p->running, job);
        job->progress_ns = job->started_ns = now_ns;
        pthread_mutex_unlock(&p->lock);
        job->run(job);
        pthread_mutex_lock(&p->lock);
        finish(p, job);
    }
    p->threads--;
    unlock_and_leave(p);
    return NULL;
}

static void start_thread(JobPool *p) {
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* the thread inherits it */
    /* After a failure the timer tries again. */
    if (pthread_create(&thread, &attributes, run_thread, p) == 0)
        p->threads++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
}

/* Gets the next job going, and keeps the timer on for as long as there are jobs. */
static void schedule(JobPool *p) {
    pthread_mutex_lock(&p->lock);
    bool start = next_job(p, clock_now_ns());
    if (start && p->threads == p->running.count + p->hung.count)
        start_thread(p);
    bool busy = list_first(&p->queued) || list_first(&p->running) || list_first(&p->finished);
    pthread_mutex_unlock(&p->lock);
    if (start)
        pthread_cond_signal(&p->work);

    if (busy == p->timer_armed)
        return;
    p->timer_armed = busy;
    uint64_t tick_ns = MIN(p->settings.patience_ns, p->settings.deadline_ns);
    sd_event_source_set_time(p->timer, (clock_now_ns() + tick_ns) / NS_PER_US);
    sd_event_source_set_enabled(p->timer, busy ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
}

static void complete_all(JobPool *p, JobList *list, int result) {
    for (;;) {
        pthread_mutex_lock(&p->lock);
        Job *job = list_first(list);
        if (job)
            list_remove(job);
        pthread_mutex_unlock(&p->lock);
        if (!job)
            return;
        job->done(job, result);
        job->release(job);
    }
}

static Job *find_stalled(const JobPool *p, uint64_t age_ns) {
    Job *job = list_first(&p->running);
    while (job && job->progress_ns + age_ns > clock_now_ns())
        job = TAILQ_NEXT(job, link);
    return job;
}

static void abandon_older_than(JobPool *p, uint64_t age_ns, int result) {
    pthread_mutex_lock(&p->lock);
    for (Job *job; (job = find_stalled(p, age_ns));) {
        list_remove(job);
        job->abandoned = true;
        list_append(&p->hung, job);
        p->notifying = job;
        pthread_mutex_unlock(&p->lock);
        job->done(job, result);
        pthread_mutex_lock(&p->lock);
        p->notifying = NULL;
        pthread_cond_broadcast(&p->work);
    }
    pthread_mutex_unlock(&p->lock);
}

static int on_finished(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    (void)source, (void)events;
    JobPool *p = userdata;
    eventfd_t count;
    eventfd_read(fd, &count);
    complete_all(p, &p->finished, 0);
    schedule(p);
    return 0;
}

static void time_out_shut_out_jobs(JobPool *p) {
    JobList hopeless = {.jobs = TAILQ_HEAD_INITIALIZER(hopeless.jobs)};
    pthread_mutex_lock(&p->lock);
    for (Job *job = list_first(&p->queued), *next; job && list_first(&p->hung); job = next) {
        next = TAILQ_NEXT(job, link);
        if (is_shut_out(p, job)) {
            list_remove(job);
            list_append(&hopeless, job);
        }
    }
    pthread_mutex_unlock(&p->lock);
    complete_all(p, &hopeless, -ETIMEDOUT);
}

static int on_timer(sd_event_source *source, uint64_t usec, void *userdata) {
    (void)source, (void)usec;
    JobPool *p = userdata;
    p->timer_armed = false;
    complete_all(p, &p->finished, 0);
    abandon_older_than(p, p->settings.deadline_ns, -ETIMEDOUT);
    time_out_shut_out_jobs(p);
    schedule(p);
    return 0;
}

int job_pool_new(sd_event *loop, const JobPoolSettings *settings, JobPool **ret) {
    JobPool *p = malloc(sizeof *p);
    if (!p)
        return -ENOMEM;
    *p = (JobPool){
        .settings = *settings,
        .queued.jobs = TAILQ_HEAD_INITIALIZER(p->queued.jobs),
        .running.jobs = TAILQ_HEAD_INITIALIZER(p->running.jobs),
        .hung.jobs = TAILQ_HEAD_INITIALIZER(p->hung.jobs),
        .finished.jobs = TAILQ_HEAD_INITIALIZER(p->finished.jobs),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .work = PTHREAD_COND_INITIALIZER,
        .event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    int r = p->event_fd < 0
                ? -errno
                : sd_event_add_io(loop, &p->wakeup, p->event_fd, EPOLLIN, on_finished, p);
    if (r >= 0)
        r = sd_event_add_time(loop, &p->timer, CLOCK_MONOTONIC, UINT64_MAX, 10000, on_timer, p);
    if (r < 0) {
        job_pool_free(p);
        return r;
    }
    *ret = p;
    return 0;
}

void job_pool_free(JobPool *p) {
    if (!p)
        return;
    pthread_mutex_lock(&p->lock);
    p->settings.threads_max = 0; /* refuses what the callbacks below submit */
    pthread_mutex_unlock(&p->lock);
    complete_all(p, &p->queued, -ECANCELED);
    abandon_older_than(p, 0, -ECANCELED);
    complete_all(p, &p->finished, -ECANCELED);
    sd_event_source_disable_unref(p->wakeup);
    sd_event_source_disable_unref(p->timer);

    pthread_mutex_lock(&p->lock);
    p->closed = true;
    pthread_cond_broadcast(&p->work);
    unlock_and_leave(p);
}

int job_pool_submit(JobPool *p, Job *job) {
    pthread_mutex_lock(&p->lock);
    bool full = p->queued.count + count_owned(&p->queued, job->owner) >= p->settings.queue_max ||
                is_shut_out(p, job);
    bool first = !list_first(&p->queued);
    if (!full) {
        job->abandoned = false;
        job->started_ns = 0;
        list_append(&p->queued, job);
    }
    pthread_mutex_unlock(&p->lock);
    if (full)
        return -ENOBUFS;
    if (first)
        schedule(p);
    return 0;
}

void job_pool_hurry(JobPool *p, Job *job) {
    pthread_mutex_lock(&p->lock);
    if (job->list == &p->queued) {
        TAILQ_REMOVE(&p->queued.jobs, job, link);
        TAILQ_INSERT_HEAD(&p->queued.jobs, job, link);
    }
    pthread_mutex_unlock(&p->lock);
}

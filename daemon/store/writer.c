#include "daemon/store/writer.h"

#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "common/base/clock.h"
#include "daemon/store/summer.h"

struct Writer {
    Archive archive; /* the thread's alone */
    Summer summer;   /* likewise */
    pthread_t thread;
    int event_fd;

    pthread_mutex_t lock; /* for the rest; never held during disk work */
    pthread_cond_t changed;
    WriteJob *first, **tail;
    size_t finished;
    bool stopping;
};

static void run_job(Archive *a, WriteJob *job) {
    keeper_configure(&a->keeper, &job->settings.limits, job->settings.group);
    a->keeper.is_confirmed = job->confirms_limits;
    a->keeper.is_listed &= job->chunks != NULL;
    if (job->unwritten.cause)
        keeper_note_absence(&a->keeper, job->unwritten);
    if (job->rotate_before)
        archive_rotate(a);
    if (job->chunks)
        job->result = archive_append(a, &job->origin, job->chunks, job->sync);
    snprintf(job->path, sizeof job->path, "%s/%s", a->path, a->name);
    if (job->rotate_after)
        archive_rotate(a);
    if (job->runtimes)
        keeper_save_runtimes(&a->keeper, job->runtimes);
    archive_tidy(a);
    job->usage = archive_usage(a);
}

static WriteJob *wait_for_job(Writer *w) {
    pthread_mutex_lock(&w->lock);
    while (!w->first && !w->stopping)
        pthread_cond_wait(&w->changed, &w->lock);
    WriteJob *job = w->first;
    if (job)
        w->first = job->next;
    if (!w->first)
        w->tail = &w->first;
    pthread_mutex_unlock(&w->lock);
    return job;
}

static void *run(void *userdata) {
    Writer *w = userdata;
    pthread_setname_np(pthread_self(), "perfd-store");
    for (WriteJob *job; (job = wait_for_job(w));) {
        Archive *a = &w->archive;
        run_job(a, job);
        summer_step(&w->summer, &a->keeper, a->fd < 0 ? NULL : a->name, job->confirms_limits);
        pthread_mutex_lock(&w->lock);
        w->finished++;
        pthread_mutex_unlock(&w->lock);
        eventfd_write(w->event_fd, 1);
    }
    summer_done(&w->summer);
    archive_rotate(&w->archive);
    return NULL;
}

/* Signals are the event loop's, and SIGXFSZ must come as a failed write. */
static int start_thread(Writer *w) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int r = -pthread_create(&w->thread, NULL, run, w);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return r;
}

static void release(Writer *w) {
    archive_done(&w->archive);
    close_at(&w->event_fd);
    free(w);
}

int writer_new(const char *directory, const StoreSettings *settings, Writer **ret,
               ArchiveUsage *ret_usage) {
    Writer *w = malloc(sizeof *w);
    if (!w)
        return -ENOMEM;
    *w = (Writer){.lock = PTHREAD_MUTEX_INITIALIZER,
                  .changed = PTHREAD_COND_INITIALIZER,
                  .tail = &w->first,
                  .event_fd = -1};
    int r = archive_open(&w->archive, directory, settings);
    if (r >= 0) {
        archive_tidy(&w->archive);
        *ret_usage = archive_usage(&w->archive);
        w->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        r = w->event_fd < 0 ? -errno : start_thread(w);
    }
    if (r < 0) {
        release(w);
        return r;
    }
    *ret = w;
    return 0;
}

bool writer_free(Writer *w, uint64_t timeout_ns) {
    pthread_mutex_lock(&w->lock);
    w->stopping = true;
    pthread_cond_signal(&w->changed);
    pthread_mutex_unlock(&w->lock);

    uint64_t deadline_ns = clock_now_ns() + timeout_ns;
    struct timespec deadline = {deadline_ns / NS_PER_SEC, deadline_ns % NS_PER_SEC};
    if (pthread_clockjoin_np(w->thread, NULL, CLOCK_MONOTONIC, &deadline) != 0) {
        pthread_detach(w->thread);
        return false;
    }
    release(w);
    return true;
}

IndexCache *writer_index_cache(const Writer *w) {
    return w->archive.keeper.indexes;
}

int writer_fd(const Writer *w) {
    return w->event_fd;
}

void writer_submit(Writer *w, WriteJob *job) {
    job->next = NULL;
    pthread_mutex_lock(&w->lock);
    *w->tail = job;
    w->tail = &job->next;
    pthread_mutex_unlock(&w->lock);
    pthread_cond_signal(&w->changed);
}

size_t writer_collect(Writer *w) {
    eventfd_read(w->event_fd, &(eventfd_t){0});
    pthread_mutex_lock(&w->lock);
    size_t finished = w->finished;
    w->finished = 0;
    pthread_mutex_unlock(&w->lock);
    return finished;
}

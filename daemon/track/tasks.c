#include "daemon/track/tasks.h"

#include <signal.h>

/* For a thread that has left the table. */
static void release_thread(Tasks *t, Thread *thread) {
    if (!thread)
        return;
    Process *p = thread->process;
    if (--p->thread_count == 0 && tasks_process(t, p->pid) == p)
        process_unref(map_remove(&t->processes, p->pid));
    thread_unref(thread);
}

Thread *tasks_add_thread(Tasks *t, Process *process, uint32_t tid, const char *name) {
    Thread *earlier = tasks_thread(t, tid), *thread = malloc(sizeof *thread);
    if (!thread || map_put(&t->threads, tid, thread) < 0) {
        free(thread);
        return NULL;
    }
    *thread = (Thread){
        .references = 1, .tid = tid, .serial = ++t->last_serial, .process = process_ref(process)};
    process->thread_count++;
    thread_rename(thread, name);
    release_thread(t, earlier);
    return thread;
}

Process *tasks_add_process(Tasks *t, uint32_t pid, const char *name, uint64_t time_ns) {
    Process *earlier = tasks_process(t, pid), *p = process_new(pid);
    if (!p || map_put(&t->processes, pid, p) < 0) {
        process_unref(p);
        return NULL;
    }
    p->seen_ns = time_ns;
    process_rename(p, name);
    if (earlier)
        earlier->replaced_ns = MAX(time_ns, 1);
    if (earlier && earlier->hooks)
        earlier->hooks->ended(earlier);
    process_unref(earlier);
    if (!tasks_add_thread(t, p, pid, p->name)) {
        process_unref(map_remove(&t->processes, pid));
        return NULL;
    }
    return p;
}

void tasks_exit(Tasks *t, uint32_t tid, uint64_t time_ns) {
    Thread *thread = tasks_thread(t, tid);
    if (!thread || thread->exited_ns)
        return;
    thread->exited_ns = MAX(time_ns, 1);
    if (thread->process->hooks && tid == thread->process->pid)
        thread->process->hooks->ended(thread->process);
    thread->references++;
    STAILQ_INSERT_TAIL(&t->exited, thread, exited_link);
}

void tasks_reap(Tasks *t, uint64_t before_ns) {
    for (Thread *thread; (thread = STAILQ_FIRST(&t->exited)) && thread->exited_ns <= before_ns;) {
        STAILQ_REMOVE_HEAD(&t->exited, exited_link);
        if (tasks_thread(t, thread->tid) == thread)
            release_thread(t, map_remove(&t->threads, thread->tid));
        thread_unref(thread);
    }
}

typedef struct Sweep {
    Tasks *tasks;
    uint64_t before_ns;
} Sweep;

static bool drop_thread(void *value, void *userdata) {
    Thread *thread = value;
    const Sweep *sweep = userdata;
    const Process *p = thread->process;
    /* One that is forgotten lacks its runtime's frames when it next runs. */
    bool is_idle = p->seen_ns < sweep->before_ns && !p->lineage &&
                   (!p->hooks || (kill((pid_t)p->pid, 0) < 0 && errno == ESRCH));
    if (!is_idle && !p->replaced_ns && sweep->before_ns != UINT64_MAX)
        return false;
    release_thread(sweep->tasks, thread);
    return true;
}

void tasks_sweep(Tasks *t, uint64_t before_ns) {
    map_drop_if(&t->threads, drop_thread, &(Sweep){t, before_ns});
}

void tasks_done(Tasks *t) {
    tasks_reap(t, UINT64_MAX);
    tasks_sweep(t, UINT64_MAX);
    map_done(&t->processes);
    map_done(&t->threads);
}

/* The table of processes and threads by ID. */
#pragma once

#include "daemon/track/process.h"

typedef struct Tasks {
    Map processes, threads;
    STAILQ_HEAD(, Thread) exited; /* the oldest first */
    uint64_t last_serial;
} Tasks;

void tasks_done(Tasks *t);

static inline Process *tasks_process(const Tasks *t, uint32_t pid) {
    return map_get(&t->processes, pid);
}

static inline Thread *tasks_thread(const Tasks *t, uint32_t tid) {
    return map_get(&t->threads, tid);
}

/* Each takes the place of whatever had its ID, and is the table's; NULL without memory. A process
 * comes with its main thread, and goes with its last one. */
Process *tasks_add_process(Tasks *t, uint32_t pid, const char *name, uint64_t time_ns);
Thread *tasks_add_thread(Tasks *t, Process *process, uint32_t tid, const char *name);

/* The thread stays for a while: the kernel still runs its teardown. */
void tasks_exit(Tasks *t, uint32_t tid, uint64_t time_ns);

/* Drops the threads that exited before that time. */
void tasks_reap(Tasks *t, uint64_t before_ns);

/* Drops the processes that were replaced or last seen before that time, whose exit may have gone
 * unseen. */
void tasks_sweep(Tasks *t, uint64_t before_ns);

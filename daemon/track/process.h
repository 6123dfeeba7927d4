/* Processes and threads, and a sample's view of them. */
#pragma once

#include <sys/queue.h>

#include "common/profile/profile.h"
#include "daemon/track/cgroups.h"
#include "daemon/track/mappings.h"

#define TASK_NAME_SIZE 64

typedef struct Process Process;
typedef struct Thread Thread;

/* How the unwind stage hears of a process that it keeps `runtimes` for. */
typedef struct ProcessHooks {
    void (*forked)(Process *parent, Process *child);
    void (*ended)(Process *p); /* by an exec or an exit; samples may still wait */
    void (*free)(Process *p);
} ProcessHooks;

/* One program in one process: exec makes a new one. */
struct Process {
    unsigned references;
    uint32_t pid, parent_pid, uid;
    uint32_t version; /* grows when a name changes */
    char name[TASK_NAME_SIZE], parent_name[TASK_NAME_SIZE];
    char *executable, *script, *command_line;
    bool is_kernel_thread;
    bool keeps_frame_pointers;
    bool is_in_exec;     /* its registers may still be the previous program's */
    uint64_t started_ns; /* when it was seen to fork or exec, or 0 */
    uint64_t
        lineage; /* a bit for each followed process that it descends from: see tracker_follow */
    Mappings *mappings;
    const ProcessHooks *hooks; /* or NULL */
    struct ProcessRuntimes *runtimes;

    /* The tracker's. */
    bool has_vdso;
    bool has_facts; /* the host has answered for it */
    unsigned thread_count;
    struct ProcessLoad *load;
    Backoff backoff;                /* of loads */
    bool lacks_mappings;            /* the last attempt to read them failed */
    uint64_t facts_ns, mappings_ns; /* when the host was last asked for them, or 0 */
    uint64_t seen_ns, replaced_ns;
    uint64_t changed_ns;  /* of its first mapping that has yet to be prefetched, or 0 */
    uint64_t first_stack; /* an address in its first thread's stack, or 0 */
    uint64_t absence_ns;  /* when it last seemed to have been outside the watched cgroup, or 0 */
    uint32_t epoch;       /* older than the tracker's: records about it may have been lost */
};

struct Thread {
    unsigned references;
    uint32_t tid;
    uint64_t serial; /* not used twice, unlike `tid` */
    char name[TASK_NAME_SIZE];
    char *whole_name; /* from its runtime, where the kernel has cut it; or NULL */
    Process *process;
    uint64_t exited_ns;
    STAILQ_ENTRY(Thread) exited_link;
    bool stack_was_cut; /* the unwind stage's */

    struct {
        uint64_t generation, cgroup_id;
        uint32_t process_version, cgroup_version;
        TaskId id;
    } task;
};

/* Holds references, so it stays as it was while the sample waits. */
typedef struct SampleContext {
    Thread *thread;
    Process *process; /* the thread's */
    Mappings *mappings;
    Cgroup *cgroup; /* may be NULL */
    uint64_t lineage;
    uint64_t time_ns; /* of its sample, or 0 */
    bool is_in_exec;
    char thread_name[TASK_NAME_SIZE];
} SampleContext;

Process *process_new(uint32_t pid);
Process *process_ref(Process *p);
void process_unref(Process *p);

/* Replaces one of the process's strings. Without memory it becomes NULL, as for "". */
void process_set_text(Process *p, char **member, const char *text);
void process_rename(Process *p, const char *name);

void thread_unref(Thread *t);
void thread_rename(Thread *t, const char *name);
void thread_set_whole_name(Thread *t, const char *name);

void sample_context_done(SampleContext *c);
int sample_context_intern_task(const SampleContext *c, Profile *profile, TaskId *ret);

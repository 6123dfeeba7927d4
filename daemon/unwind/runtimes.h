/* Finds the runtimes in processes, has their readers run at each sample, and gets their drivers'
 * queries answered. It names no runtime: see runtime/table.h. */
#pragma once

#include "daemon/index/module.h"
#include "daemon/source/live.h"
#include "daemon/track/tracker.h"
#include "daemon/unwind/resolver.h"

/* Each Go program is one, and those must not crowd out the rest. A driver's last stands for all
 * its further ones. */
#define BUILDS_PER_DRIVER 24
#define RUNTIME_BUILDS_MAX (BUILDS_PER_DRIVER * (size_t)RUNTIME_COUNT)

typedef struct Runtimes Runtimes;

/* A binary that a driver has claimed, and that a process has run. */
typedef struct RuntimeBuild {
    const RuntimeDriver *driver;
    char *path;
    char version[sizeof((IndexRuntime *)0)->version_text];
    Problem problem;      /* why its stacks stay native; empty if they don't */
    uint64_t samples;     /* that ran in it */
    uint64_t with_frames; /* those of them that got its frames */
    uint64_t over_limit;  /* samples in which its reader gave up a search */
    uint64_t sampled_ns;  /* the latest sample's time */
} RuntimeBuild;

/* A runtime in a process, with the binary that it was found in. */
typedef struct FoundRuntime {
    RuntimeProcess process;
    RuntimeBuild *build; /* NULL for RUNTIME_FALLBACK */
    uint64_t address;    /* of the mapping that it was found in */
    uint32_t binary_id;
    bool is_refused;
    CachedAnswer *setup; /* once that has worked */
    uint64_t sent_ns;    /* when its layout last went to BPF, or could not */
    uint64_t own_layout[];
} FoundRuntime;

/* `live` is NULL in a replay. `answered` says that samples may be walked again. */
int runtimes_new(sd_event *loop, Live *live, Tracker *tracker, UserWorkers *workers,
                 void (*answered)(void *userdata), void *userdata, Runtimes **ret);

/* Close it, free the workers and the tracker, and then free it. */
void runtimes_close(Runtimes *all);
void runtimes_free(Runtimes *all);

/* Without this there is only RUNTIME_FALLBACK. */
void runtimes_enable(Runtimes *all, bool is_enabled);

/* Takes each record after the tracker has, so a process is read before its first sample arrives. */
void runtimes_add_record(Runtimes *all, const PerfRecord *record);

/* A file has been opened or indexed. */
void runtimes_retry(Runtimes *all);

/* A number that changes with each reply about the process; 0 if none is awaited. */
uint64_t runtimes_awaited_batch(const Process *p);

/* Lets go of the answers that have long been unused. Not during a walk. */
void runtimes_trim(Runtimes *all);

/* Takes each sample as it arrives, since later ones rely on the codes that it describes. */
void runtimes_add_sample(Runtimes *all, const RawSample *sample, Process *process);

/* By number from 0; NULL after the last. */
const RuntimeBuild *runtimes_build(const Runtimes *all, size_t number);

/* For a walk. Each gives NULL if there is none. */

FoundRuntime *runtimes_find_in_mapping(Runtimes *all, Process *process, const Mapping *m);
FoundRuntime *runtimes_find(Runtimes *all, Process *process, RuntimeId id);

/* Looks at the binaries that may have generated a process's code. False while it has to wait. */
bool runtimes_search(Runtimes *all, const SampleContext *context, uint64_t time_ns);

typedef enum AnswerState {
    ANSWER_HOLDS,
    ANSWER_AWAITED, /* `*ret` is an outdated one, or NULL */
    ANSWER_NONE,    /* `*ret` is a failure, or NULL */
} AnswerState;

/* `flags` are AskFlags. A code is never asked for here, but when it is described. */
AnswerState runtimes_ask(Runtimes *all, FoundRuntime *f, const RuntimeQuery *query,
                         uint64_t time_ns, unsigned flags, const CachedAnswer **ret);

/* The items of a sample: its own or, if its thread was off its CPU, what the worker reads of that.
 * False while they are awaited. */
bool runtimes_find_items(Runtimes *all, FoundRuntime *f, const RawSample *sample, Cursor *ret);

/* Takes the answer to QUERY_SETUP, good or bad. */
void runtimes_set_up(Runtimes *all, FoundRuntime *f, const CachedAnswer *answer);

/* A sample of this time lacked its items, or with `lacks_code` a description. Starts its reader
 * anew if that can help. */
void runtimes_restart_reader(Runtimes *all, FoundRuntime *f, uint64_t time_ns, bool lacks_code);

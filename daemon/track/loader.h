/* Asks the host about processes. An answer describes a later moment than the samples that wait for
 * it, so it is used only when the records have caught up, and only where none of them disagrees. */
#pragma once

#include "daemon/track/tasks.h"

typedef struct ProcessLoad ProcessLoad;

typedef struct Loader {
    const Lookups *lookups;
    Tasks *tasks;
    Binaries *binaries;
    bool command_lines;
    LIST_HEAD(, ProcessLoad) answered;
} Loader;

typedef enum LoadKind {
    LOAD_FACTS,
    LOAD_ALL,         /* mappings and threads too; the mappings known so far are void */
    LOAD_ALL_OR_KEEP, /* the same, but they stand if the host cannot answer */
} LoadKind;

void loader_done(Loader *l);

/* Does nothing where the host cannot be asked. Fails only if it could not be asked now. */
int loader_start(Loader *l, Process *p, LoadKind kind, uint64_t time_ns);

/* Repeats the process's last load if that failed, and its back-off is over. */
void loader_retry(Loader *l, Process *p, uint64_t time_ns);

/* Samples are waiting for it. */
void loader_hurry(Loader *l, const Process *p);

/* Applies the answers that are older than this time. */
void loader_advance(Loader *l, uint64_t time_ns);

/* Loads every process that the host lists and the table lacks. */
void loader_scan(Loader *l);

/* The thread that does the store's disk work, one job at a time and in order. */
#pragma once

#include "daemon/store/archive.h"

typedef struct WriteJob {
    /* Set by the caller, and not to be changed until the job is finished. */
    EncodedChunk *chunks; /* may be NULL */
    Origin origin;
    StoreSettings settings;
    bool sync, rotate_before, rotate_after, confirms_limits;
    Absence unwritten; /* the time of the chunks that were lost since the last job, or zero */

    char *runtimes; /* the new text of STATE_RUNTIMES, or NULL */

    /* Set by the thread. */
    int result;
    char path[PATH_MAX]; /* of the snapshot that has the chunks */
    ArchiveUsage usage;

    struct WriteJob *next;
} WriteJob;

typedef struct Writer Writer;

/* Opens the archive, and expires what is due, before it returns. */
int writer_new(const char *directory, const StoreSettings *settings, Writer **ret,
               ArchiveUsage *ret_usage);

/* Finishes the jobs and the open snapshot. Returns false if that outlasts the timeout; the thread
 * then keeps the writer and its jobs for ever. */
bool writer_free(Writer *w, uint64_t timeout_ns);

IndexCache *writer_index_cache(const Writer *w);

/* Readable when a job may have finished. */
int writer_fd(const Writer *w);

void writer_submit(Writer *w, WriteJob *job);

/* How many jobs have finished since the last call. */
size_t writer_collect(Writer *w);

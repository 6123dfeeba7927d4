/* Gets a binary's index, from the cache on disk or from a fresh worker, off the event loop. */
#pragma once

#include <systemd/sd-event.h>

#include "common/base/log.h"
#include "daemon/host/host.h"
#include "daemon/index/index_cache.h"
#include "daemon/index/quota.h"

typedef struct Indexer Indexer;
typedef struct IndexRequest IndexRequest;

typedef struct IndexerSettings {
    IndexCache *cache; /* NULL keeps indexes in memory only */
    uint64_t worker_memory_bytes;
    uint64_t worker_time_ns;
    const char *debug_root; /* debug files are also sought below it: "/", or --symfs */
    bool has_quota;         /* on a live machine, whose users must not starve it or each other */
} IndexerSettings;

int indexer_new(sd_event *loop, const IndexerSettings *settings, Indexer **ret);

/* Cancels the open requests. */
void indexer_free(Indexer *x);

/* It lasts as long as the indexer. The caller grants the workers' CPU time. */
Quota *indexer_quota(const Indexer *x);

/* On the event loop, once, and never from within indexer_submit. The callee owns a reference to
 * `index`, which is NULL on failure; `problem` then says why, or is NULL if it was held in vain. */
typedef void IndexerDone(void *userdata, Index *index, const char *problem);

/* Takes both descriptors, even on failure, and closes them as soon as it can. `root_fd` is the root
 * directory in which `path` names the binary, for its debug files, or -1. `owner` is from
 * owner_of. `*ret` lasts until `done` is called. -ENOBUFS if too many requests are open.
 * A file that has been written since its stamp gets no index. A stamp without times says nothing.
 * With `may_hold` it is only held open, until indexer_hurry. */
int indexer_submit(Indexer *x, int fd, int root_fd, const char *path, uint64_t owner,
                   const FileStamp *stamp, bool may_hold, IndexerDone *done, void *userdata,
                   IndexRequest **ret);

/* On the event loop, once, also when the indexer is freed. `changed_wall_ns` is 0 if there is none.
 */
typedef void DebugFilesFound(void *userdata, uint64_t changed_wall_ns);

/* Finds when the files that may be the binary's debug file last changed, in the root of the process
 * and in the host's. */
int indexer_look_for_debug_files(Indexer *x, const Index *index, const char *path, uint32_t pid,
                                 uint64_t owner, DebugFilesFound *found, void *userdata);

/* Samples are waiting for this one. */
void indexer_hurry(Indexer *x, IndexRequest *request);

typedef struct IndexerStats {
    uint64_t built, cached, failed; /* requests so far, by outcome */
    uint64_t pending;
    uint64_t cache_bytes;
} IndexerStats;

IndexerStats indexer_stats(const Indexer *x);

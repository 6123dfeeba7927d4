/* The store stage: the always-on table, and the snapshots in the state directory. A thread of its
 * own writes, syncs, rotates and expires, so no call here waits for the disk unless it says so. */
#pragma once

#include <systemd/sd-event.h>

#include "common/base/log.h"
#include "common/profile/batch.h"
#include "daemon/index/index_cache.h"
#include "daemon/store/policy.h"

typedef struct Store Store;

typedef struct StoreSettings {
    uint64_t rotate_ns, rotate_bytes;
    SpaceLimits limits;
    uint64_t table_bytes; /* reaching it starts a new segment */
    uint32_t group;       /* that may read the directory, or UINT32_MAX */
} StoreSettings;

/* Creates and locks the directory; -EBUSY if another perfd has it. Snapshots lie directly in it. */
int store_new(sd_event *loop, const char *directory, const Origin *origin,
              const StoreSettings *settings, uint64_t now_ns, Store **ret, Problem *problem);

/* Waits, with a deadline, until the committed chunks are on disk. */
void store_free(Store *s);

/* A changed origin starts a new file. */
void store_configure(Store *s, const Origin *origin, const StoreSettings *settings);

/* The table that added samples refer to. The pointer is constant, but store_add and store_commit
 * may clear the table before they return. */
Profile *store_profile(Store *s);

/* It lasts as long as the store, which decides how much space it gets. */
IndexCache *store_index_cache(const Store *s);

/* Samples from this time on are still being unwound (UINT64_MAX: none is). Chunks claim no later
 * time as sampled, so that after a crash it is a gap, and does not look idle. */
void store_set_horizon(Store *s, uint64_t time_ns);

/* A sample of an extra (common/profile/extras.h) is in none of the counts. */
void store_add(Store *s, const Sample *sample);
void store_count(Store *s, CounterKind kind, const char *subject, uint64_t value);

/* `path` is the file that has the chunk; NULL where there is none. */
typedef void StoreDone(void *userdata, int result, const char *path);

/* The next commit saves a copy of the text as STATE_RUNTIMES. */
void store_set_runtimes(Store *s, const char *text);

typedef struct StoreCommit {
    uint64_t now_ns;
    int64_t wall_offset_ns; /* that held for the chunk's samples */
    bool rotate;            /* close the file after it, even if it is not due */
    bool keeps_schedule;    /* that rotation takes the place of the next one that is due */
    StoreDone *done;        /* optional; on the event loop, once the chunk is synced or dropped */
    void *userdata;
} StoreCommit;

/* Ends the open chunk. The manager calls it every 5 s, and on request. If the disk stalls, a later
 * call gives `done` -ETIMEDOUT. */
void store_commit(Store *s, const StoreCommit *commit);

/* Lists the directory anew and applies the limits: with `confirm`, also those that wait because
 * they would delete much. `done` is as for a commit. */
int store_tidy(Store *s, bool confirm, StoreDone *done, void *userdata);

/* How many of the coming rotations have been done early, with `keeps_schedule`. */
uint64_t store_rotations_ahead(const Store *s);

/* Forgets the callbacks that have this userdata. */
void store_cancel(Store *s, void *userdata);

typedef struct StoreStats {
    uint64_t samples_added, samples_written;
    uint64_t counters[COUNTER_KIND_COUNT]; /* since the start, its own losses included */
    uint64_t bytes_written;
    uint64_t files, bytes; /* now in the directory */
    uint64_t oldest_wall_ns;
    uint64_t reach_ns;      /* how far back history will go at the present rate and limits */
    uint64_t held_until_ns; /* when limits that would delete much take effect, or 0 */
    bool is_displaced;      /* the directory has left its path, and cannot be made again */
    uint64_t table_bytes, table_stacks;
    int error; /* why chunks are being dropped, or 0 */
} StoreStats;

StoreStats store_stats(const Store *s);

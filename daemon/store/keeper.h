/* The one owner of the state directory's disk space: it lists the files, asks the policy, deletes,
 * and leaves word of what is gone and why. Every call may wait for the disk. */
#pragma once

#include "daemon/index/index_cache.h"
#include "daemon/store/policy.h"

typedef struct KeeperUsage {
    uint64_t files, bytes; /* of closed snapshots, as their sizes say */
    uint64_t oldest_wall_ns;
    uint64_t budget_bytes;  /* the most that history can take, by the limits and the disk */
    uint64_t held_until_ns; /* when drastic limits take effect, or 0 */
} KeeperUsage;

typedef struct Keeper {
    const char *path;
    int directory_fd; /* the caller's */
    IndexCache *indexes;
    uint32_t group; /* that may read, or UINT32_MAX */
    SpaceLimits accepted, wanted;
    bool is_confirmed;
    Absences absences;
    bool absences_changed;
    Space space; /* its files are as last listed */
    Buffer names;
    bool is_listed;
    uint64_t listing_count;
    uint64_t sums_room_bytes; /* for more of them, as last decided */
    uint64_t block_bytes;
    KeeperUsage usage;
} Keeper;

/* Takes up a directory, at first or in place of one that has gone. `indexes` is set before. */
void keeper_enter(Keeper *k, const char *path, int directory_fd, const SpaceLimits *limits);
void keeper_done(Keeper *k);

void keeper_configure(Keeper *k, const SpaceLimits *limits, uint32_t group);

/* Gives a file or a directory to the group. */
void keeper_share(const Keeper *k, int fd);

/* What is being written. */
typedef struct OpenSnapshot {
    const char *name; /* or NULL */
    uint64_t bytes, coming_bytes;
    bool write_failed; /* for lack of space */
} OpenSnapshot;

/* Deletes what the policy says. Clear `is_listed` first if files have been added. */
void keeper_make_room(Keeper *k, OpenSnapshot open);

/* Replaces STATE_RUNTIMES, unless that fails: it is worth no history. */
void keeper_save_runtimes(const Keeper *k, const char *text);

/* Of a listed file, from the state directory. */
const char *keeper_name(const Keeper *k, const KeptFile *file);

/* Whether two files, snapshots or sums, are named for the same hour. */
bool keeper_share_hour(const char *a, const char *b);

/* Copies an hour's sums from a worker's output. -ENOSPC: the policy leaves no room for them. */
int keeper_save_sums(Keeper *k, const char *hour, int fd);

void keeper_note_written(Keeper *k, uint64_t bytes);
void keeper_note_absence(Keeper *k, Absence absence);

/* The state directory and its open snapshot. Every call here may wait for the disk. */
#pragma once

#include <limits.h>

#include "common/profile/codec/packer.h"
#include "daemon/store/keeper.h"
#include "daemon/store/store.h"

typedef struct ArchiveUsage {
    KeeperUsage kept;       /* with the open snapshot */
    uint64_t open_bytes;    /* of the open snapshot */
    uint64_t written_bytes; /* since the start */
    bool is_displaced;      /* the directory was moved or deleted, and cannot be made again */
} ArchiveUsage;

typedef struct Archive {
    char *path;
    int directory_fd; /* holds the lock */
    Keeper keeper;
    bool is_displaced;
    uint64_t written_bytes;

    int fd; /* of the open snapshot, or -1 */
    char name[NAME_MAX];
    uint64_t open_bytes;
    bool is_synced; /* at least once, and so is its name */
    Packer packer;
} Archive;

/* Call archive_done even if this fails. -EBUSY: another process has the directory. */
int archive_open(Archive *a, const char *path, const StoreSettings *settings);
void archive_done(Archive *a);

/* Writes all of the chunks or none, into a new snapshot if none is open. A failure closes the
 * snapshot, so until a segment starts, later chunks get -ENOLINK. */
int archive_append(Archive *a, const Origin *origin, const EncodedChunk *chunks, bool sync);

/* Finishes the open snapshot, if there is one. */
void archive_rotate(Archive *a);

/* Makes the directory again if it has left its path, which finishes the open snapshot. Then applies
 * the limits. */
void archive_tidy(Archive *a);

ArchiveUsage archive_usage(const Archive *a);

/* The state directory: one open snapshot, and the closed ones until they expire. Every call here
 * may wait for the disk. */
#pragma once

#include <limits.h>

#include "common/profile/codec/packer.h"
#include "daemon/store/store.h"

typedef struct ArchiveUsage {
    uint64_t files, bytes;
    uint64_t oldest_wall_ns;
    uint64_t budget_bytes;  /* the most that the snapshots can take, by the limits and the disk */
    uint64_t open_bytes;    /* of the open snapshot */
    uint64_t written_bytes; /* since the start */
} ArchiveUsage;

typedef struct Archive {
    char *path;
    int directory_fd; /* holds the lock */
    StoreSettings settings;
    ArchiveUsage usage;
    uint64_t oldest_modified_wall_ns; /* of the closed snapshots; 0 calls for a new listing */

    int fd; /* of the open snapshot, or -1 */
    char name[NAME_MAX];
    bool is_synced; /* at least once, and so is its name */
    Packer packer;
} Archive;

/* Call archive_done even if this fails. -EBUSY: another process has the directory. */
int archive_open(Archive *a, const char *path, const StoreSettings *settings);
void archive_done(Archive *a);

void archive_configure(Archive *a, const StoreSettings *settings);

/* Writes all of the chunks or none, into a new snapshot if none is open. A failure closes the
 * snapshot, so until a segment starts, later chunks get -ENOLINK. */
int archive_append(Archive *a, const Origin *origin, const EncodedChunk *chunks, bool sync);

/* Finishes the open snapshot, if there is one. */
void archive_rotate(Archive *a);

/* Deletes the oldest closed snapshots until the limits hold with `coming_bytes` more. -ENOSPC if
 * the floor of free disk still doesn't. */
int archive_expire(Archive *a, uint64_t coming_bytes);

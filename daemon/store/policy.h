/* What may stay in the state directory. It decides and touches no file; keeper.c acts on it. */
#pragma once

#include "common/profile/absence.h"

typedef struct SpaceLimits {
    uint64_t max_age_ns, max_bytes;
    uint64_t keep_free_bytes; /* UINT64_MAX: a twentieth of the file system, up to 4G */
    uint64_t reserve_bytes;   /* of history, that free space is no reason to delete */
    uint64_t incidents_bytes, index_bytes;
} SpaceLimits;

/* A closed snapshot, or an hour's sums. */
typedef struct KeptFile {
    uint64_t modified_wall_ns;
    uint64_t bytes;     /* in whole blocks */
    AbsenceCause cause; /* for which it has to go; set by the policy */
    size_t name;        /* the caller's */
    bool is_useless;    /* sums that no reader would use */
} KeptFile;

/* Oldest first. */
typedef struct KeptFiles {
    KeptFile *items;
    size_t count, capacity;
} KeptFiles;

/* Sizes are in whole blocks. */
typedef struct Space {
    uint64_t now_wall_ns;
    uint64_t disk_bytes, free_bytes;
    uint64_t index_bytes;
    uint64_t open_bytes;   /* of the open snapshot, which always stays */
    uint64_t coming_bytes; /* that are about to be added to it */
    bool write_failed;     /* the disk had no room for them */
    /* What failed writes have cost, less what has been written since. Until that is made good no
     * more is given up: another program may be taking every block that perfd frees. */
    uint64_t unrepaid_bytes;
    KeptFiles history, incidents, sums;
} Space;

typedef struct SpacePlan {
    uint64_t index_bytes_max;
    uint64_t history_bytes_max; /* by the limits and the disk as it is */
    uint64_t sums_room_bytes;   /* beside those that stay */
} SpacePlan;

/* Sets the cause of every file. Those that go are the oldest. */
SpacePlan policy_decide(const SpaceLimits *limits, Space *space);

/* Whether a change of the limits would delete over half of the history, or of the incidents, that
 * the old ones keep. Leaves the causes undefined. */
bool policy_is_drastic(const SpaceLimits *from, const SpaceLimits *to, Space *space);

/* The limits that keep whatever either keeps. */
SpaceLimits policy_loosest(const SpaceLimits *a, const SpaceLimits *b, const Space *space);

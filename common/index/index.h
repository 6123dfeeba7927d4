/* A binary's unwind rules and function symbols, as the worker compiled them. The bytes are
 * untrusted, and every lookup checks what it reads. Lookups take file offsets, allocate nothing
 * and make no system call. */
#pragma once

#include "common/index/rule.h"
#include "common/profile/profile.h"

typedef struct Index Index;

#define INDEX_PROBLEM_NOT_ELF "not an ELF file, or its header is damaged"

/* What the driver that claims a binary has found. */
typedef struct IndexRuntime {
    uint32_t id, version; /* RuntimeId; 0 if there is no claim */
    uint32_t ids_tried;   /* then: how many drivers there were */
    uint32_t has_anchors; /* if not, each frame of its chain has a run of the evaluator to itself */
    uint64_t evaluator_offset, evaluator_size; /* in the file */
    char version_text[32];
    char problem[96]; /* why its processes cannot be read, or "" */
} IndexRuntime;

typedef struct IndexInfo {
    Arch arch;            /* ARCH_UNKNOWN: it has symbols, but no rules that perfd can follow */
    char build_id[129];   /* hex, or "" */
    char debug_link[256]; /* the name in .gnu_debuglink, or "" */
    size_t segment_count;
    Segment segments[PROFILE_SEGMENTS_MAX];
    IndexRuntime runtime;
} IndexInfo;

typedef struct IndexFunction {
    uint64_t start;   /* file offset */
    const char *name; /* "" for a function that only its unwind information delimits */
} IndexFunction;

/* Maps a file that nobody can still write. Keeps a duplicate of the descriptor. -EBADMSG if it is
 * no index, -EPROTO if it is one of another version. */
int index_open(int fd, Index **ret);
Index *index_ref(Index *index);
void index_unref(Index *index);
DEFINE_AUTO(Index, index_unref)

const IndexInfo *index_info(const Index *index);

/* The layout that goes with the runtime's claim. */
Cursor index_runtime_layout(const Index *index);

/* What it takes to keep it open: 1 for its mapping, 4 with a descriptor, and 1 more for each 8 KB
 * that no file on disk backs. */
uint64_t index_room(const Index *index);

/* RULE_NONE where there is none. */
UnwindRule index_find_rule(const Index *index, uint64_t offset);

/* The function that contains the offset: never merely the nearest. */
bool index_find_function(const Index *index, uint64_t offset, IndexFunction *ret);

/* Takes the index's pages out of this process's resident memory, until they are next read. */
void index_release_pages(const Index *index);

/* A small index gives up its descriptor: a machine can have more binaries than perfd may have open
 * files, and few of them ever need libunwind. */
void index_spare_fd(Index *index);

/* For a worker that runs libunwind. Read-only, and the index's own. After index_spare_fd it is that
 * of a copy in memory, or an error. */
int index_fd(Index *index);

typedef struct IndexFrameEntry {
    Cursor eh_frame;
    uint64_t eh_frame_address; /* ELF address */
    uint64_t start;            /* the function's file offset */
    uint64_t position;         /* of its FDE in `eh_frame` */
} IndexFrameEntry;

/* The last entry of the binary's .eh_frame that starts at or before the offset. */
bool index_find_frame_entry(const Index *index, uint64_t offset, IndexFrameEntry *ret);

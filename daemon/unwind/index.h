/* A binary's unwind rules and function symbols, as the worker compiled them. The bytes are
 * untrusted, and every lookup checks what it reads. Lookups take file offsets, allocate nothing
 * and make no system call. */
#pragma once

#include "daemon/unwind/rule.h"

typedef struct Index Index;

typedef struct IndexInfo {
    Arch arch;          /* ARCH_UNKNOWN: it has symbols, but no rules that perfd can follow */
    char build_id[129]; /* hex, or "" */
    size_t segment_count;
    Segment segments[PROFILE_SEGMENTS_MAX];
} IndexInfo;

typedef struct IndexFunction {
    uint64_t start;   /* file offset */
    const char *name; /* "" for a function that only its unwind information delimits */
} IndexFunction;

/* Maps a file that nobody can still write. Does not keep the descriptor. */
int index_open(int fd, Index **ret);
Index *index_ref(Index *index);
void index_unref(Index *index);

const IndexInfo *index_info(const Index *index);

/* RULE_NONE where there is none. */
UnwindRule index_find_rule(const Index *index, uint64_t offset);

/* The function that contains the offset: never merely the nearest. */
bool index_find_function(const Index *index, uint64_t offset, IndexFunction *ret);

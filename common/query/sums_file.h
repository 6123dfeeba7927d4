/* The sums of an hour's snapshots, which spare a long reading those files. They are a cache: a
 * reader that cannot use them reads the snapshots. docs/storage.md describes the file. */
#pragma once

#include "common/query/history.h"
#include "common/query/result.h"

/* The number changes with the bytes, and with what is summed. */
#define SUMS_SUFFIX SUMS_STEM "1"
#define SUMS_STEM ".sums"
#define SUMS_HOUR_LENGTH                                                                           \
    11 /* "20261225T03": the start of its name, and of its snapshots' names                        \
        */
#define SUMS_SNAPSHOTS_MAX 30
#define SUMS_BYTES_MAX (64 * MIB)

typedef enum SumsKind {
    SUMS_NONE,
    SUMS_OF_REPORT,  /* abridged */
    SUMS_OF_CHANGES, /* condensed */
    SUMS_KIND_COUNT,
} SumsKind;

/* `results` is by kind. */
int sums_file_write(int fd, const History *summed, const Result *results);

/* Looks for the sums of a sorted history's files, and marks the files that they cover. One of these
 * must touch the window, and none may exceed it by more than the history's margin. For each file,
 * `leaders` gets 0 or the index + 1 of the first that shares its sums. */
void sums_file_find(History *h, Window window, size_t *leaders);

/* Reads the sums that the leader shares. Any error means that they are not to be used. */
int sums_file_read(const History *h, const size_t *leaders, size_t leader, SumsKind kind,
                   Result *ret);

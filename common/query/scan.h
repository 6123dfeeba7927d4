/* Answers a query from a history, on several threads if there is much to read. */
#pragma once

#include "common/query/aggregate.h"
#include "common/query/sums_file.h"

typedef struct Scan {
    Query query; /* its filter is called from one thread at a time */
    /* Optional, and called from the calling thread, with a fraction of the whole. */
    void (*progress)(double done);
    /* Optional. Bounds the memory: it is given each part of the result that has grown large, on
     * any thread, to make it smaller. */
    int (*abridge)(Result *part);
    /* The parts are then whole files, summed by the minute, so the result does not depend on the
     * threads. The query is by minutes, and only its timeline and ticks are cut to the window. */
    bool by_file;
    SumsKind sums; /* that answer this very query, and are used where they are stored */
} Scan;

/* With DETAIL_LEVELS it reads what levels need before the window too. */
int scan_history(History *h, const Scan *scan, Result *ret);

/* What sums of a kind answer, but for the window and the slices. */
Scan scan_of_sums(SumsKind kind);

/* Writes the sums of those of the snapshots that are finished. It takes over their descriptors.
 * -EBADMSG: one is damaged, which a reader should learn. */
int scan_make_sums(const int *fds, size_t count, int output);

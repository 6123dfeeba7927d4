/* Answers a query from a history, on several threads if there is much to read. */
#pragma once

#include "common/query/aggregate.h"

typedef struct Scan {
    Query query; /* its filter is called from one thread at a time */
    /* Optional, and called from the calling thread, with a fraction of the whole. */
    void (*progress)(double done);
    /* Optional. Bounds the memory: it is given each part of the result that has grown large, on
     * any thread, to make it smaller. */
    int (*abridge)(Result *part);
} Scan;

int scan_history(History *h, const Scan *scan, Result *ret);

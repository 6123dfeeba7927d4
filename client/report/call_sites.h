/* Slab allocations by call site, as perf kmem stat --caller has them. */
#pragma once

#include "client/report/report.h"
#include "common/profile/kmem.h"

typedef struct CallSite {
    uint64_t frame; /* FrameId, or UINT64_MAX for samples without one */
    uint64_t values[KMEM_COLUMN_COUNT];
} CallSite;

bool view_is_kmem(const View *v);

/* The result's kmem event, if it has samples. */
bool result_find_kmem(const Result *result, EventId *ret);

/* Fills a table of CallSite, the largest in the view's column first. The result needs
 * DETAIL_ADDRESSES. */
int call_sites_build(const View *v, Table *ret);

/* Replaces the buffer's contents with "function+0xOFFSET". */
const char *call_site_name(const View *v, const CallSite *site, Buffer *out);

/* The percentage of the allocated bytes that nobody asked for. */
double kmem_fragmentation(const uint64_t values[KMEM_COLUMN_COUNT]);

/* The event of slab allocations. A sample's innermost frame is the call site. */
#pragma once

#define KMEM_EVENT "kmem"

/* Its columns. */
enum {
    KMEM_ALLOCATED,
    KMEM_REQUESTED,
    KMEM_HITS,
    KMEM_REMOTE_FREES, /* on another CPU than the allocation */
    KMEM_NOT_FREED,    /* allocated bytes, at the end of the capture */
    KMEM_COLUMN_COUNT,
};

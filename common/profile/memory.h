/* The events of processes' memory. */
#pragma once

#include "common/base/clock.h"

/* An extra of history (extras.h). A sample is a level, not an amount, so samples are never summed:
 * it says how much its process had from that moment until its next sample. It has no stack, and its
 * task is the main thread. There is one when the level has moved, and one about every
 * RESIDENT_REPEAT_NS. A process that was seen to start has one of 0 before its first, and each has
 * one of 0 when it has ended. */
#define RESIDENT_EVENT "resident"
#define RESIDENT_REPEAT_NS (5 * NS_PER_MIN)

/* Its columns, in bytes. */
enum {
    RESIDENT_TOTAL,
    RESIDENT_ANONYMOUS, /* the part that is neither a file's nor shared memory */
};

/* An extra too: a sample for each process that the kernel killed for lack of memory. Its one column
 * is the resident bytes that the process had then, or on older kernels when it was last looked at.
 */
#define OOM_KILL_EVENT "oom-kill"

/* Of `capture --memory`. Its one column is the bytes that a stack touched first during the capture,
 * and that were still resident at its end. */
#define GROWTH_EVENT "memory-growth"

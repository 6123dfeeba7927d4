/* Has libunwind, in the user's worker, walk the frames that no compact rule covers. The worker
 * reads the unwind sections that indexes carry, so no binary stays open for it. */
#pragma once

#include "common/index/libunwind_message.h"
#include "daemon/unwind/user_workers.h"

#define LIBUNWIND_STEPS_MAX 1024

typedef struct LibunwindMapping {
    uint64_t start, end, offset;
    Index *index;
} LibunwindMapping;

typedef struct LibunwindRequest {
    uint32_t uid;
    Registers registers; /* of the frame to start from */
    StackCopy stack;
    unsigned
        steps; /* to take: the last is the one without a rule, the others recover its registers */
    size_t mapping_count;
    LibunwindMapping mappings[LIBUNWIND_MAPPINGS_MAX]; /* those of the frames that it steps from */
} LibunwindRequest;

/* On the event loop, once, and never from within libunwind_submit. With STEP_OK, `registers` are
 * those of the frame after the last step. They are untrusted. */
typedef void LibunwindDone(void *userdata, StepResult result, const Registers *registers);

/* Copies the request, and never blocks. -EOPNOTSUPP for another architecture than the worker's. */
int libunwind_submit(UserWorkers *workers, const LibunwindRequest *request, LibunwindDone *done,
                     void *userdata);

/* Has libunwind walk the frames that no compact rule covers, in one worker for each user. The
 * worker reads the unwind sections that indexes carry, so no binary stays open for it. */
#pragma once

#include <systemd/sd-event.h>

#include "common/index/index.h"

#define HARD_MAPPINGS_MAX 32
#define HARD_STEPS_MAX 1024

typedef struct HardUnwinder HardUnwinder;

typedef struct HardMapping {
    uint64_t start, end, offset;
    Index *index;
} HardMapping;

typedef struct HardRequest {
    uint32_t uid;
    Registers registers; /* of the frame to start from */
    StackCopy stack;
    unsigned steps; /* to take: the last is the hard one, the others recover its registers */
    const HardMapping *mappings; /* those of the frames that it steps from */
    size_t mapping_count;
} HardRequest;

/* On the event loop, once, and never from within hard_unwinder_submit. With STEP_OK, `registers`
 * are those of the frame after the last step. They are untrusted. */
typedef void HardDone(void *userdata, StepResult result, const Registers *registers);

int hard_unwinder_new(sd_event *loop, HardUnwinder **ret);

/* Ends the open requests with STEP_HARD. */
void hard_unwinder_free(HardUnwinder *h);

/* Of all its workers so far. */
uint64_t hard_unwinder_cpu_ns(const HardUnwinder *h);

/* Copies the request, and never blocks. -EBUSY past the caps on workers and on queued bytes;
 * -EOPNOTSUPP for another architecture than the worker's. */
int hard_unwinder_submit(HardUnwinder *h, const HardRequest *request, HardDone *done,
                         void *userdata);

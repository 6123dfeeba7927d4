/* What follows the WorkerRequest of WORKER_STEP, and its reply. The descriptors are the mappings'
 * indexes, in order. */
#pragma once

#include "common/index/index.h"

#define LIBUNWIND_MAPPINGS_MAX 32

/* The stack's bytes follow. */
typedef struct StepRequest {
    Registers registers;
    uint64_t stack_address;
    uint64_t steps;
    struct {
        uint64_t start, end, offset;
    } mappings[LIBUNWIND_MAPPINGS_MAX];
} StepRequest;

typedef struct StepReply {
    uint32_t result; /* StepResult */
    uint32_t known;
    uint64_t pc;
    uint64_t pc_is_return;
    uint64_t value[REGISTERS_MAX];
} StepReply;

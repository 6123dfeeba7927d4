/* Finds out where code without unwind information keeps its return address at one instruction, by
 * following it from there until it builds a frame, leaves one or returns. A frame pointer alone
 * would skip the caller in every prologue and epilogue, and in code that keeps no frame. */
#pragma once

#include "common/index/rule.h"

/* Copies up to `size` bytes of the process's memory, and returns how many. */
typedef size_t CodeReader(void *userdata, uint64_t address, void *out, size_t size);

typedef struct CodePoint {
    uint64_t pc;
    bool is_return; /* the pc follows a call that is still going on */
    bool
        is_generated; /* otherwise it is in a file, where an interpreter's handlers use its frame */
} CodePoint;

/* For x86-64. RULE_NONE if the code does not say. The rule's result still has to be checked. */
UnwindRule follow_code(CodePoint point, CodeReader *read, void *userdata);

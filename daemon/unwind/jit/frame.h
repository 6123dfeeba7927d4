/* One step out of generated code, or out of the parts of a runtime that have no unwind rules. */
#pragma once

#include "common/index/rule.h"
#include "daemon/track/mappings.h"

typedef struct JitFrame {
    const Mappings *mappings;
    const StackCopy *stack;
    UnwindRule probed; /* what its code says, or RULE_NONE */
    bool is_chained;   /* the runtime was told to keep a frame pointer in every frame */
} JitFrame;

/* As rule_step. A step that might skip a caller is STEP_BAD. */
StepResult jit_frame_step(const JitFrame *frame, Registers *registers);

/* Whether the process has generated code at all. */
bool mappings_have_generated_code(const Mappings *mappings);

/* HotSpot uses the frame pointer for anything, unless it is told not to. */
bool mappings_have_jvm(const Mappings *mappings);

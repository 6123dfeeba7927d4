/* What one machine instruction does to the flow of control and to the stack frame. */
#pragma once

#include "common/elf/builder.h"

/* The values that a caller needs back. */
typedef enum Kept {
    KEPT_RETURN,
    KEPT_FP,
    KEPT_AUX,
    KEPT_COUNT,
} Kept;

#define PLACE_REGISTER 0
#define PLACE_LOST 1

typedef enum Life {
    LIFE_CALLED,
    LIFE_BEFORE_CLONE, /* the system call's number is loaded */
    LIFE_AFTER_CLONE,  /* parent and child have not parted yet */
    LIFE_OUTERMOST,
} Life;

/* A function's frame before an instruction. Heights are distances down from the CFA. */
typedef struct FrameState {
    int32_t sp_height, fp_height; /* HEIGHT_UNKNOWN if the register is not tied to the CFA */
    int32_t places[KEPT_COUNT];   /* an offset from the CFA, or a PLACE_ */
    uint32_t life;                /* Life */
} FrameState;

#define HEIGHT_UNKNOWN INT32_MIN

typedef enum Flow {
    FLOW_NEXT,
    FLOW_PADDING,
    FLOW_CALL,
    FLOW_BRANCH,
    FLOW_JUMP,
    FLOW_RETURN,
    FLOW_TRAP,
} Flow;

typedef enum Condition {
    IF_OTHER,
    IF_ZERO,
    IF_NOT_ZERO,
} Condition;

typedef struct Instruction {
    unsigned size;
    Flow flow;
    Condition condition;
    uint64_t target;    /* of a direct call, branch or jump; or 0 */
    uint64_t reference; /* an address that it computes or jumps through; or 0 */
} Instruction;

/* Decodes the instruction at `address`, and applies it to `state` unless that is NULL. */
bool machine_step(Arch arch, Region code, uint64_t address, FrameState *state, Instruction *ret);
bool machine_step_x86(Arch arch, Cursor code, uint64_t address, FrameState *state,
                      Instruction *ret);
bool machine_step_arm64(Cursor code, uint64_t address, FrameState *state, Instruction *ret);

FrameState frame_at_entry(Arch arch);
UnwindRule frame_rule(Arch arch, const FrameState *state);

/* For the decoders. `which` may be KEPT_COUNT, for any other register. */

static inline int32_t height_plus(int32_t height, int64_t bytes) {
    const int64_t limit = 1 << 28;
    bool is_sane = height != HEIGHT_UNKNOWN && bytes > -limit && bytes < limit;
    return is_sane && llabs(height + bytes) < limit ? height + bytes : HEIGHT_UNKNOWN;
}

void frame_store(FrameState *state, Kept which, int32_t height);
void frame_load(FrameState *state, Kept which, int32_t height);
void frame_overwrite(FrameState *state, Kept which);

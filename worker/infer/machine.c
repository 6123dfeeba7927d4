#include "worker/infer/machine.h"

bool machine_step(Arch arch, Region code, uint64_t address, FrameState *state, Instruction *ret) {
    cursor_seek(&code.bytes, address - code.address);
    Cursor rest = cursor_slice(&code.bytes, cursor_left(&code.bytes));
    *ret = (Instruction){0};
    if (!rest.size)
        return false;
    return arch == ARCH_ARM64 ? machine_step_arm64(rest, address, state, ret)
                              : machine_step_x86(arch, rest, address, state, ret);
}

FrameState frame_at_entry(Arch arch) {
    UnwindRule rule = rule_at_entry(arch);
    return (FrameState){.sp_height = rule.cfa_offset,
                        .fp_height = HEIGHT_UNKNOWN,
                        .places = {[KEPT_RETURN] = rule.return_offset}};
}

static void compile_place(int32_t place, uint8_t *ret_how, int32_t *ret_offset) {
    *ret_how = place < 0 ? SAVED_AT_CFA : place == PLACE_LOST ? SAVED_LOST : SAVED_SAME;
    *ret_offset = MIN(place, 0);
}

UnwindRule frame_rule(Arch arch, const FrameState *state) {
    bool by_sp = state->sp_height != HEIGHT_UNKNOWN;
    if (state->life == LIFE_OUTERMOST)
        return (UnwindRule){.kind = RULE_OUTERMOST};
    if ((!by_sp && state->fp_height == HEIGHT_UNKNOWN) || state->places[KEPT_RETURN] == PLACE_LOST)
        return (UnwindRule){.kind = RULE_NONE};
    UnwindRule rule = {
        .kind = RULE_PLAIN,
        .flags = RULE_INFERRED | (state->life == LIFE_AFTER_CLONE ? RULE_CLONING : 0),
        .cfa_register = by_sp ? arch_info(arch)->sp : arch_info(arch)->fp,
        .cfa_offset = by_sp ? state->sp_height : state->fp_height,
    };
    compile_place(state->places[KEPT_RETURN], &rule.return_how, &rule.return_offset);
    compile_place(state->places[KEPT_FP], &rule.fp_how, &rule.fp_offset);
    compile_place(state->places[KEPT_AUX], &rule.aux_how, &rule.aux_offset);
    return rule;
}

void frame_store(FrameState *state, Kept which, int32_t height) {
    if (which < KEPT_COUNT && state->places[which] == PLACE_REGISTER && height > 0)
        state->places[which] = -height;
}

void frame_overwrite(FrameState *state, Kept which) {
    if (which == KEPT_FP)
        state->fp_height = HEIGHT_UNKNOWN;
    if (which < KEPT_COUNT && state->places[which] == PLACE_REGISTER)
        state->places[which] = PLACE_LOST;
}

void frame_load(FrameState *state, Kept which, int32_t height) {
    frame_overwrite(state, which);
    if (which < KEPT_COUNT && height > 0 && state->places[which] == -height)
        state->places[which] = PLACE_REGISTER;
}

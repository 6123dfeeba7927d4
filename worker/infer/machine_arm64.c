#include "runtime/arm64.h"
#include "worker/infer/machine.h"

#define NOP 0xd503201f
#define SVC_0 0xd4000001
#define MOV_X8_CLONE 0xd2801b88
#define ZERO_TEST_MASK 0x7f000000
#define CBZ 0x34000000
#define CBNZ 0x35000000

static Kept kept_of(unsigned number) {
    return number == ARM64_LINK                   ? KEPT_RETURN
           : number == ARM64_FP                   ? KEPT_FP
           : number == arch_info(ARCH_ARM64)->aux ? KEPT_AUX
                                                  : KEPT_COUNT;
}

static int32_t height_of(const FrameState *s, unsigned number) {
    return number == ARM64_SP ? s->sp_height : number == ARM64_FP ? s->fp_height : HEIGHT_UNKNOWN;
}

static void set_height(FrameState *s, unsigned number, int32_t height) {
    frame_overwrite(s, kept_of(number));
    if (number == ARM64_SP)
        s->sp_height = height;
    else if (number == ARM64_FP)
        s->fp_height = height;
}

static void apply_transfer(const Arm64Instruction *i, FrameState *s) {
    int32_t base = height_of(s, i->base);
    int32_t height = i->is_wide && !i->has_index ? height_plus(base, -i->offset) : HEIGHT_UNKNOWN;
    if (i->base_step)
        set_height(s, i->base, height_plus(base, -i->base_step));
    void (*transfer)(FrameState *, Kept, int32_t) =
        i->kind == ARM64_LOAD ? frame_load : frame_store;
    transfer(s, kept_of(i->first), height);
    transfer(s, kept_of(i->second), height_plus(height, -8));
}

static void apply(uint32_t word, const Arm64Instruction *i, FrameState *s) {
    if (word == MOV_X8_CLONE && s->life == LIFE_CALLED)
        s->life = LIFE_BEFORE_CLONE;
    else if (word == SVC_0 && s->life == LIFE_BEFORE_CLONE)
        s->life = LIFE_AFTER_CLONE;
    else if (i->kind == ARM64_CALL)
        frame_overwrite(s, KEPT_RETURN);
    else if (i->kind == ARM64_LOAD || i->kind == ARM64_STORE)
        apply_transfer(i, s);
    else if (i->kind == ARM64_ADD)
        set_height(s, i->first, height_plus(height_of(s, i->base), -i->offset));
    else
        set_height(s, i->first, HEIGHT_UNKNOWN);
}

bool machine_step_arm64(Cursor code, uint64_t address, FrameState *state, Instruction *ret) {
    static const Flow flows[] = {[ARM64_BRANCH] = FLOW_BRANCH,
                                 [ARM64_JUMP] = FLOW_JUMP,
                                 [ARM64_CALL] = FLOW_CALL,
                                 [ARM64_RETURN] = FLOW_RETURN,
                                 [ARM64_TRAP] = FLOW_TRAP};
    uint32_t word = cursor_u32(&code);
    if (code.failed || address % ARM64_INSTRUCTION_BYTES)
        return false;
    Arm64Instruction i = arm64_decode(word);
    ret->size = ARM64_INSTRUCTION_BYTES;
    ret->reference = arm64_reference(word, cursor_u32(&code), address);
    ret->flow = word == NOP ? FLOW_PADDING : flows[i.kind];
    if (flows[i.kind] != FLOW_NEXT && i.kind != ARM64_TRAP && i.base == ARM64_NO_REGISTER)
        ret->target = address + i.offset;
    ret->condition = (word & ZERO_TEST_MASK) == CBZ    ? IF_ZERO
                     : (word & ZERO_TEST_MASK) == CBNZ ? IF_NOT_ZERO
                                                       : IF_OTHER;
    if (state)
        apply(word, &i, state);
    return true;
}

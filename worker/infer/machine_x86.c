#include <Zydis/Zydis.h>

#include "worker/infer/machine.h"

#define X86_64_CLONE 56
#define I386_CLONE 120

typedef struct Decoded {
    ZydisDecodedInstruction code;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    int word;
} Decoded;

static ZydisRegister widest(ZydisRegister r) {
    return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, r);
}

static ZydisRegister register_of(const ZydisDecodedOperand *o) {
    return o->type == ZYDIS_OPERAND_TYPE_REGISTER ? widest(o->reg.value) : ZYDIS_REGISTER_NONE;
}

static Kept kept_of(const ZydisDecodedOperand *o) {
    ZydisRegister r = register_of(o);
    return r == ZYDIS_REGISTER_RBP ? KEPT_FP : r == ZYDIS_REGISTER_RBX ? KEPT_AUX : KEPT_COUNT;
}

static int32_t register_height(const FrameState *s, ZydisRegister r) {
    return r == ZYDIS_REGISTER_RSP   ? s->sp_height
           : r == ZYDIS_REGISTER_RBP ? s->fp_height
                                     : HEIGHT_UNKNOWN;
}

static int32_t memory_height(const FrameState *s, const ZydisDecodedOperand *o) {
    if (o->type != ZYDIS_OPERAND_TYPE_MEMORY || o->mem.index != ZYDIS_REGISTER_NONE)
        return HEIGHT_UNKNOWN;
    return height_plus(register_height(s, widest(o->mem.base)),
                       -(int64_t)(int32_t)o->mem.disp.value);
}

/* The height of what the instruction puts in its first operand. */
static int32_t result_height(const Decoded *d, const FrameState *s) {
    const ZydisDecodedOperand *to = &d->operands[0], *from = &d->operands[1];
    if (to->size != 8 * d->word)
        return HEIGHT_UNKNOWN;
    switch (d->code.mnemonic) {
    case ZYDIS_MNEMONIC_MOV:
        return register_height(s, register_of(from));
    case ZYDIS_MNEMONIC_LEA:
        return memory_height(s, from);
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB:
        if (from->type != ZYDIS_OPERAND_TYPE_IMMEDIATE || register_of(to) != ZYDIS_REGISTER_RSP)
            return HEIGHT_UNKNOWN;
        return height_plus(s->sp_height, (int32_t)from->imm.value.s *
                                             (d->code.mnemonic == ZYDIS_MNEMONIC_SUB ? 1L : -1L));
    default:
        return HEIGHT_UNKNOWN;
    }
}

static void apply_writes(const Decoded *d, FrameState *s) {
    int32_t height = result_height(d, s);
    int32_t source = memory_height(s, &d->operands[1]);
    if (d->code.mnemonic == ZYDIS_MNEMONIC_MOV && source != HEIGHT_UNKNOWN) {
        frame_load(s, kept_of(&d->operands[0]), source);
        if (register_of(&d->operands[0]) == ZYDIS_REGISTER_RSP)
            s->sp_height = HEIGHT_UNKNOWN;
        return;
    }
    for (unsigned i = 0; i < d->code.operand_count; i++) {
        const ZydisDecodedOperand *o = &d->operands[i];
        if (!(o->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            continue;
        frame_overwrite(s, kept_of(o));
        if (register_of(o) == ZYDIS_REGISTER_RSP)
            s->sp_height = height;
        else if (register_of(o) == ZYDIS_REGISTER_RBP)
            s->fp_height = height;
    }
    if (s->life == LIFE_CALLED && d->code.mnemonic == ZYDIS_MNEMONIC_MOV &&
        d->operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
        d->operands[0].reg.value == ZYDIS_REGISTER_AL &&
        d->operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
        d->operands[1].imm.value.u == (d->word == 8 ? X86_64_CLONE : I386_CLONE))
        s->life = LIFE_BEFORE_CLONE;
}

static void apply(const Decoded *d, const Instruction *instruction, FrameState *s) {
    int width = d->code.operand_width / 8;
    switch (d->code.mnemonic) {
    case ZYDIS_MNEMONIC_PUSH:
    case ZYDIS_MNEMONIC_PUSHFD:
    case ZYDIS_MNEMONIC_PUSHFQ:
        s->sp_height = height_plus(s->sp_height, width);
        frame_store(s, kept_of(&d->operands[0]), s->sp_height);
        break;
    case ZYDIS_MNEMONIC_POP:
    case ZYDIS_MNEMONIC_POPFD:
    case ZYDIS_MNEMONIC_POPFQ:
        frame_load(s, kept_of(&d->operands[0]), s->sp_height);
        s->sp_height = register_of(&d->operands[0]) == ZYDIS_REGISTER_RSP
                           ? HEIGHT_UNKNOWN
                           : height_plus(s->sp_height, -width);
        break;
    case ZYDIS_MNEMONIC_LEAVE:
        s->sp_height = height_plus(s->fp_height, -d->word);
        frame_load(s, KEPT_FP, s->fp_height);
        break;
    case ZYDIS_MNEMONIC_CALL:
        if (instruction->flow == FLOW_NEXT)
            s->sp_height = height_plus(s->sp_height, d->word);
        break;
    case ZYDIS_MNEMONIC_SYSCALL:
    case ZYDIS_MNEMONIC_INT:
        if (s->life == LIFE_BEFORE_CLONE)
            s->life = LIFE_AFTER_CLONE;
        break;
    default:
        if (instruction->flow == FLOW_NEXT)
            apply_writes(d, s);
    }
}

static Flow flow_of(const ZydisDecodedInstruction *code) {
    switch (code->mnemonic) {
    case ZYDIS_MNEMONIC_NOP:
        return FLOW_PADDING;
    case ZYDIS_MNEMONIC_CALL:
        /* 32-bit code calls the next instruction to learn its own address. */
        return code->raw.imm[0].is_relative && code->raw.imm[0].value.s == 0 &&
                       code->stack_width == 32
                   ? FLOW_NEXT
                   : FLOW_CALL;
    case ZYDIS_MNEMONIC_JMP:
        return FLOW_JUMP;
    case ZYDIS_MNEMONIC_RET:
        return FLOW_RETURN;
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_UD2:
        return FLOW_TRAP;
    default:
        return code->meta.category == ZYDIS_CATEGORY_COND_BR ? FLOW_BRANCH : FLOW_NEXT;
    }
}

/* 32-bit assemblers pad with `lea 0(%esi), %esi`. */
static bool is_idle_lea(const ZydisDecodedInstruction *code) {
    unsigned base =
        code->attributes & ZYDIS_ATTRIB_HAS_SIB ? code->raw.sib.base : code->raw.modrm.rm;
    return code->stack_width == 32 && code->mnemonic == ZYDIS_MNEMONIC_LEA &&
           code->raw.disp.value == 0 && base == code->raw.modrm.reg &&
           (!(code->attributes & ZYDIS_ATTRIB_HAS_SIB) || code->raw.sib.index == 4);
}

static void describe(const Decoded *d, uint64_t address, Instruction *ret) {
    const ZydisDecodedInstruction *code = &d->code;
    uint64_t next = address + code->length;
    ret->size = code->length;
    ret->flow = is_idle_lea(code) ? FLOW_PADDING : flow_of(code);
    ret->condition = code->mnemonic == ZYDIS_MNEMONIC_JZ    ? IF_ZERO
                     : code->mnemonic == ZYDIS_MNEMONIC_JNZ ? IF_NOT_ZERO
                                                            : IF_OTHER;
    if (code->raw.imm[0].is_relative && ret->flow != FLOW_NEXT)
        ret->target = next + code->raw.imm[0].value.s;
    else if (d->word == 4 && ret->flow == FLOW_JUMP)
        ret->reference = (uint32_t)code->raw.disp.value; /* maybe from the GOT's address */
    else if ((code->attributes & ZYDIS_ATTRIB_IS_RELATIVE) && code->raw.disp.size &&
             (ret->flow == FLOW_JUMP || code->mnemonic == ZYDIS_MNEMONIC_LEA))
        ret->reference = next + code->raw.disp.value;
}

bool machine_step_x86(Arch arch, Cursor code, uint64_t address, FrameState *state,
                      Instruction *ret) {
    bool is_64 = arch == ARCH_X86_64;
    ZydisDecoder decoder;
    ZydisDecoderContext context;
    Decoded d;
    d.word = is_64 ? 8 : 4;
    ZydisDecoderInit(&decoder, is_64 ? ZYDIS_MACHINE_MODE_LONG_64 : ZYDIS_MACHINE_MODE_LEGACY_32,
                     is_64 ? ZYDIS_STACK_WIDTH_64 : ZYDIS_STACK_WIDTH_32);
    if (ZYAN_FAILED(
            ZydisDecoderDecodeInstruction(&decoder, &context, code.data, code.size, &d.code)))
        return false;
    describe(&d, address, ret);
    if (!state)
        return true;
    d.operands[0] = d.operands[1] = (ZydisDecodedOperand){0};
    if (ZYAN_FAILED(ZydisDecoderDecodeOperands(&decoder, &context, &d.code, d.operands,
                                               d.code.operand_count)))
        return false;
    apply(&d, ret, state);
    return true;
}

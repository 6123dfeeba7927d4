/* The half of follow.c that knows x86-64. */
#include <Zydis/Zydis.h>

#include "runtime/hotspot/follow.h"

/* A compiled method that goes on for so long without moving rsp is in its whole frame. */
#define STEADY_INSTRUCTIONS 20
#define STRING_SEARCH_BYTES 448
/* Of an intrinsic that keeps a word below the frame. */
#define PUSHING_INTRINSIC_BYTES 768
#define PUSHING_INTRINSIC_INSTRUCTIONS 250
#define CALLER_SAVED_REGISTERS 0x0f37 /* rax, rdx, rcx, rsi, rdi, and r8 to r11 */

/* By their DWARF numbers. */
enum {
    X86_64_RBP = 6,
    X86_64_RSP = 7,
};

/* REGISTERS_MAX for all but the general ones. */
static unsigned number_of(ZydisRegister r) {
    static const uint8_t dwarf_numbers[] = {0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};
    r = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, r);
    return r >= ZYDIS_REGISTER_RAX && r <= ZYDIS_REGISTER_R15
               ? dwarf_numbers[r - ZYDIS_REGISTER_RAX]
               : REGISTERS_MAX;
}

static Value address_of(const Path *p, const ZydisDecodedOperand *o) {
    unsigned base = number_of(o->mem.base);
    if (base == REGISTERS_MAX || o->mem.index != ZYDIS_REGISTER_NONE)
        return UNKNOWN;
    return value_plus(p->registers[base], o->mem.disp.value);
}

static Value value_of(const Path *p, const ZydisDecodedOperand *o) {
    if (o->size != 64)
        return UNKNOWN;
    if (o->type == ZYDIS_OPERAND_TYPE_MEMORY)
        return path_load(p, address_of(p, o));
    bool is_general =
        o->type == ZYDIS_OPERAND_TYPE_REGISTER && number_of(o->reg.value) < REGISTERS_MAX;
    return is_general ? p->registers[number_of(o->reg.value)] : UNKNOWN;
}

static Outcome assign(Search *s, Path *p, const ZydisDecodedOperand *o, Value value) {
    value = o->size == 64 ? value : UNKNOWN;
    if (o->type == ZYDIS_OPERAND_TYPE_MEMORY)
        return o->size == 64 ? path_store(s, p, address_of(p, o), value) : GOES_ON;
    if (o->type == ZYDIS_OPERAND_TYPE_REGISTER)
        path_set(s, p, number_of(o->reg.value), value);
    return GOES_ON;
}

/* At "mov rbp, rsp". */
static Outcome enter_frame(Search *s, Path *p) {
    Value fp = path_pop(s, p), pc = path_pop(s, p);
    return decide(
        s, pc, p->registers[s->convention == IN_INTERPRETER ? X86_64_CALLER_SP : X86_64_RSP], fp);
}

static Outcome jump_in_interpreter(Search *s, Path *p, const ZydisDecodedOperand *o) {
    if (o->type == ZYDIS_OPERAND_TYPE_REGISTER) /* a return */
        return decide(s, value_of(p, o), p->registers[X86_64_RSP], p->registers[X86_64_RBP]);
    uint64_t member = o->mem.disp.value;
    bool is_dispatch = o->mem.index != ZYDIS_REGISTER_NONE;
    bool is_call = member == vm_place(s->vm, METHOD_ENTRY) ||
                   member == vm_place(s->vm, METHOD_INTERPRETER_ENTRY);
    return is_dispatch || is_call ? decide_in_interpreted_frame(s, p) : decide_without_frame(s, p);
}

static Outcome jump_indirectly(Search *s, Path *p, const ZydisDecodedOperand *o) {
    switch (s->convention) {
    case IN_COMPILED_METHOD: /* a switch */
        return decide_in_whole_frame(s, p);
    case IN_INTERPRETER:
        return jump_in_interpreter(s, p, o);
    case IN_ADAPTER:
        return decide(s, path_load(p, p->registers[X86_64_RSP]), p->registers[X86_64_CALLER_SP],
                      p->registers[X86_64_RBP]);
    default:
        if (o->type == ZYDIS_OPERAND_TYPE_MEMORY && o->mem.index != ZYDIS_REGISTER_NONE)
            return DEAD_END;
        return decide_without_frame(s, p);
    }
}

static bool is_register(const ZydisDecodedOperand *o, ZydisRegister r) {
    return o->type == ZYDIS_OPERAND_TYPE_REGISTER && o->reg.value == r;
}

static Outcome clobber(Search *s, Path *p, const ZydisDecodedInstruction *i,
                       const ZydisDecodedOperand *o) {
    for (unsigned n = 0; n < i->operand_count; n++)
        if ((o[n].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) &&
            assign(s, p, &o[n], UNKNOWN) == DEAD_END)
            return DEAD_END;
    return GOES_ON;
}

/* By the opcode of pcmpestri, in its two encodings. */
static bool may_be_in_string_search(const Search *s, uint64_t pc) {
    uint8_t code[2 * STRING_SEARCH_BYTES];
    return vm_read(s->vm, pc - STRING_SEARCH_BYTES, code, sizeof code) &&
           (memmem(code, sizeof code, "\x3a\x61", 2) || memmem(code, sizeof code, "\x79\x61", 2));
}

static Outcome execute(Search *s, Path *p, const ZydisDecodedInstruction *i,
                       const ZydisDecodedOperand *o) {
    Value *sp = &p->registers[X86_64_RSP];
    p->pc += i->length;
    int64_t immediate = i->raw.imm[0].value.s;
    bool has_immediate = i->raw.imm[0].size;
    if (i->meta.category == ZYDIS_CATEGORY_COND_BR)
        return path_branch(s, p, p->pc + immediate);

    switch (i->mnemonic) {
    case ZYDIS_MNEMONIC_MOV:
        if (s->convention != IN_COMPILED_METHOD && is_register(&o[0], ZYDIS_REGISTER_RBP) &&
            is_register(&o[1], ZYDIS_REGISTER_RSP))
            return enter_frame(s, p);
        if (s->convention == IN_COMPILED_METHOD && is_register(&o[0], ZYDIS_REGISTER_RCX) &&
            is_register(&o[1], ZYDIS_REGISTER_RSP) && may_be_in_string_search(s, p->pc))
            return decide_in_whole_frame(s, p); /* where it begins */
        return assign(s, p, &o[0], value_of(p, &o[1]));
    case ZYDIS_MNEMONIC_LEA:
        return assign(s, p, &o[0], address_of(p, &o[1]));
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB:
        immediate = i->mnemonic == ZYDIS_MNEMONIC_ADD ? immediate : -immediate;
        return assign(s, p, &o[0],
                      has_immediate ? value_plus(value_of(p, &o[0]), immediate) : UNKNOWN);
    case ZYDIS_MNEMONIC_PUSH:
    case ZYDIS_MNEMONIC_PUSHFQ: {
        Value value = value_of(p, &o[0]);
        *sp = value_plus(*sp, -WORD);
        return path_store(s, p, *sp, value);
    }
    case ZYDIS_MNEMONIC_POP:
        return assign(s, p, &o[0], path_pop(s, p));
    case ZYDIS_MNEMONIC_POPFQ:
        path_pop(s, p);
        return GOES_ON;
    case ZYDIS_MNEMONIC_LEAVE:
        if (s->convention == IN_INTERPRETER)
            return decide_in_interpreted_frame(s, p);
        *sp = p->registers[X86_64_RBP];
        p->registers[X86_64_RBP] = path_pop(s, p);
        return GOES_ON;
    case ZYDIS_MNEMONIC_RET:
        return decide_without_frame(s, p);
    case ZYDIS_MNEMONIC_CALL:
        return path_call(s, p, CALLER_SAVED_REGISTERS);
    case ZYDIS_MNEMONIC_JMP:
        return has_immediate ? path_jump(s, p, p->pc + immediate) : jump_indirectly(s, p, &o[0]);
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD2:
        return s->convention == IN_COMPILED_METHOD ? decide_in_whole_frame(s, p) : DEAD_END;
    default:
        return clobber(s, p, i, o);
    }
}

/* As when registers are saved around a call, below the frame. That can go on for long. */
static bool uses_stack(const ZydisDecodedInstruction *i, const ZydisDecodedOperand *o) {
    for (unsigned n = 0; n < i->operand_count; n++)
        if (o[n].type == ZYDIS_OPERAND_TYPE_MEMORY && o[n].mem.base == ZYDIS_REGISTER_RSP &&
            o[n].size >= 64)
            return true;
    return false;
}

static bool decode(const Search *s, uint64_t pc, ZydisDecodedInstruction *i,
                   ZydisDecodedOperand *operands) {
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    uint8_t code[ZYDIS_MAX_INSTRUCTION_LENGTH];
    return search_covers(s, pc) && vm_read(s->vm, pc, code, sizeof code) &&
           ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code, sizeof code, i, operands));
}

/* C2 inlines String.indexOf as loops that run below the frame, for longer than the steady
 * instructions. They save rsp in rcx, push that, and end with "pop rsp". */
static void leave_string_search(Search *s, Path *p) {
    Path ahead = *p;
    ZydisDecodedInstruction i;
    ZydisDecodedOperand o[ZYDIS_MAX_OPERAND_COUNT];
    while (ahead.pc < p->pc + STRING_SEARCH_BYTES && decode(s, ahead.pc, &i, o) &&
           i.meta.category != ZYDIS_CATEGORY_CALL && i.meta.category != ZYDIS_CATEGORY_RET) {
        if (i.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE)
            ahead.pc += i.length;
        else if (execute(s, &ahead, &i, o) != GOES_ON)
            return;
        if (i.mnemonic == ZYDIS_MNEMONIC_POP && is_register(&o[0], ZYDIS_REGISTER_RSP)) {
            *p = ahead;
            return;
        }
    }
}

/* C2 inlines the comparison and the compression of strings with a length pushed throughout. The
 * first begins with "push; cmovle", and the second has the mask 0xff00ff00. */
static bool may_be_in_pushing_intrinsic(const Search *s, uint64_t pc) {
    uint8_t code[2 * PUSHING_INTRINSIC_BYTES];
    return vm_read(s->vm, pc - PUSHING_INTRINSIC_BYTES, code, sizeof code) &&
           (memmem(code, sizeof code, "\x51\x0f\x4e", 3) ||
            memmem(code, sizeof code, "\x52\x0f\x4e", 3) ||
            memmem(code, sizeof code, "\x00\xff\x00\xff", 4));
}

Outcome follow_x86(Search *s, Path *p) {
    if (s->convention == IN_COMPILED_METHOD && may_be_in_string_search(s, p->pc))
        leave_string_search(s, p);
    bool has_popped = false;
    for (unsigned steady = 0; s->budget-- > 0;) {
        ZydisDecodedInstruction i;
        ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
        if (!decode(s, p->pc, &i, operands))
            break;
        Value sp = p->registers[X86_64_RSP];
        Outcome outcome = execute(s, p, &i, operands);
        if (outcome != GOES_ON)
            return outcome;
        steady =
            value_is_same(sp, p->registers[X86_64_RSP]) ? steady + !uses_stack(&i, operands) : 0;
        if (i.mnemonic == ZYDIS_MNEMONIC_POP || i.mnemonic == ZYDIS_MNEMONIC_PUSH)
            has_popped = i.mnemonic == ZYDIS_MNEMONIC_POP;
        if (s->convention == IN_COMPILED_METHOD &&
            (steady == PUSHING_INTRINSIC_INSTRUCTIONS ||
             (steady == STEADY_INSTRUCTIONS && !uses_stack(&i, operands) &&
              (has_popped || !may_be_in_pushing_intrinsic(s, p->pc)))))
            return decide_in_whole_frame(s, p);
    }
    return DEAD_END;
}

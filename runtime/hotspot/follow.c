/* Finds the caller at any instruction of HotSpot's x86-64 code, by running the code on symbols up
 * to a place where the frame's shape is known. The interpreter and the adapters move the return
 * address through registers, and realign the stack under it, which no UnwindRule can say. */
#include <Zydis/Zydis.h>

#include "runtime/hotspot/vm.h"

#define INSTRUCTIONS_MAX 3000
/* A compiled method that goes on for so long without moving rsp is in its whole frame. */
#define STEADY_INSTRUCTIONS 20
#define STRING_SEARCH_BYTES 448
/* Of an intrinsic that keeps a word below the frame. */
#define PUSHING_INTRINSIC_BYTES 768
#define PUSHING_INTRINSIC_INSTRUCTIONS 250
#define STORES_MAX 64
#define BRANCHES_MAX 32
#define TARGETS_MAX 128
#define OFFSET_MAX (1 << 24)
#define THREAD_REGISTER 15
#define CALLER_SAVED_REGISTERS 0x0f37 /* rax, rdx, rcx, rsi, rdi, and r8 to r11 */

typedef struct Path {
    uint64_t pc;
    Value registers[X86_64_REGISTERS];
    unsigned store_count;
    struct {
        Value address, value;
    } stores[STORES_MAX];
} Path;

typedef enum Outcome {
    GOES_ON,
    DEAD_END,
    DECIDED,
} Outcome;

typedef struct Search {
    const Vm *vm;
    const Blob *blob;
    Convention convention;
    Path branches[BRANCHES_MAX];
    unsigned branch_count;
    uint64_t targets[TARGETS_MAX];
    unsigned target_count;
    uint16_t last_base; /* bases above the registers stand for a stack pointer that got lost */
    SiteKind kind;
    Caller caller;
} Search;

static const Value unknown = {VALUE_UNKNOWN};

static bool is_same(Value a, Value b) {
    return a.base != VALUE_UNKNOWN && memcmp(&a, &b, sizeof a) == 0;
}

static Value plus(Value v, int64_t bytes) {
    if (bytes > OFFSET_MAX || bytes < -OFFSET_MAX || abs(v.offsets[v.loads]) > OFFSET_MAX)
        return unknown;
    v.offsets[v.loads] += (int32_t)bytes;
    return v;
}

static Value load(const Path *p, Value address) {
    for (unsigned i = 0; i < p->store_count; i++)
        if (is_same(p->stores[i].address, address))
            return p->stores[i].value;
    if (address.base >= X86_64_REGISTERS || address.loads == VALUE_LOADS_MAX)
        return unknown;
    address.loads++;
    return address;
}

static Outcome store(Path *p, Value address, Value value) {
    if (address.base != p->registers[X86_64_RSP].base &&
        address.base != p->registers[X86_64_RBP].base)
        return GOES_ON;
    unsigned i = 0;
    while (i < p->store_count && !is_same(p->stores[i].address, address))
        i++;
    if (i == STORES_MAX)
        return DEAD_END;
    p->store_count += i == p->store_count && address.base != VALUE_UNKNOWN;
    p->stores[i].address = address;
    p->stores[i].value = value;
    return GOES_ON;
}

static Value pop(Path *p) {
    Value top = load(p, p->registers[X86_64_RSP]);
    p->registers[X86_64_RSP] = plus(p->registers[X86_64_RSP], WORD);
    return top;
}

/* X86_64_REGISTERS for all but the general ones. */
static unsigned number_of(ZydisRegister r) {
    static const uint8_t dwarf_numbers[] = {0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};
    r = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, r);
    return r >= ZYDIS_REGISTER_RAX && r <= ZYDIS_REGISTER_R15
               ? dwarf_numbers[r - ZYDIS_REGISTER_RAX]
               : X86_64_REGISTERS;
}

static Value address_of(const Path *p, const ZydisDecodedOperand *o) {
    unsigned base = number_of(o->mem.base);
    if (base == X86_64_REGISTERS || o->mem.index != ZYDIS_REGISTER_NONE)
        return unknown;
    return plus(p->registers[base], o->mem.disp.value);
}

static Value value_of(const Path *p, const ZydisDecodedOperand *o) {
    if (o->size != 64)
        return unknown;
    if (o->type == ZYDIS_OPERAND_TYPE_MEMORY)
        return load(p, address_of(p, o));
    bool is_general =
        o->type == ZYDIS_OPERAND_TYPE_REGISTER && number_of(o->reg.value) < X86_64_REGISTERS;
    return is_general ? p->registers[number_of(o->reg.value)] : unknown;
}

static Outcome assign(Search *s, Path *p, const ZydisDecodedOperand *o, Value value) {
    value = o->size == 64 ? value : unknown;
    if (o->type == ZYDIS_OPERAND_TYPE_MEMORY)
        return o->size == 64 ? store(p, address_of(p, o), value) : GOES_ON;
    unsigned n = o->type == ZYDIS_OPERAND_TYPE_REGISTER ? number_of(o->reg.value) : UINT_MAX;
    if (n == X86_64_RSP && value.base == VALUE_UNKNOWN && s->last_base + 1 < VALUE_UNKNOWN)
        value = (Value){++s->last_base};
    if (n < X86_64_REGISTERS)
        p->registers[n] = value;
    return GOES_ON;
}

/* The caller's stack pointer may be unknown. An interpreted one does not need it. */
static Outcome decide(Search *s, Value pc, Value sp, Value fp) {
    if (pc.base >= X86_64_REGISTERS || pc.base == THREAD_REGISTER)
        return DEAD_END;
    s->kind = SITE_PLAIN;
    s->caller = (Caller){pc, sp, fp};
    return DECIDED;
}

static Outcome leave_by_top(Search *s, Path *p) {
    Value pc = pop(p);
    return decide(s, pc, p->registers[X86_64_RSP], p->registers[X86_64_RBP]);
}

static Outcome in_whole_frame(Search *s, const Path *p) {
    Value end = plus(p->registers[X86_64_RSP], s->blob->frame_bytes);
    return decide(s, load(p, plus(end, -WORD)), end, load(p, plus(end, -2LL * WORD)));
}

static Outcome in_interpreted_frame(Search *s, const Path *p) {
    if (!is_same(p->registers[X86_64_RBP], (Value){X86_64_RBP}))
        return DEAD_END;
    s->kind = SITE_INTERPRETED;
    return DECIDED;
}

/* At "mov rbp, rsp". */
static Outcome enter_frame(Search *s, Path *p) {
    Value fp = pop(p), pc = pop(p);
    return decide(s, pc, p->registers[s->convention == IN_INTERPRETER ? X86_64_R13 : X86_64_RSP],
                  fp);
}

static bool is_new_target(Search *s, uint64_t pc) {
    for (unsigned i = 0; i < s->target_count; i++)
        if (s->targets[i] == pc)
            return false;
    if (s->target_count == TARGETS_MAX)
        return false;
    s->targets[s->target_count++] = pc;
    return true;
}

static bool is_inside(const Search *s, uint64_t pc) {
    return pc >= s->blob->code && pc < s->blob->end;
}

static Outcome branch(Search *s, const Path *p, uint64_t target) {
    if (s->convention != IN_COMPILED_METHOD && s->branch_count < BRANCHES_MAX &&
        is_inside(s, target) && is_new_target(s, target)) {
        s->branches[s->branch_count] = *p;
        s->branches[s->branch_count++].pc = target;
    }
    return GOES_ON;
}

/* The interpreter and the stubs also jump out from within their frames, to throw. */
static Outcome jump(Search *s, Path *p, uint64_t target) {
    if (!is_inside(s, target))
        return s->convention == IN_COMPILED_METHOD ? leave_by_top(s, p) : DEAD_END;
    p->pc = target;
    return s->convention == IN_COMPILED_METHOD || is_new_target(s, target) ? GOES_ON : DEAD_END;
}

static Outcome jump_in_interpreter(Search *s, Path *p, const ZydisDecodedOperand *o) {
    if (o->type == ZYDIS_OPERAND_TYPE_REGISTER) /* a return */
        return decide(s, value_of(p, o), p->registers[X86_64_RSP], p->registers[X86_64_RBP]);
    uint64_t member = o->mem.disp.value;
    bool is_dispatch = o->mem.index != ZYDIS_REGISTER_NONE;
    bool is_call = member == vm_place(s->vm, METHOD_ENTRY) ||
                   member == vm_place(s->vm, METHOD_INTERPRETER_ENTRY);
    return is_dispatch || is_call ? in_interpreted_frame(s, p) : leave_by_top(s, p);
}

static Outcome jump_indirectly(Search *s, Path *p, const ZydisDecodedOperand *o) {
    switch (s->convention) {
    case IN_COMPILED_METHOD: /* a switch */
        return in_whole_frame(s, p);
    case IN_INTERPRETER:
        return jump_in_interpreter(s, p, o);
    case IN_ADAPTER:
        return decide(s, load(p, p->registers[X86_64_RSP]), p->registers[X86_64_R13],
                      p->registers[X86_64_RBP]);
    default:
        if (o->type == ZYDIS_OPERAND_TYPE_MEMORY && o->mem.index != ZYDIS_REGISTER_NONE)
            return DEAD_END;
        return leave_by_top(s, p);
    }
}

static Outcome call(Search *s, Path *p) {
    uint64_t recorded_pc;
    if (s->convention == IN_COMPILED_METHOD && scopes_find(s->vm, s->blob, p->pc, &recorded_pc) &&
        recorded_pc == p->pc)
        return in_whole_frame(s, p);
    for (unsigned n = 0; n < X86_64_REGISTERS; n++)
        if (CALLER_SAVED_REGISTERS >> n & 1)
            p->registers[n] = unknown;
    return GOES_ON;
}

static bool is_register(const ZydisDecodedOperand *o, ZydisRegister r) {
    return o->type == ZYDIS_OPERAND_TYPE_REGISTER && o->reg.value == r;
}

static Outcome clobber(Search *s, Path *p, const ZydisDecodedInstruction *i,
                       const ZydisDecodedOperand *o) {
    for (unsigned n = 0; n < i->operand_count; n++)
        if ((o[n].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) &&
            assign(s, p, &o[n], unknown) == DEAD_END)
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
        return branch(s, p, p->pc + immediate);

    switch (i->mnemonic) {
    case ZYDIS_MNEMONIC_MOV:
        if (s->convention != IN_COMPILED_METHOD && is_register(&o[0], ZYDIS_REGISTER_RBP) &&
            is_register(&o[1], ZYDIS_REGISTER_RSP))
            return enter_frame(s, p);
        if (s->convention == IN_COMPILED_METHOD && is_register(&o[0], ZYDIS_REGISTER_RCX) &&
            is_register(&o[1], ZYDIS_REGISTER_RSP) && may_be_in_string_search(s, p->pc))
            return in_whole_frame(s, p); /* where it begins */
        return assign(s, p, &o[0], value_of(p, &o[1]));
    case ZYDIS_MNEMONIC_LEA:
        return assign(s, p, &o[0], address_of(p, &o[1]));
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB:
        immediate = i->mnemonic == ZYDIS_MNEMONIC_ADD ? immediate : -immediate;
        return assign(s, p, &o[0], has_immediate ? plus(value_of(p, &o[0]), immediate) : unknown);
    case ZYDIS_MNEMONIC_PUSH:
    case ZYDIS_MNEMONIC_PUSHFQ: {
        Value value = value_of(p, &o[0]);
        *sp = plus(*sp, -WORD);
        return store(p, *sp, value);
    }
    case ZYDIS_MNEMONIC_POP:
        return assign(s, p, &o[0], pop(p));
    case ZYDIS_MNEMONIC_POPFQ:
        pop(p);
        return GOES_ON;
    case ZYDIS_MNEMONIC_LEAVE:
        if (s->convention == IN_INTERPRETER)
            return in_interpreted_frame(s, p);
        *sp = p->registers[X86_64_RBP];
        p->registers[X86_64_RBP] = pop(p);
        return GOES_ON;
    case ZYDIS_MNEMONIC_RET:
        return leave_by_top(s, p);
    case ZYDIS_MNEMONIC_CALL:
        return call(s, p);
    case ZYDIS_MNEMONIC_JMP:
        return has_immediate ? jump(s, p, p->pc + immediate) : jump_indirectly(s, p, &o[0]);
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD2:
        return s->convention == IN_COMPILED_METHOD ? in_whole_frame(s, p) : DEAD_END;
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
    return is_inside(s, pc) && vm_read(s->vm, pc, code, sizeof code) &&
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

static Outcome run(Search *s, Path *p, int *budget) {
    bool has_popped = false;
    for (unsigned steady = 0; (*budget)-- > 0;) {
        ZydisDecodedInstruction i;
        ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
        if (!decode(s, p->pc, &i, operands))
            break;
        Value sp = p->registers[X86_64_RSP];
        Outcome outcome = execute(s, p, &i, operands);
        if (outcome != GOES_ON)
            return outcome;
        steady = is_same(sp, p->registers[X86_64_RSP]) ? steady + !uses_stack(&i, operands) : 0;
        if (i.mnemonic == ZYDIS_MNEMONIC_POP || i.mnemonic == ZYDIS_MNEMONIC_PUSH)
            has_popped = i.mnemonic == ZYDIS_MNEMONIC_POP;
        if (s->convention == IN_COMPILED_METHOD &&
            (steady == PUSHING_INTRINSIC_INSTRUCTIONS ||
             (steady == STEADY_INSTRUCTIONS && !uses_stack(&i, operands) &&
              (has_popped || !may_be_in_pushing_intrinsic(s, p->pc)))))
            return in_whole_frame(s, p);
    }
    return DEAD_END;
}

/* The unrolled loops of a stub would use up the budget, and the way out lies beyond them. */
static Path take_branch(Search *s) {
    Path *last = &s->branches[--s->branch_count], *taken = last;
    for (Path *p = s->branches; s->convention == IN_STUB && p < last; p++)
        taken = p->pc > taken->pc ? p : taken;
    Path path = *taken;
    *taken = *last;
    return path;
}

SiteKind follow(const Vm *vm, const Blob *blob, Convention convention, uint64_t pc, Caller *ret) {
    static Search s; /* too large to clear each time */
    s.vm = vm;
    s.blob = blob;
    s.convention = convention;
    s.target_count = 0;
    s.last_base = X86_64_REGISTERS;
    s.branch_count = 1;
    s.branches[0] = (Path){pc};
    for (unsigned n = 0; n < X86_64_REGISTERS; n++)
        s.branches[0].registers[n].base = n;
    if (convention == IN_COMPILED_METHOD && may_be_in_string_search(&s, pc))
        leave_string_search(&s, &s.branches[0]);

    /* In correct code all paths agree, so the first one that decides stands for all. */
    for (int budget = INSTRUCTIONS_MAX; s.branch_count > 0;) {
        Path path = take_branch(&s);
        if (run(&s, &path, &budget) == DECIDED) {
            *ret = s.caller;
            return s.kind;
        }
    }
    return SITE_UNKNOWN;
}

Caller caller_above(int32_t bytes, bool has_saved_fp) {
    return (Caller){{X86_64_RSP, 1, {bytes - WORD}},
                    {X86_64_RSP, 0, {bytes}},
                    has_saved_fp ? (Value){X86_64_RSP, 1, {bytes - 2 * WORD}}
                                 : (Value){X86_64_RBP}};
}

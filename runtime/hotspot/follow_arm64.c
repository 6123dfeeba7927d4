/* The half of follow.c that knows arm64. */
#include "runtime/arm64.h"
#include "runtime/hotspot/follow.h"

/* A compiled method that goes on for so long without moving sp is in its whole frame. C2's inlined
 * String.indexOf, which has a table below the frame, takes about 50. */
#define STEADY_INSTRUCTIONS 100
#define CALLER_SAVED_REGISTERS (0x7ffffU | 1U << ARM64_LINK)
#define PUSH_BYTES 16
#define NOT_ENTRANT 0xd4bbd5a1 /* a trap in place of a method's first instruction */
/* Have the caller's stack pointer in a call of the interpreter, before JDK 20 and from then on. */
#define OLD_CALLER_SP 13
#define NEW_CALLER_SP 19
#define NEW_CALLER_SP_VERSION 20
#define CALLER_SP_PAIR_OFFSET_MIN 64

static Arm64Instruction instruction_at(const Vm *vm, uint64_t pc) {
    return arm64_decode(vm_uint(vm, pc, ARM64_INSTRUCTION_BYTES));
}

static Value value_of(const Path *p, unsigned number) {
    return number < REGISTERS_MAX ? p->registers[number] : UNKNOWN;
}

static unsigned caller_sp_register(const Search *s) {
    return s->vm->layout->version < NEW_CALLER_SP_VERSION ? OLD_CALLER_SP : NEW_CALLER_SP;
}

static Outcome transfer(Search *s, Path *p, const Arm64Instruction *i) {
    Value base = p->registers[i->base];
    Value address = i->is_wide && !i->has_index ? value_plus(base, i->offset) : UNKNOWN;
    const unsigned numbers[] = {i->first, i->second};
    for (size_t n = 0; n < ARRAY_SIZE(numbers); n++, address = value_plus(address, WORD)) {
        if (i->kind == ARM64_LOAD)
            path_set(s, p, numbers[n], path_load(p, address));
        else if (numbers[n] != ARM64_NO_REGISTER &&
                 path_store(s, p, address, p->registers[numbers[n]]) == DEAD_END)
            return DEAD_END;
    }
    if (i->base_step)
        path_set(s, p, i->base, value_plus(base, i->base_step));
    return GOES_ON;
}

/* The interpreter links a new frame first, and saves its caller's stack pointer beside a zero. */
static bool completes_frame(const Search *s, const Arm64Instruction *i) {
    return s->convention == IN_INTERPRETER && i->kind == ARM64_STORE && i->base == ARM64_SP &&
           i->first == ARM64_NO_REGISTER && i->second == caller_sp_register(s) &&
           i->offset >= CALLER_SP_PAIR_OFFSET_MIN;
}

/* The instruction before says where it goes. An address that is not loaded is that of another blob,
 * or of a place in an unrolled loop. */
static Outcome jump_to_register(Search *s, Path *p, unsigned number) {
    Arm64Instruction before = instruction_at(s->vm, p->pc - 2ULL * ARM64_INSTRUCTION_BYTES);
    Value sp = p->registers[ARM64_SP], fp = p->registers[ARM64_FP];
    if (number != ARM64_LINK && before.first != number && before.second != number)
        return DEAD_END;
    if (number == ARM64_LINK || (s->convention == IN_COMPILED_METHOD && before.kind == ARM64_ADD))
        return decide_without_frame(s, p);
    if (s->convention == IN_COMPILED_METHOD || before.kind != ARM64_LOAD)
        return DEAD_END;
    if (s->convention == IN_ADAPTER)
        sp = p->registers[caller_sp_register(s)];
    if (s->convention == IN_INTERPRETER &&
        (before.has_index || (uint64_t)before.offset == vm_place(s->vm, METHOD_ENTRY) ||
         (uint64_t)before.offset == vm_place(s->vm, METHOD_INTERPRETER_ENTRY)))
        return decide_in_interpreted_frame(s, p);
    return before.has_index ? DEAD_END : decide(s, p->registers[ARM64_LINK], sp, fp);
}

static Outcome execute(Search *s, Path *p, const Arm64Instruction *i) {
    uint64_t target = p->pc + i->offset;
    Value base = value_of(p, i->base), fp = p->registers[ARM64_FP];
    p->pc += ARM64_INSTRUCTION_BYTES;
    if (completes_frame(s, i))
        return decide(s, path_load(p, value_plus(fp, WORD)), p->registers[i->second],
                      path_load(p, fp));

    switch (i->kind) {
    case ARM64_ADD:
        if (s->convention == IN_INTERPRETER && i->first == ARM64_SP && i->base == ARM64_FP)
            return decide_in_interpreted_frame(s, p);
        path_set(s, p, i->first, value_plus(base, i->offset));
        return GOES_ON;
    case ARM64_ALIGN: /* a compiled caller's stack pointer, as it was saved, is aligned already */
        path_set(s, p, i->first,
                 i->first == ARM64_SP && !base.offsets[base.loads] ? base : UNKNOWN);
        return GOES_ON;
    case ARM64_LOAD:
    case ARM64_STORE:
        return transfer(s, p, i);
    case ARM64_BRANCH:
        return path_branch(s, p, target);
    case ARM64_JUMP:
        return i->base == ARM64_NO_REGISTER ? path_jump(s, p, target)
                                            : jump_to_register(s, p, i->base);
    case ARM64_CALL:
        return path_call(s, p, CALLER_SAVED_REGISTERS);
    case ARM64_RETURN:
        return decide(s, base, p->registers[ARM64_SP], fp);
    case ARM64_TRAP:
        if (vm_uint(s->vm, p->pc - ARM64_INSTRUCTION_BYTES, ARM64_INSTRUCTION_BYTES) == NOT_ENTRANT)
            return decide_without_frame(s, p);
        return s->convention == IN_COMPILED_METHOD ? decide_in_whole_frame(s, p) : DEAD_END;
    default:
        path_set(s, p, i->first, UNKNOWN);
        return GOES_ON;
    }
}

Outcome follow_arm64(Search *s, Path *p) {
    for (unsigned steady = 0; s->budget-- > 0 && search_covers(s, p->pc);) {
        Arm64Instruction i = instruction_at(s->vm, p->pc);
        Value sp = p->registers[ARM64_SP];
        Outcome outcome = execute(s, p, &i);
        if (outcome != GOES_ON)
            return outcome;
        steady = value_is_same(sp, p->registers[ARM64_SP]) ? steady + 1 : 0;
        if (s->convention == IN_COMPILED_METHOD && steady == STEADY_INSTRUCTIONS)
            return decide_in_whole_frame(s, p);
    }
    return DEAD_END;
}

int32_t bytes_pushed_for_call(const Vm *vm, uint64_t pc) {
    if (vm->layout->arch != ARCH_ARM64)
        return 0;
    Arm64Instruction i = instruction_at(vm, pc);
    bool pops = i.kind == ARM64_ADD ? i.first == ARM64_SP && i.offset == PUSH_BYTES
                                    : i.first != ARM64_FP && i.base_step == PUSH_BYTES;
    return i.base == ARM64_SP && pops ? PUSH_BYTES : 0;
}

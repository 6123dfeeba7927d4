#include "common/index/rule.h"

#include "common/index/signal_frame.h"

#define PAGE_BYTES_MIN 4096
#define STACK_TOP_SLACK 64

static StepResult find_cfa(const UnwindRule *rule, const StackCopy *stack, const Registers *r,
                           uint64_t *ret) {
    const ArchInfo *arch = arch_info(r->arch);
    if (!registers_know(r, rule->cfa_register))
        return STEP_NEEDS_LIBUNWIND;
    uint64_t cfa = r->value[rule->cfa_register] + rule->cfa_offset;
    if (rule->kind == RULE_INDIRECT) {
        uint64_t place = cfa;
        if (!stack_copy_read(stack, place, arch->word_size, &cfa))
            return place < stack->address ? STEP_BAD : STEP_COPY_ENDED;
        cfa += rule->cfa_addend;
    } else if (rule->kind == RULE_PLT && (int)(r->pc & 15) >= rule->cfa_addend) {
        cfa += arch->word_size;
    }
    *ret = cfa;
    return cfa < r->value[arch->sp] ? STEP_BAD : STEP_OK;
}

/* The caller's value of register `number`. */
static inline StepResult recover(const StackCopy *stack, const Registers *r, uint64_t cfa,
                                 unsigned number, SavedHow how, int32_t offset, uint64_t *ret) {
    const ArchInfo *arch = arch_info(r->arch);
    uint64_t address = cfa + offset;
    switch (how) {
    case SAVED_AT_CFA:
        break;
    case SAVED_AT_FP:
        if (!registers_know(r, arch->fp))
            return STEP_NEEDS_LIBUNWIND;
        address = r->value[arch->fp] + offset;
        if (address >= r->value[arch->sp] && address < cfa)
            break;
        /* GCC leaves this rule in force after the epilogue has restored the registers. */
        *ret = r->value[number % REGISTERS_MAX];
        return registers_know(r, number) ? STEP_OK : STEP_NEEDS_LIBUNWIND;
    case SAVED_IN_REGISTER:
        number = offset;
        __attribute__((fallthrough));
    case SAVED_SAME:
        *ret = r->value[number % REGISTERS_MAX];
        return registers_know(r, number) ? STEP_OK : STEP_NEEDS_LIBUNWIND;
    default:
        return STEP_NEEDS_LIBUNWIND;
    }
    return stack_copy_read(stack, address, arch->word_size, ret) ? STEP_OK : STEP_COPY_ENDED;
}

static StepResult step_frame(const UnwindRule *rule, const StackCopy *stack, Registers *r) {
    const ArchInfo *arch = arch_info(r->arch);
    uint64_t cfa, pc, fp = 0, aux = 0;
    StepResult result = find_cfa(rule, stack, r, &cfa);
    if (result != STEP_OK)
        return result;
    /* A function that has made a call has a frame, or the walk could go round for ever. */
    if (r->pc_is_return && (cfa == r->value[arch->sp] || rule->return_how == SAVED_SAME))
        return STEP_BAD;
    result = recover(stack, r, cfa, arch->link, rule->return_how, rule->return_offset, &pc);
    if (result != STEP_OK)
        return result;
    StepResult has_fp = recover(stack, r, cfa, arch->fp, rule->fp_how, rule->fp_offset, &fp);
    StepResult has_aux = recover(stack, r, cfa, arch->aux, rule->aux_how, rule->aux_offset, &aux);
    pc = rule_strip_signature(r->arch, pc);
    /* On arm64 a frame record of zeros ends the chain, and musl has no other mark. Elsewhere many
     * libraries give a coroutine's first function no return address, at the top of its pages. */
    if (pc == 0) {
        bool is_first = r->arch == ARCH_ARM64 ? has_fp == STEP_OK && fp == 0
                                              : -cfa % PAGE_BYTES_MIN <= STACK_TOP_SLACK &&
                                                    !(rule->flags & RULE_INFERRED);
        return is_first ? STEP_OUTERMOST : STEP_BAD;
    }

    r->pc = pc;
    r->pc_is_return = !(rule->flags & RULE_INJECTED);
    r->known = 0;
    registers_set(r, arch->sp, cfa);
    if (has_fp == STEP_OK)
        registers_set(r, arch->fp, fp);
    if (has_aux == STEP_OK)
        registers_set(r, arch->aux, aux);
    return STEP_OK;
}

StepResult rule_step(const UnwindRule *rule, const StackCopy *stack, Registers *registers) {
    if (registers->arch == ARCH_UNKNOWN ||
        !registers_know(registers, arch_info(registers->arch)->sp))
        return STEP_BAD;
    switch (rule->kind) {
    case RULE_PLAIN:
    case RULE_INDIRECT:
    case RULE_PLT:
        if ((rule->flags & RULE_CLONING) && registers_know(registers, 0) && !registers->value[0])
            return STEP_OUTERMOST;
        return step_frame(rule, stack, registers);
    case RULE_OUTERMOST:
        return STEP_OUTERMOST;
    case RULE_SIGNAL:
        return signal_frame_read(
            registers->arch, stack,
            registers->value[arch_info(registers->arch)->sp] + rule->cfa_offset, registers);
    case RULE_COMPLEX:
        return STEP_NEEDS_LIBUNWIND;
    default:
        return STEP_NO_RULE;
    }
}

/* The compact unwind rule, and one step by it. */
#pragma once

#include "common/index/registers.h"
#include "common/index/stack_copy.h"

typedef enum RuleKind {
    RULE_NONE,      /* no unwind information covers the address */
    RULE_OUTERMOST, /* a thread's first function: it has no caller */
    RULE_PLAIN,     /* CFA = register + cfa_offset */
    RULE_INDIRECT,  /* CFA = *(register + cfa_offset) + cfa_addend, as after realigning the stack */
    RULE_PLT,       /* as plain, and one word more from byte `cfa_addend` of each 16 on */
    RULE_SIGNAL,    /* a signal trampoline: the kernel saved all registers at sp + cfa_offset */
    RULE_COMPLEX,   /* anything else: ask libunwind */
    RULE_SWITCH,    /* the function changes stacks: only its runtime's driver can find its caller */
} RuleKind;

typedef enum RuleFlag {
    RULE_INJECTED = 1, /* the caller was interrupted, and made to look as if it had called */
    RULE_CLONING = 2,  /* just after clone(2): outermost in the child, whose result is 0 */
    RULE_INFERRED = 4, /* worked out from the instructions, for lack of unwind information */
    RULE_BUILT_IN = 8, /* with RULE_NONE: code that a runtime generated when it was built */
} RuleFlag;

/* Where the caller's value of a register is. */
typedef enum SavedHow {
    SAVED_SAME,        /* still in its register */
    SAVED_AT_CFA,      /* at CFA + offset */
    SAVED_AT_FP,       /* at the frame pointer + offset */
    SAVED_IN_REGISTER, /* in the register numbered `offset` */
    SAVED_LOST,
} SavedHow;

typedef struct UnwindRule {
    uint8_t kind; /* RuleKind */
    uint8_t cfa_register;
    uint8_t return_how, fp_how, aux_how; /* SavedHow */
    uint8_t flags;                       /* RuleFlag */
    int16_t cfa_addend;
    int32_t cfa_offset;
    int32_t return_offset, fp_offset, aux_offset;
} UnwindRule;

typedef enum StepResult {
    STEP_OK,
    STEP_OUTERMOST,
    STEP_NO_RULE,
    STEP_COPY_ENDED,      /* it needs bytes that the copy lacks */
    STEP_NEEDS_LIBUNWIND, /* a complex rule, or a register that rules do not follow */
    STEP_BAD,             /* the result cannot be a frame */
} StepResult;

/* Turns a frame's registers into its caller's; they change only on STEP_OK. The rule comes from an
 * index, so any of its values may be wrong. Return addresses lose their arm64 signature. */
StepResult rule_step(const UnwindRule *rule, const StackCopy *stack, Registers *registers);

/* A signature fills the bits above 48, which programs use for addresses only by asking for them. */
static inline uint64_t rule_strip_signature(Arch arch, uint64_t address) {
    return arch == ARCH_ARM64 ? address & ((1ULL << 48) - 1) : address;
}

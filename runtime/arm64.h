/* An arm64 instruction, cut down to what following the stack pointer and the return address needs.
 */
#pragma once

#include "common/base/memory.h"

#define ARM64_INSTRUCTION_BYTES 4
#define ARM64_FP 29
#define ARM64_LINK 30
#define ARM64_SP 31
#define ARM64_NO_REGISTER 32 /* also the zero register, and any that is not a general one */

typedef enum Arm64Kind {
    ARM64_OTHER, /* it may write `first` */
    ARM64_ADD,   /* `first` becomes `base` plus `offset`. A move is one too */
    ARM64_ALIGN, /* `first` becomes `base`, rounded down to 16 */
    /* Of `first` at `base` plus `offset`, and of `second` in the next word. */
    ARM64_LOAD,
    ARM64_STORE,
    /* To `base`, or without one to the instruction's address plus `offset`. */
    ARM64_BRANCH, /* the last kind that may just go on to the next instruction */
    ARM64_JUMP,
    ARM64_CALL,
    ARM64_RETURN,
    ARM64_TRAP,
} Arm64Kind;

typedef struct Arm64Instruction {
    Arm64Kind kind;
    unsigned first, second, base;
    int64_t offset;
    int64_t base_step; /* that a load or a store adds to its base */
    bool is_wide;      /* it loads or stores whole registers */
    bool has_index;    /* in place of an offset */
} Arm64Instruction;

Arm64Instruction arm64_decode(uint32_t word);

/* An address takes two instructions: adrp for its page, then an add or a load. 0 for any others. */
uint64_t arm64_reference(uint32_t word, uint32_t next, uint64_t address);

static inline bool arm64_transfers(const Arm64Instruction *i, Arm64Kind kind, unsigned number) {
    return i->kind == kind && (i->first == number || i->second == number);
}

/* Whether it points the frame pointer at the stack. */
static inline bool arm64_links_frame(const Arm64Instruction *i) {
    return i->kind == ARM64_ADD && i->first == ARM64_FP && i->base == ARM64_SP;
}

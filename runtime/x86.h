/* An x86-64 instruction as Zydis decodes it, cut down to what following the stack pointer needs. */
#pragma once

#include "common/base/cursor.h"

#define X86_INSTRUCTION_MAX 15
#define X86_RSP 4
#define X86_RBP 5
#define X86_NO_REGISTER 16

/* Registers have the processor's numbers. */
typedef struct X86Instruction {
    unsigned size;
    unsigned opcode; /* 0x0f00 is added for the second map; 0xffff stands for all further ones */
    bool is_wide;
    unsigned reg;  /* of its ModRM byte, or the one in its opcode's low bits */
    unsigned rm;   /* where that operand is a register */
    unsigned base; /* where it is in memory */
    bool has_index;
    int64_t displacement, immediate;
} X86Instruction;

static inline int x86_dwarf_number(unsigned number) {
    static const uint8_t first[] = {0, 2, 1, 3, 7, 6, 4, 5};
    return number < sizeof first ? first[number] : (int)number;
}

static inline bool x86_is_call(const X86Instruction *i) {
    return i->opcode == 0xe8 || (i->opcode == 0xff && (i->reg & 7) == 2);
}

/* False for what is no instruction, or none that a generator would emit. */
bool x86_decode(Cursor code, X86Instruction *ret);

/* Runs the instructions of one FDE, and turns each row into a compact rule. */
#pragma once

#include "common/elf/builder.h"

/* A Common Information Entry. */
typedef struct Cie {
    uint64_t code_alignment;
    int64_t data_alignment;
    uint64_t return_register;
    uint8_t pointer_encoding;
    bool has_augmentation_data;
    bool is_signal;
    Cursor program;
} Cie;

/* Adds to the builder's open span, which starts at `address`. From an instruction that makes no
 * sense on, there is no rule. */
void cfi_program_run(Builder *b, const Cie *cie, Cursor program, uint64_t address);

/* Signed LEB128. */
int64_t cfi_read_signed(Cursor *c);

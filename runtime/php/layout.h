/* Where things are in one build of PHP. */
#pragma once

#include <linux/types.h>

/* Offsets in its structures, where they differ between versions. */
typedef struct PhpOffsets {
    __u16 globals_frame;
    __u8 function_op_count, function_ops, function_file, function_first_line;
    __u8 generator_frame, generator_delegate;
} PhpOffsets;

/* Addresses are those of the ELF file. */
typedef struct PhpLayout {
    __u64 globals;
    __u64 evaluator_body;                /* 0 unless the JIT's code runs in the evaluator's frame */
    __u64 fiber_start, fiber_start_size; /* the function that a fiber's first one returns into */
    PhpOffsets offsets;
} PhpLayout;

/* Where a builtin has its return address at each instruction, found by following it from its entry.
 */
#pragma once

#include "runtime/decoder.h"

#define WORD 8
#define BUILTIN_BYTES_MAX (256 * KIB)
#define DEPTH_MAX 4096
#define DEPTH_UNKNOWN (-1)

typedef enum Where {
    UNREACHED,
    ON_STACK,    /* `number` bytes above the stack pointer */
    IN_REGISTER, /* that `number` says */
    IN_FRAME,    /* with `number` further frame pointers pushed */
    UNTOLD,
} Where;

/* Of the return address, before an instruction. */
typedef struct State {
    int16_t where, number;
    int16_t depth; /* on arm64: the bytes pushed, or in a frame those above its record */
} State;

typedef struct Flow {
    const struct Processor *processor;
    Builder *builder;
    size_t bytes_left;
    uint64_t address;
    Cursor code;
    State states[BUILTIN_BYTES_MAX];
    uint8_t sizes[BUILTIN_BYTES_MAX];        /* of the instructions that were reached */
    uint32_t pending[3 * BUILTIN_BYTES_MAX]; /* a state changes at most three times */
    size_t pending_count;
} Flow;

typedef struct Processor {
    State (*state_at_entry)(State on_x86);
    /* Notes one instruction's size, and reaches those that may come next. */
    void (*follow)(Flow *f, uint64_t offset);
    UnwindRule (*rule_at)(Flow *f, uint64_t offset);
    bool (*is_call)(const Flow *f, uint64_t offset);
    /* The address that one of a function's first instructions refers to, or 0. */
    uint64_t (*address_used_at)(const Detection *d, uint64_t start);
} Processor;

extern const Processor v8_x86, v8_arm64;

void v8_reach(Flow *f, uint64_t offset, State state);

/* Works out one function's frame at each of its instructions, by following its flow of control. */
#pragma once

#include "worker/infer/machine.h"

/* How sure it is that calls arrive at an address, from most to least. */
typedef enum Evidence {
    EVIDENCE_PROGRAM_ENTRY, /* the kernel starts the process there */
    EVIDENCE_CALLED,        /* called, exported, or a constructor */
    EVIDENCE_NAMED,         /* it has a local symbol, or its address is taken */
    EVIDENCE_NONE,          /* it follows another function */
} Evidence;

typedef struct EntryPoint {
    uint64_t address;
    Evidence evidence;
    bool never_returns;
} EntryPoint;

typedef struct FlowContext {
    Arch arch;
    Region code;
    const EntryPoint *entries; /* in order, and one for each address */
    size_t entry_count;
    int64_t budget;  /* instructions that may still be decoded */
    bool knows_ends; /* a function takes all the room up to its limit */
} FlowContext;

typedef struct FlowPoint {
    uint64_t address;
    FrameState state;
    Instruction instruction;
} FlowPoint;

typedef struct FlowResult {
    Table points; /* of FlowPoint, in order of address */
    uint64_t end;
    bool returns; /* which confirms the heights on the way there */
} FlowResult;

/* Follows the function that starts at `entry` and ends by `limit`. False unless all its paths agree
 * with each other, and with the idea that it was called. The caller frees `ret->points`. */
bool flow_follow(FlowContext *context, EntryPoint entry, uint64_t limit, FlowResult *ret);

/* The same for the rest of a function, whose frame at `address` is known. */
bool flow_continue(FlowContext *context, uint64_t address, const FrameState *state, uint64_t limit,
                   FlowResult *ret);

/* Whether no path leaves the function, other than by a call. */
bool flow_never_returns(FlowContext *context, uint64_t address, uint64_t limit);

void flow_add_rules(Builder *b, RuleSource source, const FlowResult *function);

/* The first entry point at or after an address, or NULL. */
const EntryPoint *flow_next_entry(const FlowContext *context, uint64_t address);

/* Skips padding. */
uint64_t flow_next_instruction(FlowContext *context, uint64_t address, uint64_t limit);

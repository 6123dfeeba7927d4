#include "runtime/arm64.h"
#include "runtime/v8/flow.h"

#define RECORD_BYTES 16
#define FIRST_INSTRUCTIONS 6
#define ADR_OF_THIRD_NEXT 0x10000060 /* with any register in its low five bits */

static uint32_t word_at(Cursor code, uint64_t offset) {
    cursor_seek(&code, offset);
    return cursor_u32(&code);
}

/* Baseline code links its frame before it calls the builtin that fills it. */
static State state_at_entry(State on_x86) {
    return (State){on_x86.where == ON_STACK && !on_x86.number ? IN_REGISTER : IN_FRAME};
}

static State grow_stack(State s, int64_t bytes) {
    if (s.where == IN_FRAME || s.depth == DEPTH_UNKNOWN)
        return s;
    if (s.depth + bytes < 0 || s.depth + bytes >= DEPTH_MAX)
        return s.where == ON_STACK ? (State){UNTOLD} : (State){s.where, .depth = DEPTH_UNKNOWN};
    return (State){s.where, (int16_t)(s.number + bytes * (s.where == ON_STACK)),
                   (int16_t)(s.depth + bytes)};
}

static State link_frame(State s, int64_t offset) {
    if (s.where == IN_FRAME)
        return (State){IN_FRAME, (int16_t)(s.number + 1), s.depth};
    int64_t above = s.depth == DEPTH_UNKNOWN ? 0 : s.depth - offset - RECORD_BYTES;
    return s.where == IN_REGISTER && above >= 0 && above < DEPTH_MAX
               ? (State){IN_FRAME, .depth = (int16_t)above}
               : (State){UNTOLD};
}

static State unlink_frame(State s, const Arm64Instruction *i) {
    if (s.where != IN_FRAME || i->base != ARM64_SP || i->second != ARM64_LINK)
        return (State){UNTOLD};
    return s.number ? (State){IN_FRAME, (int16_t)(s.number - 1), s.depth}
                    : (State){IN_REGISTER, .depth = s.depth};
}

/* Code without a frame saves only the return address around a call. */
static State transfer(State s, const Arm64Instruction *i) {
    bool has_link = s.where != IN_FRAME && i->base == ARM64_SP && i->first != ARM64_FP &&
                    (i->first == ARM64_LINK || i->second == ARM64_LINK);
    int64_t slot = i->offset + (i->first == ARM64_LINK ? 0 : WORD);
    if (has_link && i->kind == ARM64_LOAD)
        s = (State){s.where == ON_STACK && s.number == slot ? IN_REGISTER : UNTOLD, 0, s.depth};
    else if (has_link && s.where == IN_REGISTER && s.depth != DEPTH_UNKNOWN)
        s = (State){ON_STACK, (int16_t)slot, s.depth};
    else if (s.where == IN_REGISTER && arm64_transfers(i, ARM64_LOAD, ARM64_LINK))
        return (State){UNTOLD};
    return i->base == ARM64_SP ? grow_stack(s, -i->base_step) : s;
}

static State after(State s, const Arm64Instruction *i) {
    if (arm64_links_frame(i))
        return link_frame(s, i->offset);
    if (arm64_transfers(i, ARM64_LOAD, ARM64_FP))
        return unlink_frame(s, i);
    if (i->kind == ARM64_LOAD || i->kind == ARM64_STORE)
        return transfer(s, i);
    if (i->first == ARM64_SP)
        return grow_stack(s, i->kind == ARM64_ADD && i->base == ARM64_SP ? -i->offset : DEPTH_MAX);
    bool is_lost = i->first == ARM64_FP || (i->first == ARM64_LINK && s.where == IN_REGISTER);
    return is_lost ? (State){UNTOLD} : s;
}

/* A switch jumps into a row of jumps that follows it. */
static void follow_table(Flow *f, uint64_t offset, State s) {
    if (word_at(f->code, offset - 2ULL * ARM64_INSTRUCTION_BYTES) >> 5 != ADR_OF_THIRD_NEXT >> 5)
        return;
    while (arm64_decode(word_at(f->code, offset += ARM64_INSTRUCTION_BYTES)).kind == ARM64_JUMP)
        v8_reach(f, offset, s);
}

static void follow(Flow *f, uint64_t offset) {
    Arm64Instruction i = arm64_decode(word_at(f->code, offset));
    State s = f->states[offset], next = s.where == UNTOLD ? s : after(s, &i);
    f->sizes[offset] = ARM64_INSTRUCTION_BYTES;
    if (i.kind == ARM64_JUMP && i.base != ARM64_NO_REGISTER)
        follow_table(f, offset, next);
    else if (i.kind == ARM64_JUMP || i.kind == ARM64_BRANCH)
        v8_reach(f, offset + i.offset, next);
    /* A call that loses the return address is one that never returns. */
    if (i.kind == ARM64_CALL ? s.where != IN_REGISTER : i.kind <= ARM64_BRANCH)
        v8_reach(f, offset + ARM64_INSTRUCTION_BYTES, next);
}

/* Only JSEntry is called by code that needs its stack pointer back. */
static UnwindRule rule_at(Flow *f, uint64_t offset) {
    State s = f->states[offset];
    if (s.where == UNTOLD || (s.where == ON_STACK && s.depth == DEPTH_UNKNOWN))
        return (UnwindRule){0};
    int above = s.where == IN_FRAME && s.number ? 0 : MAX(s.depth, 0);
    UnwindRule rule =
        s.where == IN_FRAME ? frame_pointer_rule(ARCH_ARM64) : rule_at_entry(ARCH_ARM64);
    rule.cfa_offset += above;
    rule.aux_how = SAVED_LOST;
    if (s.where == IN_FRAME) {
        rule.return_offset -= above;
        rule.fp_offset -= above;
    } else if (s.where == ON_STACK) {
        rule.return_how = SAVED_AT_CFA;
        rule.return_offset = s.number - above;
    }
    return rule;
}

static bool is_call(const Flow *f, uint64_t offset) {
    return arm64_decode(word_at(f->code, offset)).kind == ARM64_CALL;
}

/* A load is one from the global offset table. */
static uint64_t address_used_at(const Detection *d, uint64_t start) {
    Cursor code = detection_bytes(d, start);
    uint32_t words[FIRST_INSTRUCTIONS];
    cursor_read(&code, words, sizeof words);
    for (size_t last = 1; last < FIRST_INSTRUCTIONS; last++) {
        for (size_t first = 0; first < last; first++) {
            uint64_t address =
                arm64_reference(words[first], words[last], start + first * sizeof *words);
            Cursor entry = detection_bytes(d, address);
            if (address)
                return arm64_decode(words[last]).kind == ARM64_LOAD ? cursor_u64(&entry) : address;
        }
    }
    return 0;
}

const Processor v8_arm64 = {state_at_entry, follow, rule_at, is_call, address_used_at};

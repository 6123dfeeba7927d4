/* What follow.c shares with its two halves, which each know one processor's instructions. */
#pragma once

#include "runtime/hotspot/vm.h"
#include "runtime/jump_targets.h"

#define STORES_MAX 64
#define BRANCHES_MAX 32

typedef struct Path {
    uint64_t pc;
    bool has_looped; /* its last jump was to where it had been */
    Value registers[REGISTERS_MAX];
    unsigned store_count;
    struct {
        Value address, value;
    } stores[STORES_MAX];
} Path;

typedef enum Outcome {
    GOES_ON,
    DEAD_END,
    DECIDED,
} Outcome;

typedef struct Search {
    const Vm *vm;
    const Blob *blob;
    const ArchInfo *arch;
    Convention convention;
    int budget; /* in instructions */
    Path branches[BRANCHES_MAX];
    unsigned branch_count;
    JumpTargets targets;
    uint16_t last_base; /* bases above the registers stand for a stack pointer that got lost */
    SiteKind kind;
    Caller caller;
} Search;

#define UNKNOWN ((Value){VALUE_UNKNOWN})

static inline bool value_is_same(Value a, Value b) {
    return a.base != VALUE_UNKNOWN && memcmp(&a, &b, sizeof a) == 0;
}

static inline bool search_covers(const Search *s, uint64_t pc) {
    return pc >= s->blob->code && pc < s->blob->end;
}

Value value_plus(Value v, int64_t bytes);

Value path_load(const Path *p, Value address);
Value path_pop(const Search *s, Path *p);
Outcome path_store(const Search *s, Path *p, Value address, Value value);

/* `number` may be that of no register. */
void path_set(Search *s, Path *p, unsigned number, Value value);

/* These come after the path's pc has moved on. A call overwrites the registers in the mask. */
Outcome path_branch(Search *s, Path *p, uint64_t target);
Outcome path_jump(Search *s, Path *p, uint64_t target);
Outcome path_call(Search *s, Path *p, uint32_t overwritten);

/* The caller's stack pointer may be unknown. An interpreted one does not need it. */
Outcome decide(Search *s, Value pc, Value sp, Value fp);
Outcome decide_without_frame(Search *s, Path *p);
Outcome decide_in_whole_frame(Search *s, const Path *p);
Outcome decide_in_interpreted_frame(Search *s, const Path *p);

/* Each runs a path to its end. */
Outcome follow_x86(Search *s, Path *p);
Outcome follow_arm64(Search *s, Path *p);

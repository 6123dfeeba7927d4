#include "runtime/follow_code.h"

#include "runtime/driver.h"
#include "runtime/jump_targets.h"
#include "runtime/x86.h"

#define INSTRUCTIONS_MAX 1500
#define BRANCHES_MAX 48
#define PUSHES_MAX 24
#define WINDOW_BYTES 1024
#define WORD 8
#define WIDE_LOAD_BYTES 10ULL
#define FRAME_BYTES_MAX (1 << 20)

/* Where a value was at the first instruction. */
typedef struct Source {
    enum {
        FROM_NOWHERE,
        FROM_REGISTER,
        FROM_STACK,
    } kind;
    int32_t where; /* the register, or the offset from the stack pointer */
} Source;

typedef struct Path {
    uint64_t pc;
    int32_t sp; /* from its value at the first instruction */
    bool sp_is_lost, has_called, just_called, uses_frame;
    bool called_in_place; /* without having moved the stack pointer down first */
    bool may_have_new_frame;
    bool has_fp_slot; /* the frame pointer was stored at `fp_slot`, not pushed */
    int32_t fp_slot;
    Source registers[X86_NO_REGISTER];
    unsigned push_count;
    Source pushes[PUSHES_MAX];
} Path;

typedef enum Outcome {
    GOES_ON,
    DEAD_END,
    DECIDED,
} Outcome;

typedef struct Search {
    CodePoint point;
    CodeReader *read;
    void *userdata;
    uint64_t window_start;
    size_t window_size;
    uint8_t window[WINDOW_BYTES];
    Path branches[BRANCHES_MAX];
    unsigned branch_count;
    JumpTargets targets;
    bool has_frame; /* it uses the frame pointer, in a way that only a frame's owner does */
    UnwindRule rule;
} Search;

static bool fetch(Search *s, uint64_t pc, X86Instruction *ret) {
    if (pc < s->window_start || pc - s->window_start + X86_INSTRUCTION_MAX > s->window_size) {
        s->window_start = pc;
        s->window_size = s->read(s->userdata, pc, s->window, sizeof s->window);
    }
    Cursor code = cursor_make(s->window, s->window_size);
    cursor_seek(&code, pc - s->window_start);
    return x86_decode(code, ret);
}

static Outcome push(Path *p, Source value) {
    if (p->push_count == PUSHES_MAX)
        return DEAD_END;
    p->pushes[p->push_count++] = value;
    p->sp -= WORD;
    return GOES_ON;
}

static Source pop(Path *p) {
    Source value = {p->sp_is_lost ? FROM_NOWHERE : FROM_STACK, p->sp};
    if (p->push_count > 0)
        value = p->pushes[--p->push_count];
    if (p->has_fp_slot && p->fp_slot == p->sp && !p->sp_is_lost)
        value = (Source){FROM_REGISTER, X86_RBP};
    p->sp += WORD;
    return value;
}

static void lose_sp(Path *p) {
    p->sp_is_lost = true;
    p->push_count = 0;
}

static Outcome move_sp(Path *p, int64_t bytes) {
    if (bytes % WORD || llabs(bytes) > FRAME_BYTES_MAX)
        return DEAD_END;
    for (; bytes > 0 && p->push_count > 0; bytes -= WORD)
        pop(p);
    for (; bytes < 0; bytes += WORD)
        if (push(p, (Source){0}) == DEAD_END)
            return DEAD_END;
    p->sp += bytes;
    return GOES_ON;
}

static bool fp_is_untouched(const Path *p) {
    return !p->may_have_new_frame && p->registers[X86_RBP].kind == FROM_REGISTER &&
           p->registers[X86_RBP].where == X86_RBP;
}

/* The top of the stack is the return address, and `fp` is the caller's frame pointer. */
static Outcome leave_by_top(Search *s, Path *p, Source fp) {
    Source from = pop(p);
    /* A function that calls has moved its stack pointer. If it seems not to have, the call was one
     * that never returns, and this is the next function. */
    if (from.kind == FROM_NOWHERE || (p->has_called && from.kind == FROM_REGISTER) ||
        (p->called_in_place && from.where == 0))
        return DEAD_END;

    UnwindRule rule = {
        .kind = RULE_PLAIN, .cfa_register = arch_info(ARCH_X86_64)->sp, .aux_how = SAVED_LOST};
    if (from.kind == FROM_STACK) {
        rule.cfa_offset = from.where + WORD;
        rule.return_how = SAVED_AT_CFA;
        rule.return_offset = -WORD;
    } else {
        rule.return_how = SAVED_IN_REGISTER;
        rule.return_offset = x86_dwarf_number(from.where);
    }
    bool is_same = fp.kind == FROM_REGISTER && fp.where == X86_RBP;
    rule.fp_how = fp.kind == FROM_STACK ? SAVED_AT_CFA : is_same ? SAVED_SAME : SAVED_LOST;
    rule.fp_offset = fp.kind == FROM_STACK ? fp.where - rule.cfa_offset : 0;
    s->rule = rule;
    return DECIDED;
}

static Outcome leave_by_frame(Search *s, const Path *p) {
    if (!fp_is_untouched(p))
        return DEAD_END;
    s->rule = frame_pointer_rule(ARCH_X86_64);
    return DECIDED;
}

/* The frame is built only now. HotSpot's small frames adjust the pointer in a second step. */
static Outcome enter_frame(Search *s, Path *p) {
    X86Instruction next;
    if (p->has_called || !fetch(s, p->pc, &next))
        return DEAD_END;
    if (next.opcode == 0x83 && next.rm == X86_RBP && next.reg == 0 &&
        move_sp(p, next.immediate) == DEAD_END)
        return DEAD_END;
    return leave_by_top(s, p, pop(p));
}

static Outcome move(Search *s, Path *p, unsigned to, unsigned from) {
    if (to == X86_RSP && from == X86_RBP)
        return leave_by_frame(s, p);
    if (to == X86_RBP && from == X86_RSP)
        return enter_frame(s, p);
    if (to == X86_RSP)
        lose_sp(p);
    else if (to < X86_NO_REGISTER)
        p->registers[to] = from < X86_NO_REGISTER ? p->registers[from] : (Source){0};
    return GOES_ON;
}

static Outcome load_address(Search *s, Path *p, const X86Instruction *i) {
    if (i->reg != X86_RSP)
        return move(s, p, i->reg, X86_NO_REGISTER);
    if (i->base == X86_RSP && !i->has_index)
        return move_sp(p, i->displacement);
    return move(s, p, X86_RSP, i->base);
}

static Outcome calculate(Path *p, unsigned to, unsigned operation, const int64_t *immediate) {
    enum {
        ADD = 0,
        SUBTRACT = 5,
        COMPARE = 7
    };
    if (to != X86_RSP || operation == COMPARE)
        return GOES_ON;
    if (immediate && (operation == ADD || operation == SUBTRACT))
        return move_sp(p, operation == ADD ? *immediate : -*immediate);
    lose_sp(p);
    return GOES_ON;
}

static Outcome branch(Search *s, const Path *p, int64_t distance) {
    if (s->branch_count < BRANCHES_MAX && jump_targets_add(&s->targets, p->pc + distance)) {
        s->branches[s->branch_count] = *p;
        s->branches[s->branch_count++].pc += distance;
    }
    return GOES_ON;
}

/* V8's baseline code has its frame built by a call, which follows the loading of r12 and maybe of
 * the callee's address. The frame pointer after that call says nothing about before. */
static bool builds_frame(Search *s, uint64_t call_pc) {
    X86Instruction load;
    for (uint64_t back = WIDE_LOAD_BYTES; back <= 2 * WIDE_LOAD_BYTES; back += WIDE_LOAD_BYTES)
        if (fetch(s, call_pc - back, &load) && load.opcode == 0xbc && load.size == WIDE_LOAD_BYTES)
            return true;
    return false;
}

static Outcome call(Search *s, Path *p, const X86Instruction *i, bool follows_call) {
    p->may_have_new_frame |= s->point.is_generated && !p->has_called && !p->uses_frame &&
                             p->sp == 0 && builds_frame(s, p->pc - i->size);
    p->called_in_place |= p->sp >= 0;
    p->has_called = p->just_called = true;
    return follows_call ? DEAD_END : GOES_ON;
}

static Outcome jump_or_call(Search *s, Path *p, const X86Instruction *i, bool follows_call) {
    enum {
        CALL = 2,
        JUMP = 4,
        PUSH = 6
    };
    switch (i->reg & 7) {
    case CALL:
        return call(s, p, i, follows_call);
    case PUSH:
        return push(p, (Source){0});
    case JUMP: /* through a table it is a switch; through a register, a tail call */
        if (i->has_index || (s->point.is_generated && p->uses_frame))
            return DEAD_END;
        return leave_by_top(s, p, p->registers[X86_RBP]);
    default:
        return GOES_ON;
    }
}

static Outcome execute(Search *s, Path *p, const X86Instruction *i) {
    bool follows_call = p->just_called;
    p->just_called = false;
    p->pc += i->size;
    if (i->base == X86_RBP && i->displacement < 0 && fp_is_untouched(p))
        p->uses_frame = true;
    s->has_frame |= p->uses_frame && (s->point.is_generated || p->has_called);

    switch (i->opcode) {
    case 0x50 ... 0x57:
        return push(p, p->registers[i->reg]);
    case 0x58 ... 0x5f:
        p->registers[i->reg] = pop(p);
        return i->reg == X86_RSP ? DEAD_END : GOES_ON;
    case 0x68:
    case 0x6a:
    case 0x9c:
        return push(p, (Source){0});
    case 0x8f:
    case 0x9d:
        pop(p);
        return GOES_ON;
    case 0x89:
        if (i->reg == X86_RBP && i->base == X86_RSP && !i->has_index && fp_is_untouched(p)) {
            p->has_fp_slot = true;
            p->fp_slot = p->sp + i->displacement % FRAME_BYTES_MAX;
        }
        return move(s, p, i->rm, i->is_wide ? i->reg : X86_NO_REGISTER);
    case 0x8b:
        if (i->reg == X86_RBP && i->base == X86_RBP && !i->has_index && !i->displacement)
            return leave_by_frame(s, p);
        return move(s, p, i->reg, i->is_wide ? i->rm : X86_NO_REGISTER);
    case 0xb8 ... 0xbf:
        return move(s, p, i->reg, X86_NO_REGISTER);
    case 0x8d:
        return load_address(s, p, i);
    case 0x81:
    case 0x83:
        return calculate(p, i->rm, i->reg & 7, &i->immediate);
    case 0x01:
    case 0x21:
    case 0x29:
        return calculate(p, i->rm, 0, NULL);
    case 0x03:
    case 0x23:
    case 0x2b:
        return calculate(p, i->reg, 0, NULL);
    case 0xc9:
        return leave_by_frame(s, p);
    case 0xc2:
    case 0xc3:
        return leave_by_top(s, p, p->registers[X86_RBP]);
    case 0x70 ... 0x7f:
    case 0x0f80 ... 0x0f8f:
        return branch(s, p, i->immediate);
    case 0xe9:
    case 0xeb:
        p->pc += i->immediate;
        return jump_targets_add(&s->targets, p->pc) ? GOES_ON : DEAD_END;
    case 0xe8:
        return call(s, p, i, follows_call);
    case 0xff:
        return jump_or_call(s, p, i, follows_call);
    case 0x00: /* zeros, and traps */
        return i->base == 0 && i->reg == 0 ? DEAD_END : GOES_ON;
    case 0xcc:
    case 0xf4:
    case 0x0f0b:
        return DEAD_END;
    default:
        return GOES_ON;
    }
}

UnwindRule follow_code(CodePoint point, CodeReader *read, void *userdata) {
    Search s = {.point = point, .read = read, .userdata = userdata, .branch_count = 1};
    s.branches[0] =
        (Path){.pc = point.pc, .has_called = point.is_return, .called_in_place = point.is_return};
    for (int r = 0; r < X86_NO_REGISTER; r++)
        s.branches[0].registers[r] = (Source){r == X86_RSP ? FROM_NOWHERE : FROM_REGISTER, r};

    /* In correct code all paths agree, so the first one that decides stands for all. */
    for (int budget = INSTRUCTIONS_MAX; s.branch_count > 0 && budget > 0;) {
        Path path = s.branches[--s.branch_count];
        Outcome outcome = GOES_ON;
        X86Instruction i;
        for (; outcome == GOES_ON && budget > 0; budget--)
            outcome = fetch(&s, path.pc, &i) ? execute(&s, &path, &i) : DEAD_END;
        if (outcome == DECIDED)
            return s.rule;
    }
    if (s.has_frame)
        return frame_pointer_rule(ARCH_X86_64);
    return (UnwindRule){.kind = RULE_NONE};
}

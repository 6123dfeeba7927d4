#include "runtime/follow_code.h"
#include "runtime/v8/flow.h"
#include "runtime/x86.h"

static State state_at_entry(State s) {
    return s;
}

static State grow_stack(State s, int64_t bytes) {
    if (s.where != ON_STACK)
        return s;
    return s.number + bytes >= 0 && s.number + bytes < DEPTH_MAX
               ? (State){ON_STACK, (int16_t)(s.number + bytes)}
               : (State){UNTOLD};
}

static State push(State s, unsigned from) {
    if (s.where == IN_REGISTER && (unsigned)s.number == from)
        return (State){ON_STACK};
    s.number += s.where == IN_FRAME && from == X86_RBP;
    return grow_stack(s, WORD);
}

static State pop(State s, unsigned to) {
    if (s.where == IN_FRAME && to == X86_RBP)
        return s.number ? (State){IN_FRAME, (int16_t)(s.number - 1)} : (State){ON_STACK};
    if (s.where == ON_STACK && !s.number && to < X86_NO_REGISTER && to != X86_RBP)
        return (State){IN_REGISTER, (int16_t)to};
    return grow_stack(s, -WORD);
}

static State set_register(State s, unsigned to, unsigned from) {
    if (to == X86_RBP && from == X86_RSP &&
        (s.where == IN_FRAME || (s.where == ON_STACK && s.number == WORD)))
        return s.where == IN_FRAME ? s : (State){IN_FRAME};
    bool is_lost = to == X86_RBP || (to == X86_RSP && s.where == ON_STACK) ||
                   (s.where == IN_REGISTER && to == (unsigned)s.number);
    return is_lost ? (State){UNTOLD} : s;
}

static State calculate(State s, const X86Instruction *i) {
    enum {
        ADD = 0,
        SUBTRACT = 5,
        COMPARE = 7
    };
    unsigned operation = i->reg & 7;
    if (i->rm == X86_RSP && (operation == ADD || operation == SUBTRACT))
        return grow_stack(s, operation == ADD ? -i->immediate : i->immediate);
    return operation == COMPARE ? s : set_register(s, i->rm, X86_NO_REGISTER);
}

static State after(State s, const X86Instruction *i) {
    switch (i->opcode) {
    case 0x50 ... 0x57:
        return push(s, i->reg);
    case 0x58 ... 0x5f:
        return pop(s, i->reg);
    case 0x68:
    case 0x6a:
    case 0x9c:
        return grow_stack(s, WORD);
    case 0x8f:
    case 0x9d:
        return grow_stack(s, -WORD);
    case 0xc9:
        return s.where == IN_FRAME ? pop(s, X86_RBP) : (State){UNTOLD};
    case 0x89:
        return set_register(s, i->rm, i->reg);
    case 0x8b:
        return set_register(s, i->reg, i->rm);
    case 0x8d:
        if (i->reg == X86_RSP && i->base == X86_RSP && !i->has_index)
            return grow_stack(s, -i->displacement);
        return set_register(s, i->reg, X86_NO_REGISTER);
    case 0x01:
    case 0x21:
    case 0x29:
        return set_register(s, i->rm, X86_NO_REGISTER);
    case 0x03:
    case 0x23:
    case 0x2b:
        return set_register(s, i->reg, X86_NO_REGISTER);
    case 0x81:
    case 0x83:
        return calculate(s, i);
    case 0xff:
        return (i->reg & 7) == 6 ? grow_stack(s, WORD) : s;
    default:
        return s;
    }
}

static bool decode_at(Cursor code, uint64_t offset, X86Instruction *ret) {
    cursor_seek(&code, offset);
    return x86_decode(code, ret);
}

static void follow(Flow *f, uint64_t offset) {
    X86Instruction i;
    if (!decode_at(f->code, offset, &i))
        return;
    f->sizes[offset] = i.size;
    State next = after(f->states[offset], &i);
    bool is_jump = i.opcode == 0xe9 || i.opcode == 0xeb;
    if (is_jump || (i.opcode & ~0xfU) == 0x70 || (i.opcode & ~0xfU) == 0x0f80)
        v8_reach(f, offset + i.size + i.immediate, next);
    if (!is_jump && (i.opcode & ~1U) != 0xc2 && i.opcode != 0x0f0b &&
        (i.opcode != 0xff || (i.reg & 7) != 4))
        v8_reach(f, offset + i.size, next);
}

static size_t read_code(void *flow, uint64_t address, void *out, size_t size) {
    const Flow *f = flow;
    Cursor code = f->code;
    cursor_seek(&code, address - f->address);
    size = MIN(size, cursor_left(&code));
    cursor_read(&code, out, size);
    return size;
}

/* Where the way here does not tell, as in a tail call that moves its arguments, the way on may. */
static UnwindRule rule_at(Flow *f, uint64_t offset) {
    State s = f->states[offset];
    UnwindRule rule = rule_at_entry(ARCH_X86_64);
    if (s.where == IN_FRAME)
        return frame_pointer_rule(ARCH_X86_64);
    if (s.where == UNTOLD)
        return follow_code((CodePoint){f->address + offset}, read_code, f);
    if (s.where == IN_REGISTER) {
        rule.cfa_offset = 0;
        rule.return_how = SAVED_IN_REGISTER;
        rule.return_offset = x86_dwarf_number(s.number);
    } else {
        rule.cfa_offset += s.number;
    }
    rule.aux_how = SAVED_LOST;
    return rule;
}

static bool is_call(const Flow *f, uint64_t offset) {
    X86Instruction i;
    return decode_at(f->code, offset, &i) && x86_is_call(&i);
}

static uint64_t address_used_at(const Detection *d, uint64_t start) {
    X86Instruction i;
    for (uint64_t at = start; at < start + 16 && x86_decode(detection_bytes(d, at), &i);
         at += i.size) {
        if (i.opcode == 0xb8)
            return i.immediate;
        if (i.displacement && i.base == X86_NO_REGISTER)
            return i.has_index ? (uint64_t)i.displacement : at + i.size + i.displacement;
    }
    return 0;
}

const Processor v8_x86 = {state_at_entry, follow, rule_at, is_call, address_used_at};

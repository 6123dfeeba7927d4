#include "runtime/v8/builtins.h"

#include "common/base/text.h"
#include "common/elf/symbols.h"
#include "runtime/follow_code.h"
#include "runtime/x86.h"

#define PREFIX "Builtins_"
#define WORD 8
#define BUILTINS_MAX 4096
#define BUILTIN_BYTES_MAX (256 * KIB)
#define ALL_BYTES_MAX (8 * MIB)
#define NAME_BYTES 128
#define DEPTH_MAX 4096
#define TABLE_OFFSET 24 /* in the data that describes them */
#define METADATA_BYTES 24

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
} State;

typedef struct Flow {
    Builder *builder;
    size_t bytes_left;
    uint64_t address;
    Cursor code;
    State states[BUILTIN_BYTES_MAX];
    uint8_t sizes[BUILTIN_BYTES_MAX];        /* of the instructions that were reached */
    uint32_t pending[2 * BUILTIN_BYTES_MAX]; /* a state changes at most twice */
    size_t pending_count;
} Flow;

/* Builtins that are not entered by a plain call, by how their names start. */
static const struct Entry {
    const char *name;
    State state;
    bool is_returned_to; /* so the byte before it needs its rule too */
    bool drops_frame;    /* after its first call */
} entries[] = {
    /* These work in the frame of a JavaScript function. */
    {"BaselineLeaveFrame", {IN_FRAME}},
    {"DeoptimizationEntry", {IN_FRAME}, .drops_frame = true},
    {"BaselineOrInterpreterEnterAt", {IN_FRAME}, true},
    {"InterpreterEnterAt", {IN_FRAME}, true},
    /* These rewrite the stack. */
    {"BaselineOutOfLinePrologueDeopt", {UNREACHED}},
    {"InterpreterOnStackReplacement_ToBaseline", {UNREACHED}},
    {"ContinueTo", {UNREACHED}, true},
    {"RestartFrameTrampoline", {UNREACHED}},
    /* The baseline code that calls it has no frame yet, and is left out. */
    {"BaselineOutOfLinePrologue", {ON_STACK, WORD}},
    {"", {ON_STACK}},
};

static void reach(Flow *f, uint64_t offset, State state) {
    if (offset >= f->code.size)
        return;
    State *known = &f->states[offset];
    if (known->where == UNTOLD || (known->where == state.where && known->number == state.number))
        return;
    *known = known->where == UNREACHED ? state : (State){UNTOLD};
    f->pending[f->pending_count++] = offset;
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

static void follow_pending(Flow *f) {
    while (f->pending_count) {
        uint64_t offset = f->pending[--f->pending_count];
        X86Instruction i;
        if (!decode_at(f->code, offset, &i))
            continue;
        f->sizes[offset] = i.size;
        State next = after(f->states[offset], &i);
        bool is_jump = i.opcode == 0xe9 || i.opcode == 0xeb;
        if (is_jump || (i.opcode & ~0xfU) == 0x70 || (i.opcode & ~0xfU) == 0x0f80)
            reach(f, offset + i.size + i.immediate, next);
        if (!is_jump && (i.opcode & ~1U) != 0xc2 && i.opcode != 0x0f0b &&
            (i.opcode != 0xff || (i.reg & 7) != 4))
            reach(f, offset + i.size, next);
    }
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

static void add_rules(Flow *f, const char *name, uint64_t address, uint64_t size) {
    const struct Entry *entry = entries;
    while (!text_after(name, entry->name))
        entry++;
    uint64_t start = address - entry->is_returned_to;
    if (size > MIN(BUILTIN_BYTES_MAX, f->bytes_left) ||
        !builder_begin_span(f->builder, SOURCE_RUNTIME, start, address + size - start))
        return;
    if (entry->state.where == UNREACHED) {
        builder_add_rule(f->builder, start, &(UnwindRule){.kind = RULE_SWITCH});
        return;
    }

    Cursor code = elf_file_at(f->builder->binary, address).bytes;
    f->bytes_left -= size;
    f->address = address;
    f->code = cursor_slice(&code, size);
    memset(f->states, 0, size * sizeof *f->states);
    memset(f->sizes, 0, size);
    reach(f, 0, entry->state);
    follow_pending(f);
    /* What only a table of jumps or an exception leads to has no rule. */
    for (uint64_t offset = 0; offset < f->code.size; offset += f->sizes[offset] ?: 1) {
        UnwindRule rule =
            f->states[offset].where == UNREACHED ? (UnwindRule){0} : rule_at(f, offset);
        rule.flags = RULE_BUILT_IN;
        builder_add_rule(f->builder, offset ? address + offset : start, &rule);
        X86Instruction i;
        if (entry->drops_frame && decode_at(f->code, offset, &i) && x86_is_call(&i)) {
            builder_add_rule(f->builder, address + offset + i.size,
                             &(UnwindRule){.kind = RULE_SWITCH});
            return;
        }
    }
}

static uint64_t add_by_symbols(Flow *f, const ElfFile *file) {
    SymbolTable table = symbols_static(file);
    uint64_t first = UINT64_MAX;
    for (Elf64_Sym symbol; cursor_left(&table.symbols) >= sizeof symbol;) {
        cursor_read(&table.symbols, &symbol, sizeof symbol);
        Cursor names = table.names;
        cursor_seek(&names, symbol.st_name);
        const char *name = text_after(cursor_string(&names), PREFIX);
        if (name && symbol.st_size) {
            add_rules(f, name, symbol.st_value, symbol.st_size);
            first = MIN(first, symbol.st_value);
        }
    }
    return first == UINT64_MAX ? 0 : first;
}

static uint64_t word_at(const Detection *d, uint64_t address) {
    Cursor bytes = detection_bytes(d, address);
    return cursor_u64(&bytes);
}

/* The address that one of the first instructions of an exported function refers to, or 0. */
static uint64_t address_used_by(const Detection *d, const char *function) {
    uint64_t start = detection_symbol(d, function).st_value;
    X86Instruction i;
    for (uint64_t at = start; start && at < start + 16 && x86_decode(detection_bytes(d, at), &i);
         at += i.size) {
        if (i.opcode == 0xb8)
            return i.immediate;
        if (i.displacement && i.base == X86_NO_REGISTER)
            return i.has_index ? (uint64_t)i.displacement : at + i.size + i.displacement;
    }
    return 0;
}

/* Debian strips its library. V8's own tables of places and of names are still there. */
static uint64_t add_by_tables(Flow *f, const Detection *d, unsigned major) {
    static char names[BUILTINS_MAX][NAME_BYTES]; /* they must outlive the builder */
    uint64_t code = address_used_by(d, "_ZN2v88internal23DefaultEmbeddedBlobCodeEv");
    uint64_t data = address_used_by(d, "_ZN2v88internal23DefaultEmbeddedBlobDataEv");
    uint64_t metadata = address_used_by(d, "_ZN2v88internal8Builtins4nameENS0_7BuiltinE");
    if (!code || !data || !metadata)
        return 0;
    if (major == 10) {
        code = word_at(d, code);
        data = word_at(d, data);
    }
    size_t row_bytes = major == 10 ? 28 : major == 11 ? 32 : 12;
    size_t count = 0;
    for (; count < BUILTINS_MAX; count++) {
        Cursor row = detection_bytes(d, data + TABLE_OFFSET + count * row_bytes);
        Cursor text = detection_bytes(d, word_at(d, metadata + count * METADATA_BYTES));
        uint32_t offset = cursor_u32(&row), size = cursor_u32(&row);
        const char *name = cursor_string(&text);
        if (!size || offset % 32 || offset > ALL_BYTES_MAX || *name < 'A' || *name > 'Z')
            break;
        snprintf(names[count], NAME_BYTES, PREFIX "%s", name);
        builder_add_function(f->builder, code + offset, size, names[count], RANK_SPECIAL);
        add_rules(f, name, code + offset, size);
    }
    return count ? code : 0;
}

uint64_t v8_add_builtins(const Detection *d, unsigned major) {
    AUTO_FREE Flow *f = calloc(1, sizeof *f);
    if (!f)
        return 0;
    f->builder = d->builder;
    f->bytes_left = ALL_BYTES_MAX;
    uint64_t first = 0;
    for (size_t i = 0; d->files[i] && !first; i++)
        first = add_by_symbols(f, d->files[i]);
    return first ?: add_by_tables(f, d, major);
}

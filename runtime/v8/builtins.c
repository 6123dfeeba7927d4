#include "runtime/v8/builtins.h"

#include "common/base/text.h"
#include "common/elf/symbols.h"
#include "runtime/v8/flow.h"

#define PREFIX "Builtins_"
#define BUILTINS_MAX 4096
#define ALL_BYTES_MAX (8 * MIB)
#define NAME_BYTES 128
#define TABLE_OFFSET 24 /* in the data that describes them */
#define METADATA_BYTES 24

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
    /* The baseline code that calls it has no whole frame yet, and is left out. */
    {"BaselineOutOfLinePrologue", {ON_STACK, WORD}},
    {"", {ON_STACK}},
};

void v8_reach(Flow *f, uint64_t offset, State state) {
    if (offset >= f->code.size)
        return;
    State *known = &f->states[offset];
    if (known->where != UNREACHED && (known->where != state.where || known->number != state.number))
        state = (State){UNTOLD};
    else if (known->where != UNREACHED && known->depth != state.depth)
        state.depth = DEPTH_UNKNOWN;
    if (known->where == UNTOLD || memcmp(known, &state, sizeof state) == 0)
        return;
    *known = state;
    f->pending[f->pending_count++] = offset;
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
    v8_reach(f, 0, f->processor->state_at_entry(entry->state));
    while (f->pending_count)
        f->processor->follow(f, f->pending[--f->pending_count]);
    /* What only a table of jumps or an exception leads to has no rule. */
    for (uint64_t offset = 0; offset < f->code.size; offset += f->sizes[offset] ?: 1) {
        UnwindRule rule = f->states[offset].where == UNREACHED ? (UnwindRule){0}
                                                               : f->processor->rule_at(f, offset);
        rule.flags = RULE_BUILT_IN;
        builder_add_rule(f->builder, offset ? address + offset : start, &rule);
        if (entry->drops_frame && f->sizes[offset] && f->processor->is_call(f, offset)) {
            builder_add_rule(f->builder, address + offset + f->sizes[offset],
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
static uint64_t address_used_by(const Flow *f, const Detection *d, const char *function) {
    uint64_t start = detection_symbol(d, function).st_value;
    return start ? f->processor->address_used_at(d, start) : 0;
}

/* Debian strips its library. V8's own tables of places and of names are still there. */
static uint64_t add_by_tables(Flow *f, const Detection *d, unsigned major) {
    static char names[BUILTINS_MAX][NAME_BYTES]; /* they must outlive the builder */
    uint64_t code = address_used_by(f, d, "_ZN2v88internal23DefaultEmbeddedBlobCodeEv");
    uint64_t data = address_used_by(f, d, "_ZN2v88internal23DefaultEmbeddedBlobDataEv");
    uint64_t metadata = address_used_by(f, d, "_ZN2v88internal8Builtins4nameENS0_7BuiltinE");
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
    f->processor = d->files[0]->arch == ARCH_ARM64 ? &v8_arm64 : &v8_x86;
    f->bytes_left = ALL_BYTES_MAX;
    uint64_t first = 0;
    for (size_t i = 0; d->files[i] && !first; i++)
        first = add_by_symbols(f, d->files[i]);
    return first ?: add_by_tables(f, d, major);
}

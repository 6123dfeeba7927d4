/* Names and rules from the table that Go's runtime uses for its own tracebacks, which stripping
 * leaves in place. For Go 1.16 and later. */
#include "runtime/decoder.h"

#include "common/base/text.h"
#include "common/elf/trampolines.h"

#define MAGIC_1_16 0xfffffffa
#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1
#define FLAG_WRITES_SP 2

typedef struct GoTable {
    uint32_t magic;
    unsigned quantum, word_size;
    uint64_t function_count, text;
    Cursor names, values, functions;
} GoTable;

typedef enum Role {
    ROLE_ORDINARY,
    ROLE_OUTERMOST,
    ROLE_SWITCH,
    ROLE_INJECTED,
    ROLE_SIGNAL,
} Role;

static Role role_of(const char *name, uint8_t flags, Arch arch) {
    static const struct {
        const char *name;
        Role role;
    } roles[] = {
        {"goexit", ROLE_OUTERMOST},
        {"mstart", ROLE_OUTERMOST},
        {"rt0_go", ROLE_OUTERMOST},
        {"asyncPreempt", ROLE_INJECTED},
        {"sigpanic", ROLE_INJECTED},
        {"sigpanic0", ROLE_INJECTED},
        {"sigreturn", ROLE_SIGNAL},
        {"sigreturn__sigaction", ROLE_SIGNAL},
        /* Before Go 1.17 no flag marks these. */
        {"systemstack", ROLE_SWITCH},
        {"mcall", ROLE_SWITCH},
        {"morestack", ROLE_SWITCH},
        {"gogo", ROLE_SWITCH},
        {"jmpdefer", ROLE_SWITCH},
        {"asmcgocall", ROLE_SWITCH},
        {"cgocallback", ROLE_SWITCH},
        {"clone", ROLE_SWITCH},
        {"nanotime1", ROLE_SWITCH},
        {"walltime1", ROLE_SWITCH},
    };
    const char *short_name = text_after(name, "runtime.");
    for (size_t i = 0; short_name && i < ARRAY_SIZE(roles); i++) {
        /* On arm64 the injected call also moves the link register to where no rule can say. */
        if (text_equal(short_name, roles[i].name))
            return roles[i].role == ROLE_INJECTED && arch == ARCH_ARM64 ? ROLE_SWITCH
                                                                        : roles[i].role;
    }
    if (text_after(name, "_rt0_"))
        return text_ends_with(name, "_lib") ? ROLE_ORDINARY : ROLE_OUTERMOST;
    return flags & FLAG_WRITES_SP ? ROLE_SWITCH : ROLE_ORDINARY;
}

/* Some linkers leave a relocated word zero in the file. */
static uint64_t relocated_word(const ElfFile *binary, uint64_t address) {
    Cursor c = elf_file_section(binary, ".rela.dyn").bytes;
    for (Elf64_Rela r; cursor_read(&c, &r, sizeof r), !c.failed;)
        if (r.r_offset == address)
            return r.r_addend;
    return 0;
}

/* Newer tables leave the start of the text to the runtime's module data, which points at the table
 * and has that start as its 23rd word. */
static uint64_t text_from_module(const ElfFile *binary, uint64_t table) {
    Region data = elf_file_section(binary, ".go.module");
    Cursor c = data.bytes;
    uint64_t header = cursor_uint(&c, binary->word_size) ?: relocated_word(binary, data.address);
    cursor_seek(&c, 22 * binary->word_size);
    uint64_t text = cursor_uint(&c, binary->word_size)
                        ?: relocated_word(binary, data.address + 22 * binary->word_size);
    return header == table && !c.failed ? text : 0;
}

static Cursor read_part(Cursor *header, unsigned word_size) {
    Cursor part = *header;
    cursor_seek(&part, cursor_uint(header, word_size));
    return cursor_slice(&part, cursor_left(&part));
}

static bool read_header(const ElfFile *binary, Region region, GoTable *t) {
    Cursor *c = &region.bytes;
    *t = (GoTable){.magic = cursor_u32(c)};
    uint16_t zeros = cursor_u16(c);
    t->quantum = cursor_u8(c);
    t->word_size = cursor_u8(c);
    if ((t->magic != MAGIC_1_16 && t->magic != MAGIC_1_18 && t->magic != MAGIC_1_20) || zeros ||
        t->word_size != binary->word_size || !t->quantum || t->quantum > 4)
        return false;
    t->function_count = cursor_uint(c, t->word_size);
    cursor_uint(c, t->word_size); /* the number of files */
    uint64_t text_address = region.address + c->position;
    if (t->magic != MAGIC_1_16)
        t->text = cursor_uint(c, t->word_size);
    t->names = read_part(c, t->word_size);
    cursor_take(c, 2 * t->word_size); /* compilation units, files */
    t->values = read_part(c, t->word_size);
    t->functions = read_part(c, t->word_size);
    if (c->failed || t->names.failed || t->values.failed || t->functions.failed)
        return false;
    if (t->magic != MAGIC_1_16 && !t->text)
        t->text = relocated_word(binary, text_address) ?: text_from_module(binary, region.address);
    return t->magic == MAGIC_1_16 || elf_file_code_segment(binary, t->text);
}

static bool find_table(const ElfFile *binary, GoTable *ret) {
    if (read_header(binary, elf_file_section(binary, ".gopclntab"), ret) ||
        read_header(binary, elf_file_section(binary, ".data.rel.ro.gopclntab"), ret))
        return true;
    if (!elf_file_section(binary, ".go.buildinfo").bytes.size)
        return false;
    /* The system's linker merges it into this section of a position-independent program. */
    Region data = elf_file_section(binary, ".data.rel.ro");
    for (Cursor *c = &data.bytes; cursor_left(c); cursor_take(c, binary->word_size)) {
        Cursor rest = *c;
        Region table = {cursor_slice(&rest, cursor_left(c)), data.address + c->position};
        if (read_header(binary, table, ret))
            return true;
    }
    return false;
}

/* Go has no callee-saved registers, and saves the frame pointer only some way into a prologue. */
static UnwindRule rule_for(Arch arch, int32_t frame_size, Role role) {
    UnwindRule rule = rule_at_entry(arch);
    rule.cfa_offset += frame_size;
    rule.fp_how = rule.aux_how = SAVED_LOST;
    rule.flags = role == ROLE_INJECTED ? RULE_INJECTED : 0;
    if (arch == ARCH_ARM64 && frame_size > 0) {
        rule.return_how = SAVED_AT_CFA;
        rule.return_offset = -frame_size;
    }
    return rule;
}

/* The table has pairs: the change in the frame's size, and how long that size lasts. */
static void add_frame_sizes(Builder *b, const GoTable *t, uint32_t offset, uint64_t start,
                            uint64_t end, Role role) {
    Cursor c = t->values;
    cursor_seek(&c, offset);
    int64_t size = -1;
    uint64_t address = start;
    while (address < end) {
        int32_t change = cursor_zigzag(&c);
        uint32_t length = cursor_varint(&c);
        size += change;
        if (c.failed || !length || (!change && address > start) || size < 0 || size > INT32_MAX / 2)
            break;
        UnwindRule rule = rule_for(b->binary->arch, size, role);
        builder_add_rule(b, address, &rule);
        address += (uint64_t)length * t->quantum;
    }
    builder_add_rule(b, address, &(UnwindRule){.kind = RULE_SWITCH});
}

static void add_function(Builder *b, const GoTable *t, uint64_t start, uint64_t end,
                         uint64_t offset) {
    Cursor c = t->functions, names = t->names;
    cursor_seek(&c, offset);
    cursor_take(&c, t->magic == MAGIC_1_16 ? t->word_size : 4); /* the start, again */
    cursor_seek(&names, cursor_u32(&c));
    names = cursor_slice(&names, MIN(cursor_left(&names), 16 * PROFILE_STRING_MAX));
    const char *name = cursor_string(&names);
    cursor_take(&c, 8); /* the size of the arguments, the deferred return */
    uint32_t sizes = cursor_u32(&c);
    cursor_take(&c, t->magic == MAGIC_1_20 ? 21 : 17); /* lines, other tables, the function's ID */
    Role role = role_of(name, cursor_u8(&c), b->binary->arch);
    if (c.failed || end <= start)
        return;
    builder_add_function(b, start, end - start, name, RANK_SPECIAL);
    if (b->binary->arch == ARCH_UNKNOWN || !sizes)
        return;
    if (role == ROLE_SIGNAL)
        trampolines_add(b, start, MIN(end - start, 64));
    if (role == ROLE_OUTERMOST)
        builder_add_span(b, SOURCE_RUNTIME, start, end - start,
                         &(UnwindRule){.kind = RULE_OUTERMOST});
    else if (role == ROLE_SWITCH || role == ROLE_SIGNAL)
        builder_add_span(b, SOURCE_RUNTIME, start, end - start, &(UnwindRule){.kind = RULE_SWITCH});
    else if (builder_begin_span(b, SOURCE_RUNTIME, start, end - start))
        add_frame_sizes(b, t, sizes, start, end, role);
}

static void add_functions(Builder *b, GoTable t) {
    Cursor c = t.functions;
    unsigned size = t.magic == MAGIC_1_16 ? t.word_size : 4;
    uint64_t start = t.text + cursor_uint(&c, size);
    for (uint64_t i = 0; i < t.function_count && !b->failed; i++) {
        uint64_t offset = cursor_uint(&c, size), end = t.text + cursor_uint(&c, size);
        if (c.failed || end < start)
            return;
        add_function(b, &t, start, end, offset);
        start = end;
    }
}

static bool detect(const Detection *d) {
    GoTable table;
    if (find_table(d->files[0], &table))
        add_functions(d->builder, table);
    return false;
}

const RuntimeDecoder go_decoder = {.detect = detect};

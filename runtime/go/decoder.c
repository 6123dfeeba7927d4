/* Names and rules from the table that Go's runtime uses for its own tracebacks, which stripping
 * leaves in place. For Go 1.16 and later. */
#include "runtime/go/layout.h"
#include "runtime/go/lines.h"
#include "runtime/go/rules.h"

/* Words of the runtime's module data, which starts with the table's address. */
#define MODULE_NAMES 1
#define MODULE_TEXT 22
#define MODULE_FUNCTION_DATA_1_18 38
#define MODULE_FUNCTION_DATA_1_20 40

#define BUILD_INFO_FLAGS 15
#define BUILD_INFO_HAS_STRINGS 2
#define BUILD_INFO_BYTES 32

typedef struct GoTable {
    uint32_t magic;
    unsigned quantum, word_size;
    uint64_t address, function_count, text;
    Region names, units, files, values, functions;
} GoTable;

/* Some linkers leave a relocated word zero in the file. */
static uint64_t relocated_word(const ElfFile *binary, uint64_t address) {
    Cursor c = elf_file_section(binary, ".rela.dyn").bytes;
    for (Elf64_Rela r; cursor_read(&c, &r, sizeof r), !c.failed;)
        if (r.r_offset == address)
            return r.r_addend;
    return 0;
}

static uint64_t module_word(const ElfFile *binary, uint64_t module, unsigned index) {
    uint64_t address = module + (uint64_t)index * binary->word_size;
    Cursor c = elf_file_at(binary, address).bytes;
    return cursor_uint(&c, binary->word_size) ?: relocated_word(binary, address);
}

/* 0 if it is not found. Only newer versions give it a section. */
static uint64_t find_module(const ElfFile *binary, const GoTable *t) {
    uint64_t module = elf_file_section(binary, ".go.module").address;
    if (module)
        return module_word(binary, module, 0) == t->address ? module : 0;
    Region data = elf_file_section(binary, ".noptrdata");
    for (module = data.address; cursor_left(&data.bytes); module += t->word_size)
        if (cursor_uint(&data.bytes, t->word_size) == t->address &&
            module_word(binary, module, MODULE_NAMES) == t->names.address)
            return module;
    Cursor c = elf_file_section(binary, ".rela.dyn").bytes;
    for (Elf64_Rela r; cursor_read(&c, &r, sizeof r), !c.failed;)
        if ((uint64_t)r.r_addend == t->address)
            return module_word(binary, r.r_offset, MODULE_NAMES) == t->names.address ? r.r_offset
                                                                                     : 0;
    return 0;
}

static Region read_part(Region *header, unsigned word_size) {
    Cursor part = header->bytes;
    cursor_seek(&part, cursor_uint(&header->bytes, word_size));
    uint64_t address = header->address + part.position;
    return (Region){cursor_slice(&part, cursor_left(&part)), address};
}

static bool read_header(const ElfFile *binary, Region region, GoTable *t) {
    Cursor *c = &region.bytes;
    *t = (GoTable){.magic = cursor_u32(c), .address = region.address};
    uint16_t zeros = cursor_u16(c);
    t->quantum = cursor_u8(c);
    t->word_size = cursor_u8(c);
    if ((t->magic != GO_MAGIC_1_16 && t->magic != GO_MAGIC_1_18 && t->magic != GO_MAGIC_1_20) ||
        zeros || t->word_size != binary->word_size || !t->quantum || t->quantum > 4)
        return false;
    t->function_count = cursor_uint(c, t->word_size);
    cursor_uint(c, t->word_size); /* the number of files */
    uint64_t text_address = region.address + c->position;
    if (t->magic != GO_MAGIC_1_16)
        t->text = cursor_uint(c, t->word_size);
    t->names = read_part(&region, t->word_size);
    t->units = read_part(&region, t->word_size);
    t->files = read_part(&region, t->word_size);
    t->values = read_part(&region, t->word_size);
    t->functions = read_part(&region, t->word_size);
    if (c->failed || t->names.bytes.failed || t->values.bytes.failed || t->functions.bytes.failed)
        return false;
    /* Newer tables leave the start of the text to the module data. */
    if (t->magic != GO_MAGIC_1_16 && !t->text)
        t->text = relocated_word(binary, text_address)
                      ?: module_word(binary, find_module(binary, t), MODULE_TEXT);
    return t->magic == GO_MAGIC_1_16 || elf_file_code_segment(binary, t->text);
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

static void add_function(const Detection *d, const GoTable *t, uint64_t start, uint64_t end,
                         uint64_t offset) {
    GoFunction f = {.start = start, .end = end, .quantum = t->quantum, .sizes = t->values.bytes};
    Cursor c = t->functions.bytes, names = t->names.bytes;
    cursor_seek(&c, offset);
    cursor_take(&c, t->magic == GO_MAGIC_1_16 ? t->word_size : 4); /* the start, again */
    cursor_seek(&names, cursor_u32(&c));
    names = cursor_slice(&names, MIN(cursor_left(&names), 16 * PROFILE_STRING_MAX));
    f.name = cursor_string(&names);
    cursor_take(&c, 8); /* the size of the arguments, the deferred return */
    uint32_t sizes = cursor_u32(&c);
    cursor_seek(&f.sizes, sizes);
    cursor_take(&c,
                t->magic == GO_MAGIC_1_20 ? 21 : 17); /* lines, other tables, the function's ID */
    f.flags = cursor_u8(&c);
    if (c.failed || end <= start)
        return;
    builder_add_function(d->builder, start, end - start, f.name, RANK_SPECIAL);
    if (d->files[0]->arch != ARCH_UNKNOWN && sizes)
        go_add_rules(d, &f);
}

/* Returns where the last ends. */
static uint64_t add_functions(const Detection *d, const GoTable *t) {
    Cursor c = t->functions.bytes;
    unsigned size = t->magic == GO_MAGIC_1_16 ? t->word_size : 4;
    uint64_t start = t->text + cursor_uint(&c, size);
    for (uint64_t i = 0; i < t->function_count && !d->builder->failed; i++) {
        uint64_t offset = cursor_uint(&c, size), end = t->text + cursor_uint(&c, size);
        if (c.failed || end < start)
            break;
        add_function(d, t, start, end, offset);
        start = end;
    }
    return start;
}

static void note_version(const Detection *d) {
    Cursor c = elf_file_section(d->files[0], ".go.buildinfo").bytes;
    cursor_seek(&c, BUILD_INFO_FLAGS);
    bool has_strings = cursor_u8(&c) & BUILD_INFO_HAS_STRINGS; /* from Go 1.18 on */
    cursor_seek(&c, BUILD_INFO_BYTES);
    Cursor text = cursor_slice(&c, cursor_varint(&c));
    if (has_strings && text.size > 2 && memcmp(text.data, "go", 2) == 0)
        memcpy(d->claim->version_text, text.data + 2,
               MIN(text.size - 2, sizeof d->claim->version_text - 1));
}

static bool detect(const Detection *d) {
    const ElfFile *binary = d->files[0];
    GoTable t;
    if (!find_table(binary, &t))
        return false;
    GoLayout *l = d->layout;
    *l = (GoLayout){.text = t.text,
                    .functions = t.functions.address,
                    .names = t.names.address,
                    .units = t.units.address,
                    .files = t.files.address,
                    .values = t.values.address,
                    .function_count = t.function_count,
                    .magic = t.magic,
                    .quantum = t.quantum};
    l->text_size = add_functions(d, &t) - t.text;
    for (unsigned i = 0; i < GO_LANDMARKS; i++) {
        Cursor entries = t.functions.bytes;
        cursor_seek(&entries, go_landmark(l, i) * 2 * sizeof(uint32_t));
        l->landmarks[i] = cursor_u32(&entries);
    }
    uint64_t module = t.magic == GO_MAGIC_1_16 ? 0 : find_module(binary, &t);
    if (module)
        l->function_data = module_word(binary, module,
                                       t.magic == GO_MAGIC_1_18 ? MODULE_FUNCTION_DATA_1_18
                                                                : MODULE_FUNCTION_DATA_1_20);
    note_version(d);
    return true;
}

const RuntimeDecoder go_decoder = {.detect = detect, .resolve = go_resolve_lines};

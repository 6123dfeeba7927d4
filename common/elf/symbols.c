#include "common/elf/symbols.h"

#define VERSION_HIDDEN 0x8000

static size_t symbol_size(const SymbolTable *table) {
    return table->word_size == 8 ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
}

static bool read_symbol(const SymbolTable *table, uint64_t number, GElf_Sym *ret) {
    Cursor c = table->symbols;
    cursor_seek(&c, number * symbol_size(table));
    if (table->word_size == 8) {
        cursor_read(&c, ret, sizeof *ret);
    } else {
        Elf32_Sym s;
        cursor_read(&c, &s, sizeof s);
        *ret = (GElf_Sym){s.st_name, s.st_info, s.st_other, s.st_shndx, s.st_value, s.st_size};
    }
    return !c.failed;
}

static const char *name_at(const SymbolTable *table, uint32_t offset) {
    Cursor names = table->names;
    cursor_seek(&names, offset);
    /* With a NUL at the table's end no name needs measuring, however long it is. */
    if (!names.data || !cursor_left(&names) || names.data[names.size - 1] != '\0')
        return "";
    return cursor_take(&names, 1);
}

const char *symbols_name(const SymbolTable *table, uint64_t number) {
    GElf_Sym symbol;
    return read_symbol(table, number, &symbol) ? name_at(table, symbol.st_name) : "";
}

bool symbols_find(const SymbolTable *table, const char *name, GElf_Sym *ret) {
    for (uint64_t i = 0; read_symbol(table, i, ret); i++)
        if (ret->st_shndx != SHN_UNDEF && strcmp(name_at(table, ret->st_name), name) == 0)
            return true;
    return false;
}

SymbolTable symbols_static(const ElfFile *file) {
    return (SymbolTable){elf_file_section(file, ".symtab").bytes,
                         elf_file_section(file, ".strtab").bytes, file->word_size};
}

/* Only the hash tables tell how many dynamic symbols there are. */
static uint64_t count_dynamic(const ElfFile *binary) {
    uint64_t address = elf_file_dynamic(binary, DT_HASH);
    Cursor c = elf_file_at(binary, address ?: elf_file_dynamic(binary, DT_GNU_HASH)).bytes;
    uint32_t bucket_count = cursor_u32(&c), first = cursor_u32(&c), last = 0;
    if (address)
        return first;
    uint32_t filter_words = cursor_u32(&c);
    cursor_take(&c, 4 + (uint64_t)filter_words * binary->word_size);
    for (uint32_t i = 0; i < bucket_count && !c.failed; i++) {
        uint32_t bucket = cursor_u32(&c);
        last = MAX(last, bucket);
    }
    if (last < first)
        return first;
    cursor_take_array(&c, last - first, 4);
    while (!(cursor_u32(&c) & 1) && !c.failed)
        last++;
    return c.failed ? 0 : (uint64_t)last + 1;
}

SymbolTable symbols_dynamic(const ElfFile *binary) {
    SymbolTable table = {elf_file_section(binary, ".dynsym").bytes,
                         elf_file_section(binary, ".dynstr").bytes, binary->word_size};
    if (!table.symbols.size && elf_file_dynamic(binary, DT_SYMTAB)) {
        Cursor symbols = elf_file_at(binary, elf_file_dynamic(binary, DT_SYMTAB)).bytes;
        Cursor names = elf_file_at(binary, elf_file_dynamic(binary, DT_STRTAB)).bytes;
        table.symbols = cursor_slice(&symbols, count_dynamic(binary) * symbol_size(&table));
        table.names = cursor_slice(&names, elf_file_dynamic(binary, DT_STRSZ));
    }
    return table;
}

const char *symbols_soname(const ElfFile *binary) {
    SymbolTable table = symbols_dynamic(binary);
    return name_at(&table, elf_file_dynamic(binary, DT_SONAME));
}

/* From a symbol to the end of its section, if that holds code. */
static uint64_t room_of(const ElfFile *file, const GElf_Sym *symbol) {
    GElf_Shdr section;
    if (!gelf_getshdr(elf_getscn(file->elf, symbol->st_shndx), &section) ||
        !(section.sh_flags & SHF_EXECINSTR) || symbol->st_value - section.sh_addr > section.sh_size)
        return 0;
    return section.sh_size - (symbol->st_value - section.sh_addr);
}

static void add_symbol(Builder *b, const ElfFile *file, const SymbolTable *table,
                       const GElf_Sym *symbol, NameRank rank, bool is_complete) {
    unsigned type = GELF_ST_TYPE(symbol->st_info);
    /* Assembly often leaves the type out; its local labels are not functions. */
    bool is_label = type == STT_NOTYPE && room_of(file, symbol) > 0 &&
                    (symbol->st_size || GELF_ST_BIND(symbol->st_info) != STB_LOCAL ||
                     symbol->st_value == b->binary->header.e_entry);
    if (symbol->st_shndx == SHN_UNDEF || (type != STT_FUNC && type != STT_GNU_IFUNC && !is_label))
        return;
    /* 32-bit Arm marks Thumb code with the lowest bit. */
    uint64_t address =
        file->header.e_machine == EM_ARM ? symbol->st_value & ~1ULL : symbol->st_value;
    BuilderFunction *f =
        builder_add_function(b, address, symbol->st_size, name_at(table, symbol->st_name),
                             type == STT_FUNC ? rank : RANK_RESOLVER);
    if (!f)
        return;
    const char *version = memchr(f->name, '@', f->length);
    if (version)
        f->length = version - f->name;
    /* Only where every function has a symbol does the next one show where this one ends. */
    if (!symbol->st_size && is_complete) {
        uint64_t room = room_of(file, symbol);
        builder_position(b, address, &room, &f->position);
        f->room = room;
    }
}

void symbols_add_dynamic(Builder *b) {
    SymbolTable table = symbols_dynamic(b->binary);
    Cursor versions = elf_file_section(b->binary, ".gnu.version").bytes;
    GElf_Sym symbol;
    for (uint64_t i = 0; !b->failed && read_symbol(&table, i, &symbol); i++) {
        /* Such as cfree, which is kept for old programs alone. */
        bool is_obsolete = cursor_u16(&versions) & VERSION_HIDDEN;
        add_symbol(b, b->binary, &table, &symbol, is_obsolete ? RANK_GLOBAL : RANK_EXPORTED, false);
    }
}

void symbols_add_static(Builder *b, const ElfFile *file) {
    SymbolTable table = symbols_static(file);
    GElf_Sym symbol;
    bool has_locals = false; /* they come first, unless `strip -x` has removed them */
    for (uint64_t i = 0; !b->failed && read_symbol(&table, i, &symbol); i++) {
        bool is_local = GELF_ST_BIND(symbol.st_info) == STB_LOCAL;
        has_locals |= is_local && GELF_ST_TYPE(symbol.st_info) == STT_FUNC;
        add_symbol(b, file, &table, &symbol, is_local ? RANK_LOCAL : RANK_GLOBAL, has_locals);
    }
}

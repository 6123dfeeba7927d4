#include "worker/infer/plt.h"

#include "common/base/map.h"
#include "common/base/text.h"
#include "common/elf/symbols.h"
#include "worker/infer/machine.h"

#define STUB_BYTES 16
#define PLT_BYTES_MAX (16 * MIB)

typedef struct Slots {
    Builder *builder;
    SymbolTable symbols;
    Map resolvers; /* position -> the name of an IFUNC */
    Map names;     /* the address of a GOT slot -> the name of what it holds */
    uint64_t got;
} Slots;

static void put(Slots *s, Map *map, uint64_t key, const char *name) {
    if (name && *name && map_put(map, key, (void *)name) < 0)
        s->builder->failed = true;
}

static void find_resolvers(Slots *s) {
    const Builder *b = s->builder;
    for (const BuilderFunction *f = b->functions; f < b->functions + b->function_count; f++) {
        const char *known = f->rank == RANK_RESOLVER ? map_get(&s->resolvers, f->position) : "";
        if (!known || (*known == '_' && *f->name != '_'))
            put(s, &s->resolvers, f->position, f->name);
    }
}

static void read_relocations(Slots *s, Cursor c) {
    const ElfFile *binary = s->builder->binary;
    unsigned word = binary->word_size;
    uint32_t irelative = binary->arch == ARCH_X86_64 ? R_X86_64_IRELATIVE
                         : binary->arch == ARCH_I386 ? R_386_IRELATIVE
                                                     : R_AARCH64_IRELATIVE;
    uint32_t global = binary->arch == ARCH_ARM64 ? R_AARCH64_GLOB_DAT : R_X86_64_GLOB_DAT;
    while (cursor_left(&c)) {
        uint64_t slot = cursor_uint(&c, word), info = cursor_uint(&c, word);
        uint64_t addend = word == 8 ? cursor_u64(&c) : 0, size = 1;
        uint32_t type = word == 8 ? ELF64_R_TYPE(info) : ELF32_R_TYPE(info), position;
        /* Each architecture numbers JUMP_SLOT right after GLOB_DAT. */
        if (type == global || type == global + 1) {
            uint64_t number = word == 8 ? ELF64_R_SYM(info) : ELF32_R_SYM(info);
            put(s, &s->names, slot, symbols_name(&s->symbols, number));
        } else if (type == irelative) {
            Cursor held = elf_file_at(binary, slot).bytes;
            if (builder_position(s->builder, addend ?: cursor_uint(&held, word), &size, &position))
                put(s, &s->names, slot, map_get(&s->resolvers, position));
        }
    }
}

static void find_slots(Slots *s) {
    const ElfFile *binary = s->builder->binary;
    bool is_64 = binary->word_size == 8;
    find_resolvers(s);
    read_relocations(s, elf_file_section(binary, is_64 ? ".rela.plt" : ".rel.plt").bytes);
    /* The relative relocations come first, and a large program has megabytes of them. */
    Cursor others = elf_file_section(binary, is_64 ? ".rela.dyn" : ".rel.dyn").bytes;
    cursor_take_array(&others, elf_file_dynamic(binary, is_64 ? DT_RELACOUNT : DT_RELCOUNT),
                      is_64 ? sizeof(Elf64_Rela) : sizeof(Elf32_Rel));
    read_relocations(s, others);
}

static void name_stub(Slots *s, uint64_t start, uint64_t end, uint64_t slot) {
    const char *name = map_get(&s->names, slot);
    if (!name && s->builder->binary->arch == ARCH_I386)
        name = map_get(&s->names, (uint32_t)(s->got + slot));
    BuilderFunction *f =
        builder_add_function(s->builder, start, end - start, name ?: "", RANK_STUB);
    if (f)
        f->is_stub = name != NULL;
}

/* Stubs run straight through, so each starts where the one before has jumped away. A lazy stub goes
 * on after its jump, with a push; the first of all is entered with that word on the stack. */
static void add_section(Slots *s, Region code) {
    Builder *b = s->builder;
    Arch arch = b->binary->arch;
    FrameState state = frame_at_entry(arch);
    Cursor first = code.bytes;
    uint16_t opcode = cursor_u16(&first);
    if (arch != ARCH_ARM64 && (opcode == 0x35ff || opcode == 0xb3ff))
        state.sp_height += b->binary->word_size;
    if (!builder_begin_span(b, SOURCE_CODE, code.address, code.bytes.size))
        return;

    uint64_t start = code.address, slot = 0, end = code.address + code.bytes.size;
    bool has_jumped = false;
    Instruction i;
    for (uint64_t address = start; address < end; address += i.size) {
        UnwindRule rule = frame_rule(arch, &state);
        builder_add_rule(b, address, &rule);
        if (!machine_step(arch, code, address, &state, &i)) {
            builder_add_rule(b, address, &(UnwindRule){.kind = RULE_NONE});
            break;
        }
        if (has_jumped && (address - code.address) % 8 == 0 && i.flow != FLOW_PADDING &&
            i.flow != FLOW_TRAP) {
            name_stub(s, start, address, slot);
            start = address, slot = 0, has_jumped = false;
        }
        slot = slot ?: i.reference;
        if (i.flow == FLOW_JUMP) {
            has_jumped = true;
            state = frame_at_entry(arch);
        }
    }
    name_stub(s, start, MIN(end, start + 2 * STUB_BYTES), slot);
}

void plt_add(Builder *b) {
    static const char *const sections[] = {".plt", ".plt.got", ".plt.sec", ".iplt"};
    Slots s = {.builder = b,
               .symbols = symbols_dynamic(b->binary),
               .got = elf_file_dynamic(b->binary, DT_PLTGOT)};
    find_slots(&s);
    for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
        Region code = elf_file_section(b->binary, sections[i]);
        if (code.bytes.size <= PLT_BYTES_MAX)
            add_section(&s, code);
    }
    map_done(&s.resolvers);
    map_done(&s.names);
}

void plt_name_vdso(Builder *b) {
    const ElfFile *binary = b->binary;
    const char *soname = symbols_soname(binary);
    if (!text_equal(soname, "linux-vdso.so.1") && !text_equal(soname, "linux-gate.so.1"))
        return;
    for (size_t n = 0, count = b->function_count; n < count; n++) {
        BuilderFunction f = b->functions[n];
        uint64_t address = builder_address(b, f.position);
        Instruction i = {0};
        /* The jump may follow the landing pad for indirect branches. */
        for (uint64_t at = address; f.length && f.size <= STUB_BYTES && at < address + f.size;
             at += i.size)
            if (!machine_step(binary->arch, elf_file_at(binary, at), at, NULL, &i))
                break;
        if (i.flow == FLOW_JUMP && i.target)
            builder_add_function(b, i.target, 0, f.name, RANK_STUB);
    }
}

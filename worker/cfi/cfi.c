#include "worker/cfi/cfi.h"

#include <dwarf.h>

#include "common/elf/trampolines.h"
#include "worker/cfi/cfi_program.h"

/* Each FDE runs its CIE's program again, so a long one would cost quadratic time. */
#define CIE_BYTES_MAX 1024

/* The size of the function that a coroutine of glibc returns to. */
#define START_CONTEXT_BYTES_MIN 24
#define START_CONTEXT_BYTES_MAX 40

typedef struct Reader {
    Builder *builder;
    Region section;
    bool is_eh;
    uint64_t cie_position; /* of `cie`, which most FDEs share */
    bool cie_is_good;
    Cie cie;
} Reader;

typedef struct Entry {
    Cursor body; /* over the section, up to the entry's end */
    bool is_cie;
    uint64_t cie_position;
} Entry;

/* `c` is over a whole region that starts at `address`. */
static uint64_t read_pointer(const ElfFile *binary, Cursor *c, uint64_t address, uint8_t encoding) {
    uint64_t value = (encoding & 0x70) == DW_EH_PE_pcrel ? address + c->position : 0;
    switch (encoding & 0x0f) {
    case DW_EH_PE_absptr:
        value += cursor_uint(c, binary->word_size);
        break;
    case DW_EH_PE_uleb128:
        value += cursor_varint(c);
        break;
    case DW_EH_PE_sleb128:
        value += cfi_read_signed(c);
        break;
    case DW_EH_PE_udata2:
        value += cursor_u16(c);
        break;
    case DW_EH_PE_sdata2:
        value += (int16_t)cursor_u16(c);
        break;
    case DW_EH_PE_udata4:
        value += cursor_u32(c);
        break;
    case DW_EH_PE_sdata4:
        value += (int32_t)cursor_u32(c);
        break;
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        value += cursor_u64(c);
        break;
    default:
        cursor_fail(c);
    }
    return binary->word_size == 8 ? value : (uint32_t)value;
}

/* Moves past an entry. False at the end of the section. */
static bool read_entry(const Reader *r, Cursor *c, Entry *ret) {
    uint64_t length = cursor_u32(c);
    bool is_64 = length == UINT32_MAX;
    if (is_64)
        length = cursor_u64(c);
    Cursor body = *c;
    if (length == 0 || !cursor_take(c, length))
        return false;
    body.size = c->position;
    uint64_t position = body.position, id = cursor_uint(&body, is_64 ? 8 : 4);
    *ret = (Entry){.body = body,
                   .is_cie = id == (r->is_eh ? 0
                                    : is_64  ? UINT64_MAX
                                             : UINT32_MAX),
                   .cie_position = r->is_eh ? position - id : id};
    return true;
}

static bool read_augmentation(const Reader *r, const char *letters, Cursor data, Cie *cie) {
    for (; *letters; letters++) {
        if (*letters == 'R')
            cie->pointer_encoding = cursor_u8(&data);
        else if (*letters == 'P')
            read_pointer(r->builder->binary, &data, 0, cursor_u8(&data));
        else if (*letters == 'L')
            cursor_u8(&data);
        else if (*letters == 'S')
            cie->is_signal = true;
        else if (*letters != 'B' && *letters != 'G') /* arm64: the signing key, tagged frames */
            return false;
    }
    return !data.failed && (cie->pointer_encoding & 0xf0 & ~DW_EH_PE_pcrel) == 0;
}

static bool read_cie(const Reader *r, uint64_t position, Cie *cie) {
    Cursor section = r->section.bytes;
    cursor_seek(&section, position);
    Entry entry;
    if (!read_entry(r, &section, &entry) || !entry.is_cie ||
        cursor_left(&entry.body) > CIE_BYTES_MAX)
        return false;
    Cursor *c = &entry.body;
    uint8_t version = cursor_u8(c);
    const char *augmentation = cursor_string(c);
    if (version >= 4)
        cursor_u16(c); /* the sizes of addresses and of segment selectors */
    *cie = (Cie){.has_augmentation_data = *augmentation == 'z'};
    cie->code_alignment = cursor_varint(c);
    cie->data_alignment = cfi_read_signed(c);
    cie->return_register = version == 1 ? cursor_u8(c) : cursor_varint(c);
    Cursor data = cursor_slice(c, cie->has_augmentation_data ? cursor_varint(c) : 0);
    cie->program = *c;
    return read_augmentation(r, augmentation + cie->has_augmentation_data, data, cie);
}

static void add_fde(Reader *r, Entry *entry, uint64_t position) {
    if (entry->cie_position != r->cie_position) {
        r->cie_position = entry->cie_position;
        r->cie_is_good = read_cie(r, r->cie_position, &r->cie);
    }
    if (!r->cie_is_good)
        return;
    Builder *b = r->builder;
    Cursor *c = &entry->body;
    uint64_t address = read_pointer(b->binary, c, r->section.address, r->cie.pointer_encoding);
    uint64_t size = read_pointer(b->binary, c, 0, r->cie.pointer_encoding & 0x0f);
    if (r->cie.has_augmentation_data)
        cursor_take(c, cursor_varint(c));
    /* Linkers point the FDEs of discarded functions at 0. */
    if (c->failed || address == 0 ||
        !builder_begin_span(b, r->is_eh ? SOURCE_EH_FRAME : SOURCE_DEBUG_FRAME, address, size))
        return;
    cfi_program_run(b, &r->cie, *c, address);
    builder_add_function(b, address, size, "", RANK_NAMELESS);
    if (r->is_eh)
        builder_add_frame_entry(b, address, position);
    if (r->cie.is_signal || (size >= START_CONTEXT_BYTES_MIN && size <= START_CONTEXT_BYTES_MAX))
        trampolines_add(b, address, size);
}

/* Returns how many bytes the entries take. */
static size_t add_section(Builder *b, Region section, bool is_eh) {
    Reader r = {.builder = b, .section = section, .is_eh = is_eh, .cie_position = UINT64_MAX};
    Cursor c = section.bytes;
    size_t position = 0;
    for (Entry entry; !b->failed && read_entry(&r, &c, &entry); position = c.position)
        if (!entry.is_cie)
            add_fde(&r, &entry, position);
    return position;
}

void cfi_add_eh_frame(Builder *b) {
    Region section = elf_file_section(b->binary, ".eh_frame");
    if (!section.bytes.size) {
        Region header = elf_file_segment(b->binary, PT_GNU_EH_FRAME);
        uint8_t encoding = cursor_u32(&header.bytes) >> 8;
        uint64_t address = read_pointer(b->binary, &header.bytes, header.address, encoding);
        if (header.bytes.failed)
            return;
        section = elf_file_at(b->binary, address);
    }
    section.bytes.size = add_section(b, section, true);
    b->eh_frame = section;
}

void cfi_add_debug_frame(Builder *b, const ElfFile *file) {
    add_section(b, elf_file_section(file, ".debug_frame"), false);
}

#include "common/elf/elf_file.h"

#include <elfutils/libdwelf.h>
#include <sys/mman.h>
#include <zstd.h>

#include "common/base/text.h"

#define PROGRAM_HEADERS_MAX 256
#define COMPRESSED_WITH_ZSTD                                                                       \
    2 /* ELFCOMPRESS_ZSTD, which libelf has from 0.189, and as an option                           \
       */

static bool program_header(const ElfFile *b, unsigned number, GElf_Phdr *ret) {
    return number < MIN(b->header.e_phnum, PROGRAM_HEADERS_MAX) &&
           gelf_getphdr(b->elf, number, ret);
}

/* A file that was cut gives what it still has. */
static Region file_region(const ElfFile *b, uint64_t offset, uint64_t size, uint64_t address) {
    Cursor file = b->file;
    cursor_seek(&file, offset);
    return (Region){cursor_slice(&file, MIN(size, cursor_left(&file))), address};
}

static Arch arch_of(const GElf_Ehdr *header) {
    bool is_64 = header->e_ident[EI_CLASS] == ELFCLASS64;
    if (header->e_ident[EI_DATA] != ELFDATA2LSB)
        return ARCH_UNKNOWN;
    if (header->e_machine == EM_386 && !is_64)
        return ARCH_I386;
    if (header->e_machine == EM_X86_64 && is_64)
        return ARCH_X86_64;
    return header->e_machine == EM_AARCH64 && is_64 ? ARCH_ARM64 : ARCH_UNKNOWN;
}

static void find_segments(ElfFile *b) {
    GElf_Phdr p;
    for (unsigned i = 0; program_header(b, i, &p) && b->segment_count < PROFILE_SEGMENTS_MAX; i++) {
        uint64_t size = file_region(b, p.p_offset, p.p_filesz, 0).bytes.size;
        if (p.p_type == PT_LOAD && (p.p_flags & PF_X) && size && p.p_vaddr + size > p.p_vaddr)
            b->segments[b->segment_count++] = (Segment){p.p_offset, p.p_vaddr, size};
    }
}

static int describe(ElfFile *b, Problem *problem) {
    if (!b->elf || elf_kind(b->elf) != ELF_K_ELF || !gelf_getehdr(b->elf, &b->header))
        return problem_set(problem, -ENOEXEC, INDEX_PROBLEM_NOT_ELF);
    size_t size = 0;
    const char *data = elf_rawfile(b->elf, &size);
    if (!data)
        return problem_set(problem, -EIO, "cannot read it: %s", elf_errmsg(-1));
    if (!(b->unpacked = calloc(1, sizeof *b->unpacked)))
        return problem_set(problem, -ENOMEM, "out of memory");
    b->file = cursor_make(data, size);
    b->arch = arch_of(&b->header);
    b->word_size = b->header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4;
    find_segments(b);

    const void *id;
    ssize_t id_size = dwelf_elf_gnu_build_id(b->elf, &id);
    if (id_size > 0 && (size_t)id_size <= sizeof b->build_id / 2)
        text_hex(b->build_id, id, id_size);
    Cursor link = elf_file_section(b, ".gnu_debuglink").bytes;
    b->debug_link = cursor_string(&link);
    cursor_seek(&link, roundup(link.position, 4));
    b->debug_link_crc = cursor_u32(&link);
    return 0;
}

int elf_file_open(ElfFile *b, int fd, Problem *problem) {
    elf_version(EV_CURRENT);
    *b = (ElfFile){.elf = elf_begin(fd, ELF_C_READ_MMAP, NULL), .fd = fd};
    return describe(b, problem);
}

int elf_file_open_memory(ElfFile *b, void *data, size_t size, Problem *problem) {
    elf_version(EV_CURRENT);
    *b = (ElfFile){.elf = elf_memory(data, size), .fd = -1};
    return describe(b, problem);
}

void elf_file_done(ElfFile *b) {
    elf_end(b->elf);
    size_t position = 0;
    for (void *bytes; b->unpacked && (bytes = map_next(b->unpacked, &position));)
        free(bytes);
    if (b->unpacked)
        map_done(b->unpacked);
    free(b->unpacked);
    *b = (ElfFile){0};
}

void elf_file_release_pages(const ElfFile *b) {
    /* Where libelf could not map the file it has read it into the heap, which is never aligned. */
    if (b->elf && b->fd >= 0 && (uintptr_t)b->file.data % getpagesize() == 0)
        madvise((void *)b->file.data, b->file.size, MADV_DONTNEED);
}

Elf_Scn *elf_file_next_section(const ElfFile *b, Elf_Scn *section, GElf_Shdr *ret_header,
                               const char **ret_name) {
    size_t names;
    if (!b->elf || elf_getshdrstrndx(b->elf, &names) < 0)
        return NULL;
    do
        section = elf_nextscn(b->elf, section);
    while (section && !gelf_getshdr(section, ret_header));
    if (section)
        *ret_name = elf_strptr(b->elf, names, ret_header->sh_name) ?: "";
    return section;
}

int elf_file_unpack_section(const ElfFile *b, Elf_Scn *section) {
    GElf_Shdr header;
    GElf_Chdr packing;
    if (!gelf_getshdr(section, &header) || !(header.sh_flags & SHF_COMPRESSED))
        return 0;
    if (!gelf_getchdr(section, &packing))
        return -EBADMSG;
    if (packing.ch_type != COMPRESSED_WITH_ZSTD)
        return elf_compress(section, 0, 0) >= 0      ? 0
               : packing.ch_type == ELFCOMPRESS_ZLIB ? -EBADMSG
                                                     : -ENOTSUP;

    Elf_Data *data = elf_getdata(section, NULL);
    Cursor packed = cursor_make(data->d_buf, data->d_size);
    cursor_take(&packed, gelf_fsize(b->elf, ELF_T_CHDR, 1, EV_CURRENT));
    uint8_t *bytes = map_ensure(b->unpacked, elf_ndxscn(section), MAX(packing.ch_size, 1));
    if (!bytes)
        return -ENOMEM;
    header.sh_flags &= ~(uint64_t)SHF_COMPRESSED;
    if (ZSTD_decompress(bytes, packing.ch_size, packed.data + packed.position,
                        cursor_left(&packed)) != packing.ch_size ||
        !gelf_update_shdr(section, &header))
        return -EBADMSG;
    data->d_buf = bytes;
    data->d_size = packing.ch_size;
    data->d_type = ELF_T_BYTE;
    return 0;
}

bool elf_file_is_cut(const ElfFile *b) {
    return b->header.e_shoff + (uint64_t)b->header.e_shnum * b->header.e_shentsize > b->file.size;
}

Region elf_file_section(const ElfFile *b, const char *name) {
    GElf_Shdr header;
    const char *found;
    for (Elf_Scn *s = NULL; (s = elf_file_next_section(b, s, &header, &found));) {
        if (!text_equal(found, name) || header.sh_type == SHT_NOBITS)
            continue;
        if (elf_file_unpack_section(b, s) < 0)
            break;
        const Elf_Data *data = elf_getdata(s, NULL);
        if (data && data->d_buf)
            return (Region){cursor_make(data->d_buf, data->d_size), header.sh_addr};
    }
    return (Region){0};
}

Region elf_file_segment(const ElfFile *b, uint32_t type) {
    GElf_Phdr p;
    for (unsigned i = 0; program_header(b, i, &p); i++)
        if (p.p_type == type)
            return file_region(b, p.p_offset, p.p_filesz, p.p_vaddr);
    return (Region){0};
}

Region elf_file_at(const ElfFile *b, uint64_t address) {
    GElf_Phdr p;
    for (unsigned i = 0; program_header(b, i, &p); i++) {
        uint64_t skip = address - p.p_vaddr;
        if (p.p_type == PT_LOAD && skip < p.p_filesz)
            return file_region(b, p.p_offset + skip, p.p_filesz - skip, address);
    }
    return (Region){0};
}

uint64_t elf_file_dynamic(const ElfFile *b, uint64_t tag) {
    Cursor c = elf_file_segment(b, PT_DYNAMIC).bytes;
    for (uint64_t found; (found = cursor_uint(&c, b->word_size)) != DT_NULL;) {
        uint64_t value = cursor_uint(&c, b->word_size);
        if (found == tag)
            return value;
    }
    return 0;
}

bool elf_file_read_code(const ElfFile *b, uint64_t address, size_t size, Buffer *out) {
    const Segment *segment = elf_file_code_segment(b, address);
    buffer_clear(out);
    if (!segment || size > segment->size - (address - segment->address) ||
        !buffer_extend(out, size))
        return false;
    uint64_t offset = segment->offset + (address - segment->address);
    if (b->fd >= 0)
        return pread(b->fd, out->data, size, offset) == (ssize_t)size;
    Cursor code = file_region(b, offset, size, address).bytes;
    cursor_read(&code, out->data, size);
    return !code.failed;
}

/* An ELF file, as far as indexes need it. What is damaged reads as missing. */
#pragma once

#include <gelf.h>

#include "common/base/buffer.h"
#include "common/base/cursor.h"
#include "common/base/log.h"
#include "common/base/map.h"
#include "common/index/index.h"
#include "common/index/registers.h"

/* Bytes that the program has at an ELF address. */
typedef struct Region {
    Cursor bytes;
    uint64_t address;
} Region;

typedef struct ElfFile {
    Elf *elf;
    int fd;
    Cursor file;
    GElf_Ehdr header;
    Arch arch;
    unsigned word_size;
    size_t segment_count;
    Segment segments[PROFILE_SEGMENTS_MAX]; /* the executable ones */
    char build_id[129];
    const char *debug_link; /* or "" */
    uint32_t debug_link_crc;
    Map *unpacked; /* the bytes of the sections that were in zstd, by number */
} ElfFile;

/* Borrows the descriptor. */
int elf_file_open(ElfFile *b, int fd, Problem *problem);

/* Borrows the bytes. */
int elf_file_open_memory(ElfFile *b, void *data, size_t size, Problem *problem);

void elf_file_done(ElfFile *b);

/* Takes what has been read so far out of resident memory. Pointers stay good. */
void elf_file_release_pages(const ElfFile *b);

/* Visits the sections, from NULL until NULL. */
Elf_Scn *elf_file_next_section(const ElfFile *b, Elf_Scn *section, GElf_Shdr *ret_header,
                               const char **ret_name);

/* Uncompresses a section, if need be, for libelf and libdw too. */
int elf_file_unpack_section(const ElfFile *b, Elf_Scn *section);

/* Whether the file ends before its table of sections does. */
bool elf_file_is_cut(const ElfFile *b);

/* Uncompressed. Empty if there is none. */
Region elf_file_section(const ElfFile *b, const char *name);

/* The first segment of a type, such as PT_DYNAMIC. */
Region elf_file_segment(const ElfFile *b, uint32_t type);

/* From an address to the end of its load segment. */
Region elf_file_at(const ElfFile *b, uint64_t address);

/* The value of a tag of the dynamic section, or 0. */
uint64_t elf_file_dynamic(const ElfFile *b, uint64_t tag);

/* Replaces the buffer's contents with a copy of some code, which keeps the pages around it out of
 * resident memory. */
bool elf_file_read_code(const ElfFile *b, uint64_t address, size_t size, Buffer *out);

/* The executable segment that holds an address, or NULL. */
static inline const Segment *elf_file_code_segment(const ElfFile *b, uint64_t address) {
    for (size_t i = 0; i < b->segment_count; i++)
        if (address - b->segments[i].address < b->segments[i].size)
            return &b->segments[i];
    return NULL;
}

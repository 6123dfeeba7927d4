/* An ELF file, as far as indexes need it. What is damaged reads as missing. */
#pragma once

#include <gelf.h>

#include "common/base/buffer.h"
#include "common/base/log.h"
#include "daemon/source/source.h"

/* Bytes that the program has at an ELF address. */
typedef struct Region {
    Cursor bytes;
    uint64_t address;
} Region;

typedef struct Binary {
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
} Binary;

/* Borrows the descriptor. */
int binary_open(Binary *b, int fd, Problem *problem);

/* Borrows the bytes. */
int binary_open_memory(Binary *b, void *data, size_t size, Problem *problem);

void binary_done(Binary *b);

/* Takes what has been read so far out of resident memory. Pointers stay good. */
void binary_release_pages(const Binary *b);

/* Visits the sections, from NULL until NULL. */
Elf_Scn *binary_next_section(const Binary *b, Elf_Scn *section, GElf_Shdr *ret_header,
                             const char **ret_name);

/* Uncompressed. Empty if there is none. */
Region binary_section(const Binary *b, const char *name);

/* The first segment of a type, such as PT_DYNAMIC. */
Region binary_segment(const Binary *b, uint32_t type);

/* From an address to the end of its load segment. */
Region binary_at(const Binary *b, uint64_t address);

/* The value of a tag of the dynamic section, or 0. */
uint64_t binary_dynamic(const Binary *b, uint64_t tag);

/* Replaces the buffer's contents with a copy of some code, which keeps the pages around it out of
 * resident memory. */
bool binary_read_code(const Binary *b, uint64_t address, size_t size, Buffer *out);

/* The executable segment that holds an address, or NULL. */
static inline const Segment *binary_code_segment(const Binary *b, uint64_t address) {
    for (size_t i = 0; i < b->segment_count; i++)
        if (address - b->segments[i].address < b->segments[i].size)
            return &b->segments[i];
    return NULL;
}

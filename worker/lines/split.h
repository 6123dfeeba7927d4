/* Split DWARF: a binary keeps a skeleton of each unit, and the rest is in a .dwo or a .dwp file.
 * libdw would open those by their paths, which the sandbox forbids, and 0.188 knows no .dwp. So
 * each unit is shown to libdw as a small ELF file whose sections point into the real ones. */
#pragma once

#include <elfutils/libdw.h>

#include "common/elf/elf_file.h"

/* Works when zeroed. */
typedef struct SplitFiles {
    Cursor mapped;
    ElfFile *files;
    size_t count, capacity;
} SplitFiles;

/* From a descriptor as common/protocol/worker_lines.h describes it. */
int split_files_open(SplitFiles *s, int fd);
void split_files_done(SplitFiles *s);

typedef struct SplitUnit SplitUnit;

/* NULL if no file has the skeleton's unit. `binary` is the file with the skeleton. */
SplitUnit *split_unit_new(const SplitFiles *s, const ElfFile *binary, Dwarf_Die *skeleton);
void split_unit_free(SplitUnit *u);

Dwarf_Die *split_unit_die(SplitUnit *u);

/* dwarf_ranges, for the unit's DIEs, whose lists count from the skeleton's address. */
ptrdiff_t split_unit_ranges(const SplitUnit *u, Dwarf_Die *die, ptrdiff_t position,
                            Dwarf_Addr *base, Dwarf_Addr *start, Dwarf_Addr *end);

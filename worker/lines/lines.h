#pragma once

#include "common/elf/elf_file.h"

/* Appends a LinesAnswer. `companion_fd` may be -1. -ENODATA if the file has no DWARF. The problem
 * is set only where the error alone would not tell. */
int lines_find(const ElfFile *file, int companion_fd, Cursor addresses, Buffer *out,
               Problem *problem);

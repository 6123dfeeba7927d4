/* Compiles DWARF call frame information. libdw can only be asked about one address at a time, and
 * runs the function's program from its start for each, so this is a reader of its own. */
#pragma once

#include "common/elf/builder.h"

/* Found by its section, or else by PT_GNU_EH_FRAME. */
void cfi_add_eh_frame(Builder *b);

/* `file` is the builder's binary or its debug file. */
void cfi_add_debug_frame(Builder *b, const ElfFile *file);

/* Compiles a binary into an index. */
#pragma once

#include "common/elf/elf_file.h"

/* `debug` is a file that may be the binary's debug file, or NULL; -ESTALE if it is not. */
int compile_index(const ElfFile *binary, const ElfFile *debug, int output_fd, Problem *problem);

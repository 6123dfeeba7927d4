/* What the tests of indexes share. */
#pragma once

#include "common/elf/elf_file.h"
#include "common/index/index.h"

/* Compiles in this process. NULL if the bytes are refused. */
Index *index_of_binary(const ElfFile *binary);
Index *index_of_path(const char *path);

/* The first line that a shell command prints, which must succeed. */
const char *shell(const char *format, ...) PRINTF_LIKE(1, 2);

/* The path of a file that the compiler knows, such as "libc.so.6" or "cc1plus". */
const char *compiler_file(const char *name);

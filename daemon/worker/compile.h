/* Compiles a binary into an index. */
#pragma once

#include "daemon/worker/binary.h"

/* `debug` is a file that may be the binary's debug file, or NULL; -ESTALE if it is not. */
int compile_index(const Binary *binary, const Binary *debug, int output_fd, Problem *problem);

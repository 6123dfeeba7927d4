/* Source lines and inlined calls, from DWARF. */
#pragma once

#include "common/base/log.h"

/* Does WORKER_LINES. `supplement_fd` may be -1. */
int lines_resolve(int request_fd, int file_fd, int supplement_fd, int output_fd, Problem *problem);

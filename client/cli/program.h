/* Runs perfd's other programs: "perfd", "perfd-worker" or "perfd-fleet". Each logs its errors. */
#pragma once

#include "common/base/memory.h"
#include "common/base/sibling.h"

int program_find(const char *name, char path[static PATH_MAX]);

/* Runs argv[0], one of those names, to its end. With `output` its standard output is a pipe that
 * is copied there. A program that fails has said why; its status 2 gives ERROR_USAGE. */
int program_run(const char *const *argv, FILE *output);

/* Copies all that can be read from `fd`. Logs nothing. */
int copy_to_stream(int fd, FILE *stream);

/* Where perfd's programs find each other. */
#pragma once

#include <limits.h>

/* Looks beside the running program, as in the build directory, and then where `make install` puts
 * the others. Never searches $PATH. -ENOENT. */
int sibling_find(const char *name, char path[static PATH_MAX]);

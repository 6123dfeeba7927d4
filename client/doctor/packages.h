/* What this machine's distribution offers for a binary's names. */
#pragma once

#include "common/base/buffer.h"

typedef struct Distribution {
    char id[32];      /* as in os-release(5) */
    char family[128]; /* that and ID_LIKE, each between spaces */
    char codename[32];
    Buffer packages; /* the names that apt knows, a line each, once they are needed */
} Distribution;

Distribution distribution_read(void);
void distribution_done(Distribution *d);

/* The URL of its debuginfod server; NULL if none is known. */
const char *distribution_debuginfod(const Distribution *d);

/* Appends the shell commands, for root, that install the debug package of the package that has this
 * file. False if no package has it. */
bool distribution_install_commands(Distribution *d, const char *path, Buffer *out);

/* The command of `capture -- COMMAND`. It is forked first and held, so that perfd can follow it
 * from its first instruction. Works when zeroed. Each function logs its errors. */
#pragma once

#include "common/base/memory.h"

typedef struct Command {
    char **argv;
    pid_t pid;
    int channel; /* says "go" to the child, and brings back why exec failed */
} Command;

/* With `keep_off_stdout` its output goes to standard error, and leaves the result clean. */
int command_hold(Command *c, char **argv, bool keep_off_stdout);
int command_release(Command *c);

/* Reaps it, and warns if it failed. Unless it `has_exited` it is first asked to end. */
void command_finish(Command *c, bool has_exited);
void command_done(Command *c);

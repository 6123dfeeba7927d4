/* Every input becomes snapshots in a History: files, directories, the daemon's history, a capture,
 * and whatever another program converts. So one path serves them all. Each logs its errors. */
#pragma once

#include "client/options.h"
#include "common/query/history.h"

typedef struct Input {
    History history;
    Window window; /* as asked for: its ends may be open */
    Selector *selector;
    bool is_daemons; /* the history is the running daemon's */
} Input;

void input_done(Input *in);

/* The side's files and directories, or with none the daemon's history. */
int input_open(Input *in, const Options *o, Side *side);

/* Asks perfd to flush, and adds its state directory. */
int input_add_daemon(Input *in, const Options *o);

/* Runs one of perfd's programs (see program.h), and adds the snapshot that it writes to standard
 * output, which is a pipe. `name` is for messages. */
int input_add_program(Input *in, const char *name, const char *const *argv);

/* Every input becomes snapshots in a History: files, directories, the daemon's history, a capture,
 * and whatever another program converts. So one path serves them all. Each logs its errors. */
#pragma once

#include "client/cli/options.h"
#include "common/profile/absence.h"
#include "common/query/history.h"

/* Works when zeroed. */
typedef struct Input {
    const Options *options;
    History history;
    Window window; /* as asked for: its ends may be open */
    Selector *selector;
    unsigned detail;        /* that the report needs: set it before input_open */
    uint64_t recent_ns;     /* the default window, if not 10 minutes: set it then too */
    uint64_t resolution_ns; /* its times are no finer than this */
    uint64_t began_ns;      /* when its history began, expired files included; 0 if unknown */
    Absences absences;      /* as its directory has them */
    bool is_selected;       /* the source has applied the selector, so it is only printed */
    bool is_recent;         /* the window is the default one, and shrinks to what there is */
    bool is_daemons;        /* the history is the running daemon's */
} Input;

void input_done(Input *in);

/* The side's files and directories, or with none the daemon's history. */
int input_open(Input *in, const Options *o, Side *side);

/* The same for verbs that deal with files, not samples: with incidents, and in order. */
int input_open_files(Input *in, Options *o);

/* Asks perfd to flush, and adds its state directory. If perfd fails to, that is only a warning. */
int input_add_daemon(Input *in);

/* Adds the state directory without a flush, when perfd is known not to answer: `why` says why. */
int input_add_daemons_files(Input *in, int error, const Problem *why);

/* The window with both ends: one that the user left open is the data's. */
Window input_closed_window(const Input *input);

/* A file in memory, to write an input to. */
int input_spool_new(FILE **ret);

/* Adds the snapshot or perf.data that was written to it. The stream stays the caller's. */
int input_add_spool(Input *in, const char *name, FILE *spool);

/* Runs one of perfd's programs (see program.h), and adds the snapshot that it writes to standard
 * output, which is a pipe. `name` is for messages. */
int input_add_program(Input *in, const char *name, const char *const *argv);

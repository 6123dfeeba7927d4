/* Feeds a perf.data file through the stages, into a snapshot. Needs no privileges. */
#pragma once

#include "daemon/config/config.h"

typedef struct ReplayOptions {
    const char *input;  /* "-" is standard input */
    const char *output; /* "-" is standard output */
    const char *symfs;  /* the directory that stands for the recorded machine's root, or NULL */
    const Config *config;
} ReplayOptions;

/* Logs its own warnings and errors. On failure there is no output file. */
int replay_run(const ReplayOptions *options);

/* Where a verb's result goes: standard output, or a file that appears whole or not at all, even
 * if a signal ends the program. One is open at a time. Each function logs its errors. */
#pragma once

#include "common/base/file.h"

typedef struct Output {
    FILE *stream;
    const char *name;
    AtomicFile file;
} Output;

/* Call once. From then on a closed pipe ends the program quietly. */
void output_handle_signals(void);

/* The handler that it sets: removes an unfinished file, and dies of the signal. */
void output_abandon(int signal_number);

/* NULL and "-" are standard output. */
int output_open(Output *out, const char *path);
int output_commit(Output *out);
void output_done(Output *out);

/* One line on standard error that overwrites the last, on a terminal only and a few times a
 * second at most. Clear it before anything else is printed. */
void progress_show(const char *format, ...) PRINTF_LIKE(1, 2);
void progress_clear(void);
void progress_disable(void);

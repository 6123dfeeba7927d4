/* Messages for people, on standard error. Each is one line, with what could move a terminal's
 * cursor escaped, so names from outside can be passed as they are. Safe from any thread. */
#pragma once

#include <syslog.h>

#include "common/base/memory.h"

/* Under systemd a line carries its priority, for the journal; elsewhere it starts with the
 * program's name. Debug lines need PERFD_DEBUG in the environment. With an `error` (a negative
 * errno) its text ends the line. Returns `error`. */
int log_message(int priority, int error, const char *format, ...) PRINTF_LIKE(3, 4);

bool log_goes_to_journal(void);

#define log_debug(...) ((void)log_message(LOG_DEBUG, 0, __VA_ARGS__))
#define log_info(...) ((void)log_message(LOG_INFO, 0, __VA_ARGS__))
#define log_warning(...) ((void)log_message(LOG_WARNING, 0, __VA_ARGS__))
#define log_warning_errno(error, ...) ((void)log_message(LOG_WARNING, (error), __VA_ARGS__))

/* For `return log_errno(r, "Cannot open %s", path)`, which adds the error's text. */
#define log_errno(error, ...)                                                                      \
    ({                                                                                             \
        int logged_ = (error);                                                                     \
        log_message(LOG_ERR, logged_, __VA_ARGS__);                                                \
        logged_ < 0 ? logged_ : -EIO;                                                              \
    })

/* The same for a message that already says it all. */
#define log_error(error, ...) (log_message(LOG_ERR, 0, __VA_ARGS__), (error))

/* Why something failed, for a caller that passes the reason on instead of logging it. */
typedef struct Problem {
    char text[512];
} Problem;

void problem_format(Problem *p, const char *format, ...) PRINTF_LIKE(2, 3);

/* For `return problem_set(p, -EINVAL, "...")`. `p` may be NULL. */
#define problem_set(p, error, ...)                                                                 \
    ({                                                                                             \
        int problem_ = (error);                                                                    \
        problem_format((p), __VA_ARGS__);                                                          \
        problem_;                                                                                  \
    })

/* Verbs return this for wrong usage, which is exit status 2. Any other error is status 1. */
#define ERROR_USAGE (-EBADRQC)
#define usage_error(...) log_error(ERROR_USAGE, __VA_ARGS__)

#include "common/base/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "common/base/text.h"

/* Children inherit JOURNAL_STREAM, so it counts only while it names our standard error. */
bool log_goes_to_journal(void) {
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat st;
    if (!stream || fstat(STDERR_FILENO, &st) < 0)
        return false;
    char own[48];
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);
    return text_equal(stream, own);
}

int log_message(int priority, int error, const char *format, ...) {
    if (priority == LOG_DEBUG && !getenv("PERFD_DEBUG"))
        return error;

    char raw[2048], escaped[TEXT_ESCAPED_SIZE(sizeof raw)], reason[128], prefix[64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_escape_into(escaped, sizeof escaped, raw, strlen(raw), NULL);

    if (log_goes_to_journal())
        snprintf(prefix, sizeof prefix, "<%d>", priority);
    else
        snprintf(prefix, sizeof prefix, "%s: %s", program_invocation_short_name,
                 priority == LOG_WARNING ? "warning: " : "");
    fprintf(stderr, "%s%s%s%s\n", prefix, escaped, error ? ": " : "",
            error ? strerror_r(-error, reason, sizeof reason) : "");
    return error;
}

void problem_format(Problem *p, const char *format, ...) {
    if (!p)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(p->text, sizeof p->text, format, arguments);
    va_end(arguments);
}

#include "client/cli/output.h"

#include <signal.h>
#include <stdarg.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"

#define PROGRESS_INTERVAL_NS (200 * NS_PER_MS)

static const char *volatile unfinished_file;

static struct {
    bool is_disabled, is_shown;
    uint64_t next_ns;
} progress;

void output_abandon(int signal_number) {
    if (unfinished_file)
        unlink(unfinished_file);
    else if (signal_number == SIGPIPE)
        _exit(EXIT_SUCCESS); /* the reader has all that it wanted */
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

void output_handle_signals(void) {
    static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ, SIGPIPE};
    for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
        struct sigaction inherited;
        sigaction(endings[i], NULL, &inherited);
        if (inherited.sa_handler != SIG_IGN || endings[i] == SIGPIPE) /* as under nohup */
            sigaction(endings[i], &(struct sigaction){.sa_handler = output_abandon}, NULL);
    }
}

int output_open(Output *out, const char *path) {
    *out = (Output){.stream = stdout, .name = "standard output"};
    if (!path || text_equal(path, "-") || text_equal(path, "/dev/stdout"))
        return 0;
    int r = atomic_file_open(&out->file, path);
    if (r < 0)
        return log_errno(r, "Cannot write %s", path);
    unfinished_file = out->file.temporary;
    out->stream = out->file.stream;
    out->name = path;
    return 0;
}

int output_commit(Output *out) {
    progress_clear();
    int r = fflush(out->stream) != 0 ? -errno : 0;
    if (r >= 0 && ferror(out->stream))
        r = errno == ENOSPC || errno == EDQUOT || errno == EFBIG ? -errno : -EIO;
    if (r >= 0 && out->file.stream) {
        sigset_t all, before;
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, &before);
        r = atomic_file_commit(&out->file);
        unfinished_file = out->file.temporary;
        sigprocmask(SIG_SETMASK, &before, NULL);
    }
    return r < 0 ? log_errno(r, "Cannot write %s", out->name) : 0;
}

void output_done(Output *out) {
    if (out->file.stream)
        unfinished_file = NULL;
    atomic_file_done(&out->file);
    *out = (Output){0};
}

void progress_disable(void) {
    progress.is_disabled = true;
}

void progress_show(const char *format, ...) {
    if (progress.is_disabled)
        return;
    uint64_t now_ns = clock_now_ns();
    if (!progress.next_ns) {
        /* Work that ends quickly shows no progress line. */
        progress.is_disabled = !isatty(STDERR_FILENO);
        progress.next_ns = now_ns + PROGRESS_INTERVAL_NS;
    }
    if (now_ns < progress.next_ns)
        return;
    progress.next_ns = now_ns + PROGRESS_INTERVAL_NS / 2;
    progress.is_shown = true;

    char raw[256], line[80];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_escape_into(line, sizeof line, raw, strlen(raw), NULL);
    /* The cursor waits at the start, so that a warning overwrites the line. */
    fprintf(stderr, "%s\033[K\r", line);
}

void progress_clear(void) {
    if (progress.is_shown)
        fputs("\033[K", stderr);
    progress.is_shown = false;
}

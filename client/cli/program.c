#include "client/cli/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include "common/base/log.h"
#include "common/base/text.h"

int program_find(const char *name, char path[static PATH_MAX]) {
    int r = sibling_find(name, path);
    return r < 0 ? log_error(r, "Cannot find %s beside perfctl; install all of perfd", name) : 0;
}

int copy_to_stream(int fd, FILE *stream) {
    char block[64 * KIB];
    for (;;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, block, sizeof block));
        if (got == 0)
            return 0;
        if (got < 0 || fwrite(block, got, 1, stream) != 1)
            return -errno;
    }
}

static int spawn(const char *path, const char *const *argv, int output_fd, pid_t *ret) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = output_fd < 0 ? 0 : posix_spawn_file_actions_adddup2(&actions, output_fd, 1);
    if (!error)
        error = posix_spawn(ret, path, &actions, NULL, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error ? log_errno(-error, "Cannot run %s", path) : 0;
}

int program_run(const char *const *argv, FILE *output) {
    char path[PATH_MAX];
    int r = program_find(argv[0], path);
    if (r < 0)
        return r;
    int ends[2] = {-1, -1};
    if (output && pipe2(ends, O_CLOEXEC) < 0)
        return log_errno(-errno, "Cannot make a pipe");
    pid_t pid = 0;
    r = spawn(path, argv, ends[1], &pid);
    close_at(&ends[1]);
    int copied = r >= 0 && output ? copy_to_stream(ends[0], output) : 0;
    close_at(&ends[0]);
    if (r < 0)
        return r;

    int status;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return log_errno(-errno, "Cannot wait for %s", argv[0]);
    if (copied < 0)
        return log_errno(copied, "Cannot keep the output of %s", argv[0]);
    if (WIFSIGNALED(status))
        return log_error(-ECHILD, "%s was ended: %s", argv[0], strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status) == 0 ? 0 : WEXITSTATUS(status) == 2 ? ERROR_USAGE : -ECHILD;
}

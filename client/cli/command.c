#include "client/cli/command.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/base/log.h"

#define GRACE_MS 2000

static _Noreturn void run_child(char **argv, int channel, bool keep_off_stdout) {
    char go;
    if (TEMP_FAILURE_RETRY(read(channel, &go, 1)) == 1) {
        if (keep_off_stdout)
            dup2(STDERR_FILENO, STDOUT_FILENO);
        execvp(argv[0], argv);
        send(channel, &errno, sizeof errno, MSG_NOSIGNAL);
    }
    _exit(127);
}

int command_hold(Command *c, char **argv, bool keep_off_stdout) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return log_errno(-errno, "Cannot start %s", argv[0]);
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    pid_t pid = fork();
    if (pid < 0)
        return log_errno(-errno, "Cannot start %s", argv[0]);
    if (pid == 0) {
        close(ours);
        run_child(argv, theirs, keep_off_stdout);
    }
    *c = (Command){argv, pid, take_fd(&ours)};
    return 0;
}

int command_release(Command *c) {
    int error = 0;
    if (send(c->channel, "", 1, MSG_NOSIGNAL) < 0 ||
        TEMP_FAILURE_RETRY(read(c->channel, &error, sizeof error)) < 0)
        error = errno;
    close_at(&c->channel);
    return error ? log_errno(-error, "Cannot run %s", c->argv[0]) : 0;
}

static bool wait_briefly(pid_t pid, int *status) {
    for (int waited_ms = 0; waited_ms < GRACE_MS; waited_ms += 5) {
        if (waitpid(pid, status, WNOHANG) != 0)
            return true;
        usleep(5000);
    }
    return false;
}

void command_finish(Command *c, bool has_exited) {
    if (!c->pid)
        return;
    close_at(&c->channel);
    if (!has_exited)
        kill(c->pid, SIGTERM);
    int status = 0;
    if (!wait_briefly(c->pid, &status))
        log_warning("%s is still running, as process %d", c->argv[0], (int)c->pid);
    else if (has_exited && WIFSIGNALED(status))
        log_warning("%s was ended: %s", c->argv[0], strsignal(WTERMSIG(status)));
    else if (has_exited && WEXITSTATUS(status) != 0)
        log_warning("%s exited with status %d", c->argv[0], WEXITSTATUS(status));
    *c = (Command){0};
}

void command_done(Command *c) {
    if (c->pid && c->channel >= 0) {
        /* Still held: it ends by itself, and runs none of this process's signal handlers. */
        close_at(&c->channel);
        waitpid(c->pid, NULL, 0);
        *c = (Command){0};
    }
    command_finish(c, false);
}

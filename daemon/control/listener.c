#include "daemon/control/listener.h"

#include <libgen.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include "common/base/file.h"
#include "common/protocol/varlink.h"

static int new_socket(void) {
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static int take_passed_socket(int count, Listener *ret, Problem *problem) {
    int fd = SD_LISTEN_FDS_START;
    if (count != 1 || sd_is_socket_unix(fd, SOCK_STREAM, 1, NULL, 0) <= 0 ||
        fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        return problem_set(problem, -EINVAL,
                           "The service manager must pass one listening Unix stream socket. Check "
                           "ListenStream= in perfd.socket");
    *ret = (Listener){.fd = fd};
    return 0;
}

static int remove_if_stale(const struct sockaddr_un *address, Problem *problem) {
    const char *path = address->sun_path;
    struct stat st;
    if (lstat(path, &st) < 0)
        return 0;
    if (!S_ISSOCK(st.st_mode))
        return problem_set(problem, -EEXIST,
                           "%s exists and is not a socket. Choose another path with --socket",
                           path);

    AUTO_CLOSE int probe = new_socket();
    if (connect(probe, (const struct sockaddr *)address, sizeof *address) == 0 || errno == EAGAIN)
        return problem_set(problem, -EADDRINUSE,
                           "Another program, probably perfd, is already listening on %s. Stop it, "
                           "or choose another path with --socket",
                           path);
    if (errno != ECONNREFUSED || unlink(path) < 0)
        return problem_set(problem, -errno, "Cannot replace the socket %s: %m", path);
    return 0;
}

int listener_open(const char *path, Listener *ret, Problem *problem) {
    int passed = sd_listen_fds(true);
    if (passed > 0)
        return take_passed_socket(passed, ret, problem);

    struct sockaddr_un address;
    int r = varlink_address(path, &address, problem);
    if (r < 0)
        return r;
    struct sockaddr_un parent = address;
    r = directory_create(dirname(parent.sun_path), 0755);
    if (r < 0)
        return problem_set(problem, r,
                           "Cannot create the directory of %s: %s. Choose another with --socket",
                           path, strerror(-r));
    r = remove_if_stale(&address, problem);
    if (r < 0)
        return r;

    /* The file takes its mode from the socket, so there is no moment at which others may enter. */
    struct stat st;
    AUTO_FREE char *copy = strdup(path);
    AUTO_CLOSE int fd = new_socket();
    if (!copy || fd < 0 || fchmod(fd, 0600) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0 ||
        lstat(path, &st) < 0)
        return problem_set(problem, -errno,
                           "Cannot listen on %s: %m. Choose another path with --socket", path);
    *ret = (Listener){take_fd(&fd), TAKE(copy), st.st_dev, st.st_ino};
    return 0;
}

static bool is_still_ours(const Listener *l) {
    struct stat st;
    return l->path && lstat(l->path, &st) == 0 && st.st_dev == l->device && st.st_ino == l->inode;
}

int listener_set_group(const Listener *l, uint32_t group) {
    if (!is_still_ours(l))
        return 0;
    bool shared = group != UINT32_MAX;
    if (lchown(l->path, -1, shared ? group : getegid()) < 0 ||
        chmod(l->path, shared ? 0660 : 0600) < 0)
        return -errno;
    return 0;
}

void listener_close(Listener *l) {
    if (is_still_ours(l))
        unlink(l->path);
    close_at(&l->fd);
    free(TAKE(l->path));
}

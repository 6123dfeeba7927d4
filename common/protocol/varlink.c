#include "common/protocol/varlink.h"

#include <poll.h>
#include <sys/socket.h>

#include "common/base/text.h"
#include "common/protocol/interface.h"

/* Well above the daemon's own deadlines for a flush. */
#define SILENCE_MAX_SECS 60
#define PING_SECS 3
#define READ_SIZE (64 * KIB)

struct Varlink {
    int fd;
    Buffer input;
    size_t searched; /* the input has no NUL before this */
};

int varlink_address(const char *path, struct sockaddr_un *ret, Problem *problem) {
    size_t length = strlen(path);
    if (length == 0 || length >= sizeof ret->sun_path)
        return problem_set(problem, -ENAMETOOLONG,
                           "Cannot use '%s' as a socket: its path must have 1 to %zu bytes", path,
                           sizeof ret->sun_path - 1);
    *ret = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(ret->sun_path, path, length + 1);
    return 0;
}

static int explain_connect(int error, const char *path, Problem *problem) {
    if (error == -ENOENT || error == -ECONNREFUSED)
        return problem_set(problem, error,
                           "perfd is not running at %s. Start it (systemctl start perfd), or name "
                           "its socket with --socket or $PERFD_SOCKET",
                           path);
    if (error == -EACCES || error == -EPERM)
        return problem_set(problem, -EACCES,
                           "Permission denied on %s. Run as root, or join the group that owns the "
                           "socket (usermod -aG perfd USER) and log in again",
                           path);
    return problem_set(problem, error, "Cannot connect to perfd at %s: %s", path, strerror(-error));
}

int varlink_connect(const char *path, Varlink **ret, Problem *problem) {
    struct sockaddr_un address;
    int r = varlink_address(path, &address, problem);
    if (r < 0)
        return r;

    struct timeval timeout = {.tv_sec = SILENCE_MAX_SECS};
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof address) < 0) {
        r = explain_connect(-errno, path, problem);
        return r < 0 ? r : -EIO;
    }

    Varlink *v = calloc(1, sizeof *v);
    if (!v)
        return explain_connect(-ENOMEM, path, problem);
    v->fd = take_fd(&fd);
    *ret = v;
    return 0;
}

void varlink_free(Varlink *v) {
    if (!v)
        return;
    close(v->fd);
    buffer_done(&v->input);
    free(v);
}

int varlink_send(Varlink *v, const char *method, json_object *parameters, bool more,
                 Problem *problem) {
    AUTO(buffer_done) Buffer call = {0};
    buffer_printf(&call, "{\"method\":\"%s\",\"parameters\":%s%s}", method,
                  parameters ? json_text(parameters) : "{}", more ? ",\"more\":true" : "");
    buffer_uint(&call, 0, 1);
    if (call.failed)
        return problem_set(problem, -ENOMEM, "Out of memory");

    for (size_t sent = 0; sent < call.size;) {
        ssize_t n = send(v->fd, call.data + sent, call.size - sent, MSG_NOSIGNAL);
        if (n >= 0)
            sent += n;
        else if (errno == EPIPE || errno == ECONNRESET)
            break; /* perfd has refused us, and its reply says why */
        else if (errno != EINTR)
            return problem_set(problem, -errno, "Cannot write to perfd: %m");
    }
    return 0;
}

static int read_more(Varlink *v, Problem *problem) {
    if (v->input.size > VARLINK_REPLY_MAX)
        return problem_set(problem, -EMSGSIZE, "A reply is too large. Is this perfd's socket?");
    void *space = buffer_extend(&v->input, READ_SIZE);
    if (!space)
        return problem_set(problem, -ENOMEM, "Out of memory");
    ssize_t n = recv(v->fd, space, READ_SIZE, 0);
    v->input.size -= READ_SIZE - MAX(n, 0);
    if (n > 0)
        return 0;
    if (n == 0 || errno == ECONNRESET)
        return problem_set(problem, -ECONNRESET,
                           "perfd closed the connection. Its log says why (journalctl -u perfd)");
    if (errno == EAGAIN)
        return problem_set(problem, -ETIMEDOUT,
                           "perfd has not answered for %d s. See systemctl status perfd",
                           SILENCE_MAX_SECS);
    return problem_set(problem, -errno, "Cannot read from perfd: %m");
}

static int read_message(Varlink *v, json_object **ret, Problem *problem) {
    for (;;) {
        v->searched += strlen(buffer_string(&v->input) + v->searched);
        if (v->searched < v->input.size)
            break;
        int r = read_more(v, problem);
        if (r < 0)
            return r;
    }
    int r = json_parse(buffer_string(&v->input), v->searched, ret);
    v->input.size -= v->searched + 1;
    memmove(v->input.data, v->input.data + v->searched + 1, v->input.size);
    v->searched = 0;
    return r < 0 ? problem_set(problem, r, "A reply is not JSON. Is this perfd's socket?") : 0;
}

static int explain_error(const char *name, json_object *parameters, Problem *problem) {
    AUTO(buffer_done) Buffer scratch = {0};
    const char *message = json_get_name(parameters, "message", &scratch);
    if (*message)
        return problem_set(problem, perfd_error_number(name), "%s", message);
    return problem_set(problem, -EPROTO,
                       "perfd answered %s %s. If it was upgraded, restart it (systemctl restart "
                       "perfd)",
                       name, json_text(parameters));
}

int varlink_receive(Varlink *v, json_object **ret, Problem *problem) {
    AUTO_JSON json_object *reply = NULL;
    int r = read_message(v, &reply, problem);
    if (r < 0)
        return r;
    json_object *parameters = json_get(reply, "parameters");
    if (json_get(reply, "error"))
        return explain_error(json_get_string(reply, "error"), parameters, problem);
    if (!json_object_is_type(parameters, json_type_object))
        return problem_set(problem, -EBADMSG, "A reply is not Varlink. Is this perfd's socket?");
    *ret = json_object_get(parameters);
    return json_get_bool(reply, "continues");
}

bool varlink_poll(Varlink *v, int timeout_ms) {
    return v->input.size || poll(&(struct pollfd){v->fd, POLLIN}, 1, timeout_ms) != 0;
}

int varlink_ping(const char *path, Problem *problem) {
    AUTO(varlink_free_at) Varlink *v = NULL;
    int r = varlink_connect(path, &v, problem);
    if (r >= 0)
        r = varlink_send(v, "org.varlink.service.GetInfo", NULL, false, problem);
    if (r >= 0 && !varlink_poll(v, PING_SECS * 1000))
        return problem_set(problem, -ETIMEDOUT,
                           "perfd has not answered for %d s. See systemctl status perfd",
                           PING_SECS);
    AUTO_JSON json_object *reply = NULL;
    if (r >= 0)
        r = varlink_receive(v, &reply, problem);
    return MIN(r, 0);
}

int varlink_call(const char *path, const char *method, json_object *parameters, json_object **ret,
                 Problem *problem) {
    AUTO(varlink_free_at) Varlink *v = NULL;
    int r = varlink_connect(path, &v, problem);
    if (r < 0)
        return r;
    r = varlink_send(v, method, parameters, false, problem);
    if (r < 0)
        return r;

    AUTO_JSON json_object *reply = NULL;
    do
        r = varlink_receive(v, &reply, problem);
    while (r == -EINTR);
    if (r < 0)
        return r;
    if (ret)
        *ret = TAKE(reply);
    return 0;
}

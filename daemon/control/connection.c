#include "daemon/control/connection.h"

#include <sys/socket.h>

#define READ_SIZE (4 * KIB)
#define COMPLAINTS_PER_SEC 2

void connection_free(Connection *n) {
    Control *c = n->control;
    if (n->call.is_open && n->call.watch.cancelled)
        n->call.watch.cancelled(n->call.watch.userdata);
    map_remove(&c->connections, n->fd);
    n->user->connections--;
    sd_event_source_disable_unref(n->io);
    close(n->fd);
    buffer_done(&n->input);
    buffer_done(&n->output);
    free(n);
    control_connection_closed(c);
}

static void count_drop(Connection *n, const char *reason) {
    Control *c = n->control;
    c->stats.dropped++;
    if (rate_limit_allows(&c->complaints, clock_now_ns(), COMPLAINTS_PER_SEC))
        log_info("Closed the connection of UID %u, PID %u: %s", n->peer.uid, n->peer.pid, reason);
}

void connection_drop(Connection *n, const char *reason) {
    if (!n->closing)
        count_drop(n, reason);
    connection_free(n);
}

/* Tells the client why, and then closes. */
static void reject(Connection *n, int error, const char *reason) {
    count_drop(n, reason);
    reply_format_error(&n->output, error, reason);
    buffer_done(&n->input);
    n->closing = true;
}

bool connection_is_idle(const Connection *n) {
    return !n->call.is_open && n->output.size == 0 && !n->output.failed;
}

static const uint8_t *message_end(const Connection *n) {
    return n->input.size ? memchr(n->input.data, 0, n->input.size) : NULL;
}

/* Nothing is read while a call is open or a reply unsent, which bounds both buffers. A message
 * that is already here waits for room to answer it, and so for its turn in the event loop. */
void connection_update(Connection *n) {
    uint32_t events = 0;
    if (n->output.size || n->output.failed)
        events = EPOLLOUT;
    else if (!n->call.is_open)
        events = n->closing || n->input_ended || message_end(n) ? EPOLLOUT : EPOLLIN;
    sd_event_source_set_io_events(n->io, events);
}

static int send_output(Connection *n) {
    ssize_t sent = send(n->fd, n->output.data + n->sent, n->output.size - n->sent, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN ? 0 : -errno;
    n->sent += sent;
    n->active_ns = clock_now_ns();
    if (n->sent < n->output.size)
        return 0;
    buffer_done(&n->output);
    n->sent = 0;
    if (n->call.is_open && n->call.watch.writable)
        n->call.watch.writable(n->call.watch.userdata);
    return 0;
}

static int read_input(Connection *n) {
    void *space = buffer_extend(&n->input, READ_SIZE);
    if (!space)
        return -ENOMEM;
    ssize_t size = recv(n->fd, space, READ_SIZE, 0);
    n->input.size -= READ_SIZE - MAX(size, 0);
    n->input_ended = size == 0;
    return size < 0 && errno != EAGAIN ? -errno : 0;
}

static void take_message(Connection *n, size_t size) {
    n->active_ns = clock_now_ns();
    if (!rate_limit_allows(&n->user->calls, n->active_ns, CALLS_PER_SEC)) {
        reject(n, -EBUSY, "Too many calls. A user may make 1000 a second");
    } else if (call_dispatch(n, (const char *)n->input.data, size) < 0) {
        reject(n, -EINVAL, "Not a Varlink call. Send a JSON object with a method, and then a NUL");
    } else {
        n->input.size -= size + 1;
        memmove(n->input.data, n->input.data + size + 1, n->input.size);
    }
}

static int serve(Connection *n) {
    int r = message_end(n) ? 0 : read_input(n);
    if (r < 0)
        return r;
    const uint8_t *end = message_end(n);
    size_t size = end ? (size_t)(end - n->input.data) : n->input.size;
    if (size > CALL_BYTES_MAX)
        reject(n, -EINVAL, "The call is too large. The limit is 64K");
    else if (end)
        take_message(n, size);
    else if (n->input_ended && size > strspn(buffer_string(&n->input), " \r\n"))
        reject(n, -EINVAL, "The call was cut short. A Varlink call ends with a NUL");
    else
        n->closing = n->input_ended;
    return 0;
}

/* A client that has only closed its sending half, as socat does, still gets its replies. */
static int on_io(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    Connection *n = userdata;
    (void)source, (void)fd;
    int r = 0;
    if (connection_is_idle(n) && !n->closing && !control_admits(n))
        return 0;
    if (connection_is_idle(n) && !n->closing)
        r = serve(n);
    else if (events & (EPOLLHUP | EPOLLERR))
        r = -ECONNRESET;
    if (r >= 0 && n->output.size && !n->output.failed)
        r = send_output(n);

    if (n->output.failed)
        connection_drop(n, "Out of memory");
    else if (r < 0 || (n->closing && connection_is_idle(n)))
        connection_free(n);
    else
        connection_update(n);
    return 0;
}

int connection_new(Control *c, int fd, const Peer *peer, User *user) {
    AUTO_FREE Connection *n = malloc(sizeof *n);
    if (!n)
        return -ENOMEM;
    *n = (Connection){
        .control = c,
        .user = user,
        .peer = *peer,
        .fd = fd,
        .active_ns = clock_now_ns(),
    };
    int r = sd_event_add_io(c->loop, &n->io, fd, EPOLLIN, on_io, n);
    if (r >= 0)
        r = map_put(&c->connections, fd, n);
    if (r < 0) {
        sd_event_source_disable_unref(n->io);
        return r;
    }
    user->connections++;
    n = NULL;
    return 0;
}

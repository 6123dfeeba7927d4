/* Who gets a connection, and for how long. */
#include <sys/socket.h>

#include "daemon/control/connection.h"

/* Root has one pool, and all others share a second. */
#define CONNECTIONS_OF_POOL 128
#define CONNECTIONS_OF_USER 32
#define CONNECTIONS_MAX (2 * CONNECTIONS_OF_POOL)
#define ACCEPTS_PER_CPU_PERCENT 150 /* a second */
#define ACCEPTS_PER_SEC_MAX 4000
/* Others than root are served only while perfd uses under half of its CPU limit, with a second's
 * worth in advance. But they always get a few calls. */
#define ADVANCE_NS NS_PER_SEC
#define PAUSE_NS (100 * NS_PER_MS)
#define LONGEST_PAUSE_NS (500 * NS_PER_MS)
#define SWEEP_NS NS_PER_SEC

static bool is_root(const Peer *peer) {
    return peer->right == RIGHT_ALL;
}

/* For walks that free connections. */
static size_t list_connections(const Control *c, Connection *ret[CONNECTIONS_MAX]) {
    size_t count = 0, position = 0;
    for (Connection *n; count < CONNECTIONS_MAX && (n = map_next(&c->connections, &position));)
        ret[count++] = n;
    return count;
}

static void schedule_sweep(Control *c) {
    if (sd_event_source_get_enabled(c->sweep, NULL) > 0)
        return;
    sd_event_source_set_time_relative(c->sweep, SWEEP_NS / NS_PER_US);
    sd_event_source_set_enabled(c->sweep, SD_EVENT_ONESHOT);
}

static bool forget_user(void *value, void *userdata) {
    User *user = value;
    const uint64_t *now_ns = userdata;
    if (user->connections > 0 || user->calls.second == *now_ns / NS_PER_SEC)
        return false;
    free(user);
    return true;
}

static int on_sweep(sd_event_source *source, uint64_t time_us, void *userdata) {
    Control *c = userdata;
    (void)source, (void)time_us;
    uint64_t now_ns = clock_now_ns();
    Connection *all[CONNECTIONS_MAX];
    for (size_t i = list_connections(c, all); i-- > 0;) {
        Connection *n = all[i];
        if (now_ns - n->active_ns < CONNECTION_IDLE_NS)
            continue;
        if (n->output.size)
            connection_drop(n, "It has not read for a minute");
        else if (!n->call.is_open)
            connection_drop(n, "It has been idle for a minute");
    }
    map_drop_if(&c->users, forget_user, &now_ns);
    if (c->accepting)
        sd_event_source_set_enabled(c->accepting, SD_EVENT_ON);
    if (c->users.count)
        schedule_sweep(c);
    return 0;
}

static int on_resume(sd_event_source *source, uint64_t time_us, void *userdata) {
    Control *c = userdata;
    (void)source, (void)time_us;
    size_t position = 0;
    for (Connection *n; (n = map_next(&c->connections, &position));)
        sd_event_source_set_enabled(n->io, SD_EVENT_ON);
    return 0;
}

/* It goes by all of perfd's CPU time, so what a call costs on other threads counts too. */
bool control_admits(Connection *n) {
    Control *c = n->control;
    if (is_root(&n->peer))
        return true;
    uint64_t now_ns = clock_now_ns(), cpu_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);
    uint64_t percent = c->settings.access.cpu_percent, advance_ns = ADVANCE_NS / 100 * percent;
    uint64_t earned_ns = MIN(now_ns - c->usage.time_ns, NS_PER_DAY) / 200 * percent;
    uint64_t owed_ns = c->usage.debt_ns + cpu_ns - c->usage.cpu_ns;
    c->usage.debt_ns = MIN(owed_ns - MIN(owed_ns, earned_ns), 2 * advance_ns);
    c->usage.time_ns = now_ns;
    c->usage.cpu_ns = cpu_ns;
    if (c->usage.debt_ns <= advance_ns || now_ns - c->usage.served_ns >= LONGEST_PAUSE_NS) {
        c->usage.served_ns = now_ns;
        return true;
    }
    sd_event_source_set_enabled(n->io, SD_EVENT_OFF);
    if (sd_event_source_get_enabled(c->resume, NULL) <= 0) {
        sd_event_source_set_time(c->resume, (now_ns + PAUSE_NS) / NS_PER_US);
        sd_event_source_set_enabled(c->resume, SD_EVENT_ONESHOT);
    }
    return false;
}

/* At a limit, the connection that has been idle longest makes way, so that clients which connect
 * and say nothing keep nobody out. */
static bool make_room(Control *c, const Peer *peer, const User *user) {
    bool user_is_full = !is_root(peer) && user->connections >= CONNECTIONS_OF_USER;
    unsigned rivals = 0;
    Connection *idlest = NULL;
    size_t position = 0;
    for (Connection *n; (n = map_next(&c->connections, &position));) {
        if (is_root(&n->peer) != is_root(peer) || (user_is_full && n->user != user))
            continue;
        rivals++;
        if (connection_is_idle(n) && (!idlest || n->active_ns < idlest->active_ns))
            idlest = n;
    }
    if (!user_is_full && rivals < CONNECTIONS_OF_POOL)
        return true;
    if (!idlest)
        return false;
    connection_drop(idlest, "It was idle, and another needed its room");
    return true;
}

static int admit(Control *c, int fd) {
    struct ucred credentials;
    socklen_t size = sizeof credentials;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return -errno;
    Peer peer = {
        .pid = credentials.pid,
        .uid = credentials.uid,
        .right = credentials.uid == 0 || credentials.uid == geteuid() ? RIGHT_ALL : RIGHT_NONE,
    };
    User *user = map_ensure(&c->users, peer.uid, sizeof *user);
    if (!user)
        return -ENOMEM;
    return make_room(c, &peer, user) ? connection_new(c, fd, &peer, user) : -EBUSY;
}

static void refuse(Control *c, int fd) {
    AUTO(buffer_done) Buffer reply = {0};
    reply_format_error(&reply, -EBUSY, "perfd has too many connections. Try again later");
    send(fd, reply.data, reply.size, MSG_NOSIGNAL);
    close(fd);
    c->stats.refused++;
}

static int on_connect(sd_event_source *source, int listening_fd, uint32_t events, void *userdata) {
    Control *c = userdata;
    (void)events;
    schedule_sweep(c);
    int fd = accept4(listening_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0 && errno == EAGAIN)
        return 0;
    /* Out of descriptors, or flooded: the rest wait in the kernel until the next sweep. */
    unsigned per_second =
        MIN(ACCEPTS_PER_CPU_PERCENT * c->settings.access.cpu_percent, ACCEPTS_PER_SEC_MAX);
    if (fd < 0 || !rate_limit_allows(&c->accepts, clock_now_ns(), per_second))
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
    if (fd < 0)
        return 0;
    if (admit(c, fd) < 0)
        refuse(c, fd);
    else
        c->stats.accepted++;
    return 0;
}

void control_configure(Control *c, const ControlAccess *access) {
    c->settings.access = *access;
    int r = listener_set_group(&c->listener, access->group);
    if (r < 0)
        log_warning_errno(r, "Cannot give %s to the group %u", c->listener.path, access->group);
}

DEFINE_AUTO(Control, control_free)

int control_new(sd_event *loop, const ControlSettings *settings, Control **ret, Problem *problem) {
    AUTO(control_free_at) Control *c = malloc(sizeof *c);
    if (!c)
        return problem_set(problem, -ENOMEM, "Out of memory");
    *c = (Control){.loop = loop, .settings = *settings, .listener.fd = -1};
    int r = listener_open(settings->socket_path, &c->listener, problem);
    if (r < 0)
        return r;
    control_configure(c, &settings->access);

    r = sd_event_add_io(loop, &c->accepting, c->listener.fd, EPOLLIN, on_connect, c);
    if (r >= 0)
        r = sd_event_add_time(loop, &c->sweep, CLOCK_MONOTONIC, 0, 0, on_sweep, c);
    if (r >= 0)
        r = sd_event_add_time(loop, &c->resume, CLOCK_MONOTONIC, 0, 1, on_resume, c);
    if (r < 0)
        return problem_set(problem, r, "Cannot watch the socket: %s", strerror(-r));
    *ret = TAKE(c);
    return 0;
}

static void stop_listening(Control *c) {
    c->accepting = sd_event_source_disable_unref(c->accepting);
    listener_close(&c->listener);
}

void control_free(Control *c) {
    if (!c)
        return;
    stop_listening(c);
    c->shutdown = sd_event_source_disable_unref(c->shutdown);
    Connection *all[CONNECTIONS_MAX];
    for (size_t i = list_connections(c, all); i-- > 0;)
        connection_free(all[i]);
    size_t position = 0;
    for (User *user; (user = map_next(&c->users, &position));)
        free(user);
    sd_event_source_disable_unref(c->sweep);
    sd_event_source_disable_unref(c->resume);
    map_done(&c->connections);
    map_done(&c->users);
    free(c);
}

static int on_shutdown(sd_event_source *source, uint64_t time_us, void *userdata) {
    Control *c = userdata;
    (void)source, (void)time_us;
    c->shutdown_done(c->shutdown_userdata);
    return 0;
}

void control_connection_closed(Control *c) {
    if (c->shutdown && c->connections.count == 0)
        sd_event_source_set_time(c->shutdown, 0);
}

int control_shutdown(Control *c, uint64_t timeout_ns, void (*done)(void *userdata),
                     void *userdata) {
    if (c->shutdown)
        return -EALREADY;
    c->shutdown_done = done;
    c->shutdown_userdata = userdata;
    int r = sd_event_add_time_relative(c->loop, &c->shutdown, CLOCK_MONOTONIC,
                                       timeout_ns / NS_PER_US, 1, on_shutdown, c);
    if (r < 0)
        return r;

    stop_listening(c);
    Connection *all[CONNECTIONS_MAX];
    for (size_t i = list_connections(c, all); i-- > 0;) {
        all[i]->closing = true;
        if (connection_is_idle(all[i]))
            connection_free(all[i]);
    }
    control_connection_closed(c);
    return 0;
}

ControlStats control_stats(const Control *c) {
    ControlStats stats = c->stats;
    stats.open = c->connections.count;
    return stats;
}

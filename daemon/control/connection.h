/* What the parts of the control socket share. */
#pragma once

#include "common/base/clock.h"
#include "common/base/map.h"
#include "daemon/control/control.h"
#include "daemon/control/listener.h"

#define CALL_BYTES_MAX (64 * KIB)
#define CALLS_PER_SEC 1000 /* of one user */
#define CONNECTION_IDLE_NS (60 * NS_PER_SEC)

/* Counts what happened in the current second. */
typedef struct RateLimit {
    uint64_t second;
    unsigned count;
} RateLimit;

static inline bool rate_limit_allows(RateLimit *limit, uint64_t now_ns, unsigned per_second) {
    if (limit->second != now_ns / NS_PER_SEC)
        *limit = (RateLimit){.second = now_ns / NS_PER_SEC};
    return limit->count++ < per_second;
}

typedef struct User {
    unsigned connections;
    RateLimit calls;
} User;

struct Call {
    struct Connection *connection;
    bool is_open;
    bool more, oneway;
    CallWatch watch;
};

typedef struct Connection {
    Control *control;
    User *user;
    Peer peer;
    int fd;
    sd_event_source *io;
    Buffer input, output;
    size_t sent;        /* of the output */
    uint64_t active_ns; /* when a call last came in whole, or the client last read */
    bool input_ended;
    bool closing; /* once the output is sent */
    Call call;
} Connection;

struct Control {
    sd_event *loop;
    ControlSettings settings;
    Listener listener;
    sd_event_source *accepting;
    sd_event_source *sweep; /* runs only while there is something to look after */
    RateLimit accepts, complaints;
    sd_event_source *resume; /* of the connections that wait for CPU time */
    struct {
        uint64_t time_ns, cpu_ns; /* at the last look */
        uint64_t debt_ns; /* of perfd's CPU time, over the share at which others are served */
        uint64_t served_ns;
    } usage;
    Map connections; /* by descriptor */
    Map users;       /* by UID */
    ControlStats stats;

    sd_event_source *shutdown;
    void (*shutdown_done)(void *userdata);
    void *shutdown_userdata;
};

/* control.c */
void control_connection_closed(Control *c);

/* Whether a connection may be served now. If not, it is paused for a moment. */
bool control_admits(Connection *n);

/* connection.c */

/* Takes the descriptor on success. */
int connection_new(Control *c, int fd, const Peer *peer, User *user);
void connection_free(Connection *n);

/* Frees it as perfd's own decision, which is counted and logged. */
void connection_drop(Connection *n, const char *reason);

/* Whether closing it would cost its client no reply. */
bool connection_is_idle(const Connection *n);

/* Sets what the event loop waits for, after any change. */
void connection_update(Connection *n);

/* call.c */

/* Starts the call in a message. -EBADMSG if that is not Varlink. */
int call_dispatch(Connection *n, const char *message, size_t size);

/* Appends a whole reply with an error of io.perfd. */
void reply_format_error(Buffer *out, int error, const char *message);

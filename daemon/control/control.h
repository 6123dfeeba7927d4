/* The control socket: a Varlink server that knows its callers. It is only the transport, and no
 * client can make it wait or grow without bound. */
#pragma once

#include <systemd/sd-event.h>

#include "common/base/log.h"
#include "common/protocol/json.h"

typedef struct Control Control;

/* A call that has not had its last reply. A connection has one at a time. */
typedef struct Call Call;

/* Each includes the ones before it. */
typedef enum Right {
    RIGHT_NONE,
    RIGHT_READ,   /* read history and the always-on stream */
    RIGHT_EVENTS, /* open extra events */
    RIGHT_ALL,    /* root, and the user that perfd runs as */
} Right;

typedef struct Peer {
    uint32_t pid, uid;
    Right right;
} Peer;

typedef struct Parameter {
    const char *name;
    json_type type; /* json_type_double takes integers too */
    bool required;
} Parameter;

typedef struct Method {
    const char *name; /* with its interface */
    Right right;
    /* Replies now or later. `parameters` has been checked, and lasts until it returns. */
    void (*run)(Call *call, json_object *parameters, void *userdata);
    const Parameter *parameters; /* ended by one without a name; or NULL */
} Method;

/* Each is a group ID, or UINT32_MAX. */
typedef struct ControlAccess {
    uint32_t group;        /* has RIGHT_READ, and owns the socket */
    uint32_t events_group; /* has RIGHT_EVENTS */
    uint64_t cpu_percent;  /* of one CPU: others than root cannot take perfd past it */
} ControlAccess;

typedef struct ControlSettings {
    const char *socket_path; /* unused if the service manager passed a socket */
    ControlAccess access;
    const Method *methods; /* ended by one without a name */
    void *userdata;        /* for the methods */
} ControlSettings;

/* Creates the socket and its directory. A socket that nobody listens on is replaced; a live one
 * gives -EADDRINUSE. */
int control_new(sd_event *loop, const ControlSettings *settings, Control **ret, Problem *problem);

/* Cancels the open calls, so it comes before freeing what they use. Removes its own socket. */
void control_free(Control *c);

/* Applies to the socket, and to every later call. */
void control_configure(Control *c, const ControlAccess *access);

/* Takes no more calls. Calls `done` once, from the event loop, when the open ones have been
 * answered and their replies sent, or after `timeout_ns`. */
int control_shutdown(Control *c, uint64_t timeout_ns, void (*done)(void *userdata), void *userdata);

typedef struct ControlStats {
    uint64_t open, accepted, refused, dropped; /* connections */
} ControlStats;

ControlStats control_stats(const Control *c);

const Peer *call_peer(const Call *call);
bool call_wants_more(const Call *call);

/* For a method that replies later. Both run from the event loop, never within a call_ function. */
typedef struct CallWatch {
    void *userdata;
    void (*cancelled)(void *userdata); /* the client is gone, and so is the call */
    void (*writable)(void *userdata);  /* optional: all earlier replies have been sent */
} CallWatch;

void call_watch(Call *call, const CallWatch *watch);

/* Whether earlier replies are still waiting for the client to read. */
bool call_is_congested(const Call *call);

/* `parameters` is the text of a JSON object. Unless it `continues`, the call is over. */
void call_reply_text(Call *call, const char *parameters, bool continues);

/* Each ends the call. `parameters` may be NULL, and stays the caller's. */
void call_reply(Call *call, json_object *parameters);
void call_fail(Call *call, int error, const char *format, ...) PRINTF_LIKE(3, 4);

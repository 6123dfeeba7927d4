#include "daemon/methods.h"

#include <inttypes.h>

#include "daemon/capture/capture.h"
#include "daemon/capture_call.h"
#include "daemon/events_call.h"
#include "daemon/manager.h"
#include "daemon/recorder.h"
#include "daemon/status.h"
#include "daemon/triggers.h"

static void run_status(Call *call, json_object *parameters, void *userdata) {
    Manager *m = userdata;
    (void)parameters;
    live_drain(m->live);
    AUTO_JSON json_object *status = status_build(m);
    call_reply(call, status);
}

typedef struct FlushCall {
    Manager *manager;
    Call *call;
} FlushCall;

static void on_flushed(void *userdata, int result, const char *path) {
    AUTO_FREE FlushCall *f = userdata;
    const char *directory = f->manager->state_directory;
    if (result < 0) {
        call_fail(f->call, -EIO, "Cannot write the latest samples to %s: %s. See perfctl status",
                  directory, strerror(-result));
        return;
    }
    AUTO_JSON json_object *reply = json_object_new_object();
    json_set_name(reply, "state_directory", directory);
    json_set_name(reply, "path", path);
    call_reply(f->call, reply);
}

static void on_flush_cancelled(void *userdata) {
    AUTO_FREE FlushCall *f = userdata;
    recorder_cancel_flush(f->manager->recorder, f);
}

static void flush(Manager *m, Call *call, bool rotate) {
    AUTO_FREE FlushCall *f = malloc(sizeof *f);
    if (f)
        *f = (FlushCall){m, call};
    int r = f ? recorder_flush(m->recorder, rotate, on_flushed, f) : -ENOMEM;
    if (r < 0)
        call_fail(call, r, "Cannot flush: %s", strerror(-r));
    else
        call_watch(call, &(CallWatch){.userdata = TAKE(f), .cancelled = on_flush_cancelled});
}

static void run_flush(Call *call, json_object *parameters, void *userdata) {
    (void)parameters;
    flush(userdata, call, false);
}

static void run_rotate(Call *call, json_object *parameters, void *userdata) {
    (void)parameters;
    flush(userdata, call, true);
}

static void run_stop(Call *call, json_object *parameters, void *userdata) {
    Manager *m = userdata;
    const Peer *peer = call_peer(call);
    uint64_t id = json_get_uint(parameters, "id");
    int r = captures_stop_by_id(m->captures, id, peer->uid, peer->right == RIGHT_ALL);
    if (r < 0)
        call_fail(call, r, "Capture %" PRIu64 " is %s", id,
                  r == -EACCES ? "another user's" : "not running");
    else
        call_reply(call, NULL);
}

static const Parameter capture_parameters[] = {
    {"pid", json_type_int, false},
    {"secs", json_type_double, false},
    {"unit", json_type_string, false},
    {"cgroup", json_type_string, false},
    {"comm", json_type_string, false},
    {"select", json_type_array, false},
    {"follow", json_type_int, false},
    {"frequency", json_type_int, false},
    {"period", json_type_int, false},
    {"event", json_type_string, false},
    {"keep_failed", json_type_boolean, false},
    {"off_cpu", json_type_boolean, false},
    {"wall", json_type_boolean, false},
    {0},
};

static const Parameter stop_parameters[] = {{"id", json_type_int, true}, {0}};

static const Parameter trigger_parameters[] = {{"name", json_type_string, true}, {0}};

/* A capture that opens extra events also needs RIGHT_EVENTS. */
const Method manager_methods[] = {
    {"io.perfd.Capture", RIGHT_READ, capture_call_run, capture_parameters},
    {"io.perfd.Stop", RIGHT_READ, run_stop, stop_parameters},
    {"io.perfd.Status", RIGHT_READ, run_status, NULL},
    {"io.perfd.Flush", RIGHT_READ, run_flush, NULL},
    {"io.perfd.Rotate", RIGHT_READ, run_rotate, NULL},
    {"io.perfd.ListEvents", RIGHT_READ, events_call_run, NULL},
    {"io.perfd.Trigger", RIGHT_EVENTS, triggers_run_call, trigger_parameters},
    {0},
};

#include "daemon/api/methods.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "daemon/api/capture_call.h"
#include "daemon/api/events_call.h"
#include "daemon/api/status.h"
#include "daemon/capture/capture.h"
#include "daemon/record/recorder.h"
#include "daemon/trigger/triggers.h"

#define MEMBER_ROTATIONS 6
#define MEMBER_FLUSH_BURST 200
#define MEMBER_FLUSH_NS (5 * NS_PER_SEC)

static void run_status(Call *call, json_object *parameters, void *userdata) {
    Api *api = userdata;
    (void)parameters;
    live_drain(api->live);
    AUTO_JSON json_object *status = status_build(&api->status);
    call_reply(call, status);
}

typedef struct FlushCall {
    Api *api;
    Call *call;
} FlushCall;

static void on_flushed(void *userdata, int result, const char *path) {
    AUTO_FREE FlushCall *f = userdata;
    const char *directory = f->api->state_directory;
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
    recorder_cancel_flush(f->api->recorder, f);
}

/* Each request adds to what history takes on disk, so a member's are rationed. */
static int check_ration(Api *api, FlushKind kind, Problem *problem) {
    if (kind == FLUSH_ROTATE_EARLY && store_rotations_ahead(api->store) >= MEMBER_ROTATIONS)
        return problem_set(problem, -EBUSY,
                           "Members have used the next %d rotations already, and more would cost "
                           "history. Use perfctl report -o FILE.perfd.zst, or run as root",
                           MEMBER_ROTATIONS);
    if (!allowance_take(&api->member_flushes, clock_now_ns(), MEMBER_FLUSH_NS, MEMBER_FLUSH_BURST))
        return problem_set(
            problem, -EBUSY,
            "Members have asked for too many flushes; perfd writes every 5 s anyway");
    return 0;
}

static void run_request(Api *api, Call *call, FlushKind kind, bool is_vacuum) {
    Problem problem;
    if (call_peer(call)->right != RIGHT_ALL && check_ration(api, kind, &problem) < 0) {
        call_fail(call, -EBUSY, "%s", problem.text);
        return;
    }
    FlushCall *f = malloc(sizeof *f);
    int r = -ENOMEM;
    if (f) {
        *f = (FlushCall){api, call};
        call_watch(call, &(CallWatch){.userdata = f, .cancelled = on_flush_cancelled});
        r = is_vacuum ? store_tidy(api->store, true, on_flushed, f)
                      : recorder_flush(api->recorder, kind, on_flushed, f);
    }
    if (r < 0) {
        free(f);
        call_fail(call, r, "Cannot write to %s: %s", api->state_directory, strerror(-r));
    }
}

static void run_flush(Call *call, json_object *parameters, void *userdata) {
    (void)parameters;
    run_request(userdata, call, FLUSH_ONLY, false);
}

static void run_rotate(Call *call, json_object *parameters, void *userdata) {
    (void)parameters;
    bool is_root = call_peer(call)->right == RIGHT_ALL;
    run_request(userdata, call, is_root ? FLUSH_ROTATE : FLUSH_ROTATE_EARLY, false);
}

static void run_vacuum(Call *call, json_object *parameters, void *userdata) {
    (void)parameters;
    run_request(userdata, call, FLUSH_ONLY, true);
}

static void run_stop(Call *call, json_object *parameters, void *userdata) {
    Api *api = userdata;
    const Peer *peer = call_peer(call);
    uint64_t id = json_get_uint(parameters, "id");
    int r = captures_stop_by_id(api->captures, id, peer->uid, peer->right == RIGHT_ALL);
    if (r < 0)
        call_fail(call, r, "Capture %" PRIu64 " is %s", id,
                  r == -EACCES ? "another user's" : "not running");
    else
        call_reply(call, NULL);
}

static void run_capture(Call *call, json_object *parameters, void *userdata) {
    const Api *api = userdata;
    capture_call_run(api->captures, api->origin, call, parameters);
}

static void run_list_events(Call *call, json_object *parameters, void *userdata) {
    const Api *api = userdata;
    (void)parameters;
    events_call_run(captures_jobs(api->captures), call);
}

static void run_trigger(Call *call, json_object *parameters, void *userdata) {
    const Api *api = userdata;
    triggers_run_call(api->triggers, call, json_get_string(parameters, "name"));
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
    {"from_looks", json_type_boolean, false},
    {"threads", json_type_boolean, false},
    {0},
};

static const Parameter stop_parameters[] = {{"id", json_type_int, true}, {0}};

static const Parameter trigger_parameters[] = {{"name", json_type_string, true}, {0}};

/* A capture that opens extra events also needs RIGHT_EVENTS. */
const Method api_methods[] = {
    {"io.perfd.Capture", RIGHT_READ, run_capture, capture_parameters},
    {"io.perfd.Stop", RIGHT_READ, run_stop, stop_parameters},
    {"io.perfd.Status", RIGHT_READ, run_status, NULL},
    {"io.perfd.Flush", RIGHT_READ, run_flush, NULL},
    {"io.perfd.Rotate", RIGHT_READ, run_rotate, NULL},
    {"io.perfd.Vacuum", RIGHT_ALL, run_vacuum, NULL},
    {"io.perfd.ListEvents", RIGHT_READ, run_list_events, NULL},
    {"io.perfd.Trigger", RIGHT_EVENTS, run_trigger, trigger_parameters},
    {0},
};

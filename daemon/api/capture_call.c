#include "daemon/api/capture_call.h"

#include <inttypes.h>

#include "common/protocol/batch_json.h"
#include "common/protocol/interface.h"
#include "common/protocol/varlink.h"
#include "daemon/capture/capture.h"

/* Small enough that writing one keeps the event loop for about a millisecond. */
#define STREAMED_REPLY_BYTES (128 * KIB)
#define SINGLE_REPLY_BYTES (VARLINK_REPLY_MAX / 2)

typedef struct CaptureCall {
    Call *call;
    Capture *capture;
    const Origin *origin; /* until it has been sent */
    BatchEncoder encoder;
    size_t next_sample;  /* of the capture's batch */
    uint64_t covered_ns; /* by the replies so far */
    bool is_behind;      /* there is more to send as soon as the client has read */
} CaptureCall;

static void capture_call_free(void *userdata) {
    CaptureCall *c = userdata;
    capture_free(c->capture);
    batch_encoder_done(&c->encoder);
    free(c);
}

static void on_failed(void *userdata, int error, const Problem *problem) {
    CaptureCall *c = userdata;
    call_fail(c->call, error, "%s", problem->text);
    capture_call_free(c);
}

static void format_reply(CaptureCall *c, const char *ended, Buffer *out) {
    const Batch *batch = capture_batch(c->capture);
    buffer_printf(out,
                  "{\"id\":%" PRIu64 ",\"start_ns\":%" PRIu64 ",\"end_ns\":%" PRIu64
                  ",\"wall_offset_ns\":%" PRId64,
                  capture_id(c->capture), c->covered_ns + batch->wall_offset_ns,
                  batch->end_ns + batch->wall_offset_ns, batch->wall_offset_ns);
    if (c->origin) {
        AUTO_JSON json_object *origin = origin_to_json(TAKE(c->origin));
        buffer_printf(out, ",\"origin\":%s", json_text(origin));
    }
    batch_encoder_finish(&c->encoder, out);
    if (capture_failures(c->capture)) {
        buffer_puts(out, ",\"failed\":\"");
        failures_take_hex(capture_failures(c->capture), out);
        buffer_puts(out, "\"");
    }
    if (ended)
        buffer_printf(out, ",\"ended\":\"%s\"", ended);
    buffer_puts(out, "}");
    c->covered_ns = batch->end_ns;
}

/* Frees `c` with the last reply. */
static void send_reply(CaptureCall *c, const char *ended) {
    AUTO(buffer_done) Buffer text = {0};
    format_reply(c, ended, &text);
    if (text.failed)
        call_fail(c->call, -ENOMEM, "perfd is out of memory");
    else
        call_reply_text(c->call, buffer_string(&text), !ended);
    if (text.failed || ended)
        capture_call_free(c);
}

static bool encode(CaptureCall *c, size_t limit) {
    return batch_encoder_add(&c->encoder, capture_profile(c->capture), capture_batch(c->capture),
                             &c->next_sample, limit);
}

static void finish_batch(CaptureCall *c) {
    batch_encoder_add_counters(&c->encoder, capture_profile(c->capture), capture_batch(c->capture));
    capture_next_batch(c->capture);
    c->next_sample = 0;
}

/* While the client is not reading, samples wait in the capture, within its budget. */
static void stream(CaptureCall *c) {
    c->is_behind = true;
    if (call_is_congested(c->call))
        return;
    c->is_behind = !encode(c, STREAMED_REPLY_BYTES);
    if (!c->is_behind)
        finish_batch(c);
    send_reply(c, c->is_behind ? NULL : capture_ended(c->capture));
}

/* For a caller that did not ask for `more`. */
static void gather(CaptureCall *c) {
    if (!encode(c, SINGLE_REPLY_BYTES)) {
        const Batch *batch = capture_batch(c->capture);
        for (size_t i = c->next_sample; i < batch->sample_count; i++)
            capture_count_dropped(c->capture, batch->samples[i].count);
        capture_stop(c->capture, "size");
    }
    finish_batch(c);
    if (capture_ended(c->capture))
        send_reply(c, capture_ended(c->capture));
}

static void on_progress(void *userdata) {
    CaptureCall *c = userdata;
    if (!c->covered_ns)
        c->covered_ns = capture_batch(c->capture)->start_ns;
    if (call_wants_more(c->call))
        stream(c);
    else
        gather(c);
}

static void on_writable(void *userdata) {
    CaptureCall *c = userdata;
    if (c->is_behind)
        stream(c);
}

static int start(Captures *captures, const Origin *origin, Call *call, json_object *parameters,
                 Problem *problem) {
    AUTO(capture_request_done) CaptureRequest request = {0};
    int r = capture_request_from_json(parameters, &request, problem);
    if (r < 0)
        return r;
    AUTO_FREE CaptureCall *c = malloc(sizeof *c);
    if (!c)
        return problem_set(problem, -ENOMEM, "perfd is out of memory");
    *c = (CaptureCall){.call = call, .origin = origin};

    const Peer *peer = call_peer(call);
    CaptureOwner owner = {
        .uid = peer->uid,
        .is_root = peer->right == RIGHT_ALL,
        .may_open_events = peer->right >= RIGHT_EVENTS,
        .userdata = c,
        .failed = on_failed,
        .progress = on_progress,
    };
    r = capture_start(captures, &request, &owner, &c->capture, problem);
    if (r < 0)
        return r;
    call_watch(call, &(CallWatch){TAKE(c), capture_call_free, on_writable});
    return 0;
}

void capture_call_run(Captures *captures, const Origin *origin, Call *call,
                      json_object *parameters) {
    Problem problem;
    int r = start(captures, origin, call, parameters, &problem);
    if (r < 0)
        call_fail(call, r, "%s", problem.text);
}

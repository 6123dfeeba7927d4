#include "common/protocol/capture_client.h"

#include "common/base/text.h"
#include "common/protocol/batch_json.h"
#include "common/protocol/interface.h"
#include "common/protocol/varlink.h"

struct CaptureClient {
    char *socket_path;
    Varlink *connection;
    uint64_t id;
    Origin origin;
    BatchDecoder decoder;
    Profile *profile;
    Batch batch;
    Buffer failed; /* of the last reply */
    FILE *failed_stream;
    bool batch_is_new;
    bool continues;
    char ended[16];
};

void capture_client_free(CaptureClient *c) {
    if (!c)
        return;
    varlink_free(c->connection);
    batch_decoder_done(&c->decoder);
    profile_free(c->profile);
    batch_done(&c->batch);
    buffer_done(&c->failed);
    free(c->socket_path);
    free(c);
}

static int receive(CaptureClient *c, Problem *problem) {
    AUTO_JSON json_object *reply = NULL;
    int r = varlink_receive(c->connection, &reply, problem);
    if (r < 0)
        return r;
    c->continues = r > 0;
    c->id = json_get_uint(reply, "id");
    if (json_get(reply, "origin"))
        origin_from_json(json_get(reply, "origin"), &c->origin);
    snprintf(c->ended, sizeof c->ended, "%s", json_get_string(reply, "ended"));

    buffer_clear(&c->failed);
    const char *hex = json_get_string(reply, "failed");
    for (uint8_t byte; text_unhex(&byte, hex, 1); hex += 2)
        buffer_uint(&c->failed, byte, 1);

    r = c->failed.failed ? -ENOMEM : batch_decoder_add(&c->decoder, reply, c->profile, &c->batch);
    if (r < 0)
        return problem_set(problem, r,
                           "Cannot read perfd's reply: %s. If it was upgraded, restart it",
                           strerror(-r));
    c->batch_is_new = true;
    return 0;
}

int capture_client_start(const char *socket_path, const CaptureRequest *request,
                         CaptureClient **ret, Problem *problem) {
    AUTO_JSON json_object *parameters = capture_request_to_json(request);
    AUTO(capture_client_free_at) CaptureClient *c = calloc(1, sizeof *c);
    if (c)
        c->socket_path = strdup(socket_path);
    if (!parameters || !c || !c->socket_path || profile_new(&c->profile) < 0)
        return problem_set(problem, -ENOMEM, "Out of memory");

    int r = varlink_connect(socket_path, &c->connection, problem);
    if (r >= 0)
        r = varlink_send(c->connection, "io.perfd.Capture", parameters, true, problem);
    if (r >= 0)
        r = receive(c, problem);
    if (r == -EINTR)
        return problem_set(problem, r, "Interrupted before the capture had started");
    if (r < 0)
        return r;
    *ret = TAKE(c);
    return 0;
}

const Origin *capture_client_origin(const CaptureClient *c) {
    return &c->origin;
}

int capture_client_next(CaptureClient *c, const Profile **ret_profile, const Batch **ret_batch,
                        Problem *problem) {
    if (!c->batch_is_new) {
        if (!c->continues)
            return 0;
        int r = receive(c, problem);
        if (r < 0)
            return r;
    }
    c->batch_is_new = false;
    if (c->failed_stream && c->failed.size)
        fwrite(c->failed.data, 1, c->failed.size, c->failed_stream);
    *ret_profile = c->profile;
    *ret_batch = &c->batch;
    return 1;
}

void capture_client_keep_failed(CaptureClient *c, FILE *stream) {
    c->failed_stream = stream;
}

int capture_client_stop(CaptureClient *c, Problem *problem) {
    AUTO_JSON json_object *parameters = json_object_new_object();
    json_set_uint(parameters, "id", c->id);
    int r = varlink_call(c->socket_path, "io.perfd.Stop", parameters, NULL, problem);
    /* It may have ended meanwhile, and perfd with it. */
    return r == -ESRCH || r == -ENOENT || r == -ECONNREFUSED ? 0 : r;
}

const char *capture_client_ended(const CaptureClient *c) {
    return c->ended;
}

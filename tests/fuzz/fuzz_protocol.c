/* Each line of the input is a message's parameters, read both as a request and as a reply. */
#include "common/protocol/batch_json.h"
#include "common/protocol/capture_request.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_as_request(json_object *json) {
    AUTO(capture_request_done) CaptureRequest request = {0};
    if (capture_request_from_json(json, &request, &(Problem){0}) >= 0)
        json_object_put(capture_request_to_json(&request));
}

/* Encoding follows every ID, and must give JSON whatever the names are. */
static void encode_again(const Profile *profile, const Batch *batch) {
    AUTO(batch_encoder_done) BatchEncoder encoder = {0};
    AUTO(buffer_done) Buffer text = {0};
    AUTO_JSON json_object *json = NULL;
    batch_encoder_add(&encoder, profile, batch, &(size_t){0}, SIZE_MAX);
    batch_encoder_add_counters(&encoder, profile, batch);
    buffer_printf(&text, "{");
    batch_encoder_finish(&encoder, &text);
    buffer_printf(&text, "}");
    if (json_parse(buffer_string(&text), text.size, &json) < 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(profile_free_at) Profile *profile = NULL;
    AUTO(batch_decoder_done) BatchDecoder decoder = {0};
    AUTO(batch_done) Batch batch = {0};
    AUTO_FREE char *text = strndup((const char *)data, size);
    if (!text || profile_new(&profile) < 0)
        return 0;

    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        AUTO_JSON json_object *json = NULL;
        if (json_parse(line, strlen(line), &json) < 0)
            continue;
        read_as_request(json);
        if (batch_decoder_add(&decoder, json, profile, &batch) < 0)
            break;
        encode_again(profile, &batch);
    }
    return 0;
}

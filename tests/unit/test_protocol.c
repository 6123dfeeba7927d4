#include "tests/unit/unit.h"

#include "common/base/clock.h"
#include "common/protocol/batch_json.h"
#include "common/protocol/capture_request.h"
#include "daemon/capture/collection.h"
#include "tests/unit/synthetic.h"

#define WALL_OFFSET_NS ((int64_t)1700000000 * 1000000000)

static json_object *parse(const char *text) {
    json_object *json = NULL;
    assert_ok(json_parse(text, strlen(text), &json));
    return json;
}

typedef struct Receiver {
    BatchDecoder decoder;
    Profile *profile;
    uint64_t samples, digest, replies;
} Receiver;

static void receive(Receiver *r, BatchEncoder *encoder) {
    AUTO(buffer_done) Buffer text = {0};
    AUTO(batch_done) Batch batch = {0};
    buffer_printf(&text, "{\"wall_offset_ns\":%lld", (long long)WALL_OFFSET_NS);
    batch_encoder_finish(encoder, &text);
    buffer_puts(&text, "}");
    assert_true(text.size < 16 * KIB);
    AUTO_JSON json_object *reply = parse(buffer_string(&text));
    assert_ok(batch_decoder_add(&r->decoder, reply, r->profile, &batch));
    for (size_t i = 0; i < batch.sample_count; i++)
        r->digest += sample_digest(r->profile, &batch.samples[i], batch.wall_offset_ns);
    r->samples += batch.sample_count;
    r->replies++;
}

static void samples_survive_small_replies_and_cleared_tables(void **state) {
    (void)state;
    AUTO(batch_encoder_done) BatchEncoder encoder = {0};
    AUTO(profile_free_at) Profile *profile = NULL;
    Receiver receiver = {0};
    assert_ok(profile_new(&profile));
    assert_ok(profile_new(&receiver.profile));

    uint64_t seed = 1, digest = 0;
    for (unsigned round = 0; round < 6; round++) {
        AUTO(batch_done) Batch batch = {.wall_offset_ns = WALL_OFFSET_NS};
        for (unsigned i = 0; i < 300; i++) {
            Sample sample;
            assert_ok(synthetic_sample(profile, &seed, i * NS_PER_MS, &sample));
            for (size_t v = 0; v < PROFILE_VALUES_MAX; v++)
                sample.values[v] &= INT64_MAX;
            assert_ok(batch_add(&batch, &sample));
            digest += sample_digest(profile, &sample, WALL_OFFSET_NS);
        }
        size_t next = 0;
        for (bool whole = false; !whole; receive(&receiver, &encoder))
            whole = batch_encoder_add(&encoder, profile, &batch, &next, 8 * KIB);
        if (round % 2)
            assert_ok(profile_clear(profile));
    }
    assert_int_equal(receiver.samples, 1800);
    assert_int_equal(receiver.digest, digest);
    assert_true(receiver.replies > 20);
    batch_decoder_done(&receiver.decoder);
    profile_free(receiver.profile);
}

static void rows_that_were_not_sent_are_refused(void **state) {
    static const char *const replies[] = {
        "{\"nodes\":[{\"id\":1,\"frame\":1,\"end\":\"complete\"}]}",
        "{\"frames\":[{\"id\":2,\"kind\":\"native\"}]}",
        "{\"frames\":[{\"id\":1,\"kind\":\"native\",\"object\":1}]}",
        "{\"events\":[{\"id\":1,\"name\":\"x\",\"columns\":[]}]}",
        "{\"samples\":[{\"task\":0,\"event\":0,\"end\":\"complete\"}]}",
        "{\"samples\":[7]}",
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(replies); i++) {
        AUTO(batch_decoder_done) BatchDecoder decoder = {0};
        AUTO(batch_done) Batch batch = {0};
        AUTO(profile_free_at) Profile *profile = NULL;
        AUTO_JSON json_object *reply = parse(replies[i]);
        assert_ok(profile_new(&profile));
        assert_int_equal(batch_decoder_add(&decoder, reply, profile, &batch), -EBADMSG);
    }
}

static void any_name_comes_back_from_json(void **state) {
    (void)state;
    char name[300] = "\\x41\\\"\xc3\xa9";
    for (size_t byte = 1, at = strlen(name); byte < 256; byte++)
        name[at++] = (char)byte;
    AUTO(buffer_done) Buffer text = {0}, scratch = {0};
    buffer_puts(&text, "{\"name\":");
    json_quote_name(&text, name);
    buffer_puts(&text, "}");
    AUTO_JSON json_object *json = parse(buffer_string(&text));
    assert_string_equal(json_get_name(json, "name", &scratch), name);
}

static void request_comes_back_from_json(void **state) {
    (void)state;
    AUTO(capture_request_done)
    CaptureRequest sent = {.duration_ns = 1100 * NS_PER_MS, .period = 7, .event = "page-faults"};
    AUTO(capture_request_done) CaptureRequest got = {0};
    assert_ok(selector_add(&sent.selector, SELECT_COMM, "a\xff", NULL));
    AUTO_JSON json_object *built = capture_request_to_json(&sent), *json = parse(json_text(built));
    assert_ok(capture_request_from_json(json, &got, NULL));
    assert_int_equal(got.duration_ns, 1100000000);
    assert_int_equal(got.period, 7);
    assert_string_equal(got.event, "page-faults");
    assert_int_equal(got.selector.term_count, 1);
    assert_string_equal(got.selector.terms[0].value, "a\xff");
}

static void senseless_requests_are_refused(void **state) {
    static const char *const requests[] = {
        "{\"secs\":-1}",
        "{\"secs\":1e300}",
        "{\"pid\":99999999999}",
        "{\"follow\":0}",
        "{\"frequency\":4294967395}",
        "{\"frequency\":9,\"period\":9}",
        "{\"off_cpu\":true,\"event\":\"cycles\"}",
        "{\"select\":[1]}",
        "{\"comm\":\"\"}",
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
        AUTO_JSON json_object *json = parse(requests[i]);
        CaptureRequest request;
        assert_int_equal(capture_request_from_json(json, &request, NULL), -EINVAL);
    }
}

static void collection_keeps_to_its_budget_and_counts_the_rest(void **state) {
    (void)state;
    AUTO(profile_free_at) Profile *from = NULL;
    AUTO(collection_done) Collection c = {0};
    assert_ok(profile_new(&from));
    assert_ok(collection_init(&c, 64 * KIB));
    uint64_t seed = 2;
    for (unsigned round = 0; round < 3; round++) {
        uint64_t offered = 0, kept = 0;
        for (unsigned i = 0; i < 3000; i++) {
            Sample sample;
            assert_ok(synthetic_sample(from, &seed, i, &sample));
            collection_add(&c, from, &sample);
            offered += sample.count;
        }
        for (size_t i = 0; i < c.batch.sample_count; i++)
            kept += c.batch.samples[i].count;
        assert_true(kept > 0 && profile_bytes(c.profile) < 96 * KIB);
        assert_int_equal(c.batch.counter_count, 1);
        assert_int_equal(c.batch.counters[0].kind, COUNTER_LOST_CLIENT);
        assert_int_equal(kept + c.batch.counters[0].value, offered);
        collection_next_batch(&c);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_survive_small_replies_and_cleared_tables),
        cmocka_unit_test(rows_that_were_not_sent_are_refused),
        cmocka_unit_test(any_name_comes_back_from_json),
        cmocka_unit_test(request_comes_back_from_json),
        cmocka_unit_test(senseless_requests_are_refused),
        cmocka_unit_test(collection_keeps_to_its_budget_and_counts_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

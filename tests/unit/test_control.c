#include "tests/unit/unit.h"

#include "common/protocol/varlink.h"
#include "daemon/control/connection.h"

typedef struct Fixture {
    char directory[32], path[64];
    sd_event *loop;
    Control *control;
    Varlink *client;
    Call *held;
    unsigned cancelled, shut_down;
} Fixture;

static void on_cancelled(void *userdata) {
    ((Fixture *)userdata)->cancelled++;
}

static void on_shut_down(void *userdata) {
    ((Fixture *)userdata)->shut_down++;
}

static void run_hold(Call *call, json_object *parameters, void *userdata) {
    (void)parameters;
    ((Fixture *)userdata)->held = call;
    call_watch(call, &(CallWatch){.userdata = userdata, .cancelled = on_cancelled});
}

static void run_echo(Call *call, json_object *parameters, void *userdata) {
    (void)userdata;
    call_reply(call, parameters);
}

static const Method methods[] = {
    {"io.perfd.Hold", RIGHT_READ, run_hold, NULL},
    {"io.perfd.Echo", RIGHT_READ, run_echo, NULL},
    {0},
};

static int set_up(void **state) {
    static Fixture f;
    f = (Fixture){.directory = "/tmp/perfd-test-XXXXXX"};
    assert_non_null(mkdtemp(f.directory));
    snprintf(f.path, sizeof f.path, "%s/sock", f.directory);
    assert_ok(sd_event_new(&f.loop));
    ControlSettings settings = {f.path, {UINT32_MAX, UINT32_MAX, 100}, methods, &f};
    assert_ok(control_new(f.loop, &settings, &f.control, NULL));
    assert_ok(varlink_connect(f.path, &f.client, NULL));
    *state = &f;
    return 0;
}

static int tear_down(void **state) {
    Fixture *f = *state;
    varlink_free(f->client);
    control_free(f->control);
    sd_event_unref(f->loop);
    return rmdir(f->directory);
}

static void settle(Fixture *f) {
    while (sd_event_run(f->loop, 0) > 0)
        continue;
}

static void send_call(Fixture *f, const char *method) {
    assert_ok(varlink_send(f->client, method, NULL, true, NULL));
    settle(f);
}

static int receive(Fixture *f) {
    AUTO_JSON json_object *reply = NULL;
    settle(f);
    return varlink_receive(f->client, &reply, NULL);
}

static void later_calls_wait_their_turn(void **state) {
    Fixture *f = *state;
    send_call(f, "io.perfd.Hold");
    send_call(f, "io.perfd.Echo");
    call_reply_text(f->held, "{}", true);
    assert_int_equal(receive(f), 1);
    call_fail(f->held, -ESRCH, "gone");
    assert_int_equal(receive(f), -ESRCH);
    assert_int_equal(receive(f), 0);
    assert_int_equal(f->cancelled, 0);
}

static void hanging_up_cancels_the_call(void **state) {
    Fixture *f = *state;
    send_call(f, "io.perfd.Hold");
    varlink_free(TAKE(f->client));
    settle(f);
    assert_int_equal(f->cancelled, 1);
    assert_int_equal(control_stats(f->control).open, 0);
}

static void shutdown_waits_for_open_calls(void **state) {
    Fixture *f = *state;
    send_call(f, "io.perfd.Hold");
    assert_ok(control_shutdown(f->control, NS_PER_HOUR, on_shut_down, f));
    settle(f);
    assert_int_equal(f->shut_down, 0);
    call_reply(f->held, NULL);
    assert_int_equal(receive(f), 0);
    while (!f->shut_down)
        assert_true(sd_event_run(f->loop, 10000000) > 0);
}

static void age_and_sweep(Fixture *f) {
    size_t position = 0;
    Connection *n = map_next(&f->control->connections, &position);
    n->active_ns -= CONNECTION_IDLE_NS;
    sd_event_source_set_time(f->control->sweep, 0);
    assert_true(sd_event_run(f->loop, 10000000) > 0);
}

static void idle_connection_is_ended(void **state) {
    Fixture *f = *state;
    settle(f);
    age_and_sweep(f);
    assert_int_equal(receive(f), -ECONNRESET);
    assert_int_equal(control_stats(f->control).dropped, 1);
}

static void waiting_client_is_kept_but_not_one_that_stops_reading(void **state) {
    Fixture *f = *state;
    send_call(f, "io.perfd.Hold");
    age_and_sweep(f);
    assert_int_equal(f->cancelled, 0);
    while (!call_is_congested(f->held)) {
        call_reply_text(f->held, "{}", true);
        settle(f);
    }
    age_and_sweep(f);
    assert_int_equal(f->cancelled, 1);
}

static void rate_limit_starts_again_each_second(void **state) {
    (void)state;
    RateLimit limit = {0};
    unsigned allowed = 0;
    for (uint64_t now_ns = 0; now_ns < 3 * NS_PER_SEC; now_ns += NS_PER_MS)
        allowed += rate_limit_allows(&limit, now_ns, 10);
    assert_int_equal(allowed, 30);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(later_calls_wait_their_turn),
        TEST(hanging_up_cancels_the_call),
        TEST(shutdown_waits_for_open_calls),
        TEST(idle_connection_is_ended),
        TEST(waiting_client_is_kept_but_not_one_that_stops_reading),
        cmocka_unit_test(rate_limit_starts_again_each_second),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

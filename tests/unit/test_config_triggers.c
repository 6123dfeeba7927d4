#include "tests/unit/unit.h"

#include <sys/mman.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "daemon/config/config.h"

static Config load(const char *text) {
    AUTO_CLOSE int fd = memfd_create("config", MFD_CLOEXEC);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    assert_ok(file_write_all(fd, text, strlen(text)));
    Config config;
    assert_ok(config_load(&(ConfigSource){.path = path, .cpu_count = 1}, &config, NULL));
    return config;
}

static void spellings_give_the_same_trigger(void **state) {
    static const char *const texts[] = {
        "[Trigger db]\nWhen=io-pressure\nUnit=pg\nAbove=40%\nFor=90s\n",
        ("\xef\xbb\xbf[ trigger  db ]\r\n when = IO-Pressure # why\r\n\r\nunit=\"pg\"\r\n"
         "ABOVE = 40 %\r\nfor=1min 30s"),
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        AUTO(config_done) Config c = load(texts[i]);
        const TriggerConfig *t = c.triggers.items;
        assert_int_equal(c.triggers.count, 1);
        assert_string_equal(t->refusal.text, "");
        assert_string_equal(t->name, "db");
        assert_string_equal(t->unit, "pg");
        assert_int_equal(t->condition, TRIGGER_IO_PRESSURE);
        assert_int_equal(t->above_percent, 40);
        assert_int_equal(t->for_ns, 90 * NS_PER_SEC);
        assert_int_equal(t->cooldown_ns, 10 * NS_PER_MIN);
    }
}

static void mistake_refuses_its_trigger_alone(void **state) {
    static const char *const cases[][2] = {
        {"[Trigger a]\nWhen=rain", ":2: bad value 'rain' for When"},
        {"[Trigger a]\nColdown=1", ":2: unknown key Coldown; did you mean Cooldown?"},
        {"[Trigger a]\n\nAfter 5s", ":3: expected Key=value"},
        {"[Trigger a]\nWhen=cpu-use", ":1: When needs a threshold"},
        {"[Trigger a]\nAbove=5", ":1: Above, Unit and Cgroup need a When"},
        {"[Trigger a]\nWhen=io-pressure\nAbove=150", "never above 100%"},
        {"[Trigger a]\nWhen=cpu-use\nAbove=5\nUnit=a\nCgroup=/a", "not both"},
        {"[Trigger a]\nFrequency=20000", "Limits.CaptureFrequency"},
        {"[Trigger ../a]", ":1: write [Trigger NAME]"},
        {"[Trigger]\nAfter=1", ":1: write [Trigger NAME]"},
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        char text[256];
        snprintf(text, sizeof text, "%s\n[Trigger b]\n[Sampling]\nFrequency=7\n", cases[i][0]);
        AUTO(config_done) Config c = load(text);
        assert_int_equal(c.triggers.count, 2);
        if (!strstr(c.triggers.items[0].refusal.text, cases[i][1]))
            fail_msg("'%s' lacks '%s'", c.triggers.items[0].refusal.text, cases[i][1]);
        assert_string_equal(c.triggers.items[1].refusal.text, "");
        assert_int_equal(c.frequency_hz, 7);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_give_the_same_trigger),
        cmocka_unit_test(mistake_refuses_its_trigger_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

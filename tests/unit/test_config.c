#include <sys/mman.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "daemon/config/config_keys.h"
#include "tests/unit/unit.h"

static Problem problem;

static int load_bytes(const char *text, size_t size, const char *override, Config *ret) {
    AUTO_CLOSE int fd = memfd_create("perfd.conf", 0);
    assert_ok(file_write_all(fd, text, size));
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return config_load(&(ConfigSource){path, &override, override != NULL, 2}, ret, &problem);
}

static Config load(const char *text, const char *override) {
    Config c = {0};
    if (load_bytes(text, strlen(text), override, &c) < 0)
        fail_msg("%s", problem.text);
    return c;
}

static void assert_refused(const char *text, const char *override, const char *message) {
    assert_int_equal(load_bytes(text, strlen(text), override, &(Config){0}), -EINVAL);
    if (!strstr(problem.text, message))
        fail_msg("'%s' lacks '%s'", problem.text, message);
}

static void an_empty_file_gives_the_defaults(void **state) {
    (void)state;
    AUTO(config_done) Config c = {0};
    assert_ok(config_load(&(ConfigSource){.path = "/dev/null", .cpu_count = 6}, &c, &problem));
    assert_int_equal(c.frequency_hz, 99);
    assert_int_equal(c.stack_bytes, 65528);
    assert_int_equal(c.max_bytes, 2 * GIB);
    assert_int_equal(c.max_age_ns, 7 * NS_PER_DAY);
    assert_string_equal(c.group, "perfd");
    assert_string_equal(c.labels, "");
    assert_null(c.cgroup);
    assert_int_equal(config_load(&(ConfigSource){.path = "/no/such"}, &c, &problem), -ENOENT);
}

static void spellings_give_the_same_settings(void **state) {
    (void)state;
    static const char *const files[] = {
        "[Sampling]\nFrequency=49\nKernel=no\n[Storage]\nRotateAfter=90\nMaxSize=1073741824\n",
        "\xef\xbb\xbf[sampling]\r\nFREQUENCY = 49 Hz\r\n  kernel=False\r\n\r\n[ STORAGE ]\r\n"
        "\tRotateAfter=1min 30s # why not\r\nmaxsize=\"1G\"",
        "; old Mac\r[Sampling]\rFrequency=1\rFrequency: 49\rKernel=off\r[Storage]\r"
        "RotateAfter=1.5m\rMaxSize=1024 MiB ; enough\r",
    };
    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        AUTO(config_done) Config c = load(files[i], NULL);
        assert_int_equal(c.frequency_hz, 49);
        assert_false(c.kernel_frames);
        assert_int_equal(c.rotate_ns, 90 * NS_PER_SEC);
        assert_int_equal(c.max_bytes, GIB);
    }
}

static void lists_add_up_and_labels_are_sorted(void **state) {
    (void)state;
    char text[1024];
    snprintf(text, sizeof text,
             "[Sampling]\nExcludeCgroups=/gone\nExcludeCgroups=\nExcludeCgroups=/a/, /%0300d\n"
             "ExcludeCPUs=1\nExcludeCPUs=4-5\n[Labels]\nrole=a\nzone=x=y\nrole2=b\nr=gone\nr=\n",
             0);
    AUTO(config_done) Config c = load(text, "labels.role=web db");
    assert_int_equal(c.exclude_cgroups.count, 2);
    assert_string_equal(c.exclude_cgroups.items[0], "/a");
    assert_int_equal(strlen(c.exclude_cgroups.items[1]), 301);
    assert_int_equal(cpus_count(&c.exclude_cpus), 3);
    assert_string_equal(c.labels, "role=web db\nrole2=b\nzone=x=y\n");
}

static void mistakes_are_named(void **state) {
    (void)state;
    assert_refused("[Sampling]\n\nFrequncy=9\n", NULL,
                   ":3: unknown key Frequncy; did you mean Frequency in [Sampling]?");
    assert_refused("[Sampling]\nMaxAge=1d\n", NULL, ":2: MaxAge belongs in the section [Storage]");
    assert_refused("Kernel=no\n", NULL, ":1: Kernel belongs in the section [Sampling]");
    assert_refused("[Storge]\nMaxAge=1d\n", NULL, "did you mean [Storage]?");
    assert_refused("[Sampling]\nFrequency 99\nX=1\n", NULL,
                   ":2: expected Key=value or [Section], "
                   "not 'Frequency 99'");
    assert_refused("[Sampling]\nFrequency=0\n", NULL, "'0' for Frequency: too small");
    assert_refused("[Storage]\nMaxSize=1,5G\n", NULL, "for MaxSize: expected a size");
    assert_refused("[Storage]\nMaxSize=99999999999T\n", NULL, "too large");
    assert_refused("[Labels]\nmy-role=a\n", NULL, "bad label name 'my-role'");
    assert_refused("", "Frequency=9", "expected Section.Key=value");
    assert_refused("", "Sampling.Kernel=maybe", "for Kernel: expected yes or no");
    assert_int_equal(load_bytes("\xff\xfe[\0S\0", 6, NULL, &(Config){0}), -EINVAL);
    assert_non_null(strstr(problem.text, "UTF-16"));
}

static void every_key_is_documented_with_its_default(void **state) {
    (void)state;
    AUTO(buffer_done) Buffer conf = {0}, manual = {0};
    assert_ok(file_read(AT_FDCWD, "conf/perfd.conf", MIB, &conf));
    assert_ok(file_read(AT_FDCWD, "man/perfd.conf.5.scd", MIB, &manual));
    AUTO(config_done) Config c = load(buffer_string(&conf), NULL);
    assert_string_equal(c.labels, "");
    for (const ConfigKey *key = config_keys; key->name; key++) {
        const char *shown = key->standard && !key->per_cpu ? key->standard : "";
        char in_conf[128], in_manual[128];
        snprintf(in_conf, sizeof in_conf, "\n#%s=%s\n", key->name, shown);
        snprintf(in_manual, sizeof in_manual, "*%s=*%s", key->name, shown);
        if (!strstr(buffer_string(&conf), in_conf) || !strstr(buffer_string(&manual), in_manual))
            fail_msg("%s=%s is missing from perfd.conf or its man page", key->name, shown);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_file_gives_the_defaults),
        cmocka_unit_test(spellings_give_the_same_settings),
        cmocka_unit_test(lists_add_up_and_labels_are_sorted),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(every_key_is_documented_with_its_default),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

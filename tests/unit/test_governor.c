#include "tests/unit/unit.h"

#include <string.h>

#include "common/base/clock.h"
#include "daemon/record/governor.h"

#define PERIOD 1000
#define STEP_NS (5 * NS_PER_SEC)

typedef struct Run {
    Governor governor;
    Load load;
} Run;

static Run start(void) {
    Run run = {
        {.configured_period = PERIOD, .period = PERIOD},
        {.time_ns = 1, .cpu_ns = NS_PER_MIN, .cpu_percent_max = 10, .memory_bytes_max = MIB}};
    assert_int_equal(governor_decide(&run.governor, &run.load), PERIOD);
    return run;
}

/* Five seconds of a load that would take this percentage of a CPU at the configured rate. */
static uint64_t step(Run *run, uint64_t percent) {
    run->load.time_ns += STEP_NS;
    run->load.cpu_ns += STEP_NS / 100 * percent * PERIOD / run->governor.period;
    return governor_decide(&run->governor, &run->load);
}

static void too_much_cpu_time_is_mended_in_one_step_that_holds(void **state) {
    (void)state;
    Run run = start();
    assert_int_equal(step(&run, 9), PERIOD);
    for (int i = 0; i < 100; i++)
        assert_int_equal(step(&run, 50), 8 * PERIOD);
    assert_non_null(strstr(run.governor.reason, "Limits.CPU"));
}

static void the_rate_comes_back_by_halves(void **state) {
    (void)state;
    Run run = start();
    step(&run, 30);
    for (int i = 1; i <= 20; i++)
        assert_int_equal(step(&run, 1), i < 6 ? 4 * PERIOD : i < 12 ? 2 * PERIOD : PERIOD);
}

static void memory_and_full_rings_lower_the_rate_to_a_floor(void **state) {
    (void)state;
    Run run = start();
    run.governor.sampled = 90;
    run.governor.lost = 10;
    assert_int_equal(step(&run, 0), 2 * PERIOD);
    run.load.memory_bytes = 2 * MIB;
    for (int i = 0; i < 20; i++)
        step(&run, 0);
    assert_int_equal(run.governor.period, 64 * PERIOD);
    assert_non_null(strstr(run.governor.reason, "Limits.Memory"));
}

static void a_limit_that_is_passed_is_urgent_once(void **state) {
    (void)state;
    Run run = start();
    run.load.time_ns += NS_PER_SEC;
    run.load.cpu_ns += 40 * NS_PER_MS;
    assert_int_equal(governor_spare_cpu_ns(&run.governor, &run.load), 60 * NS_PER_MS);
    run.load.cpu_ns += 450 * NS_PER_MS;
    assert_int_equal(governor_spare_cpu_ns(&run.governor, &run.load), 0);
    assert_false(governor_is_urgent(&run.governor, &run.load, STEP_NS));
    run.load.cpu_ns += 20 * NS_PER_MS;
    assert_true(governor_is_urgent(&run.governor, &run.load, STEP_NS));
    assert_int_equal(governor_decide(&run.governor, &run.load), 8 * PERIOD);
    assert_false(governor_is_urgent(&run.governor, &run.load, STEP_NS));

    run.load.memory_bytes = 2 * MIB;
    assert_true(governor_is_urgent(&run.governor, &run.load, STEP_NS));
    step(&run, 0);
    assert_false(governor_is_urgent(&run.governor, &run.load, STEP_NS));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(too_much_cpu_time_is_mended_in_one_step_that_holds),
        cmocka_unit_test(the_rate_comes_back_by_halves),
        cmocka_unit_test(memory_and_full_rings_lower_the_rate_to_a_floor),
        cmocka_unit_test(a_limit_that_is_passed_is_urgent_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "tests/unit/unit.h"

#include "common/base/clock.h"
#include "common/profile/kmem.h"
#include "daemon/capture/pacer.h"
#include "daemon/capture/slab_layout.h"
#include "daemon/capture/slab_ledger.h"
#include "daemon/trigger/gauge.h"

#define MOST_HZ 10000

/* Gives the pacer a second of evenly spaced events, and returns how many were sampled. */
static uint64_t pace_a_second(Pacer *p, uint64_t *now_ns, uint64_t events_hz) {
    uint64_t samples = 0, end_ns = *now_ns + NS_PER_SEC;
    while ((*now_ns += p->period * NS_PER_SEC / events_hz) < end_ns) {
        samples++;
        pacer_count(p, 1, *now_ns, *now_ns, MOST_HZ);
    }
    *now_ns = end_ns;
    pacer_relax(p, end_ns, MOST_HZ);
    return samples;
}

static void pacer_holds_a_flood_and_then_lets_go(void **state) {
    (void)state;
    uint64_t now_ns = 0;
    Pacer p = {.least_period = 1, .period = 1};
    assert_int_equal(pace_a_second(&p, &now_ns, 8000), 7999);
    assert_in_range(pace_a_second(&p, &now_ns, 5000000), MOST_HZ / 4, MOST_HZ);
    assert_true(p.period % 2 && p.period % 3 && p.period % 5);
    pace_a_second(&p, &now_ns, 100);
    pace_a_second(&p, &now_ns, 100);
    assert_int_equal(p.period, 1);
}

static void gauge_averages_over_its_span(void **state) {
    (void)state;
    static Gauge g;
    uint64_t total_ns = 0;
    assert_true(gauge_percent(&g, NS_PER_SEC) < 0);
    for (uint64_t second = 0; second < 2000; second++) {
        total_ns += second < 1998 ? NS_PER_SEC / 10 : NS_PER_SEC;
        gauge_add(&g, second * NS_PER_SEC, total_ns);
        assert_int_equal(gauge_percent(&g, 5 * NS_PER_SEC) < 0, second < 5);
    }
    assert_float_equal(gauge_percent(&g, 2 * NS_PER_SEC), 100, 0.01);
    assert_float_equal(gauge_percent(&g, 5 * NS_PER_SEC), 46, 0.01);
    assert_float_equal(gauge_percent(&g, 600 * NS_PER_SEC), 10.3, 0.01);
    gauge_add(&g, 2000 * NS_PER_SEC, 0);
    assert_true(gauge_percent(&g, NS_PER_SEC) < 0);
}

static void assert_wait(uint64_t left, uint64_t woken, uint64_t until, uint64_t sleeping,
                        uint64_t runnable) {
    Waiter w = {.left_ns = left, .woken_ns = woken};
    waiter_end_wait(&w, 100, until);
    assert_int_equal(w.sites[0].sleeping_ns, sleeping);
    assert_int_equal(w.sites[0].runnable_ns, runnable);
    assert_int_equal(w.sites[0].count, sleeping + runnable > 0);
}

static void wait_is_clipped_to_the_window_and_split_at_its_wakeup(void **state) {
    (void)state;
    assert_wait(110, 150, 160, 40, 10);
    assert_wait(110, 110, 160, 0, 50);
    assert_wait(110, 0, 160, 50, 0);
    assert_wait(110, 170, 160, 50, 0);
    assert_wait(50, 150, 160, 50, 10);
    assert_wait(50, 70, 160, 0, 60);
    assert_wait(50, 70, 90, 0, 0);
    assert_wait(0, 0, 160, 0, 0);
}

static const char format_32[] =
    "name: kmalloc_node\nID: 7\nformat:\n"
    "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n"
    "\tfield:unsigned long call_site;\toffset:8;\tsize:4;\tsigned:0;\n"
    "\tfield:const void * ptr;\toffset:12;\tsize:4;\tsigned:0;\n"
    "\tfield:size_t bytes_req;\toffset:16;\tsize:4;\tsigned:0;\n"
    "\tfield:size_t bytes_alloc;\toffset:20;\tsize:4;\tsigned:0;\n\n"
    "print fmt: \"%s\", (((( nonsense\n";

/* libtraceevent leaks a word when a format ends in the middle of a line. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) {
    return "leak:libtraceevent.so\n";
}

static void layout_comes_from_the_format(void **state) {
    (void)state;
    SlabLayout layout;
    assert_ok(slab_layout_parse(format_32, strlen(format_32), &layout));
    const uint32_t words[] = {0, 0, 0xc0de, 0xf00d, 100, 128};
    Cursor payload = cursor_make(words, sizeof words);
    assert_true(layout.allocates);
    assert_int_equal(slab_layout_read(&layout, &payload, SLAB_CALL_SITE), 0xc0de);
    assert_int_equal(slab_layout_read(&layout, &payload, SLAB_ALLOCATED), 128);
    assert_int_equal(slab_layout_parse("name: kmalloc2\n", 15, &layout), -ENOENT);
    for (size_t size = 0; size < (size_t)(strstr(format_32, "bytes_alloc") - format_32); size++)
        assert_true(slab_layout_parse(format_32, size, &layout) < 0);
}

static void add_to_sums(void *userdata, const Sample *sample, uint64_t lineage) {
    (void)lineage;
    for (size_t i = 0; i < KMEM_COLUMN_COUNT; i++)
        ((uint64_t *)userdata)[i] += sample->values[i];
}

static Sample allocate(SlabLedger *l, uint64_t address, uint64_t bytes) {
    static const uint64_t chain[] = {0x10, 0x20, 0x30};
    RawSample raw = {.cpu = 0, .kernel_chain = {chain, 3}};
    assert_ok(slab_ledger_allocate(l, &(SlabAllocation){address, 0x20, 1, bytes - 1, bytes}, &raw));
    assert_ptr_equal(raw.kernel_chain.addresses, chain + 1);
    Sample sample = {0};
    memcpy(sample.values, raw.values, sizeof sample.values);
    return sample;
}

static void ledger_follows_each_object_in_any_order(void **state) {
    (void)state;
    uint64_t sums[KMEM_COLUMN_COUNT] = {0};
    AUTO(slab_ledger_done) SlabLedger l = {.userdata = sums, .settled = add_to_sums};
    Sample samples[] = {allocate(&l, 1, 8), allocate(&l, 2, 16), allocate(&l, 3, 32), {0}};
    slab_ledger_release(&l, 1, 0);
    slab_ledger_release(&l, 1, 1);
    samples[3] = allocate(&l, 3, 64);
    for (size_t i = ARRAY_SIZE(samples); i-- > 0;)
        slab_ledger_unwound(&l, &samples[i], 0);
    slab_ledger_release(&l, 2, 1);
    slab_ledger_finish(&l);
    assert_memory_equal(sums, ((uint64_t[]){120, 116, 4, 1, 64}), sizeof sums);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pacer_holds_a_flood_and_then_lets_go),
        cmocka_unit_test(gauge_averages_over_its_span),
        cmocka_unit_test(wait_is_clipped_to_the_window_and_split_at_its_wakeup),
        cmocka_unit_test(layout_comes_from_the_format),
        cmocka_unit_test(ledger_follows_each_object_in_any_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

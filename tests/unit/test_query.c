#include "client/report/tally.h"
#include "common/query/abridge.h"
#include "common/query/aggregate.h"
#include "common/query/merge.h"
#include "common/symbols/demangle.h"
#include "tests/unit/unit.h"

static void assert_demangles(const char *symbol, const char *expected) {
    AUTO(buffer_done) Buffer name = {0};
    demangle(symbol, &name);
    assert_string_equal(buffer_string(&name), expected);
}

static void names_read_as_in_their_source(void **state) {
    (void)state;
    assert_demangles("main", "main");
    assert_demangles("_Zfoo", "_Zfoo");
    assert_demangles("_ZN4shop4Cart3addEi", "shop::Cart::add");
    assert_demangles("_ZN4shop3maxIiEET_S1_.isra.0", "shop::max<int>");
    assert_demangles("_Znwm@plt", "operator new@plt");
    assert_demangles("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write");
    assert_demangles("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write");
    assert_demangles("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar");
    assert_demangles("_RNvNtCs1234_7mycrate3foo3bar.llvm.9", "mycrate::foo::bar");
    assert_demangles("_ZN1m13gr$uf6$$udf$e17h0000000000000000E", "m::größe");
    assert_demangles("_ZN15$u4e2d$$u20000$17h0123456789abcdefE", "中𠀀");
    assert_demangles("_ZN27_$LT$a..B$u20$as$u20$c$GT$x1f17h0123456789abcdefE", "<a::B as c>x::f");
    assert_demangles("_ZN4shop3BoxIN4shop4It", "shop::Box<...>");
}

static void long_symbols_are_demangled(void **state) {
    (void)state;
    AUTO(buffer_done) Buffer symbol = {0}, expected = {0};
    buffer_puts(&symbol, "_ZN4shop3BoxIi");
    buffer_puts(&expected, "shop::Box<int");
    for (int i = 0; i < 300; i++) {
        buffer_printf(&symbol, "8Item%04d", i);
        buffer_printf(&expected, ", Item%04d", i);
    }
    buffer_puts(&symbol, "E3getEv");
    buffer_puts(&expected, ">::get");
    assert_demangles(buffer_string(&symbol), buffer_string(&expected));

    buffer_clear(&symbol);
    buffer_puts(&symbol, "_Z1fI");
    while (symbol.size < PROFILE_STRING_MAX - 5)
        buffer_puts(&symbol, "P");
    buffer_puts(&symbol, "iEvv");
    assert_demangles(buffer_string(&symbol), "f<...>");
}

static void a_name_that_doubles_at_every_step_is_cut(void **state) {
    (void)state;
    AUTO(buffer_done) Buffer symbol = {0}, name = {0};
    buffer_puts(&symbol, "_Z1fI1AIiiE");
    for (const char *digit = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"; *digit; digit++)
        buffer_printf(&symbol, "S0_IS%c_S%c_E", *digit, *digit);
    buffer_puts(&symbol, "Evv");
    demangle(buffer_string(&symbol), &name);
    assert_int_equal(name.size, PROFILE_STRING_MAX + strlen("..."));
}

enum {
    KINDS = 4,
    SLICES = 5
};

/* What random samples add up to, by process, innermost function, CPU and second. */
typedef uint64_t Truth[KINDS][KINDS][KINDS][SLICES];

static Sample random_sample(Profile *p, long most_frames, Truth truth) {
    unsigned pid = random() % KINDS, cpu = random() % KINDS;
    Sample sample = {.time_ns = random() % (SLICES * NS_PER_SEC / 4) * 4, .cpu = cpu, .count = 1};
    sample.values[0] = 1 + random() % 100;
    EventId event;
    assert_ok(profile_intern_event_type(p, &event_type_cpu_clock, &event));
    assert_ok(
        profile_intern_task(p, &(ProfileTask){.pid = pid, .tid = random() % 3}, &sample.task));
    ProfileFunction function = {0};
    for (long depth = 1 + random() % most_frames; depth > 0; depth--) {
        function.start = random() % KINDS;
        ProfileFrame frame = {.offset = random() % 3};
        FrameId id;
        assert_ok(profile_intern_function(p, &function, &frame.function));
        assert_ok(profile_intern_frame(p, &frame, &id));
        assert_ok(profile_intern_node(p, sample.stack, id, &sample.stack));
    }
    truth[pid][function.start][cpu][sample.time_ns / NS_PER_SEC] += sample.values[0];
    return sample;
}

static void sums_equal_those_of_a_plain_count(void **state) {
    (void)state;
    srandom(1);
    Truth truth = {0}, found = {0};
    Query query = {.window = {0, SLICES * NS_PER_SEC},
                   .slice_limit = SLICES,
                   .detail = DETAIL_STACKS | DETAIL_PID | DETAIL_CPU | DETAIL_SLICES};
    AUTO(aggregator_free_at) Aggregator *a = NULL;
    AUTO(profile_free_at) Profile *p = NULL;
    assert_ok(aggregator_new(&query, &a));
    assert_ok(profile_new(&p));
    for (int chunk = 0; chunk < 40; chunk++) {
        if (random() % 4 == 0)
            assert_ok(profile_clear(p));
        AUTO(batch_done) Batch batch = {0};
        for (int i = 0; i < 500; i++) {
            Sample sample = random_sample(p, 3, truth);
            assert_ok(batch_add(&batch, &sample));
        }
        assert_ok(aggregator_add(a, &(Chunk){&(Origin){0}, p, &batch, WINDOW_ALL, 0}));
    }

    AUTO(result_done) Result r = {0};
    assert_ok(aggregator_take(a, &r));
    assert_ok(result_rewrite(&r, &(Rewriter){0}));
    for (uint32_t i = 0; i < r.sums.count; i++) {
        const Sum *sum = result_sum(&r, i);
        const ProfileFrame *frame =
            profile_frame(r.profile, profile_node(r.profile, sum->stack)->frame);
        found[profile_task(r.profile, sum->task)->pid]
             [profile_function(r.profile, frame->function)->start][sum->cpu]
             [sum->wall_ns / NS_PER_SEC] += sum->values[0];
    }
    assert_memory_equal(found, truth, sizeof truth);
    assert_int_equal(result_sample_count(&r), 40 * 500);
    assert_int_equal(r.profile->frames.count, KINDS);
}

static void aggregate_random(Result *ret) {
    Truth unused = {0};
    AUTO(aggregator_free_at) Aggregator *a = NULL;
    AUTO(profile_free_at) Profile *p = NULL;
    AUTO(batch_done) Batch batch = {0};
    assert_ok(aggregator_new(&(Query){.window = WINDOW_ALL, .detail = DETAIL_STACKS}, &a));
    assert_ok(profile_new(&p));
    for (int i = 0; i < 30000; i++) {
        Sample sample = random_sample(p, 12, unused);
        assert_ok(batch_add(&batch, &sample));
    }
    assert_ok(aggregator_add(a, &(Chunk){&(Origin){0}, p, &batch, WINDOW_ALL, 0}));
    assert_ok(aggregator_take(a, ret));
}

/* Appends each function's name, self and total. */
static void describe_functions(const Result *result, Buffer *out) {
    Report report = {.symbols = SYMBOLS(MATCH_BY_OBJECT), .views = {{.result = result}}};
    AUTO(tally_done) Tally tally = {0};
    assert_ok(symbols_of_profile(&report.symbols, result->profile, &report.views[0].symbols));
    assert_ok(tally_build_by(&tally, &report, "function"));
    assert_int_equal(tally.rows.count, KINDS);
    for (uint32_t i = 0; i < tally.rows.count; i++) {
        const TallyRow *row = tally_row(&tally, i);
        buffer_puts(out, symbol_name(&report.symbols, tally_symbol(&tally, row)));
        buffer_append(out, row->self, sizeof row->self);
        buffer_append(out, row->total, sizeof row->total);
    }
    free(report.views[0].symbols);
    symbols_done(&report.symbols);
}

static void abridging_keeps_every_self_and_total(void **state) {
    (void)state;
    Result results[2];
    Buffer tables[2] = {0};
    for (int is_abridged = 0; is_abridged < 2; is_abridged++) {
        AUTO(result_done) Result part = {0};
        srandom(2);
        aggregate_random(&results[is_abridged]);
        aggregate_random(&part);
        assert_ok(is_abridged ? abridge(&part) : 0);
        assert_ok(is_abridged ? abridge(&results[1]) : 0);
        assert_ok(result_merge(&results[is_abridged], &part));
        describe_functions(&results[is_abridged], &tables[is_abridged]);
    }
    assert_int_equal(tables[0].size, tables[1].size);
    assert_memory_equal(tables[0].data, tables[1].data, tables[0].size);
    assert_true(results[1].profile->nodes.count < results[0].profile->nodes.count / 10);
    for (int i = 0; i < 2; i++) {
        result_done(&results[i]);
        buffer_done(&tables[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_read_as_in_their_source),
        cmocka_unit_test(long_symbols_are_demangled),
        cmocka_unit_test(a_name_that_doubles_at_every_step_is_cut),
        cmocka_unit_test(sums_equal_those_of_a_plain_count),
        cmocka_unit_test(abridging_keeps_every_self_and_total),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The promises of the policy on disk space, on seeded states of a directory and its disk. */
#include "common/base/clock.h"
#include "daemon/store/policy.h"
#include "tests/unit/synthetic.h"
#include "tests/unit/unit.h"

#define ROUNDS 20000
#define FILES_MAX 40
#define BLOCK (4 * KIB)

typedef struct Case {
    SpaceLimits limits;
    Space space;
    KeptFile history[FILES_MAX], incidents[FILES_MAX], sums[FILES_MAX];
} Case;

static uint64_t seed;

static uint64_t below(uint64_t limit) {
    return synthetic_random(&seed) % limit;
}

/* Every order of magnitude is as likely as another. */
static uint64_t some_bytes(unsigned most_bits) {
    return below(1ULL << below(most_bits - 11)) * BLOCK;
}

static SpaceLimits some_limits(void) {
    return (SpaceLimits){.max_age_ns = (1 + below(100)) * NS_PER_HOUR,
                         .max_bytes = BLOCK + some_bytes(36),
                         .keep_free_bytes = below(4) ? some_bytes(34) : UINT64_MAX,
                         .reserve_bytes = some_bytes(30),
                         .incidents_bytes = some_bytes(30),
                         .index_bytes = some_bytes(32)};
}

static KeptFiles some_files(KeptFile *items, uint64_t now_ns) {
    size_t count = below(FILES_MAX + 1);
    for (size_t i = count; i-- > 0; now_ns -= below(NS_PER_HOUR))
        items[i] = (KeptFile){.modified_wall_ns = now_ns, .bytes = BLOCK + some_bytes(26)};
    return (KeptFiles){items, count, FILES_MAX};
}

static void draw(Case *c) {
    Space *s = &c->space;
    c->limits = some_limits();
    *s = (Space){.now_wall_ns = 1000 * NS_PER_DAY};
    s->free_bytes = some_bytes(34);
    s->index_bytes = some_bytes(30);
    s->open_bytes = some_bytes(24);
    s->coming_bytes = some_bytes(20);
    s->disk_bytes = s->free_bytes + 4 * GIB + some_bytes(40);
    s->history = some_files(c->history, s->now_wall_ns);
    s->incidents = some_files(c->incidents, s->now_wall_ns);
}

static size_t count_of(const KeptFiles *files, AbsenceCause cause) {
    size_t count = 0;
    for (size_t i = 0; i < files->count; i++)
        count += files->items[i].cause == cause;
    return count;
}

static uint64_t bytes_of(const KeptFiles *files, AbsenceCause cause) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < files->count; i++)
        bytes += files->items[i].cause == cause ? files->items[i].bytes : 0;
    return bytes;
}

static uint64_t history_kept(const Space *s) {
    return bytes_of(&s->history, ABSENCE_NONE) + s->open_bytes + s->coming_bytes;
}

/* A promise returns whether the case put it to the test, which many must. */
static void check(bool (*promise)(Case *c)) {
    seed = 1;
    size_t tested = 0;
    for (size_t round = 0; round < ROUNDS; round++) {
        Case c;
        draw(&c);
        tested += promise(&c);
    }
    assert_true(tested > ROUNDS / 100);
}

static bool only_the_oldest_go(Case *c) {
    c->space.write_failed = below(2);
    policy_decide(&c->limits, &c->space);
    const KeptFiles *lists[] = {&c->space.history, &c->space.incidents};
    for (size_t l = 0; l < ARRAY_SIZE(lists); l++)
        for (size_t i = 1; i < lists[l]->count; i++)
            assert_true(lists[l]->items[i - 1].cause || !lists[l]->items[i].cause);
    assert_true(!c->space.incidents.count || count_of(&c->space.incidents, ABSENCE_NONE));
    return c->space.history.count && c->history[0].cause;
}

static bool age_and_size_are_kept_and_named_truly(Case *c) {
    const Space *s = &c->space;
    policy_decide(&c->limits, &c->space);
    uint64_t newer_bytes = s->open_bytes + s->coming_bytes;
    for (size_t i = s->history.count; i-- > 0;) {
        const KeptFile *f = &c->history[i];
        bool is_old = s->now_wall_ns - f->modified_wall_ns > c->limits.max_age_ns;
        newer_bytes += f->bytes;
        assert_int_equal(f->cause == ABSENCE_MAX_AGE, is_old);
        assert_int_equal(f->cause == ABSENCE_MAX_SIZE,
                         !is_old && newer_bytes > c->limits.max_bytes);
    }
    return count_of(&s->history, ABSENCE_MAX_AGE) && count_of(&s->history, ABSENCE_MAX_SIZE);
}

static bool free_space_never_costs_the_reserve(Case *c) {
    SpacePlan plan = policy_decide(&c->limits, &c->space);
    assert_int_equal(count_of(&c->space.history, ABSENCE_DISK_FULL), 0);
    uint64_t room = history_kept(&c->space) - c->space.coming_bytes + c->space.free_bytes;
    assert_true(plan.history_bytes_max >=
                MIN(MIN(c->limits.reserve_bytes, c->limits.max_bytes), room));
    if (!count_of(&c->space.history, ABSENCE_KEEP_FREE))
        return false;
    assert_true(history_kept(&c->space) >= c->limits.reserve_bytes);
    return true;
}

static bool indexes_cost_no_history(Case *c) {
    SpacePlan plan = policy_decide(&c->limits, &c->space);
    uint64_t kept = history_kept(&c->space);
    assert_true(plan.index_bytes_max <= c->limits.index_bytes);

    c->space.free_bytes += c->space.index_bytes;
    c->space.index_bytes = 0;
    policy_decide(&c->limits, &c->space);
    assert_int_equal(history_kept(&c->space), kept);
    return count_of(&c->space.history, ABSENCE_KEEP_FREE);
}

static bool indexes_get_only_space_that_nobody_needs(Case *c) {
    const Space *s = &c->space;
    uint64_t index_bytes = policy_decide(&c->limits, &c->space).index_bytes_max;
    if (!index_bytes || c->limits.keep_free_bytes == UINT64_MAX)
        return false;
    uint64_t room = s->free_bytes + s->index_bytes + s->open_bytes;
    for (size_t i = 0; i < s->history.count; i++)
        room += c->history[i].bytes;
    assert_true(room >= history_kept(s) + index_bytes + c->limits.keep_free_bytes);
    assert_true(room >= MIN(c->limits.reserve_bytes, c->limits.max_bytes) + index_bytes);
    return true;
}

static bool sums_cost_no_history_and_no_indexes(Case *c) {
    Space *s = &c->space;
    KeptFiles sums = some_files(c->sums, s->now_wall_ns);
    uint64_t all = 0, kept = 0;
    for (size_t i = 0; i < sums.count; i++)
        all += c->sums[i].bytes;
    s->free_bytes += all;
    s->write_failed = !below(4);
    SpacePlan without = policy_decide(&c->limits, s);
    uint64_t history = history_kept(s);

    s->free_bytes -= all;
    s->sums = sums;
    SpacePlan with = policy_decide(&c->limits, s);
    assert_int_equal(history_kept(s), history);
    assert_int_equal(with.index_bytes_max, without.index_bytes_max);
    for (size_t i = 0; i < sums.count; i++) {
        assert_true(!kept || !c->sums[i].cause);
        kept += c->sums[i].cause ? 0 : c->sums[i].bytes;
    }
    assert_int_equal(kept + with.sums_room_bytes, without.sums_room_bytes);
    assert_true(without.sums_room_bytes <= (s->write_failed ? 0 : c->limits.max_bytes / 8));
    uint64_t room = s->free_bytes + all + s->index_bytes + s->open_bytes;
    for (size_t i = 0; i < s->history.count; i++)
        room += c->history[i].bytes;
    if (kept && c->limits.keep_free_bytes != UINT64_MAX)
        assert_true(room >= history + kept + c->limits.keep_free_bytes);
    return kept && kept < all;
}

static bool a_failed_write_costs_only_what_it_needs(Case *c) {
    const KeptFiles *files = &c->space.history;
    c->space.write_failed = true;
    c->space.free_bytes = 0;
    assert_int_equal(policy_decide(&c->limits, &c->space).index_bytes_max, 0);
    size_t gone = files->count - count_of(files, ABSENCE_NONE);
    if (!count_of(files, ABSENCE_DISK_FULL))
        return false;
    uint64_t before_the_last = 0;
    for (size_t i = 0; i + 1 < gone; i++)
        before_the_last += files->items[i].bytes;
    assert_true(before_the_last < c->space.coming_bytes && gone <= files->count / 2);

    /* Another program takes what was freed. */
    c->space.unrepaid_bytes = bytes_of(files, ABSENCE_DISK_FULL);
    policy_decide(&c->limits, &c->space);
    assert_int_equal(count_of(files, ABSENCE_DISK_FULL), 0);
    return true;
}

static bool limits_that_halve_history_can_be_held_back(Case *c) {
    SpaceLimits next = some_limits();
    c->space.coming_bytes = 0;
    policy_decide(&c->limits, &c->space);
    uint64_t before = history_kept(&c->space);
    policy_decide(&next, &c->space);
    bool halves = 2 * history_kept(&c->space) < before;
    assert_true(!halves || policy_is_drastic(&c->limits, &next, &c->space));
    assert_false(policy_is_drastic(&next, &next, &c->space));

    SpaceLimits held = policy_loosest(&c->limits, &next, &c->space);
    policy_decide(&held, &c->space);
    assert_true(history_kept(&c->space) >= before);
    return halves;
}

static void run_promise(void **state) {
    check((bool (*)(Case *)) * state);
}

#define PROMISE(function)                                                                          \
    { .name = #function, .test_func = run_promise, .initial_state = (function) }

int main(void) {
    const struct CMUnitTest tests[] = {
        PROMISE(only_the_oldest_go),
        PROMISE(age_and_size_are_kept_and_named_truly),
        PROMISE(free_space_never_costs_the_reserve),
        PROMISE(indexes_cost_no_history),
        PROMISE(indexes_get_only_space_that_nobody_needs),
        PROMISE(sums_cost_no_history_and_no_indexes),
        PROMISE(a_failed_write_costs_only_what_it_needs),
        PROMISE(limits_that_halve_history_can_be_held_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/cpus.h"
#include "common/base/cursor.h"
#include "common/base/file.h"
#include "common/base/map.h"
#include "common/base/nearest.h"
#include "common/base/sorted.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/profile/copier.h"
#include "tests/unit/synthetic.h"
#include "tests/unit/unit.h"

static void a_cursor_reads_what_a_buffer_wrote_and_no_more(void **state) {
    (void)state;
    AUTO(buffer_done) Buffer b = {0};
    buffer_varint(&b, 300);
    assert_memory_equal(b.data, "\xac\x02", 2);
    for (unsigned bit = 0; bit < 64; bit++) {
        buffer_varint(&b, UINT64_MAX >> bit);
        buffer_zigzag(&b, INT64_MIN >> bit);
    }
    buffer_puts(&b, "no end");
    Cursor c = cursor_make(b.data + 2, b.size - 2);
    for (unsigned bit = 0; bit < 64; bit++) {
        assert_int_equal(cursor_varint(&c), UINT64_MAX >> bit);
        assert_int_equal(cursor_zigzag(&c), INT64_MIN >> bit);
    }
    Cursor copy = c;
    assert_null(cursor_take_array(&copy, 1ULL << 63, 2));
    assert_false(c.failed);
    assert_string_equal(cursor_string(&c), "");
    cursor_seek(&c, 0);
    assert_int_equal(cursor_u8(&c), 0);
    assert_true(c.failed && cursor_slice(&c, 0).failed);
}

static bool is_odd(void *value, void *base) {
    return ((char *)value - (char *)base) % 2;
}

static void a_map_agrees_with_an_array(void **state) {
    (void)state;
    AUTO(map_done) Map map = {0};
    static char values[500];
    void *expected[500] = {0};
    for (uint64_t seed = 0; seed < 50000;) {
        uint64_t dice = synthetic_random(&seed), key = dice % 500;
        assert_ptr_equal(dice >> 63 ? map_remove(&map, key) : map_get(&map, key), expected[key]);
        expected[key] = dice >> 63 ? NULL : values + key;
        if (expected[key])
            assert_ok(map_put(&map, key, expected[key]));
    }
    map_drop_if(&map, is_odd, values);
    for (size_t key = 0; key < 500; key++)
        assert_ptr_equal(map_get(&map, key), key % 2 ? NULL : expected[key]);
}

static void a_table_finds_appended_rows(void **state) {
    (void)state;
    AUTO(table_done) Table t = TABLE_OF(uint32_t);
    uint32_t id;
    for (uint32_t i = 0; i < 1000; i++)
        assert_int_equal(i % 3 ? table_append(&t, &i) + 1 : table_intern(&t, &i, &id), 1);
    for (uint32_t i = 0; i < 1000; i++) {
        assert_int_equal(table_intern(&t, &i, &id), 0);
        assert_int_equal(id, i);
    }
}

static void escaping_is_reversible(void **state) {
    (void)state;
    AUTO(buffer_done) Buffer escaped = {0}, back = {0};
    text_escape(&escaped, "é;\x1b\xff\\n\\x", ";");
    assert_string_equal(buffer_string(&escaped), "é\\x3b\\x1b\\xff\\n\\x5cx");
    static const char alphabet[] = "\\x4a1\n\xc3\xa9\xe2\x80\xae\xed\xa0\xf0";
    for (uint64_t seed = 0; seed < 80000;) {
        char name[9] = "";
        for (size_t i = 0; i < 8; i++)
            name[i] = alphabet[synthetic_random(&seed) % (sizeof alphabet - 1)];
        buffer_clear(&escaped);
        buffer_clear(&back);
        text_escape(&escaped, name, NULL);
        text_unescape(&back, buffer_string(&escaped));
        assert_string_equal(buffer_string(&back), name);
    }
}

static void paths_nest_by_whole_components(void **state) {
    (void)state;
    assert_true(path_is_within("/a/b", "/a") && path_is_within("/a", "/a"));
    assert_true(path_is_within("/a", "/"));
    assert_false(path_is_within("/ab", "/a"));
}

static void quantities_are_read_as_people_type_them(void **state) {
    (void)state;
    uint64_t value = 0;
    assert_ok(parse_duration_ns(" 1H 30min 0.1", &value));
    assert_int_equal(value, 5400100 * NS_PER_MS);
    assert_ok(parse_size("1.5 gib", &value));
    assert_int_equal(value, 1610612736);
    static const char *const wrong[] = {"", "-1", "1 2", "1.2.3", "5 parsecs", "s", "1e3"};
    for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
        assert_int_equal(parse_duration_ns(wrong[i], &value), -EINVAL);
        assert_int_equal(parse_size(wrong[i], &value), -EINVAL);
        assert_int_equal(parse_uint(wrong[i], 9, &value), -EINVAL);
    }
    assert_int_equal(parse_duration_ns("300000d", &value), -ERANGE);
    assert_string_equal(format_size(1536 * KIB).text, "1.5M");
    assert_string_equal(format_duration(90 * NS_PER_MIN).text, "1h 30min");

    CpuSet cpus;
    assert_ok(cpus_parse("0, 2-4\n", &cpus));
    assert_true(cpus_count(&cpus) == 4 && cpus_have(&cpus, 4));
    assert_ok(cpus_parse("0-8191", &cpus));
    assert_true(cpus_count(&cpus) == 8192 && cpus_have(&cpus, 8191));
    assert_int_equal(cpus_parse("4-2", &cpus), -EINVAL);
    assert_int_equal(cpus_parse("99999", &cpus), -ERANGE);
}

static void only_a_close_name_is_suggested(void **state) {
    (void)state;
    Nearest close = {.typed = "maxsiez"}, far = {.typed = "banana"};
    static const char *const names[] = {"MaxAge", "MaxSize", "Kernel"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        nearest_offer(&close, names[i]);
        nearest_offer(&far, names[i]);
    }
    assert_string_equal(close.best, "MaxSize");
    assert_null(far.best);
}

static void a_file_appears_whole_or_not_at_all(void **state) {
    (void)state;
    char directory[] = P_tmpdir "/perfd-base-XXXXXX", path[64];
    snprintf(path, sizeof path, "%s/file", mkdtemp(directory));
    for (int is_kept = 1; is_kept >= 0; is_kept--) {
        AUTO(atomic_file_done) AtomicFile file = {0};
        assert_ok(atomic_file_open(&file, path));
        fputs(is_kept ? "kept" : "abandoned", file.stream);
        if (is_kept)
            assert_ok(atomic_file_commit(&file));
    }
    AUTO(buffer_done) Buffer text = {0};
    assert_int_equal(file_read(AT_FDCWD, path, 3, &text), -EFBIG);
    assert_ok(file_read(AT_FDCWD, path, 4, &text));
    assert_string_equal(buffer_string(&text), "kept");

    assert_ok(unlink(path));
    assert_ok(mkfifo(path, 0600));
    assert_int_equal(file_open_regular(AT_FDCWD, path), -EBADF);
    assert_ok(unlink(path));
    assert_ok(rmdir(directory));
}

static void a_copied_sample_is_the_same_sample(void **state) {
    (void)state;
    AUTO(profile_free_at) Profile *from = NULL, *to = NULL;
    AUTO(copier_done) Copier copier = {0};
    assert_ok(profile_new(&from));
    assert_ok(profile_new(&to));
    uint64_t seed = 0;
    for (size_t i = 1; i < 2000; i++) {
        if (i % 300 == 0)
            assert_ok(profile_clear(i % 600 ? from : to));
        Sample sample, copy;
        assert_ok(synthetic_sample(from, &seed, i, &sample));
        copier_bind(&copier, from, to);
        assert_ok(copier_sample(&copier, &sample, &copy));
        assert_int_equal(sample_digest(to, &copy, 0), sample_digest(from, &sample, 0));
    }
}

static void a_stack_comes_back_from_its_id(void **state) {
    (void)state;
    AUTO(profile_free_at) Profile *p = NULL;
    assert_ok(profile_new(&p));
    StackId outer = 0, inner = 0, again = 0;
    assert_int_equal(profile_intern_node(p, STACK_NO_RULE, 7, &outer), 1);
    assert_int_equal(profile_intern_node(p, outer, 8, &inner), 1);
    assert_int_equal(profile_intern_node(p, outer, 8, &again), 0);
    assert_int_equal(profile_intern_node(p, STACK_COMPLETE, 7, &outer), 1);
    Stack stack;
    profile_stack(p, again, &stack);
    assert_true(stack.end == STACK_NO_RULE && stack.depth == 2);
    assert_true(stack.frames[0] == 8 && stack.frames[1] == 7);
}

static void hex_is_read_in_either_case_and_never_past_its_end(void **state) {
    (void)state;
    uint8_t bytes[3];
    assert_true(text_unhex(bytes, "09aF7c", 3));
    assert_memory_equal(bytes, "\x09\xaf\x7c", 3);
    assert_false(text_unhex(bytes, "09a", 2));
    assert_false(text_unhex(bytes, "", 1));
    assert_false(text_unhex(bytes, "0g", 1));
}

static void base64_is_that_of_rfc_4648(void **state) {
    (void)state;
    static const char *const expected[] = {"", "Zg==", "Zm8=", "Zm9v", "Zm9vYg=="};
    for (size_t size = 0; size < ARRAY_SIZE(expected); size++) {
        AUTO(buffer_done) Buffer text = {0};
        text_base64(&text, "foob", size);
        assert_string_equal(buffer_string(&text), expected[size]);
    }
}

static void a_sorted_search_agrees_with_counting(void **state) {
    (void)state;
    const struct {
        uint32_t other;
        uint64_t key;
    } items[] = {{9, 0}, {9, 2}, {9, 2}, {9, 5}, {9, 7}};
    for (size_t count = 0; count <= ARRAY_SIZE(items); count++)
        for (uint64_t key = 0; key < 9; key++) {
            size_t up_to = 0, below = 0;
            for (size_t i = 0; i < count; i++) {
                up_to += items[i].key <= key;
                below += items[i].key < key;
            }
            assert_int_equal(SORTED_COUNT_UP_TO(items, count, key, key), up_to);
            assert_int_equal(SORTED_COUNT_BELOW(items, count, key, key), below);
        }
}

/* Against a plain table, with runs of appended rows between, as a decoder leaves them. */
static void a_tree_finds_each_of_its_rows(void **state) {
    (void)state;
    typedef struct {
        uint32_t parent, label;
    } Node;
    Table tree = TABLE_TREE(Node), plain = TABLE_OF(Node);
    uint32_t at = 0, expected, found;
    uint64_t random = 1;
    assert_int_equal(table_append(&tree, &(Node){0, UINT32_MAX}), 0);
    assert_int_equal(table_append(&plain, &(Node){0, UINT32_MAX}), 0);
    for (unsigned step = 0; step < 200000; step++) {
        random = random * 6364136223846793005ULL + 1442695040888963407ULL;
        if ((random >> 61) == 0)
            at = (random >> 20) % plain.count;
        Node node = {at, (random >> 50) % 3};
        int is_new = table_intern(&plain, &node, &expected);
        if (is_new && step / 5000 % 4 == 0) {
            assert_int_equal(table_append(&tree, &node), 0);
        } else {
            assert_int_equal(table_intern(&tree, &node, &found), is_new);
            assert_int_equal(found, expected);
        }
        at = expected;
    }
    assert_true(plain.count < 200000 && tree.slots_used < plain.slots_used / 2);
    table_done(&tree);
    table_done(&plain);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cursor_reads_what_a_buffer_wrote_and_no_more),
        cmocka_unit_test(a_map_agrees_with_an_array),
        cmocka_unit_test(a_table_finds_appended_rows),
        cmocka_unit_test(escaping_is_reversible),
        cmocka_unit_test(hex_is_read_in_either_case_and_never_past_its_end),
        cmocka_unit_test(base64_is_that_of_rfc_4648),
        cmocka_unit_test(a_sorted_search_agrees_with_counting),
        cmocka_unit_test(paths_nest_by_whole_components),
        cmocka_unit_test(quantities_are_read_as_people_type_them),
        cmocka_unit_test(only_a_close_name_is_suggested),
        cmocka_unit_test(a_file_appears_whole_or_not_at_all),
        cmocka_unit_test(a_copied_sample_is_the_same_sample),
        cmocka_unit_test(a_stack_comes_back_from_its_id),
        cmocka_unit_test(a_tree_finds_each_of_its_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

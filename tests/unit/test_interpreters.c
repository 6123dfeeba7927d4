#include "daemon/unwind/interpreters/codes.h"
#include "tests/unit/unit.h"

#define RANDOM_ROUNDS 20000

static void add_item(Buffer *items, ItemKind kind, uint64_t id, int32_t number, const void *data,
                     size_t size) {
    buffer_append(items, &(Item){kind, size, number, id}, sizeof(Item));
    buffer_append(items, data, size);
}

static void describe(Codes *codes, uint64_t id, const void *name, size_t size, int32_t width) {
    AUTO(buffer_done) Buffer items = {0};
    add_item(&items, ITEM_NAME, id, width, name, size);
    add_item(&items, ITEM_FILE, id, 1, "a.py", 4);
    add_item(&items, ITEM_LINES, id, 0, "\2\1", 2);
    add_item(&items, ITEM_LINES, id, 0, "\4\1", 2);
    add_item(&items, ITEM_CODE, id, 7, "", 0);
    codes_learn(codes, cursor_make(items.data, items.size));
}

static void test_names_of_every_width_become_utf8(void **state) {
    (void)state;
    AUTO(codes_done) Codes codes = {0};
    describe(&codes, 1, "\xf6", 1, 1);
    describe(&codes, 2, (uint16_t[]){0x51fd, 0xdcff}, 4, 2);
    describe(&codes, 3, (uint32_t[]){'f', 0x1d465}, 8, 4);
    describe(&codes, 4, "", 0, 1);
    assert_string_equal(codes_find(&codes, 1)->name, "ö");
    assert_string_equal(codes_find(&codes, 2)->name, "函\xff");
    assert_string_equal(codes_find(&codes, 3)->name, "f𝑥");
    assert_string_equal(codes_find(&codes, 4)->name, "[unknown]");
    assert_string_equal(codes_find(&codes, 1)->file, "a.py");
    assert_int_equal(codes_find(&codes, 1)->lines.size, 4);
}

static void test_a_code_outlives_one_generation_but_not_two(void **state) {
    (void)state;
    AUTO(codes_done) Codes codes = {0};
    describe(&codes, 1, "f", 1, 1);
    assert_false(codes_age(&codes, MIB));
    assert_true(codes_age(&codes, 0));
    describe(&codes, 2, "g", 1, 1);
    assert_non_null(codes_find(&codes, 1));
    assert_true(codes_age(&codes, 0));
    assert_null(codes_find(&codes, 1));
    assert_non_null(codes_find(&codes, 2));
}

static void test_an_unfinished_description_is_not_kept(void **state) {
    (void)state;
    AUTO(codes_done) Codes codes = {0};
    AUTO(buffer_done) Buffer items = {0};
    add_item(&items, ITEM_NAME, 1, 1, "f", 1);
    add_item(&items, ITEM_FILE, 1, 1, "a.py", 4);
    add_item(&items, ITEM_CODE, 1, 7, "", 0);
    for (size_t size = 0; size < items.size; size++)
        codes_learn(&codes, cursor_make(items.data, size));
    assert_null(codes_find(&codes, 1));
}

static void test_any_table_gives_a_line_or_none(void **state) {
    (void)state;
    unsigned seed = 1, found = 0;
    for (unsigned round = 0; round < RANDOM_ROUNDS; round++) {
        uint8_t table[24];
        for (size_t i = 0; i < sizeof table; i++)
            table[i] = rand_r(&seed);
        Code code = {.first_line = round % 2 ? INT32_MAX : 1,
                     .lines = cursor_make(table, round % sizeof table)};
        uint32_t line = interpreter_python.find_line(9 + round % 5, &code, rand_r(&seed) % 64 - 2);
        assert_true(line <= INT32_MAX);
        found += line > 0;
    }
    assert_in_range(found, 1, RANDOM_ROUNDS - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_names_of_every_width_become_utf8),
        cmocka_unit_test(test_a_code_outlives_one_generation_but_not_two),
        cmocka_unit_test(test_an_unfinished_description_is_not_kept),
        cmocka_unit_test(test_any_table_gives_a_line_or_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

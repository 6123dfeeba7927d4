/* The drivers' interface, without a process: decoders, and perfd's checks of their answers. */
#include "common/protocol/worker_resolve.h"
#include "daemon/unwind/answers.h"
#include "runtime/decoder.h"
#include "runtime/python/layout.h"
#include "tests/unit/unit.h"
#include "worker/resolve.h"

static void add_item(Buffer *items, ItemKind kind, int32_t number, const void *data, size_t size) {
    buffer_append(items, &(Item){kind, size, number, 1}, sizeof(Item));
    buffer_append(items, data, size);
}

/* The worker's answer about a Python code, as it goes over the wire. */
static void describe(unsigned minor, Cursor name, int32_t width, Cursor lines, Buffer *out) {
    AUTO(buffer_done) Buffer items = {0}, request = {0};
    add_item(&items, ITEM_NAME, width, name.data, name.size);
    add_item(&items, ITEM_FILE, 1, "a.py", 4);
    add_item(&items, ITEM_LINES, 0, lines.data, lines.size);
    add_item(&items, ITEM_CODE, 7, "", 0);
    buffer_append(&request, &(ResolveRequest){1, RUNTIME_python, RESOLVE_WAS_OPENED},
                  sizeof(ResolveRequest));
    wire_append(&request, &(PythonLayout){.minor_version = minor}, sizeof(PythonLayout));
    buffer_append(&request, &(RuntimeQuery){QUERY_CODE, {1}}, sizeof(RuntimeQuery));
    buffer_uint(&request, items.size, sizeof(uint64_t));
    wire_append(&request, items.data, items.size);
    resolve_batch(cursor_make(request.data, request.size), NULL, 0, out);
}

static CachedAnswer *decode(const Buffer *reply, size_t size) {
    Cursor c = cursor_make(reply->data, size);
    cursor_take(&c, sizeof(ResolveReply));
    return answer_decode(RUNTIME_python, &(RuntimeQuery){QUERY_CODE, {1}}, &c);
}

static void assert_name(const void *name, size_t size, int32_t width, const char *expected) {
    AUTO(buffer_done) Buffer reply = {0};
    describe(10, cursor_make(name, size), width, (Cursor){0}, &reply);
    AUTO_FREE CachedAnswer *a = decode(&reply, reply.size);
    assert_string_equal(a->answer.frames->name, expected);
    assert_string_equal(a->answer.frames->file, "a.py");
}

static void names_of_every_width_become_utf8(void **state) {
    (void)state;
    assert_name("\xf6", 1, 1, "ö");
    assert_name((uint16_t[]){0x51fd, 0xdcff}, 4, 2, "函\xff");
    assert_name((uint32_t[]){'f', 0x1d465}, 8, 4, "f𝑥");
    assert_name("", 0, 1, "[unknown]");
}

static void a_table_of_lines_becomes_ranges(void **state) {
    (void)state;
    AUTO(buffer_done) Buffer reply = {0};
    describe(10, cursor_make("f", 1), 1, cursor_make("\2\1\4\0\6\2", 6), &reply);
    AUTO_FREE CachedAnswer *a = decode(&reply, reply.size);
    const LineRange expected[] = {{6, 8}, {12, 10}};
    assert_int_equal(a->answer.data.size, sizeof expected);
    assert_memory_equal(a->answer.data.data, expected, sizeof expected);
}

static void any_table_gives_ranges_in_order(void **state) {
    (void)state;
    unsigned seed = 1;
    for (unsigned round = 0; round < 5000; round++) {
        uint8_t table[24];
        for (size_t i = 0; i < sizeof table; i++)
            table[i] = rand_r(&seed);
        AUTO(buffer_done) Buffer reply = {0};
        describe(9 + round % 5, cursor_make("f", 1), 1, cursor_make(table, round % sizeof table),
                 &reply);
        AUTO_FREE CachedAnswer *a = decode(&reply, reply.size);
        const LineRange *rows = (const LineRange *)a->answer.data.data;
        for (size_t i = 0; i < a->answer.data.size / sizeof *rows; i++)
            assert_true(rows[i].line <= INT32_MAX && (i == 0 || rows[i - 1].end <= rows[i].end));
    }
}

static void an_answer_that_is_cut_short_is_refused(void **state) {
    (void)state;
    AUTO(buffer_done) Buffer reply = {0};
    describe(10, cursor_make("f", 1), 1, cursor_make("\2\1", 2), &reply);
    for (size_t size = 0; size < reply.size; size++)
        assert_null(decode(&reply, size));
}

static void an_answer_stays_while_it_is_used(void **state) {
    (void)state;
    AUTO(answers_done) Answers all = {0};
    const RuntimeQuery used = {QUERY_OWN, {1}}, unused = {QUERY_OWN, {2}};
    assert_true(answers_put(&all, 5, answer_failure(0, &used, -EIO, 0)));
    assert_true(answers_put(&all, 5, answer_failure(0, &unused, -EIO, 0)));
    for (int i = 0; i < 3; i++) {
        answers_age(&all);
        assert_non_null(answers_find(&all, 5, 0, &used));
    }
    assert_null(answers_find(&all, 5, 0, &unused));
    assert_null(answers_find(&all, 6, 0, &used));
}

static void a_new_driver_outdates_only_what_it_may_claim(void **state) {
    (void)state;
    IndexInfo info = {.runtime.ids_tried = RUNTIME_python};
    assert_true(runtime_index_is_current(&info, "/usr/lib/libc.so.6"));
    assert_false(runtime_index_is_current(&info, "/usr/bin/python3"));
    info.runtime = (IndexRuntime){RUNTIME_python, python_driver.version};
    assert_true(runtime_index_is_current(&info, "/opt/app"));
    info.runtime.version--;
    assert_false(runtime_index_is_current(&info, "/opt/app"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_of_every_width_become_utf8),
        cmocka_unit_test(a_table_of_lines_becomes_ranges),
        cmocka_unit_test(any_table_gives_ranges_in_order),
        cmocka_unit_test(an_answer_that_is_cut_short_is_refused),
        cmocka_unit_test(an_answer_stays_while_it_is_used),
        cmocka_unit_test(a_new_driver_outdates_only_what_it_may_claim),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

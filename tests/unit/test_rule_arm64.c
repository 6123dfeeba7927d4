/* arm64 code whose unwind information is wrong in places, assembled on any host. */
#include "runtime/arm64.h"
#include "tests/unit/indexes.h"
#include "tests/unit/unit.h"

/* What must be in force at an instruction: the CFA's distance from sp, and where the return address
 * is: at an offset from the CFA, or in its register. */
#define IN_LINK 0
#define CUT (-1)
#define BY_FP (-2)

typedef struct Line {
    const char *text;
    int height, place;
} Line;

static void check(const Line *lines, size_t count) {
    char directory[] = "/tmp/perfd-test-XXXXXX", path[PATH_MAX];
    assert_non_null(mkdtemp(directory));
    snprintf(path, sizeof path, "%s/f.s", directory);
    FILE *source = fopen(path, "we");
    assert_non_null(source);
    fputs("hook: ret\nother: b other\n.globl f\nf: .cfi_startproc\n", source);
    for (size_t i = 0; i < count; i++)
        fprintf(source, "%s\n", lines[i].text);
    fputs(".cfi_endproc\n", source);
    assert_ok(fclose(source));
    shell("cd %s && clang --target=aarch64-linux-gnu -fuse-ld=lld -nostdlib -shared f.s -o f.so",
          directory);
    snprintf(path, sizeof path, "%s/f.so", directory);
    AUTO(index_unref_at) Index *index = index_of_path(path);
    uint64_t address =
        strtoull(shell("readelf -Ws %s | awk '$8 == \"f\" {print $2}'", path), 0, 16);
    shell("rm -r %s", directory);

    const Segment *code = index_info(index)->segments;
    for (size_t i = 0; i < count; i++) {
        UnwindRule rule = index_find_rule(index, address - code->address + code->offset + 4 * i);
        int height = rule.kind == RULE_SWITCH                         ? CUT
                     : rule.cfa_register == arch_info(ARCH_ARM64)->fp ? BY_FP
                                                                      : rule.cfa_offset;
        if (rule.kind == RULE_NONE || height != lines[i].height ||
            rule.return_offset != lines[i].place)
            fail_msg("line %zu, %s: %d and %d", i, lines[i].text, height, rule.return_offset);
    }
}

static void information_that_holds_only_at_calls_is_completed(void **state) {
    (void)state;
    static const Line lines[] = {
        {"cbz x0, 1f", 0, IN_LINK},
        {"sub sp, sp, 48", 0, IN_LINK},
        {"stp x29, x30, [sp, 32]", 48, IN_LINK},
        {"add x29, sp, 32; .cfi_def_cfa w29, 16; .cfi_offset w30, -8; .cfi_offset w29, -16", 48,
         -8},
        {"bl other", BY_FP, -8},
        {"br x1", BY_FP, -8},
        {"ldp x29, x30, [sp, 32]", BY_FP, -8},
        {"add sp, sp, 48", 48, IN_LINK},
        {"ret", 0, IN_LINK},
        {"1: mov x0, 1", 0, IN_LINK},
        {"ret", 0, IN_LINK},
        {"ldp x29, x30, [sp, 32]", BY_FP, -8},
        {"add sp, sp, 48", 48, IN_LINK},
        {"b other", 0, IN_LINK},
    };
    check(lines, ARRAY_SIZE(lines));
}

static void code_that_cannot_be_followed_keeps_only_its_calls(void **state) {
    (void)state;
    static const Line lines[] = {
        {"str x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset w30, -16", CUT, 0},
        {"bl other", 16, -16},
        {"mov sp, x0", CUT, 0},
        {"ret", CUT, 0},
    };
    check(lines, ARRAY_SIZE(lines));
}

static void an_overwritten_link_register_names_no_caller(void **state) {
    (void)state;
    static const Line lines[] = {
        {"adr x30, 1f", 0, IN_LINK},
        {"svc 0", CUT, 0},
        {"1: b other", CUT, 0},
    };
    check(lines, ARRAY_SIZE(lines));
}

static void a_jump_buffer_is_no_frame(void **state) {
    (void)state;
    static const Line lines[] = {
        {"nop; .cfi_def_cfa x0, 0; .cfi_offset x30, 88", 0, IN_LINK},
        {"ldr x30, [x0, 88]", CUT, 0},
        {"br x30", CUT, 0},
    };
    check(lines, ARRAY_SIZE(lines));
}

static void the_lazy_binder_counts_what_the_plt_pushed(void **state) {
    (void)state;
    static const Line lines[] = {
        {"nop; .cfi_rel_offset x30, 8", 16, IN_LINK},
        {"stp x8, x9, [sp, -208]!; .cfi_adjust_cfa_offset 208", 16, -8},
        {"bl other", 224, -8},
        {"ldp x8, x9, [sp], 208; .cfi_adjust_cfa_offset -208", 224, -8},
        {"ldp x17, x30, [sp], 16; .cfi_adjust_cfa_offset -16", 16, -8},
        {"br x16", 0, IN_LINK},
    };
    check(lines, ARRAY_SIZE(lines));
}

static void gccs_unwinder_is_cut_on_its_way_to_a_handler(void **state) {
    (void)state;
    static const Line lines[] = {
        {"sub sp, sp, 2048; .cfi_def_cfa_offset 2048", 0, IN_LINK},
        {"stp x29, x30, [sp]; .cfi_offset 29, -2048; .cfi_offset 30, -2040", 2048, IN_LINK},
        {"bl other", 2048, -2040},
        {"cbz x0, 2f", 2048, -2040},
        {"1: ldp x29, x30, [sp]; .cfi_remember_state", CUT, 0},
        {"add sp, sp, 2048; .cfi_def_cfa_offset 0; .cfi_restore 29; .cfi_restore 30", CUT, 0},
        {"add sp, sp, x4", CUT, 0},
        {"ret; .cfi_restore_state", CUT, 0},
        {"2: mov x0, x21", 2048, -2040},
        {"bl other", CUT, 0},
        {"bl hook", CUT, 0},
        {"b 1b", CUT, 0},
    };
    check(lines, ARRAY_SIZE(lines));
}

static void instructions_on_vectors_can_move_the_stack_pointer(void **state) {
    (void)state;
    /* ld1 and st1 at [sp], #64; addvl sp, sp, #-1 */
    static const uint32_t words[] = {0x4cdf2fe0, 0x4c9f2fe0, 0x043f57ff};
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        assert_int_equal(arm64_decode(words[i]).first, ARM64_SP);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(instructions_on_vectors_can_move_the_stack_pointer),
        cmocka_unit_test(information_that_holds_only_at_calls_is_completed),
        cmocka_unit_test(code_that_cannot_be_followed_keeps_only_its_calls),
        cmocka_unit_test(an_overwritten_link_register_names_no_caller),
        cmocka_unit_test(a_jump_buffer_is_no_frame),
        cmocka_unit_test(the_lazy_binder_counts_what_the_plt_pushed),
        cmocka_unit_test(gccs_unwinder_is_cut_on_its_way_to_a_handler),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

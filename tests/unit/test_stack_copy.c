#include <sys/user.h>

#include "daemon/source/bpf/assembly.h"
#include "daemon/source/bpf/safety.h"
#include "tests/unit/unit.h"

#define ADDRESS 0x7000

static void test_kernels_without_the_fix_are_refused(void **state) {
    (void)state;
    static const struct {
        const char *release, *version;
        bool is_safe;
    } kernels[] = {
        {"5.9.16", "#1 SMP", false},
        {"5.10.0-32-amd64", "#1 SMP Debian 5.10.223-1 (2024-08-10)", true},
        {"5.14.0-427.13.1.el9_4.x86_64", "#1 SMP PREEMPT_DYNAMIC", true},
        {"5.15.0-91-generic", "#101-Ubuntu SMP", true},
        {"5.18.19", "#1 SMP", true},
        {"5.19.0-50-generic", "#50-Ubuntu SMP", false},
        {"6.0.19", "#1 SMP", false},
        {"6.2.0-39-generic", "#40-Ubuntu SMP", false},
        {"5.19.17", "#1 SMP", false},
        {"6.1.35", "#1 SMP", false},
        {"6.1.36", "#1 SMP", true},
        {"6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)", false},
        {"6.1.0-10-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.38-1 (2023-07-14)", true},
        {"6.1.0-0.deb11.9-amd64", "#1 SMP Debian 6.1.27-1~bpo11+1 (2023-05-24)", false},
        {"6.2.16", "#1 SMP Debian 12", false},
        {"6.3.9-arch1", "#1 SMP", false},
        {"6.3.10", "#1 SMP", true},
        {"6.4-rc7", "#1 SMP", true},
        {"7.0.0", "", true},
        {"", "", false},
    };
    for (size_t i = 0; i < ARRAY_SIZE(kernels); i++)
        if ((safety_check_kernel(kernels[i].release, kernels[i].version, NULL) == 0) !=
            kernels[i].is_safe)
            fail_msg("%s %s", kernels[i].release, kernels[i].version);
}

/* A piece with one word of stack. */
typedef struct Payload {
    PieceHeader header;
    uint64_t word;
} Payload;

static Payload payload(uint32_t index, uint32_t offset, uint64_t word) {
    return (Payload){
        {.stack_address = ADDRESS, .stack_offset = offset, .stack_size = 8, .index = index}, word};
}

static void add(Assembly *a, Payload p) {
    assembly_add(a, &p, sizeof p);
}

static int finish(Assembly *a, Payload p, RawSample *sample) {
    static Payload kept;
    kept = p;
    return assembly_finish(a, &kept, sizeof kept, sample);
}

static uint64_t word_at(const RawSample *sample, uint64_t offset, size_t size) {
    uint64_t word;
    return stack_copy_read(&sample->stack, ADDRESS + offset, size, &word) ? word : UINT64_MAX;
}

static void test_what_lies_between_runs_cannot_be_read(void **state) {
    (void)state;
    AUTO(assembly_done) Assembly a = {0};
    RawSample sample;
    add(&a, payload(0, 0, 11));
    assert_int_equal(finish(&a, payload(1, 4096, 0), &sample), 0);
    assert_int_equal(word_at(&sample, 0, 8), 11);
    assert_int_equal(word_at(&sample, 8, 8), UINT64_MAX);
    assert_int_equal(word_at(&sample, 4092, 4), UINT64_MAX);
    assert_int_equal(word_at(&sample, 4096, 8), 0);
    assert_int_equal(word_at(&sample, 4104, 8), UINT64_MAX);
}

static void test_pieces_of_a_lost_sample_stay_out_of_the_next(void **state) {
    (void)state;
    AUTO(assembly_done) Assembly a = {0};
    RawSample sample;
    add(&a, payload(0, 0, 11));
    assert_int_equal(finish(&a, payload(0, 8, 22), &sample), 0);
    assert_int_equal(word_at(&sample, 0, 8), UINT64_MAX);
    assert_int_equal(word_at(&sample, 8, 8), 22);
}

static void test_a_sample_with_a_missing_or_bad_piece_is_refused(void **state) {
    (void)state;
    AUTO(assembly_done) Assembly a = {0};
    RawSample sample;
    assert_int_equal(finish(&a, payload(1, 8, 1), &sample), -EBADMSG);
    add(&a, payload(0, 0, 1));
    assert_int_equal(finish(&a, payload(2, 8, 1), &sample), -EBADMSG);
    add(&a, payload(0, 8, 1));
    assert_int_equal(finish(&a, payload(1, 8, 1), &sample), -EBADMSG);
    assert_int_equal(finish(&a, payload(0, STACK_CAP_MAX + 1, 1), &sample), -EBADMSG);
    assert_int_equal(finish(&a, payload(0, 0, 1), &sample), 0);
}

static void test_ptrace_registers_get_their_dwarf_numbers(void **state) {
    (void)state;
    union {
        struct user_regs_struct named;
        unsigned long long words[PTRACE_REGISTERS];
    } regs = {0};
#if defined(__x86_64__)
    regs.named = (struct user_regs_struct){.rax = 100,
                                           .rdx = 101,
                                           .rcx = 102,
                                           .rbx = 103,
                                           .rsi = 104,
                                           .rdi = 105,
                                           .rbp = 106,
                                           .rsp = 107,
                                           .r8 = 108,
                                           .r9 = 109,
                                           .r10 = 110,
                                           .r11 = 111,
                                           .r12 = 112,
                                           .r13 = 113,
                                           .r14 = 114,
                                           .r15 = 115,
                                           .rip = 99};
    unsigned count = 16;
#else
    for (unsigned i = 0; i < 31; i++)
        regs.named.regs[i] = 100 + i;
    regs.named.sp = 131;
    regs.named.pc = 99;
    unsigned count = 32;
#endif
    Registers r;
    registers_from_ptrace(regs.words, &r);
    assert_int_equal(r.pc, 99);
    assert_int_equal(r.known, (1ULL << count) - 1);
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(r.value[i], 100 + i);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_kernels_without_the_fix_are_refused),
        cmocka_unit_test(test_what_lies_between_runs_cannot_be_read),
        cmocka_unit_test(test_pieces_of_a_lost_sample_stay_out_of_the_next),
        cmocka_unit_test(test_a_sample_with_a_missing_or_bad_piece_is_refused),
        cmocka_unit_test(test_ptrace_registers_get_their_dwarf_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

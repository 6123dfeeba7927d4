#include "tests/unit/unit.h"

#include <sys/mman.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "runtime/follow_code.h"
#include "runtime/generic/perf_map.h"
#include "runtime/hotspot/vm.h"
#include "runtime/x86.h"

#define CODE_START 0x1000
#define CODE(text) cursor_make(text, sizeof(text) - 1)
#define RSP 7
#define RBP 6

static size_t read_code(void *userdata, uint64_t address, void *out, size_t size) {
    Cursor code = *(Cursor *)userdata;
    cursor_seek(&code, address - CODE_START);
    size = MIN(size, cursor_left(&code));
    cursor_read(&code, out, size);
    return size;
}

static UnwindRule rule_at(Cursor code, unsigned offset) {
    return follow_code((CodePoint){.pc = CODE_START + offset, .is_generated = true}, read_code,
                       &code);
}

static void assert_frame(UnwindRule rule, unsigned base, int cfa_offset, SavedHow fp_how) {
    assert_int_equal(rule.kind, RULE_PLAIN);
    assert_int_equal(rule.cfa_register, base);
    assert_int_equal(rule.cfa_offset, cfa_offset);
    assert_int_equal(rule.return_how, SAVED_AT_CFA);
    assert_int_equal(rule.fp_how, fp_how);
}

static void instructions_have_the_lengths_that_objdump_gives(void **state) {
    (void)state;
    const Cursor instructions[] = {
        CODE("\x48\x8b\x84\x24\x00\x01\x00\x00"),         /* mov 0x100(%rsp),%rax */
        CODE("\x49\xbc\x01\x02\x03\x04\x05\x06\x07\x08"), /* movabs $..,%r12 */
        CODE("\x66\xc7\x45\xf0\x01\x00"),                 /* movw $1,-0x10(%rbp) */
        CODE("\xf6\x43\x17\x20"),                         /* testb $0x20,0x17(%rbx) */
        CODE("\xf7\xd8"),                                 /* neg %eax */
        CODE("\x0f\x85\x10\x00\x00\x00"),                 /* jne */
        CODE("\x66\x0f\x3a\x0b\xc0\x09"),                 /* roundsd $9,%xmm0,%xmm0 */
        CODE("\xc5\xf8\x77"),                             /* vzeroupper */
        CODE("\xc4\xe1\xf9\x7e\xc0"),                     /* vmovq %xmm0,%rax */
        CODE("\x62\xf1\x7c\x48\x10\x40\x01"),             /* vmovups 0x40(%rax),%zmm0 */
        CODE("\x8b\x05\x10\x00\x00\x00"),                 /* mov 0x10(%rip),%eax */
        CODE("\xf3\x0f\x1e\xfa"),                         /* endbr64 */
    };
    for (size_t i = 0; i < ARRAY_SIZE(instructions); i++) {
        X86Instruction decoded;
        assert_true(x86_decode(instructions[i], &decoded));
        assert_int_equal(decoded.size, instructions[i].size);
        assert_false(
            x86_decode(cursor_make(instructions[i].data, instructions[i].size - 1), &decoded));
    }
}

static void an_address_has_its_base_and_index(void **state) {
    (void)state;
    const struct {
        Cursor code;
        unsigned base;
        bool has_index;
    } cases[] = {
        {CODE("\x48\x8b\x45\xf8"), X86_RBP},                     /* mov -8(%rbp),%rax */
        {CODE("\x49\x8b\x45\xf8"), 13},                          /* mov -8(%r13),%rax */
        {CODE("\x48\x8d\x64\x24\x08"), X86_RSP},                 /* lea 8(%rsp),%rsp */
        {CODE("\x4a\x8d\x24\xe4"), X86_RSP, true},               /* lea (%rsp,%r12,8),%rsp */
        {CODE("\x8b\x05\x10\0\0\0"), X86_NO_REGISTER},           /* mov 16(%rip),%eax */
        {CODE("\xff\x24\xc5\x10\0\0\0"), X86_NO_REGISTER, true}, /* jmp *16(,%rax,8) */
        {CODE("\x48\x89\xe5"), X86_NO_REGISTER},                 /* mov %rsp,%rbp */
        {CODE("\xc5\xfb\x10\x45\xf8"), X86_RBP},                 /* vmovsd -8(%rbp),%xmm0 */
        {CODE("\xc4\xc1\x7b\x10\x45\xf8"), 13},                  /* vmovsd -8(%r13),%xmm0 */
        {CODE("\x62\xd1\x7c\x48\x10\x45\xff"), 13},              /* vmovups -64(%r13),%zmm0 */
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        X86Instruction decoded;
        assert_true(x86_decode(cases[i].code, &decoded));
        assert_int_equal(decoded.base, cases[i].base);
        assert_int_equal(decoded.has_index, cases[i].has_index);
    }
}

static void each_instruction_of_a_framed_function_has_its_own_rule(void **state) {
    (void)state;
    /* push rbp; mov rbp,rsp; push rsi; call rax; mov rsp,rbp; pop rbp; ret */
    Cursor code = CODE("\x55\x48\x89\xe5\x56\xff\xd0\x48\x89\xec\x5d\xc3");
    assert_frame(rule_at(code, 0), RSP, 8, SAVED_SAME);
    assert_frame(rule_at(code, 1), RSP, 16, SAVED_AT_CFA);
    assert_frame(rule_at(code, 4), RBP, 16, SAVED_AT_CFA);
    assert_frame(rule_at(code, 7), RBP, 16, SAVED_AT_CFA);
    assert_frame(rule_at(code, 10), RSP, 16, SAVED_AT_CFA);
    assert_frame(rule_at(code, 11), RSP, 8, SAVED_SAME);
}

static void a_frameless_function_is_left_by_its_stack_pointer(void **state) {
    (void)state;
    /* sub rsp,24; call rsi; add rsp,24; ret */
    Cursor code = CODE("\x48\x83\xec\x18\xff\xd6\x48\x83\xc4\x18\xc3");
    assert_frame(rule_at(code, 0), RSP, 8, SAVED_SAME);
    assert_frame(rule_at(code, 4), RSP, 32, SAVED_SAME);
}

static void a_return_address_is_followed_into_a_register(void **state) {
    (void)state;
    /* pop r8; lea rsp,[rsp+rbx*8]; push r8; ret */
    UnwindRule rule = rule_at(CODE("\x41\x58\x48\x8d\x24\xdc\x41\x50\xc3"), 2);
    assert_int_equal(rule.return_how, SAVED_IN_REGISTER);
    assert_int_equal(rule.return_offset, 8);
}

static void a_call_that_never_returns_does_not_borrow_the_next_function(void **state) {
    (void)state;
    assert_int_equal(rule_at(CODE("\xff\xd0\x55\x48\x89\xe5\x5d\xc3"), 0).kind, RULE_NONE);
    assert_int_equal(rule_at(CODE("\xff\xd0\x31\xc0\xc3"), 0).kind, RULE_NONE);
    assert_int_equal(rule_at(CODE("\xeb\xfe"), 0).kind, RULE_NONE);
}

typedef struct MapFile {
    int fd;
    PerfMapPosition position;
    PerfMap map;
} MapFile;

static void map_file_done(MapFile *f) {
    close_at(&f->fd);
    perf_map_done(&f->map);
}

static void append_and_read(MapFile *f, const char *text, uint64_t time_ns, size_t bytes_max) {
    assert_ok(file_write_all(f->fd, text, strlen(text)));
    assert_ok(
        perf_map_read(&f->map, &(PerfMapReading){f->fd, 0, time_ns, bytes_max}, &f->position));
}

static const char *name_at(const MapFile *f, uint64_t address, uint64_t time_ns) {
    const PerfMapEntry *entry = perf_map_find(&f->map, address);
    return entry && entry->since_ns <= time_ns ? perf_map_name(&f->map, entry) : "(none)";
}

static void a_map_is_read_as_it_grows_and_is_rewritten(void **state) {
    (void)state;
    AUTO(map_file_done) MapFile f = {.fd = memfd_create("map", 0)};
    append_and_read(&f, "0x1000 0x20 JS:*a b.js:1\r\nnonsense\n-5 1 no\n2000 10 ha", 1, MIB);
    assert_string_equal(name_at(&f, 0x101f, 1), "JS:*a b.js:1");
    assert_string_equal(name_at(&f, 0x1020, 1), "(none)");
    assert_string_equal(name_at(&f, 0x2000, 1), "(none)");

    append_and_read(&f, "lf\n1010 40 newer\n", 10, MIB);
    assert_string_equal(name_at(&f, 0x2000, 1), "half");
    assert_string_equal(name_at(&f, 0x1000, 10), "(none)");
    assert_string_equal(name_at(&f, 0x1010, 10), "newer");
    assert_string_equal(name_at(&f, 0x1010, 9), "(none)"); /* it could have been either */

    assert_ok(ftruncate(f.fd, 0) | lseek(f.fd, 0, SEEK_SET));
    append_and_read(&f, "3000 10 alone\n", 20, MIB);
    assert_string_equal(name_at(&f, 0x2000, 20), "(none)");
    assert_string_equal(name_at(&f, 0x3000, 20), "alone");
}

static void a_full_map_keeps_its_newest_entries(void **state) {
    (void)state;
    AUTO(map_file_done) MapFile f = {.fd = memfd_create("map", 0)};
    for (unsigned i = 1; i <= 2000; i++) {
        char line[48];
        snprintf(line, sizeof line, "%x 10 f%u\n", i * 16, i);
        append_and_read(&f, line, i, 8 * KIB);
        assert_true(perf_map_bytes(&f.map) <= 8 * KIB);
        perf_map_find(&f.map, 16)->is_used = true;
    }
    assert_string_equal(name_at(&f, 2000 * 16, 2000), "f2000");
    assert_string_equal(name_at(&f, 16, 2000), "f1");
    assert_string_equal(name_at(&f, 32, 2000), "(none)");
}

static void the_map_of_an_earlier_program_is_skipped(void **state) {
    (void)state;
    AUTO(map_file_done) MapFile f = {.fd = memfd_create("map", 0)};
    assert_ok(file_write_all(f.fd, "1000 10 old\n", 12));
    assert_ok(perf_map_read(&f.map, &(PerfMapReading){f.fd, clock_wall_ns() + NS_PER_SEC, 0, MIB},
                            &f.position));
    append_and_read(&f, "2000 10 new\n", 1, MIB);
    assert_string_equal(name_at(&f, 0x1000, 1), "(none)");
    assert_string_equal(name_at(&f, 0x2000, 1), "new");
}

/* As in the comparison of strings that C2 inlines. */
static void a_java_loop_below_its_frame_is_left_by_its_branch(void **state) {
    (void)state;
    static const uint8_t code[4096] = "\x51\x0f\x4e\xd1"          /* push %rcx; cmovle */
                                      "\x48\x39\xd0\x75\x05"      /* 4: cmp; jne 14 */
                                      "\x48\xff\xc0\xeb\xf6"      /* 9: inc; jmp 4 */
                                      "\x58"                      /* 14: pop %rax */
                                      "\x48\x83\xc4\x10\x5d\xc3"; /* add $16,%rsp; pop %rbp; ret */
    Target target = {.memory_fd = open("/proc/self/mem", O_RDONLY | O_CLOEXEC), .batch = 1};
    Vm vm = {&target, &(HotspotLayout){.arch = ARCH_X86_64}};
    uint64_t start = (uintptr_t)code;
    Blob blob = {BLOB_COMPILED, start, start + sizeof code, start, .frame_bytes = 32};
    const int offsets[] = {0, 4, 7, 9, 12, 14};
    for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
        Caller caller;
        assert_int_equal(follow(&vm, &blob, IN_COMPILED_METHOD, start + offsets[i], &caller),
                         SITE_PLAIN);
        assert_int_equal(caller.sp.offsets[0], i ? 40 : 32);
    }
    close(target.memory_fd);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(instructions_have_the_lengths_that_objdump_gives),
        cmocka_unit_test(an_address_has_its_base_and_index),
        cmocka_unit_test(each_instruction_of_a_framed_function_has_its_own_rule),
        cmocka_unit_test(a_frameless_function_is_left_by_its_stack_pointer),
        cmocka_unit_test(a_return_address_is_followed_into_a_register),
        cmocka_unit_test(a_call_that_never_returns_does_not_borrow_the_next_function),
        cmocka_unit_test(a_java_loop_below_its_frame_is_left_by_its_branch),
        cmocka_unit_test(a_map_is_read_as_it_grows_and_is_rewritten),
        cmocka_unit_test(a_full_map_keeps_its_newest_entries),
        cmocka_unit_test(the_map_of_an_earlier_program_is_skipped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

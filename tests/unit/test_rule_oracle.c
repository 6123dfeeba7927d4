/* Compiled rules against libdw's reading of the same binaries, and rules that are inferred from
 * instructions against the compiler's own. */
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "common/elf/symbols.h"
#include "runtime/decoder.h"
#include "tests/unit/indexes.h"
#include "tests/unit/unit.h"
#include "worker/cfi/cfi.h"
#include "worker/infer/infer_cfi.h"
#include "worker/infer/plt.h"

#define STACK_ADDRESS 0x10000000
#define STACK_BYTES (4 * MIB)
#define UNKNOWN UINT64_MAX

/* A made-up thread, in which every word points a little higher up the stack. */
typedef struct Thread {
    const ArchInfo *arch;
    Registers registers;
    StackCopy stack;
} Thread;

static void thread_init(Thread *t, Arch arch) {
    static uint8_t bytes[STACK_BYTES];
    *t = (Thread){arch_info(arch), {.arch = arch}, {STACK_ADDRESS, bytes, sizeof bytes}};
    for (uint64_t at = 0; at < sizeof bytes; at += t->arch->word_size)
        memcpy(bytes + at, &(uint64_t){STACK_ADDRESS + at + 0x4000}, t->arch->word_size);
    for (unsigned number = 0; number < REGISTERS_MAX; number++)
        registers_set(&t->registers, number, STACK_ADDRESS + 0x100000 + 0x1000 * number);
    registers_set(&t->registers, t->arch->sp, STACK_ADDRESS + 0x1000);
    /* The code segment, by which a signal frame is known. */
    if (arch == ARCH_X86_64)
        memcpy(bytes + 0x1000 + 184, &(uint16_t){0x33}, sizeof(uint16_t));
}

static uint64_t read_word(const Thread *t, uint64_t address) {
    uint64_t value;
    return stack_copy_read(&t->stack, address, t->arch->word_size, &value) ? value : UNKNOWN;
}

static uint64_t combine(uint8_t op, uint64_t a, uint64_t b) {
    return op == DW_OP_plus  ? a + b
           : op == DW_OP_and ? a & b
           : op == DW_OP_shl ? a << (b & 63)
           : op == DW_OP_ge  ? a >= b
                             : UNKNOWN;
}

/* The value of an expression; `*is_value` is false if that is the address of the result. */
static uint64_t evaluate(const Thread *t, const Dwarf_Op *ops, size_t count, uint64_t cfa,
                         bool *is_value) {
    uint64_t stack[32] = {0}, *top = stack + 1;
    unsigned pc_number = t->registers.arch == ARCH_I386 ? 8 : t->arch->link == 30 ? 32 : 16;
    *is_value = false;
    for (const Dwarf_Op *op = ops; op < ops + count; op++) {
        unsigned number = op->atom - DW_OP_breg0;
        if (op->atom == DW_OP_call_frame_cfa)
            *++top = cfa;
        else if (op->atom == DW_OP_bregx || op->atom == DW_OP_regx)
            *++top = t->registers.value[op->number % REGISTERS_MAX] + op->number2;
        else if (number < 32)
            *++top =
                (number == pc_number ? t->registers.pc : t->registers.value[number]) + op->number;
        else if (op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31)
            *++top = op->atom - DW_OP_lit0;
        else if (op->atom == DW_OP_plus_uconst)
            *top += op->number;
        else if (op->atom == DW_OP_deref)
            *top = read_word(t, *top);
        else if (op->atom != DW_OP_stack_value && top > stack)
            top--, *top = combine(op->atom, top[0], top[1]);
        *is_value = op->atom == DW_OP_stack_value || op->atom == DW_OP_regx;
    }
    return *top;
}

static uint64_t expected_register(const Thread *t, Dwarf_Frame *frame, int number, uint64_t cfa) {
    Dwarf_Op space[3], *ops;
    size_t count;
    bool is_value;
    assert_ok(dwarf_frame_register(frame, number, space, &ops, &count));
    /* libdw's defaults call some callee-saved registers undefined. */
    if (count == 0)
        return t->registers.value[number];
    uint64_t result = evaluate(t, ops, count, cfa, &is_value);
    if (is_value)
        return result;
    /* The slot of a register that has been popped holds what the register does. */
    return result < t->registers.value[t->arch->sp] || result >= cfa ? UNKNOWN
                                                                     : read_word(t, result);
}

static bool is_undefined(Dwarf_Frame *frame, int number) {
    Dwarf_Op space[3], *ops;
    size_t count;
    return dwarf_frame_register(frame, number, space, &ops, &count) == 0 && count == 0 && ops;
}

static bool agrees(Thread *t, Dwarf_Frame *frame, const UnwindRule *rule) {
    bool is_signal, is_value;
    int back = dwarf_frame_info(frame, NULL, NULL, &is_signal);
    /* On arm64 a function can name a scratch register, which libdw starts as undefined. */
    bool is_outermost =
        is_undefined(frame, back) && (t->registers.arch != ARCH_ARM64 || back == t->arch->link);
    if (is_outermost || rule->kind == RULE_OUTERMOST)
        return is_outermost && rule->kind == RULE_OUTERMOST;

    Dwarf_Op *ops;
    size_t count;
    assert_ok(dwarf_frame_cfa(frame, &ops, &count));
    uint64_t cfa = evaluate(t, ops, count, 0, &is_value);
    Registers got = t->registers;
    StepResult result = rule_step(rule, &t->stack, &got);
    /* Some of glibc's assembly has its offsets the wrong way round. */
    if (result != STEP_OK)
        return result == STEP_BAD && cfa < t->registers.value[t->arch->sp];
    const int numbers[] = {back, t->arch->fp, t->arch->aux};
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        uint64_t expected = expected_register(t, frame, numbers[i], cfa);
        if (i > 0 && !registers_know(&got, numbers[i]))
            continue;
        if (expected != UNKNOWN && expected != (i ? got.value[numbers[i]] : got.pc))
            return false;
    }
    return got.value[t->arch->sp] == cfa && got.pc_is_return == !is_signal;
}

/* Checks the first and the last byte of each of libdw's rows. */
static void check_against_libdw(const char *path) {
    AUTO(index_unref_at) Index *index = index_of_path(path);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO(elf_file_done) ElfFile binary = {0};
    assert_ok(elf_file_open(&binary, fd, NULL));
    Dwarf_CFI *cfi = dwarf_getcfi_elf(binary.elf);
    Thread t;
    thread_init(&t, binary.arch);
    size_t rows = 0, other = 0;
    for (const Segment *s = binary.segments; s < binary.segments + binary.segment_count; s++) {
        for (Dwarf_Addr at = s->address, end; at < s->address + s->size; at = end) {
            AUTO_FREE Dwarf_Frame *frame = NULL;
            end = at + 1;
            if (dwarf_cfi_addrframe(cfi, at, &frame) < 0) {
                UnwindRule rule = index_find_rule(index, at - s->address + s->offset);
                assert_true(rule.kind != RULE_PLAIN || rule.flags);
                continue;
            }
            dwarf_frame_info(frame, NULL, &end, NULL);
            rows++;
            for (unsigned edge = 0; edge < 2; edge++) {
                t.registers.pc = edge ? end - 1 : at;
                UnwindRule rule = index_find_rule(index, t.registers.pc - s->address + s->offset);
                bool is_other = rule.kind == RULE_COMPLEX || (rule.flags & RULE_INFERRED);
                other += edge && is_other;
                if (!is_other && !agrees(&t, frame, &rule))
                    fail_msg("%s: the rule at %" PRIx64 " differs", path, t.registers.pc);
            }
        }
    }
    dwarf_cfi_end(cfi);
    print_message("%s: %zu rows, %zu complex or repaired\n", path, rows, other);
    assert_true(rows > 10000 && other < rows / 200);
}

static void add_inferred(Builder *b) {
    symbols_add_dynamic(b);
    plt_add(b);
    infer_cfi(b);
}

static void add_runtime_rules(Builder *b) {
    runtime_detect(b, (const ElfFile *[]){b->binary, NULL});
}

static void add_debug_frame(Builder *b) {
    cfi_add_debug_frame(b, b->binary);
}

/* An index from only some of a binary's sources. */
static Index *index_by(const ElfFile *binary, void (*add)(Builder *b)) {
    AUTO(builder_done) Builder b = {0};
    AUTO_CLOSE int output = memfd_create("index", MFD_CLOEXEC);
    assert_ok(builder_init(&b, binary));
    add(&b);
    assert_ok(builder_write(&b, output));
    Index *index = NULL;
    assert_ok(index_open(output, &index));
    return index;
}

/* A stack that does not exist cannot tell whether two rules with different bases agree. */
static void check_inference(const char *path, unsigned percent_found) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO(elf_file_done) ElfFile binary = {0};
    assert_ok(elf_file_open(&binary, fd, NULL));
    AUTO(index_unref_at) Index *truth = index_of_binary(&binary);
    AUTO(index_unref_at) Index *inferred = index_by(&binary, add_inferred);
    size_t total = 0, found = 0, wrong = 0;
    const Segment *s = &binary.segments[0];
    for (uint64_t at = s->offset, last_wrong = 0; at < s->offset + s->size; at++) {
        UnwindRule right = index_find_rule(truth, at), guess = index_find_rule(inferred, at);
        if (right.kind != RULE_PLAIN)
            continue;
        total++;
        if (guess.kind != RULE_PLAIN)
            continue;
        found++;
        if (guess.cfa_register != right.cfa_register || guess.cfa_offset == right.cfa_offset)
            continue;
        if (getenv("PERFD_DEBUG") && at > last_wrong + 1)
            print_message("%" PRIx64 ": %d, not %d\n", at - s->offset + s->address,
                          guess.cfa_offset, right.cfa_offset);
        last_wrong = at;
        wrong++;
    }
    print_message("%s: rules for %zu of %zu bytes, %zu differ\n", path, found, total, wrong);
    assert_true(found * 100 >= total * percent_found);
    /* Not none: without names, a call that never returns can hide where a function ends. */
    assert_true(wrong * 2000 <= found);
}

static void rules_of_libc_are_libdws(void **state) {
    (void)state;
    check_against_libdw(compiler_file("libc.so.6"));
}

static void rules_of_libstdcxx_are_libdws(void **state) {
    (void)state;
    check_against_libdw(compiler_file("libstdc++.so.6"));
}

static void rules_of_python_are_libdws(void **state) {
    (void)state;
    check_against_libdw("/usr/bin/python3");
}

static void rules_of_cc1plus_are_libdws(void **state) {
    (void)state;
    check_against_libdw(compiler_file("cc1plus"));
}

#ifdef __x86_64__
static void rules_of_other_architectures_are_libdws(void **state) {
    (void)state;
    check_against_libdw("/usr/lib32/libc.so.6");
    check_against_libdw("/usr/aarch64-linux-gnu/lib/libc.so.6");
}
#endif

static void inferred_rules_are_the_compilers(void **state) {
    (void)state;
    check_inference(compiler_file("libc.so.6"), 75);
#ifdef __x86_64__
    check_inference("/usr/lib32/libc.so.6", 60);
    check_inference("/usr/aarch64-linux-gnu/lib/libc.so.6", 75);
#endif
}

/* The linker writes .debug_frame from the same sizes, but stripping removes that. */
static void go_frames_are_those_of_its_debug_frame(void **state) {
    (void)state;
    char directory[] = "/tmp/perfd-test-XXXXXX";
    assert_non_null(mkdtemp(directory));
    assert_ok(chdir(directory));
    shell("echo 'package main; func main() { println() }' > main.go && "
          "GOCACHE=$PWD/cache GOFLAGS= go build -o whole main.go");
    AUTO_CLOSE int fd = open("whole", O_RDONLY | O_CLOEXEC);
    shell("rm -r %s", directory);
    assert_ok(chdir("/"));
    AUTO(elf_file_done) ElfFile binary = {0};
    assert_ok(elf_file_open(&binary, fd, NULL));
    AUTO(index_unref_at) Index *from_table = index_by(&binary, add_runtime_rules);
    AUTO(index_unref_at) Index *from_dwarf = index_by(&binary, add_debug_frame);

    size_t counts[RULE_SWITCH + 1] = {0};
    const Segment *s = &binary.segments[0];
    for (uint64_t at = s->offset; at < s->offset + s->size; at++) {
        UnwindRule rule = index_find_rule(from_table, at), right = index_find_rule(from_dwarf, at);
        IndexFunction function;
        if (right.kind == RULE_NONE)
            continue;
        counts[rule.kind]++;
        assert_true(index_find_function(from_table, at, &function));
        if (rule.kind == RULE_PLAIN && right.kind == RULE_PLAIN)
            assert_int_equal(rule.cfa_offset, right.cfa_offset);
        if (strcmp(function.name, "runtime.systemstack") == 0)
            assert_int_equal(rule.kind, RULE_SWITCH);
        if (strcmp(function.name, "runtime.goexit") == 0)
            assert_int_equal(rule.kind, RULE_OUTERMOST);
    }
    assert_true(counts[RULE_PLAIN] > 100000 && counts[RULE_OUTERMOST] && counts[RULE_SWITCH]);
    assert_int_equal(counts[RULE_NONE], 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_of_libc_are_libdws),
        cmocka_unit_test(rules_of_libstdcxx_are_libdws),
        cmocka_unit_test(rules_of_python_are_libdws),
        cmocka_unit_test(rules_of_cc1plus_are_libdws),
#ifdef __x86_64__
        cmocka_unit_test(rules_of_other_architectures_are_libdws),
#endif
        cmocka_unit_test(inferred_rules_are_the_compilers),
        cmocka_unit_test(go_frames_are_those_of_its_debug_frame),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

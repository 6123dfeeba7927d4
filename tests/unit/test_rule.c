/* Steps on this program's own stack, by rules and through the worker's libunwind. */
#include <link.h>
#include <signal.h>
#include <ucontext.h>

#include "common/index/signal_frame.h"
#include "daemon/unwind/libunwind.h"
#include "tests/unit/indexes.h"
#include "tests/unit/unit.h"

/* Each calls its argument from a frame that compact rules cannot get out of. */
void call_with_odd_base(void (*function)(void));
void call_with_expression(void (*function)(void));
extern const char after_odd_base[];

/* The same from a frame that its FDE leaves out. */
void call_with_wrong_fde(void (*function)(void));

#ifdef __x86_64__
__asm__(".pushsection .text\n"
        "call_with_odd_base: .cfi_startproc\n"
        "push %r12; .cfi_def_cfa_offset 16; .cfi_offset r12, -16\n"
        "mov %rsp, %r12; .cfi_def_cfa_register r12\n"
        "sub $64, %rsp; call call_with_expression\n"
        "after_odd_base: mov %r12, %rsp; pop %r12; ret; .cfi_endproc\n"
        "call_with_expression: .cfi_startproc\n"
        "push %r12; .cfi_offset r12, -16\n"
        ".cfi_escape 0x0f, 4, 0x77, 8, 0x38, 0x22\n" /* CFA = (rsp + 8) + 8 */
        "xor %r12, %r12; call *%rdi; pop %r12; ret; .cfi_endproc\n"
        "call_with_wrong_fde: .cfi_startproc\n"
        "push %rbx; call *%rdi; pop %rbx; ret; .cfi_endproc\n"
        ".popsection");
#else
__asm__(
    ".pushsection .text\n"
    "call_with_odd_base: .cfi_startproc\n"
    "stp x20, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset 20, -16; .cfi_offset 30, -8\n"
    "mov x20, sp; .cfi_def_cfa_register 20\n"
    "sub sp, sp, 64; bl call_with_expression\n"
    "after_odd_base: mov sp, x20; ldp x20, x30, [sp], 16; ret; .cfi_endproc\n"
    "call_with_expression: .cfi_startproc\n"
    "stp x20, x30, [sp, -16]!; .cfi_offset 20, -16; .cfi_offset 30, -8\n"
    ".cfi_escape 0x0f, 4, 0x8f, 8, 0x38, 0x22\n" /* CFA = (sp + 8) + 8 */
    "mov x20, 0; blr x0; ldp x20, x30, [sp], 16; ret; .cfi_endproc\n"
    "call_with_wrong_fde: .cfi_startproc\n"
    "stp x29, x30, [sp, -16]!; blr x0; ldp x29, x30, [sp], 16; ret; .cfi_endproc\n"
    ".popsection");
#endif

extern void *__libc_stack_end;

static uint64_t words[16 * KIB];
static StackCopy stack;
static Registers registers;
static LibunwindMapping mappings[LIBUNWIND_MAPPINGS_MAX];
static size_t mapping_count;

__attribute__((noinline, no_sanitize_address)) static void take_sample(void) {
    static ucontext_t context;
    getcontext(&context);
    registers = (Registers){.arch = ARCH_NATIVE};
#ifdef __x86_64__
    static const int order[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15};
    for (unsigned i = 0; i < ARRAY_SIZE(order); i++)
        registers_set(&registers, i, context.uc_mcontext.gregs[order[i]]);
    registers.pc = context.uc_mcontext.gregs[REG_RIP];
#else
    for (unsigned i = 0; i < 31; i++)
        registers_set(&registers, i, context.uc_mcontext.regs[i]);
    registers_set(&registers, 31, context.uc_mcontext.sp);
    registers.pc = context.uc_mcontext.pc;
#endif
    uint64_t sp = registers.value[arch_info(ARCH_NATIVE)->sp];
    stack = (StackCopy){sp, (uint8_t *)words, MIN(sizeof words, (uintptr_t)__libc_stack_end - sp)};
    for (size_t i = 0; i < stack.size / sizeof *words; i++)
        words[i] = ((volatile uint64_t *)sp)[i]; /* NOLINT */
}

static int add_mappings(struct dl_phdr_info *object, size_t size, void *userdata) {
    (void)size, (void)userdata;
    const char *path = *object->dlpi_name ? object->dlpi_name : "/proc/self/exe";
    if (*object->dlpi_name && !strstr(path, "/libc") && !strstr(path, "/libasan"))
        return 0;
    for (const Elf64_Phdr *p = object->dlpi_phdr; p < object->dlpi_phdr + object->dlpi_phnum; p++) {
        uint64_t start = object->dlpi_addr + p->p_vaddr;
        if (p->p_type == PT_LOAD && (p->p_flags & PF_X))
            mappings[mapping_count++] =
                (LibunwindMapping){start, start + p->p_filesz, p->p_offset, index_of_path(path)};
    }
    return 0;
}

static StepResult step(Registers *r) {
    uint64_t pc = r->pc - r->pc_is_return;
    for (const LibunwindMapping *m = mappings; m < mappings + mapping_count; m++) {
        if (pc >= m->start && pc < m->end) {
            UnwindRule rule = index_find_rule(m->index, pc - m->start + m->offset);
            return rule_step(&rule, &stack, r);
        }
    }
    return STEP_NO_RULE;
}

static StepResult walk(Registers r) {
    StepResult result;
    while ((result = step(&r)) == STEP_OK)
        continue;
    return result;
}

typedef struct Answer {
    bool has_come;
    StepResult result;
    Registers registers;
} Answer;

static void on_answer(void *userdata, StepResult result, const Registers *r) {
    *(Answer *)userdata = (Answer){true, result, *r};
}

static LibunwindRequest request_for(unsigned steps) {
    LibunwindRequest request = {0, registers, stack, steps, mapping_count};
    memcpy(request.mappings, mappings, sizeof mappings);
    return request;
}

static Answer ask_libunwind(unsigned steps) {
    AUTO(sd_event_unrefp) sd_event *loop = NULL;
    UserWorkers *h = NULL;
    LibunwindRequest request = request_for(steps);
    Answer answer = {0};
    assert_ok(sd_event_new(&loop));
    assert_ok(user_workers_new(loop, &h));
    assert_ok(libunwind_submit(h, &request, on_answer, &answer));
    while (!answer.has_come)
        assert_ok(sd_event_run(loop, UINT64_MAX));
    user_workers_free(h);
    return answer;
}

static void rules_and_libunwind_agree_up_to_the_start(void **state) {
    (void)state;
    take_sample();
    Registers r = registers;
    unsigned steps = 0;
    while (step(&r) == STEP_OK)
        steps++;
    assert_true(steps >= 4);
    assert_int_equal(step(&r), STEP_OUTERMOST);
    assert_int_equal(ask_libunwind(steps).registers.pc, r.pc);
    assert_int_equal(ask_libunwind(steps + 1).result, STEP_OUTERMOST);
    stack.size /= 2;
    assert_int_equal(walk(registers), STEP_COPY_ENDED);
}

static void libunwind_gets_past_complex_rules(void **state) {
    (void)state;
    call_with_odd_base(take_sample);
    assert_int_equal(walk(registers), STEP_NEEDS_LIBUNWIND);
    Answer answer = ask_libunwind(2);
    assert_int_equal(answer.result, STEP_OK);
    assert_int_equal(answer.registers.pc, (uintptr_t)after_odd_base);
    assert_int_equal(walk(answer.registers), STEP_OUTERMOST);
    assert_int_equal(walk(ask_libunwind(3).registers), STEP_OUTERMOST);

    stack.size = answer.registers.value[arch_info(ARCH_NATIVE)->sp] - stack.address;
    assert_int_equal(ask_libunwind(3).result, STEP_COPY_ENDED);
    registers.pc = 1;
    assert_int_equal(ask_libunwind(1).result, STEP_NEEDS_LIBUNWIND);
}

static void code_overrules_a_wrong_fde(void **state) {
    (void)state;
    call_with_wrong_fde(take_sample);
    assert_int_equal(walk(registers), STEP_OUTERMOST);
}

static void each_request_is_answered_also_at_the_end(void **state) {
    (void)state;
    static Answer answers[20];
    AUTO(sd_event_unrefp) sd_event *loop = NULL;
    UserWorkers *h = NULL;
    take_sample();
    LibunwindRequest request = request_for(1);
    assert_ok(sd_event_new(&loop));
    assert_ok(user_workers_new(loop, &h));
    size_t count = 0;
    while (count < ARRAY_SIZE(answers) &&
           libunwind_submit(h, &request, on_answer, &answers[count]) >= 0)
        count++;
    assert_int_equal(count, ARRAY_SIZE(answers));
    while (!answers[5].has_come)
        assert_ok(sd_event_run(loop, UINT64_MAX));
    user_workers_free(h);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(answers[i].result, i <= 5 ? STEP_OK : STEP_NEEDS_LIBUNWIND);
}

#ifdef __x86_64__
static uint64_t handlers_context;

static void on_signal(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    handlers_context = (uintptr_t)context;
    take_sample();
}

static void take_sample_in_handler(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO},
              NULL);
    raise(SIGUSR1);
}

static void a_signal_frame_leads_to_the_interrupted_code(void **state) {
    (void)state;
    take_sample_in_handler();
    assert_int_equal(walk(registers), STEP_OUTERMOST);
}

static bool is_torn(Registers r, uint64_t pc, uint64_t sp) {
    Registers saved;
    r.pc = pc;
    registers_set(&r, arch_info(r.arch)->sp, sp);
    return signal_has_torn(&r, signal_frame_is_on_top(&r, &stack, &saved) ? &saved : NULL);
}

static void half_a_switch_to_or_from_a_handler_is_seen(void **state) {
    (void)state;
    take_sample_in_handler();
    Registers old;
    uint64_t context = handlers_context + offsetof(ucontext_t, uc_mcontext);
    assert_int_equal(signal_frame_read(ARCH_X86_64, &stack, context, &old), STEP_OK);
    assert_int_equal(signal_frame_read(ARCH_X86_64, &stack, context - 8, &old), STEP_BAD);
    uint64_t old_sp = old.value[7], new_sp = handlers_context - 8, handler = (uintptr_t)on_signal;
    assert_false(is_torn(old, old.pc, old_sp));
    assert_true(is_torn(old, old.pc, handlers_context));

    Registers r = old;
    r.value[0] = 0;
    r.value[5] = SIGUSR1;
    r.value[4] = handlers_context + 304;
    r.value[1] = handlers_context;
    assert_true(is_torn(r, handler, old_sp));
    assert_true(is_torn(r, old.pc, new_sp));
    assert_false(is_torn(r, handler, new_sp));
    assert_false(is_torn(r, handler + 4, new_sp - 64));
}
#endif

static void an_arm64_handler_needs_its_own_link_register(void **state) {
    (void)state;
    /* The kernel's struct rt_sigframe, as far as the record of the floating-point registers. */
    const uint64_t frame[80] = {[69] = 0x401000, [70] = 0x8000, [71] = 0x402000, [74] = 0x46508001};
    const StackCopy copy = {0x6000, (const uint8_t *)frame, sizeof frame};
    Registers r = {.arch = ARCH_ARM64, .pc = 0x403000}, saved;
    registers_set(&r, 31, 0x6000);
    registers_set(&r, 30, 0x401000);
    assert_true(signal_frame_is_on_top(&r, &copy, &saved));
    assert_true(signal_has_torn(&r, &saved));
    registers_set(&r, 30, 0x404000);
    assert_false(signal_has_torn(&r, &saved));
    r.pc = 0x402000;
    assert_true(signal_has_torn(&r, &saved));
}

static void a_signed_return_address_is_stripped(void **state) {
    (void)state;
    const uint64_t record[] = {0x7000, 0x002dffffb7e01234};
    UnwindRule rule = {.kind = RULE_PLAIN,
                       .cfa_register = 31,
                       .cfa_offset = 16,
                       .return_how = SAVED_AT_CFA,
                       .return_offset = -8};
    Registers r = {.arch = ARCH_ARM64};
    registers_set(&r, 31, 0x6000);
    assert_int_equal(rule_step(&rule, &(StackCopy){0x6000, (const uint8_t *)record, 16}, &r),
                     STEP_OK);
    assert_int_equal(r.pc, 0xffffb7e01234);
}

static void a_clones_child_has_no_caller(void **state) {
    (void)state;
    const uint64_t back = 0x401000;
    const StackCopy copy = {0x6000, (const uint8_t *)&back, sizeof back};
    UnwindRule rule = {.kind = RULE_PLAIN,
                       .flags = RULE_CLONING,
                       .cfa_register = 7,
                       .cfa_offset = 8,
                       .return_how = SAVED_AT_CFA,
                       .return_offset = -8};
    Registers r = {.arch = ARCH_X86_64};
    registers_set(&r, 7, 0x6000);
    registers_set(&r, 0, 0);
    assert_int_equal(rule_step(&rule, &copy, &r), STEP_OUTERMOST);
    registers_set(&r, 0, 1234);
    assert_int_equal(rule_step(&rule, &copy, &r), STEP_OK);
    assert_int_equal(r.pc, back);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_and_libunwind_agree_up_to_the_start),
        cmocka_unit_test(libunwind_gets_past_complex_rules),
        cmocka_unit_test(code_overrules_a_wrong_fde),
        cmocka_unit_test(each_request_is_answered_also_at_the_end),
#ifdef __x86_64__
        cmocka_unit_test(a_signal_frame_leads_to_the_interrupted_code),
        cmocka_unit_test(half_a_switch_to_or_from_a_handler_is_seen),
#endif
        cmocka_unit_test(an_arm64_handler_needs_its_own_link_register),
        cmocka_unit_test(a_signed_return_address_is_stripped),
        cmocka_unit_test(a_clones_child_has_no_caller),
    };
    dl_iterate_phdr(add_mappings, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}

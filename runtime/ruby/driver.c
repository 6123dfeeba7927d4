/* CRuby. Its frames are a chain of their own, which read.c takes at the sample. */
#include "runtime/driver.h"
#include "runtime/ruby/layout.h"

/* YJIT saves three registers when it is entered, and then jumps from method to method. Around some
 * calls it saves more. */
#define YJIT_SAVED_WORDS 3
#define YJIT_WORDS_MAX 20
#define FIRST_FRAME_BYTES_MAX 1024

static const uint8_t reader[] __attribute__((aligned(8))) = {
#include "runtime/ruby/read.bpf.h"
};

static bool is_in(RubyCode code, uint64_t address) {
    return address - code.start < code.size;
}

static bool may_enter_yjit(const RubyLayout *l, uint64_t address, unsigned saved_words) {
    return is_in(l->evaluator, address) || is_in(l->loop, address) ||
           (saved_words == YJIT_SAVED_WORDS && is_in(l->other_jit_callers, address));
}

static RuntimeResult step_out_of_yjit(RuntimeStep *step) {
    const Registers *r = step->registers;
    const ArchInfo *arch = arch_info(r->arch);
    for (unsigned words = 0; words < YJIT_WORDS_MAX; words++) {
        uint64_t slot = r->value[arch->sp] + words * sizeof slot, caller;
        if (!stack_copy_read(step->stack, slot, sizeof caller, &caller))
            break;
        if (!may_enter_yjit(step->layout, caller - step->bias, words))
            continue;
        UnwindRule rule = frame_pointer_rule(r->arch);
        /* It has a frame pointer only with --yjit-perf. */
        if (!registers_know(r, arch->fp) || r->value[arch->fp] != slot - sizeof slot) {
            rule.cfa_register = arch->sp;
            rule.cfa_offset = (int32_t)((words + 1) * sizeof slot);
            rule.fp_how = SAVED_SAME;
        }
        return step_by_rule(step, &rule);
    }
    return RUNTIME_NOT_MINE;
}

/* The frame right below the values has no caller, or has it beyond them. */
static bool is_first_frame(RuntimeStep *step) {
    Item item;
    Cursor items = step->services->find_items(step), bytes;
    Registers registers;
    if (!items_next(&items, &item, &bytes) || item.kind != RUBY_ITEM_VALUES ||
        item.value - step->registers->value[arch_info(ARCH_X86_64)->sp] > FIRST_FRAME_BYTES_MAX)
        return false;
    registers = *step->registers;
    StepResult result = rule_step(step->rule, step->stack, &registers);
    return result == STEP_COPY_ENDED || result == STEP_BAD;
}

static RuntimeResult step_ruby(RuntimeStep *step) {
    if (step->stack && step->place == PLACE_GENERATED)
        return step_out_of_yjit(step);
    return step->stack && step->place == PLACE_OWN_BINARY && step->rule && is_first_frame(step)
               ? RUNTIME_OUTERMOST
               : RUNTIME_NOT_MINE;
}

static const char *const call_helpers[] = {
    "invoke_block_", "invoke_iseq_block_", "rb_call0",   "rb_funcall", "rb_vm_call",
    "rb_vm_invoke",  "rb_vm_opt_send",     "rb_vm_send", "rb_yield",   "vm_call",
    "vm_invoke_",    "vm_yield",           NULL,
};

static const RuntimeChain chain = {
    .evaluator = "rb_vm_exec",
    .call_helpers = call_helpers,
    .counts_runs = true,
    .loop = "vm_exec_core",
    .passages = (const char *const[]){"vm_sendish", NULL},
};

static const RuntimeCommand commands[] = {
    {" ruby ", "", " -I -r ", "wWv"},
    {0},
};

const RuntimeDriver ruby_driver = {
    .name = "Ruby",
    .version = 1,
    .layout_size = sizeof(RubyLayout),
    .file_hints = {"ruby"},
    .commands = commands,
    .reader = {reader, sizeof reader},
    .chain = &chain,
    .step = step_ruby,
};

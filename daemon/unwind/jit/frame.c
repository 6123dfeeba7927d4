#include "daemon/unwind/jit/frame.h"

#include "common/base/text.h"
#include "daemon/unwind/jit/probe.h"

#define FUNCTION_ALIGNMENT 16
#define SAME_FUNCTION_BYTES 256

static bool is_code(const JitFrame *f, uint64_t address) {
    return mappings_find(f->mappings, address);
}

static StepResult try_rule(const JitFrame *f, const UnwindRule *rule, Registers *r) {
    Registers caller = *r;
    StepResult result = rule_step(rule, f->stack, &caller);
    if (result != STEP_OK || !is_code(f, caller.pc - 1))
        return result == STEP_COPY_ENDED ? result : STEP_BAD;
    *r = caller;
    return STEP_OK;
}

/* A frame that the frame pointer skips has left its return address below it. */
static bool stack_may_hide_caller(const JitFrame *f, const Registers *r) {
    const ArchInfo *arch = arch_info(r->arch);
    uint64_t word;
    for (uint64_t address = r->value[arch->sp];
         address < r->value[arch->fp] && stack_copy_read(f->stack, address, arch->word_size, &word);
         address += arch->word_size)
        if (is_code(f, rule_strip_signature(r->arch, word)))
            return true;
    return false;
}

/* Or, in an interrupted frame, in a register. Pointers to functions are aligned, and a return into
 * this same function has already happened. */
static bool registers_may_hide_caller(const JitFrame *f, const Registers *r) {
    const ArchInfo *arch = arch_info(r->arch);
    uint64_t saved = 0;
    stack_copy_read(f->stack, r->value[arch->fp] + arch->word_size, arch->word_size, &saved);
    for (unsigned n = 0; n < REGISTERS_MAX && !r->pc_is_return; n++) {
        uint64_t value = rule_strip_signature(r->arch, r->value[n]);
        bool is_candidate =
            arch->link < REGISTERS_MAX ? n == arch->link : value % FUNCTION_ALIGNMENT != 0;
        if (registers_know(r, n) && is_candidate && r->pc - value > SAME_FUNCTION_BYTES &&
            value != rule_strip_signature(r->arch, saved) && is_code(f, value))
            return true;
    }
    return false;
}

StepResult jit_frame_step(const JitFrame *f, Registers *r) {
    UnwindRule chain = frame_pointer_rule(r->arch);
    if (f->is_chained && r->pc_is_return)
        return try_rule(f, &chain, r);
    StepResult result = f->probed.kind == RULE_NONE ? STEP_BAD : try_rule(f, &f->probed, r);
    if (result != STEP_BAD)
        return result;
    if (!registers_know(r, arch_info(r->arch)->fp) || stack_may_hide_caller(f, r) ||
        registers_may_hide_caller(f, r))
        return STEP_BAD;
    /* Nothing says that the register is a frame pointer, so it may well point past the copy. */
    return try_rule(f, &chain, r) == STEP_OK ? STEP_OK : STEP_BAD;
}

static bool any_mapping(const Mappings *set, bool (*matches)(const Mapping *m)) {
    for (; set; set = set->below)
        for (size_t i = 0; i < set->count; i++)
            if (matches(&set->items[i]))
                return true;
    return false;
}

static bool is_generated(const Mapping *m) {
    return !m->binary;
}

static bool is_jvm(const Mapping *m) {
    return m->binary && text_ends_with(m->binary->path, "/libjvm.so");
}

bool mappings_have_generated_code(const Mappings *mappings) {
    return any_mapping(mappings, is_generated);
}

bool mappings_have_jvm(const Mappings *mappings) {
    return any_mapping(mappings, is_jvm);
}

/* Generated code that no other driver knows, and the parts of a runtime that have no unwind rules.
 * Names come from the process's perf map, and callers from its instructions or its frame pointers.
 */
#include "runtime/driver.h"

#include "runtime/generic/queries.h"

#define FUNCTION_ALIGNMENT 16
#define SAME_FUNCTION_BYTES 256

typedef struct Scratch {
    bool has_left_generated_code;
} Scratch;

/* A frame that the frame pointer skips has left its return address below it. */
static bool stack_may_hide_caller(const RuntimeStep *step) {
    const Registers *r = step->registers;
    const ArchInfo *arch = arch_info(r->arch);
    uint64_t word;
    for (uint64_t address = r->value[arch->sp];
         address < r->value[arch->fp] &&
         stack_copy_read(step->stack, address, arch->word_size, &word);
         address += arch->word_size)
        if (step->services->is_code(step, rule_strip_signature(r->arch, word)))
            return true;
    return false;
}

/* Or, in an interrupted frame, in a register. Pointers to functions are aligned, and a return into
 * this same function has already happened. */
static bool registers_may_hide_caller(const RuntimeStep *step) {
    const Registers *r = step->registers;
    const ArchInfo *arch = arch_info(r->arch);
    uint64_t saved = 0;
    stack_copy_read(step->stack, r->value[arch->fp] + arch->word_size, arch->word_size, &saved);
    for (unsigned n = 0; n < REGISTERS_MAX && !r->pc_is_return; n++) {
        uint64_t value = rule_strip_signature(r->arch, r->value[n]);
        bool is_candidate =
            arch->link < REGISTERS_MAX ? n == arch->link : value % FUNCTION_ALIGNMENT != 0;
        if (registers_know(r, n) && is_candidate && r->pc - value > SAME_FUNCTION_BYTES &&
            value != rule_strip_signature(r->arch, saved) && step->services->is_code(step, value))
            return true;
    }
    return false;
}

/* A step that might skip a caller is not taken. */
static RuntimeResult find_caller(RuntimeStep *step, bool is_generated) {
    const Registers *r = step->registers;
    UnwindRule chain = frame_pointer_rule(r->arch);
    if (step->keeps_frame_pointers && r->pc_is_return)
        return step_by_rule(step, &chain);

    RuntimeQuery query = {QUERY_RULE, {r->pc, r->pc_is_return, is_generated}};
    const UnwindRule *rule =
        r->arch == ARCH_X86_64 ? answer_record(step_ask(step, query, 0), sizeof *rule) : NULL;
    RuntimeResult result = rule ? step_by_rule(step, rule) : RUNTIME_CUT;
    if (result != RUNTIME_CUT)
        return result;
    if (!step->is_guessing && (!registers_know(r, arch_info(r->arch)->fp) ||
                               stack_may_hide_caller(step) || registers_may_hide_caller(step)))
        return RUNTIME_CUT;
    /* Nothing says that the register is a frame pointer, so it may well point past the copy. */
    return step_by_rule(step, &chain) == RUNTIME_STEPPED ? RUNTIME_STEPPED : RUNTIME_CUT;
}

static void add_name(RuntimeStep *step) {
    if (step_ask(step, (RuntimeQuery){QUERY_HAS_MAP}, ASK_OPTIONAL))
        step_add_frames(step,
                        step_ask(step, (RuntimeQuery){QUERY_NAME, {step->address}}, ASK_OPTIONAL));
}

static RuntimeResult step_generated(RuntimeStep *step) {
    Scratch *scratch = step->scratch;
    bool is_generated = step->place == PLACE_GENERATED;
    if (is_generated && !step->is_named)
        add_name(step);
    if (!step->stack)
        return RUNTIME_NOT_MINE;

    /* A runtime's built-in code is generated too, though when the runtime was built. */
    if (!is_generated && !(step->rule->flags & RULE_BUILT_IN) &&
        !scratch->has_left_generated_code && !step->services->has_mapping(step, NULL))
        return RUNTIME_NOT_MINE;
    /* HotSpot uses the frame pointer for anything, unless it is told not to. */
    if (!step->keeps_frame_pointers && !scratch->has_left_generated_code &&
        step->services->has_mapping(step, "/libjvm.so"))
        return RUNTIME_CUT;

    scratch->has_left_generated_code = true;
    step->sp_is_inexact = step->registers->arch == ARCH_ARM64;
    return find_caller(step, is_generated);
}

/* Runtimes that have no driver of their own. */
static const RuntimeCommand commands[] = {
    {" sh bash dash zsh ksh ", "", " -o -O ", "aefilnuvx"},
    {" lua luajit ", "", " -l ", "EW"},
    {0},
};

const RuntimeDriver generic_driver = {
    .name = "generated code",
    .commands = commands,
    .reads_memory = true,
    .reads_perf_map = true,
    .step = step_generated,
};

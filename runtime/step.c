/* What the drivers' steps share. */
#include "runtime/driver.h"

RuntimeResult step_by_rule(RuntimeStep *step, const UnwindRule *rule) {
    Registers caller = *step->registers;
    StepResult result = rule_step(rule, step->stack, &caller);
    if (result != STEP_OK || !step->services->is_code(step, caller.pc - 1))
        return result == STEP_COPY_ENDED ? RUNTIME_COPY_ENDED : RUNTIME_CUT;
    *step->registers = caller;
    return RUNTIME_STEPPED;
}

UnwindRule frame_pointer_rule(Arch arch) {
    int word = arch_info(arch)->word_size;
    return (UnwindRule){
        .kind = RULE_PLAIN,
        .cfa_register = arch_info(arch)->fp,
        .cfa_offset = 2 * word,
        .return_how = SAVED_AT_CFA,
        .return_offset = -word,
        .fp_how = SAVED_AT_CFA,
        .fp_offset = -2 * word,
        .aux_how = SAVED_LOST,
    };
}

/* .NET's CoreCLR. Its jitted and ReadyToRun methods have frames on the native stack. */
#include "runtime/driver.h"

#include "common/base/text.h"
#include "runtime/dotnet/layout.h"

#define THUNK_PUSHES_MAX 2

/* An assembly's import thunk pushes an index and its module, which are not code, and jumps on. */
static RuntimeResult step_thunk(RuntimeStep *step) {
    UnwindRule rule = {.kind = RULE_PLAIN,
                       .cfa_register = arch_info(ARCH_X86_64)->sp,
                       .return_how = SAVED_AT_CFA,
                       .return_offset = -8,
                       .fp_how = SAVED_SAME,
                       .aux_how = SAVED_SAME};
    RuntimeResult result = RUNTIME_CUT;
    for (int pushes = 0; pushes <= THUNK_PUSHES_MAX && result == RUNTIME_CUT; pushes++) {
        rule.cfa_offset += 8;
        result = step_by_rule(step, &rule);
    }
    return result;
}

static RuntimeResult step_method(RuntimeStep *step) {
    if (step->place != PLACE_GENERATED)
        return RUNTIME_NOT_MINE;
    bool is_in_call = !step->stack || step->registers->pc_is_return;
    const RuntimeAnswer *method =
        step_ask(step, (RuntimeQuery){QUERY_METHOD, {step->address, is_in_call}}, 0);
    const UnwindRule *rule = answer_record(method, sizeof *rule);
    if (rule) {
        step_add_frames(step, method);
        step->label = "[stub]";
    }
    if (!step->stack)
        return RUNTIME_NOT_MINE;
    if (rule && rule->kind != RULE_NONE)
        return step_by_rule(step, rule);
    if (rule && !is_in_call && text_ends_with(step->path, ".dll"))
        return step_thunk(step);
    if (rule || !step->is_guessing)
        return RUNTIME_NOT_MINE;

    /* Nearly every method keeps a frame pointer, so one batch can ask for the whole stack. */
    UnwindRule guess = frame_pointer_rule(step->registers->arch);
    return step_by_rule(step, &guess);
}

static const RuntimeCommand commands[] = {
    {" dotnet ", "",
     " --additional-deps --additionalprobingpath --depsfile --fx-version --roll-forward "
     "--runtimeconfig ",
     "d", .advice = "Start it with DOTNET_PerfMapEnabled=1", .verb = "exec"},
    {0},
};

const RuntimeDriver dotnet_driver = {
    .name = ".NET",
    .version = 2,
    .layout_size = sizeof(DotnetLayout),
    .file_hints = {"libcoreclr"},
    .commands = commands,
    .companion_suffix = ".pdb",
    .reads_memory = true,
    .step = step_method,
};

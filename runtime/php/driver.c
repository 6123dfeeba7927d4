/* PHP. Its frames are a chain of their own, which read.c takes at the sample. */
#include "runtime/driver.h"
#include "runtime/php/layout.h"

static const uint8_t reader[] __attribute__((aligned(8))) = {
#include "runtime/php/read.bpf.h"
};

static RuntimeResult step_php(RuntimeStep *step) {
    const PhpLayout *l = step->layout;
    if (step->stack && step->registers->pc_is_return &&
        step->address - step->bias - l->fiber_start < l->fiber_start_size)
        return RUNTIME_OUTERMOST;
    /* The evaluator jumps to the JIT's code, which has no frame of its own. It is in opcache's
     * shared memory, unlike that of regular expressions. */
    if (!step->stack || step->place != PLACE_GENERATED || !l->evaluator_body || !step->is_shared ||
        *step->path)
        return RUNTIME_NOT_MINE;
    step->registers->pc = step->bias + l->evaluator_body;
    step->registers->pc_is_return = false;
    return RUNTIME_STEPPED;
}

static const char *const call_helpers[] = {
    "ZEND_", "zend_call_function", "zend_call_known_", "zend_call_method", NULL,
};

static const RuntimeChain chain = {
    .evaluator = "execute_ex",
    .call_helpers = call_helpers,
    .counts_runs = true,
    .switchers = (const char *const[]){"zend_fiber_switch_context", "zend_generator_resume", NULL},
    .finalizers = (const char *const[]){"zend_objects_store_del", "zend_objects_destroy_", NULL},
};

static const RuntimeCommand commands[] = {
    {" php ", " -f ", " -d -c ", "nq"},
    {0},
};

const RuntimeDriver php_driver = {
    .name = "PHP",
    .version = 1,
    .layout_size = sizeof(PhpLayout),
    .file_hints = {"php"},
    .commands = commands,
    .reader = {reader, sizeof reader},
    .chain = &chain,
    .step = step_php,
};

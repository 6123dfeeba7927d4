/* Go. Its table of functions gives names and unwind rules, so its frames are walked as native ones.
 * This adds lines and inlined calls, and follows a thread between its system stack and that of its
 * goroutine. */
#include "runtime/driver.h"
#include "runtime/go/layout.h"
#include "runtime/go/thread.h"

#define C_STACK_ALIGNMENT 16

typedef struct Scratch {
    GoThread thread; /* its saved places are those of the frames that are still to come */
    bool has_looked, has_thread;
    bool has_left_goroutine; /* so the one that the thread has now is not the caller */
} Scratch;

/* NULL if the sample does not say, as with the fixed copy. */
static GoThread *find_thread(const RuntimeStep *step) {
    Scratch *s = step->scratch;
    Item item;
    for (Cursor items = step->items, bytes; !s->has_looked && items_next(&items, &item, &bytes);) {
        if (item.kind == ITEM_GO_THREAD) {
            cursor_read(&bytes, &s->thread, sizeof s->thread);
            s->has_thread = !bytes.failed;
        }
    }
    s->has_looked = true;
    return s->has_thread ? &s->thread : NULL;
}

static uint64_t *stack_pointer(const RuntimeStep *step) {
    return &step->registers->value[arch_info(step->registers->arch)->sp];
}

/* Leaves the frame that the function has at `sp`. */
static RuntimeResult step_from(RuntimeStep *step, uint64_t sp) {
    UnwindRule rule = *step->rule;
    rule.kind = RULE_PLAIN;
    *stack_pointer(step) = sp;
    return sp ? step_by_rule(step, &rule) : RUNTIME_CUT;
}

static RuntimeResult step_by_frame_pointer(RuntimeStep *step) {
    const Registers *r = step->registers;
    unsigned fp = arch_info(r->arch)->fp;
    UnwindRule rule = frame_pointer_rule(r->arch);
    if (!registers_know(r, fp))
        return RUNTIME_CUT;
    *stack_pointer(step) = r->value[fp];
    return step_by_rule(step, &rule);
}

/* morestack has no frame on the goroutine's stack: it has saved its caller's place. */
static RuntimeResult step_to_saved_place(RuntimeStep *step, const GoThread *t) {
    if (!go_is_on_goroutine(t, t->sp) || !step->services->is_code(step, t->pc - 1))
        return RUNTIME_CUT;
    Registers *r = step->registers;
    *r = (Registers){.arch = r->arch, .pc = t->pc, .pc_is_return = true};
    registers_set(r, arch_info(r->arch)->sp, t->sp);
    return RUNTIME_STEPPED;
}

/* Called on the system stack it stays there, and keeps its stack pointer in its aligned frame. */
static RuntimeResult step_out_of_cgo_call(RuntimeStep *step, const GoThread *t) {
    uint64_t size = ((const GoLayout *)step->layout)->cgo_call_bytes;
    uint64_t sp = *stack_pointer(step), frame = t ? t->system_sp - size : 0;
    if (t && (sp == t->system_sp || sp == frame || sp == frame - frame % C_STACK_ALIGNMENT))
        return step_from(step, t->sp);
    uint64_t place = sp + (size > C_STACK_ALIGNMENT ? 40 : 0), goroutine;
    if (!size || !step->registers->pc_is_return || !stack_copy_read(step->stack, place, 8, &sp) ||
        !stack_copy_read(step->stack, place + 8, 8, &goroutine) || goroutine)
        return RUNTIME_CUT;
    return step_from(step, sp);
}

/* It has a frame of one size on each stack. That on the system stack starts with the place that was
 * saved before, and that on the goroutine's lies below the call of C. */
static RuntimeResult step_out_of_callback(RuntimeStep *step, GoThread *t) {
    uint64_t sp = *stack_pointer(step);
    if (go_is_on_goroutine(t, sp)) {
        t->sp = sp + step->rule->cfa_offset;
        sp = t->system_sp;
    }
    if (sp == t->system_sp && !stack_copy_read(step->stack, sp, 8, (uint64_t *)&t->system_sp))
        return RUNTIME_COPY_ENDED;
    return step_from(step, sp);
}

static RuntimeResult step_across(RuntimeStep *step, GoSwitch kind) {
    const Scratch *scratch = step->scratch;
    GoThread *t = find_thread(step);
    uint64_t sp = *stack_pointer(step);
    if (kind == GO_SWITCH_FRAME_POINTER)
        return step_by_frame_pointer(step);
    if (kind == GO_SWITCH_CGO_CALLBACK && !t && scratch->has_left_goroutine)
        return step_from(step, sp);
    if (t && kind == GO_SWITCH_CGO_CALLBACK)
        return step_out_of_callback(step, t);
    if (t && go_is_on_goroutine(t, sp))
        return kind == GO_SWITCH_RESUME ? RUNTIME_CUT : step_from(step, sp);
    if (kind == GO_SWITCH_CGO_CALL)
        return step_out_of_cgo_call(step, t);
    if ((kind == GO_SWITCH_FOR_GOOD && (t || step->registers->pc_is_return)) ||
        (kind == GO_SWITCH_MORE_STACK && scratch->has_left_goroutine))
        return RUNTIME_OUTERMOST;
    if (!t)
        return RUNTIME_CUT;
    if (kind == GO_SWITCH_MORE_STACK)
        return t->high ? step_to_saved_place(step, t) : RUNTIME_OUTERMOST;
    return step_from(step, kind == GO_SWITCH_SYSTEM_STACK && sp == t->system_sp ? t->sp : sp);
}

static RuntimeResult step_go(RuntimeStep *step) {
    const GoLayout *l = step->layout;
    if (step->place != PLACE_OWN_BINARY || !step->rule)
        return RUNTIME_NOT_MINE;
    uint64_t address = step->address - step->bias;
    if (l->function_data && address - l->text < l->text_size)
        step_add_frames(step,
                        step_ask(step, (RuntimeQuery){QUERY_GO_LINES, {address}}, ASK_OPTIONAL));

    GoSwitch kind = step->rule->cfa_addend;
    if (step->rule->kind == RULE_PLAIN && kind == GO_SWITCH_DETACHED)
        ((Scratch *)step->scratch)->has_left_goroutine = true;
    return step->rule->kind == RULE_SWITCH && kind ? step_across(step, kind) : RUNTIME_NOT_MINE;
}

const RuntimeDriver go_driver = {
    .name = "Go",
    .version = 2,
    .layout_size = sizeof(GoLayout),
    .reads_memory = true,
    .step = step_go,
};

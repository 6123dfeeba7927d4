/* BEAM with its JIT. Erlang code calls and returns on its process's own stack, which holds only
 * tagged terms and return addresses. To call C code it changes to the thread's stack. */
#include "runtime/driver.h"

#include "runtime/beam/layout.h"
#include "runtime/beam/queries.h"

#define WORD 8
#define TAG_MASK 3

static const uint8_t reader[] __attribute__((aligned(8))) = {
#include "runtime/beam/read.bpf.h"
};

typedef struct Scratch {
    const ModulesView *view;
    uint64_t newest; /* the identity of the module that was loaded last */
    ModuleExtent newest_extent;
    StackCopy part; /* that was read last */
    bool has_left_function, is_on_process_stack;
} Scratch;

static bool read_stack(RuntimeStep *step, uint64_t address, uint64_t *ret) {
    Scratch *s = step->scratch;
    if (stack_copy_read(&s->part, address, WORD, ret))
        return true;
    Item item;
    s->part = *step->stack;
    for (Cursor items = step->items, bytes; items_next(&items, &item, &bytes);)
        if (item.kind == ITEM_PROCESS_STACK && address - item.value < bytes.size)
            s->part = (StackCopy){item.value, bytes.data, bytes.size};
    return stack_copy_read(&s->part, address, WORD, ret);
}

/* Its value, or 0 if the sample has none. */
static uint64_t find_item(const RuntimeStep *step, unsigned kind, Cursor *ret_bytes) {
    Item item;
    for (Cursor items = step->items; items_next(&items, &item, ret_bytes);)
        if (item.kind == kind)
            return item.value;
    return 0;
}

/* 0 if it is not known. */
static uint64_t stack_pointer(const RuntimeStep *step, StackPointer place) {
    const Registers *r = step->registers;
    const ArchInfo *arch = arch_info(r->arch);
    const Scratch *s = step->scratch;
    if (place == POINTER_IN_SP)
        return r->value[arch->sp];
    if (place == POINTER_UNKNOWN || s->is_on_process_stack)
        return 0;
    if (place == POINTER_IN_FP)
        return registers_know(r, arch->fp) ? r->value[arch->fp] : 0;
    return find_item(step, ITEM_SAVED_STACK_POINTER, &(Cursor){0});
}

/* By the first return address from `slot` on; with `is_exact`, by the one that is there. */
static RuntimeResult leave(RuntimeStep *step, uint64_t slot, bool is_exact) {
    const ModulesView *view = ((const Scratch *)step->scratch)->view;
    for (uint64_t word; read_stack(step, slot, &word); slot += WORD) {
        if (word == view->exit_address)
            return RUNTIME_OUTERMOST;
        if ((is_exact || !(word & TAG_MASK)) && step->services->is_code(step, word)) {
            *step->registers = (Registers){ARCH_X86_64, .pc = word, .pc_is_return = true};
            registers_set(step->registers, arch_info(ARCH_X86_64)->sp, slot + WORD);
            return RUNTIME_STEPPED;
        }
        if (is_exact)
            return RUNTIME_CUT;
    }
    return RUNTIME_COPY_ENDED;
}

/* It is part of the query, so that what was said of a module is not used for the next one. */
static uint64_t last_change_ns(const ModulesView *view, uint64_t address) {
    for (size_t i = MIN(view->change_count, CHANGES_MAX); i-- > 0;)
        if (address >= view->changes[i].start && address < view->changes[i].end)
            return view->changes[i].noticed_ns;
    return 0;
}

static bool find_view(RuntimeStep *step) {
    Scratch *s = step->scratch;
    Cursor bytes;
    if ((s->newest = find_item(step, ITEM_NEWEST_MODULE, &bytes)))
        cursor_read(&bytes, &s->newest_extent, sizeof s->newest_extent);
    const RuntimeAnswer *answer = step_ask(step, (RuntimeQuery){QUERY_MODULES, {s->newest}}, 0);
    return (s->view = answer_record(answer, sizeof *s->view));
}

/* Modules come and go between two looks at them. One that was first seen after the sample counts
 * only if it is no newer than the sample's newest. */
static bool was_loaded(const RuntimeStep *step, const Place *place) {
    const Scratch *s = step->scratch;
    if (step->address - s->newest_extent.start < s->newest_extent.size)
        return s->newest == place->module;
    return step->time_ns > place->loaded_by_ns ||
           s->view->newest_loaded_by_ns >= place->loaded_by_ns;
}

/* Finds more addresses to ask for in the same batch. */
static RuntimeResult guess(RuntimeStep *step) {
    Scratch *s = step->scratch;
    uint64_t saved = stack_pointer(step, POINTER_IN_PROCESS);
    s->has_left_function = !saved;
    s->is_on_process_stack = true;
    return leave(step, saved ?: stack_pointer(step, POINTER_IN_SP), false);
}

static RuntimeResult step_erlang(RuntimeStep *step) {
    Scratch *s = step->scratch;
    if (step->place != PLACE_GENERATED)
        return RUNTIME_NOT_MINE;
    if (!s->view && !find_view(step))
        return step->is_guessing ? RUNTIME_CUT : RUNTIME_NOT_MINE;

    Visit visit = !step->stack || !step->registers->pc_is_return ? VISIT_INTERRUPTED
                  : s->has_left_function                         ? VISIT_IN_FUNCTION
                                                                 : VISIT_IN_HELPER;
    RuntimeQuery query = {QUERY_PLACE,
                          {step->address, visit, last_change_ns(s->view, step->address)}};
    const RuntimeAnswer *answer = step_ask(step, query, 0);
    const Place *place = answer_record(answer, sizeof *place);
    if (!place && step->stack && step->is_guessing)
        return guess(step);
    if (place && !was_loaded(step, place))
        return RUNTIME_CUT;
    if (!place)
        return s->is_on_process_stack ? RUNTIME_CUT : RUNTIME_NOT_MINE;
    step_add_frames(step, answer);
    if (!step->stack)
        return RUNTIME_NOT_MINE;
    if (place->role == ROLE_ROOT)
        return s->is_on_process_stack ? RUNTIME_CUT : RUNTIME_OUTERMOST;

    /* A new frame's slots may still hold the return addresses of earlier calls, until it calls
     * Erlang code. So up to there the frames' sizes are needed. */
    FrameState frame = visit == VISIT_IN_FUNCTION ? (FrameState){0, POINTER_IN_SP} : place->frame;
    uint64_t sp = stack_pointer(step, frame.pointer);
    if (!sp || frame.size < 0)
        return RUNTIME_CUT;
    s->has_left_function |= place->role == ROLE_FUNCTION;
    s->is_on_process_stack |= s->has_left_function || frame.pointer != POINTER_IN_SP;
    return leave(step, sp + frame.size, visit != VISIT_IN_FUNCTION);
}

static const RuntimeCommand commands[] = {
    {" beam ", .advice = "Start it with +JPperf true"},
    {0},
};

const RuntimeDriver beam_driver = {
    .name = "Erlang/OTP",
    .version = 1,
    .layout_size = sizeof(BeamLayout),
    .file_hints = {"beam.smp"},
    .commands = commands,
    .reads_memory = true,
    .reader = {reader, sizeof reader},
    .step = step_erlang,
};

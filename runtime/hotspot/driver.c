/* HotSpot. Its frames lie on the native stack, and the decoder says what each pc's is like. */
#include "runtime/driver.h"

#include "runtime/hotspot/layout.h"
#include "runtime/hotspot/queries.h"

#define WORD 8
/* In an interpreter's frame, from its frame pointer. */
#define CALLER_SP_OFFSET (-8)
#define METHOD_OFFSET (-24)

typedef struct Scratch {
    Epochs epochs; /* after the sample */
} Scratch;

static bool ask_epochs(RuntimeStep *step) {
    Scratch *scratch = step->scratch;
    if (scratch->epochs.code)
        return true;
    const Epochs *epochs = answer_record(
        step_ask(step, (RuntimeQuery){QUERY_EPOCHS}, ASK_AFTER_SAMPLE), sizeof *epochs);
    /* Nearly every sample waits here, so its first walk is kept short. */
    if (!epochs || step->is_guessing)
        return false;
    scratch->epochs = *epochs;
    return true;
}

static bool holds(const RuntimeStep *step, const RuntimeAnswer *a, uint64_t epoch) {
    return a->asked_ns >= step->time_ns ||
           cursor_u64(&(Cursor){a->data.data, a->data.size}) == epoch;
}

static const RuntimeAnswer *ask_in_epoch(RuntimeStep *step, RuntimeQuery query, uint64_t epoch) {
    const RuntimeAnswer *a = step_ask(step, query, 0);
    return !a || holds(step, a, epoch) ? a : step_ask(step, query, ASK_AFTER_SAMPLE);
}

/* It costs far less to ask whether a site's blob is still there than to ask for the site again. */
static const RuntimeAnswer *ask_site(RuntimeStep *step, uint64_t pc, bool is_return) {
    uint64_t epoch = ((const Scratch *)step->scratch)->epochs.code;
    RuntimeQuery query = {QUERY_SITE, {pc, is_return}};
    const RuntimeAnswer *a = step_ask(step, query, 0);
    const Site *site = answer_record(a, sizeof *site);
    if (!site || !site->blob || holds(step, a, epoch) ||
        ask_in_epoch(step, (RuntimeQuery){QUERY_BLOB, {site->blob, site->identity}}, epoch) ||
        step->is_guessing)
        return a;
    return step_ask(step, query, ASK_AFTER_SAMPLE);
}

static RuntimeResult evaluate(const RuntimeStep *step, Value v, uint64_t *ret) {
    if (!registers_know(step->registers, v.base) || v.loads > VALUE_LOADS_MAX)
        return RUNTIME_CUT;
    uint64_t value = step->registers->value[v.base] + v.offsets[0];
    for (unsigned i = 1; i <= v.loads; i++) {
        uint64_t address = value;
        if (!stack_copy_read(step->stack, address, WORD, &value))
            return address - step->stack->address < step->stack->size + MIB ? RUNTIME_COPY_ENDED
                                                                            : RUNTIME_CUT;
        value += v.offsets[i];
    }
    *ret = value;
    return RUNTIME_STEPPED;
}

/* A caller whose frame pointer describes its frame does not need its stack pointer, and some
 * adapters do not keep it. It is then a bound, and not marked as known. */
static RuntimeResult step_to(RuntimeStep *step, const Caller *c) {
    Registers *r = step->registers;
    uint64_t pc, value;
    RuntimeResult result = evaluate(step, c->pc, &pc);
    if (result != RUNTIME_STEPPED)
        return result;
    pc = rule_strip_signature(r->arch, pc);
    if (!step->services->is_code(step, pc - 1))
        return RUNTIME_CUT;

    const ArchInfo *arch = arch_info(r->arch);
    Registers caller = {r->arch, .pc = pc, .pc_is_return = true};
    caller.value[arch->sp] = r->value[arch->sp];
    if (evaluate(step, c->sp, &value) == RUNTIME_STEPPED &&
        value - r->value[arch->sp] <= step->stack->size)
        registers_set(&caller, arch->sp, value);
    if (evaluate(step, c->fp, &value) == RUNTIME_STEPPED)
        registers_set(&caller, arch->fp, value);
    *r = caller;
    return RUNTIME_STEPPED;
}

static Value slot_at(const RuntimeStep *step, int32_t offset) {
    return (Value){arch_info(step->registers->arch)->fp, 1, {offset}};
}

static uint64_t read_slot(const RuntimeStep *step, int32_t offset) {
    uint64_t value;
    return evaluate(step, slot_at(step, offset), &value) == RUNTIME_STEPPED ? value : 0;
}

/* The frame has the bytecode pointer as of its last call. While JDK 8 collects, it is an offset. */
static uint32_t find_line(const RuntimeStep *step, const MethodRecord *record, size_t count) {
    const HotspotLayout *layout = step->layout;
    const Registers *r = step->registers;
    uint64_t saved = read_slot(step, layout->bytecode_pointer_offset);
    unsigned pointer = conventions_of(r->arch)->bytecode_pointer;
    uint32_t line = registers_know(r, pointer)
                        ? line_at(record->lines, count, r->value[pointer] - record->bytecodes)
                        : 0;
    return line ?: line_at(record->lines, count, saved - (saved > UINT16_MAX) * record->bytecodes);
}

/* False if the frame is not that of a method. One that is merely not known has the site's name. */
static bool add_interpreted_method(RuntimeStep *step, const RuntimeAnswer *site) {
    uint64_t epoch = ((const Scratch *)step->scratch)->epochs.methods;
    uint64_t method = read_slot(step, METHOD_OFFSET);
    const RuntimeAnswer *a =
        method ? ask_in_epoch(step, (RuntimeQuery){QUERY_METHOD, {method}}, epoch) : NULL;
    if (!a || a->frame_count != 1 || a->data.size < sizeof(MethodRecord)) {
        step_add_frames(step, site);
        return true;
    }
    const MethodRecord *record = (const MethodRecord *)a->data.data;
    size_t count = (a->data.size - sizeof *record) / sizeof *record->lines;
    RuntimeFrame frame = a->frames[0];
    frame.line = find_line(step, record, count);
    if (count && !frame.line && step->registers->pc_is_return)
        return false;
    step->services->add_frame(step, &frame);
    return true;
}

/* A frame that is still being pushed may lack its method, and even its caller's stack pointer. */
static RuntimeResult step_interpreted(RuntimeStep *step, const RuntimeAnswer *site) {
    const Registers *r = step->registers;
    const ArchInfo *arch = arch_info(r->arch);
    uint64_t sp = r->value[arch->sp], fp = r->value[arch->fp];
    if (!registers_know(r, arch->fp) || fp < sp || fp % WORD)
        return RUNTIME_CUT;
    if (fp + METHOD_OFFSET < sp)
        step_add_frames(step, site);
    else if (!add_interpreted_method(step, site))
        return RUNTIME_CUT;
    Value caller_sp = fp == sp && r->arch == ARCH_X86_64 ? (Value){X86_64_CALLER_SP}
                                                         : slot_at(step, CALLER_SP_OFFSET);
    return step_to(step, &(Caller){slot_at(step, WORD), caller_sp, slot_at(step, 0)});
}

static bool is_in_interpreter(const RuntimeStep *step, uint64_t pc) {
    const HotspotLayout *layout = step->layout;
    return pc >= layout->interpreter_start && pc < layout->interpreter_end;
}

static RuntimeResult step_from(RuntimeStep *step, const RuntimeAnswer *a, const Site *site) {
    if (site->kind == SITE_INTERPRETED)
        return step_interpreted(step, a);
    if (step->registers->pc == ((const HotspotLayout *)step->layout)->call_stub_return)
        step->services->name_thread(
            step, QUERY_THREAD_NAME,
            read_slot(step, conventions_of(step->registers->arch)->thread_offset));
    if (site->kind == SITE_PASSING && step->registers->pc_is_return)
        step->services->hide_frame(step);
    else
        step_add_frames(step, a);

    uint64_t pc;
    bool is_sure =
        site->kind == SITE_PLAIN || site->kind == SITE_PASSING ||
        (site->kind == SITE_REBUILDING && evaluate(step, site->caller.pc, &pc) == RUNTIME_STEPPED &&
         !is_in_interpreter(step, rule_strip_signature(step->registers->arch, pc)));
    return is_sure ? step_to(step, &site->caller) : RUNTIME_CUT;
}

static bool is_in_code_cache(const RuntimeStep *step) {
    const HotspotLayout *layout = step->layout;
    for (const CodeHeap *h = layout->heaps; h < layout->heaps + CODE_HEAPS_MAX; h++)
        if (step->address >= h->start && step->address < h->end)
            return true;
    return false;
}

static RuntimeResult step_hotspot(RuntimeStep *step) {
    if (step->place != PLACE_GENERATED || !is_in_code_cache(step))
        return RUNTIME_NOT_MINE;
    if (!ask_epochs(step))
        return RUNTIME_CUT;
    const Registers *r = step->registers;
    const RuntimeAnswer *a =
        r ? ask_site(step, r->pc, r->pc_is_return) : ask_site(step, step->address, false);
    const Site *site = answer_record(a, sizeof *site);
    if (site && !r)
        step_add_frames(step, a);
    if (!site || !r)
        return RUNTIME_CUT;

    uint64_t pc;
    if (site->kind == SITE_DEOPTIMIZED && evaluate(step, site->caller.pc, &pc) == RUNTIME_STEPPED)
        site = answer_record(a = ask_site(step, pc, true), sizeof *site);
    return site ? step_from(step, a, site) : RUNTIME_CUT;
}

static const RuntimeCommand commands[] = {
    {" java ", " -jar -m --module ",
     " -cp -classpath --class-path -p --module-path --upgrade-module-path --add-modules "
     "--limit-modules --add-exports --add-opens --add-reads --patch-module "
     "--enable-native-access --source ",
     NULL, "-XX:+PreserveFramePointer",
     "Start it with -XX:+PreserveFramePointer, and have it write its names with 'jcmd PID "
     "Compiler.perfmap' (or -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit)"},
    {0},
};

const RuntimeDriver hotspot_driver = {
    .name = "HotSpot",
    .version = 3,
    .layout_size = sizeof(HotspotLayout),
    .file_hints = {"libjvm"},
    .commands = commands,
    .reads_memory = true,
    .needs_setup = true,
    .step = step_hotspot,
};

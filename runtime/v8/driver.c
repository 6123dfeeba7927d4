/* V8, as node has it. Its frames are on the native stack, and read.c says which code each runs.
 * Builtins have rules in the index. Other generated code is left to the generic driver. */
#include "runtime/driver.h"
#include "runtime/v8/layout.h"
#include "runtime/v8/leaf.h"

#define WORD 8
#define MARKER_MAX 128

static const uint8_t reader[] __attribute__((aligned(8))) = {
#include "runtime/v8/read.bpf.h"
};

/* What the reader said of one frame. */
typedef struct Seen {
    uint64_t fp, id;
    uint32_t bytecode_offset, start;
} Seen;

typedef struct Scratch {
    Cursor items; /* that are left */
    bool has_started, has_ended, is_past_leaf, is_in_wasm;
    bool is_past_builtin; /* and no C++ since, so generated code is V8's and no addon's */
    V8Leaf leaf;
    Seen seen;
} Scratch;
_Static_assert(sizeof(Scratch) <= RUNTIME_SCRATCH_BYTES, "");

static void take_next_frame(Scratch *s) {
    Item item;
    for (Cursor bytes; items_next(&s->items, &item, &bytes);) {
        if (item.kind == V8_ITEM_LEAF) {
            s->leaf = (V8Leaf){item.number, item.value, bytes};
        } else if (item.kind == V8_ITEM_FRAME) {
            s->seen = (Seen){.fp = item.value, .bytecode_offset = MAX(item.number, 0)};
        } else if (item.kind == V8_ITEM_RUNS) {
            s->seen.id = item.value;
            s->seen.start = item.number;
            return;
        }
    }
    s->has_ended = true;
}

/* Frames are asked for from the innermost on. */
static const Seen *find_seen(RuntimeStep *step, uint64_t fp) {
    Scratch *s = step->scratch;
    if (!s->has_started) {
        s->has_started = true;
        s->items = step->services->find_items(step);
        take_next_frame(s);
    }
    while (!s->has_ended && s->seen.fp < fp)
        take_next_frame(s);
    return !s->has_ended && s->seen.fp == fp ? &s->seen : NULL;
}

/* An answer, checked. */
typedef struct Code {
    const RuntimeAnswer *answer;
    const V8Code *head; /* NULL if there is no answer */
    const V8Place *places;
    size_t place_count;
} Code;

static Code ask_for_code(RuntimeStep *step, const Seen *seen) {
    const RuntimeAnswer *a = step_ask(step, (RuntimeQuery){QUERY_CODE, {seen->id}}, ASK_OPTIONAL);
    if (!a || !a->frame_count || a->data.size < sizeof(V8Code))
        return (Code){0};
    const V8Code *head = (const V8Code *)a->data.data;
    return (Code){a, head, (const V8Place *)(head + 1),
                  (a->data.size - sizeof(V8Code)) / sizeof(V8Place)};
}

static const V8Place *find_place(const Code *code, uint32_t offset) {
    size_t low = code->head->call_count;
    for (size_t high = code->place_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (code->places[middle].end <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low < code->place_count ? &code->places[low] : NULL;
}

/* Stands for whatever was inlined at a place that cannot be told. */
static void add_unknown_inlined(RuntimeStep *step) {
    step->services->add_frame(step, &(RuntimeFrame){"[unknown]", "", .kind = FRAME_INLINED});
}

/* `place` may be NULL. */
static void add_frames(RuntimeStep *step, const Code *code, const V8Place *place) {
    const RuntimeAnswer *a = code->answer;
    for (size_t depth = 0; place && place->caller && depth < ANSWER_FRAMES_MAX; depth++) {
        if (place->function < a->frame_count) {
            RuntimeFrame inlined = a->frames[place->function];
            inlined.kind = FRAME_INLINED;
            inlined.line = place->line;
            step->services->add_frame(step, &inlined);
        } else {
            add_unknown_inlined(step);
        }
        place = place->caller <= code->place_count ? &code->places[place->caller - 1] : NULL;
    }
    RuntimeFrame own = a->frames[0];
    own.line = place && !place->caller ? place->line : 0;
    step->services->add_frame(step, &own);
}

static void add_frames_at_pc(RuntimeStep *step, const Code *code, const Seen *seen) {
    bool is_interpreted = code->head->tier == V8_TIER_BYTECODE;
    uint32_t offset = is_interpreted ? seen->bytecode_offset : step->address - seen->start;
    bool is_in_code = is_interpreted || offset < code->head->size;
    const V8Place *place = is_in_code ? find_place(code, offset) : NULL;
    if (!is_in_code || (!place && code->head->call_count))
        add_unknown_inlined(step);
    add_frames(step, code, place);
}

static RuntimeResult step_leaf(RuntimeStep *step, const Seen *seen) {
    Scratch *s = step->scratch;
    uint32_t offset = step->address - seen->start, frameless_end = 1;
    if (s->leaf.tier == V8_TIER_REGEXP) {
        step->label = "[regexp]";
    } else if (s->leaf.tier == V8_TIER_WASM) {
        step->label = "[wasm]";
        s->is_in_wasm = true;
    } else {
        Code code = ask_for_code(step, seen);
        if (code.head) {
            add_frames_at_pc(step, &code, seen);
            frameless_end = code.head->frameless_end;
        } else if (offset < V8_PROLOGUE_BYTES) {
            return RUNTIME_CUT;
        }
    }
    UnwindRule rule = v8_leaf_rule(step->registers->arch, &s->leaf, offset < frameless_end);
    return step_by_rule(step, &rule);
}

/* A frame that is not JavaScript's says what it is, except a wrapper that calls WebAssembly. */
static RuntimeResult step_marked_frame(RuntimeStep *step, uint64_t fp, bool is_wasms_caller) {
    Scratch *s = step->scratch;
    const V8Layout *l = step->layout;
    uint64_t marker;
    if (!stack_copy_read(step->stack, fp - V8_FRAME_MARKER, WORD, &marker))
        return RUNTIME_NOT_MINE;
    s->is_in_wasm = v8_is_wasm_marker(l, marker);
    if (s->is_in_wasm || is_wasms_caller)
        step->label = "[wasm]";
    if (!marker || marker % 2 || marker > MARKER_MAX)
        return RUNTIME_NOT_MINE;
    if (!step->registers->pc_is_return)
        return RUNTIME_NOT_MINE;
    UnwindRule rule = frame_pointer_rule(step->registers->arch);
    if (marker == l->regexp_marker) {
        step->label = "[regexp]";
        rule = v8_regexp_rule(step->registers->arch);
    }
    return step_by_rule(step, &rule);
}

static RuntimeResult step_generated(RuntimeStep *step, uint64_t fp, bool is_leaf,
                                    bool is_wasms_caller) {
    bool is_caller = step->registers->pc_is_return;
    const Seen *seen = is_caller ? find_seen(step, fp) : is_leaf ? find_seen(step, 0) : NULL;
    /* V8's code has a frame wherever it calls, so the generic driver need not read it. */
    step->keeps_frame_pointers |= ((const Scratch *)step->scratch)->is_past_builtin;
    if (!seen)
        return step_marked_frame(step, fp, is_wasms_caller);
    if (!is_caller)
        return step_leaf(step, seen);
    Code code = ask_for_code(step, seen);
    if (code.head)
        add_frames_at_pc(step, &code, seen);
    UnwindRule rule = frame_pointer_rule(step->registers->arch);
    return step_by_rule(step, &rule);
}

/* The interpreter is a builtin, and so is what builds and leaves the frames of baseline code. */
static void name_builtins_frame(RuntimeStep *step, uint64_t fp) {
    const Seen *seen = find_seen(step, fp);
    Code code = seen ? ask_for_code(step, seen) : (Code){0};
    if (code.head)
        add_frames(step, &code,
                   code.head->tier == V8_TIER_BYTECODE ? find_place(&code, seen->bytecode_offset)
                                                       : NULL);
}

static RuntimeResult step_frame(RuntimeStep *step) {
    Scratch *s = step->scratch;
    bool is_leaf = !s->is_past_leaf, is_wasms_caller = s->is_in_wasm;
    s->is_past_leaf = true;
    s->is_in_wasm = false;
    unsigned fp = step->stack ? arch_info(step->registers->arch)->fp : 0;
    if (!step->stack || !registers_know(step->registers, fp))
        return RUNTIME_NOT_MINE;
    if (step->place == PLACE_GENERATED)
        return step_generated(step, step->registers->value[fp], is_leaf, is_wasms_caller);
    s->is_past_builtin = step->place == PLACE_OWN_BINARY && (step->rule->flags & RULE_BUILT_IN);
    if (s->is_past_builtin && step->rule->cfa_register == fp)
        name_builtins_frame(step, step->registers->value[fp]);
    return RUNTIME_NOT_MINE;
}

/* So that generated code reaches the builtins with short calls, V8 may map them again beside it. */
static bool starts_copy(const void *layout, uint64_t file_offset) {
    uint64_t builtins = ((const V8Layout *)layout)->builtins_offset; /* 0 in a refused build */
    return builtins && file_offset == builtins;
}

static const RuntimeCommand commands[] = {
    {" node nodejs ", "", " -r --require --import --loader ", "",
     .advice = "Start it with --perf-basic-prof --interpreted-frames-native-stack"},
    {0},
};

const RuntimeDriver v8_driver = {
    .name = "V8",
    .version = 2,
    .layout_size = sizeof(V8Layout),
    .file_hints = {"node"},
    .commands = commands,
    .reads_memory = true,
    .reader = {reader, sizeof reader},
    .step = step_frame,
    .starts_copy = starts_copy,
};

/* For read.c: sends what a code is, once. By the time that the worker could look, the collector may
 * have moved or freed any of it. Only a script's text is left for later, because of its size. */
#pragma once

#include "runtime/v8/objects.h"

#define V8_TEXT_MAX 500 /* characters */
#define V8_TEXT_STEPS 96
#define V8_PART_BYTES 4000

/* A scope's variables have a name each, unless there are this many. */
#define V8_SCOPE_NAMES_MAX 75
#define V8_SCOPE_FLAGS 8
#define V8_SCOPE_VARIABLE_COUNT 24
#define V8_SCOPE_START 32 /* from V8 13 on */
#define V8_SCOPE_FIRST_VARIABLE_BEFORE_13 3
#define V8_SCOPE_HAS_NAME (3 << 12)
#define V8_SCOPE_HAS_INFERRED_NAME (1 << 14)

static __always_inline void v8_add(const Reader *r, __u16 kind, __s32 number, __u64 value) {
    ((V8State *)r->state)->has_failed |=
        !add_item(r, &(Item){.kind = kind, .number = number, .value = value}, 0);
}

static __noinline void v8_add_table(const Reader *r, __u16 kind, __u64 address, __u64 size) {
    for (__u64 done = 0; done < size && done < V8_TABLE_BYTES_MAX; done += V8_PART_BYTES) {
        Item item = {.kind = kind,
                     .size = size - done < V8_PART_BYTES ? size - done : V8_PART_BYTES};
        if (!add_item(r, &item, address + done)) {
            ((V8State *)r->state)->has_failed = true;
            return;
        }
    }
}

/* For any object that has its length in bytes first. `undefined` has something else there. */
static __always_inline void v8_add_bytes(const Reader *r, __u16 kind, __u64 pointer, __u64 offset) {
    __u64 length = v8_is_pointer(pointer) ? v8_field(pointer, V8_ARRAY_LENGTH) : 0;
    v8_add_table(r, kind, pointer - 1 + offset, (__u32)length ? 0 : length >> 32);
}

/* A function's data is its bytecode, or else baseline code or a wrapper that leads to it. */
static __noinline __u64 v8_bytecode_of(V8State *s, const V8Layout *l, __u64 data) {
    __u32 type = v8_load(s, data);
    if (type == l->code_type)
        type = v8_load(s, data = member(s->object, l->code_data));
    if (type != l->bytecode_type)
        type = v8_load(s, data = member(s->object, V8_WRAPPED));
    return type == l->bytecode_type ? data : 0;
}

static __always_inline bool v8_lacks_positions(const V8State *s, const V8Layout *l) {
    return s->running.safepoints_size && l->maglev_may_lack_positions &&
           !v8_field(s->running.positions, V8_ARRAY_LENGTH);
}

static __always_inline void v8_push_text(V8State *s, __u64 pointer) {
    s->texts[s->text_depth++ % V8_STRING_DEPTH] = pointer;
}

/* Strings that were joined are a tree, whose leaves are sent in order. One that can't be read fails
 * the description, which is kept, and would pass for that of something with no name. */
READER_STEP(v8_text_step) {
    V8State *s = r->state;
    V8String *string = (V8String *)s->object;
    if (!v8_take_step(s) || !s->text_depth || s->text_depth >= V8_STRING_DEPTH || !s->text_left)
        return 1;
    __u64 depth = --s->text_depth;
    OPAQUE(depth);
    __u64 pointer = s->texts[depth % V8_STRING_DEPTH];
    if (!v8_is_pointer(pointer))
        return 1;
    __u32 type = read_user(string, sizeof *string, pointer - 1) ? v8_type_by_map(string->map) : -1U;
    if (type >= V8_STRING_TYPES_END) {
        s->has_failed |= type != V8_ODDBALL_TYPE;
        return 1;
    }
    /* The collector has moved it, or has put a string of another form in its place. */
    if (v8_is_pointer(string->map + 1)) {
        v8_push_text(s, string->map + 1);
        return 0;
    }
    __u32 form = type & V8_STRING_FORM;
    if (form == V8_STRING_CONS)
        v8_push_text(s, string->second);
    if (form == V8_STRING_SLICED) {
        s->text_skip = (__u32)v8_integer(string->second);
        s->text_length = string->length;
    }
    if (form == V8_STRING_CONS || form == V8_STRING_SLICED || form == V8_STRING_THIN) {
        v8_push_text(s, string->first);
        return 0;
    }

    __u64 width = type & V8_STRING_ONE_BYTE ? 1 : 2, length = s->text_length ?: string->length;
    length = length < s->text_left ? length : s->text_left;
    __u64 data = v8_string_data(string, pointer, type) + s->text_skip * width;
    s->text_left -= length;
    s->text_skip = s->text_length = 0;
    if (add_item(r, &(Item){.kind = s->text_kind, .size = length * width, .number = width}, data))
        return 0;
    s->has_failed |= form == V8_STRING_SEQUENTIAL; /* an external one may never be readable */
    return 1;
}

/* Returns whether there was any. */
static __always_inline bool v8_add_text(Reader *r, __u16 kind, __u64 pointer) {
    V8State *s = r->state;
    s->text_kind = kind;
    s->text_left = V8_TEXT_MAX;
    s->text_depth = s->text_skip = s->text_length = 0;
    v8_push_text(s, pointer);
    READER_LOOP(V8_TEXT_STEPS, v8_text_step, r);
    return s->text_left < V8_TEXT_MAX;
}

static __always_inline void v8_describe_script(Reader *r) {
    V8State *s = r->state;
    __u32 length = v8_field(s->script.source, __builtin_offsetof(V8String, length));
    s->described_script = s->script.pointer;
    v8_add(r, V8_ITEM_SCRIPT, s->script.id, s->script.pointer);
    v8_add(r, V8_ITEM_SOURCE, length, mix(mix(r->thread->tid, s->script.id), length));
    v8_add_text(r, ITEM_FILE, s->script.name);
}

/* Number 0 is the code's own function, and the others are inlined. A compiled function has its name
 * in its scope, after the variables, with a name that V8 inferred for when it has none. */
READER_STEP(v8_function_step) {
    V8State *s = r->state;
    const V8Layout *l = v8_layout(r);
    if (index > s->inlined_count)
        return 1;
    if (index &&
        !v8_load_function(s, l,
                          v8_field(s->literals, V8_ARRAY_DATA + (index - 1) * 8ULL) & ~V8_WEAK_BIT))
        return 1;
    if (s->script.pointer != s->described_script)
        v8_describe_script(r);

    struct {
        __u64 name, slot, inferred_name, start;
    } *named = (void *)s->stack_words;
    __builtin_memset(named, 0, sizeof *named);
    if (v8_load(s, s->function.name) != l->scope_type)
        return 1;
    __u64 flags = member(s->object, V8_SCOPE_FLAGS);
    flags |= flags >> 32;
    if (flags & V8_SCOPE_HAS_NAME) {
        __u64 count = (__u32)v8_integer(member(s->object, V8_SCOPE_VARIABLE_COUNT));
        __u64 words = 1 + l->scope_variables + count + (count < V8_SCOPE_NAMES_MAX ? count : 1);
        if (!read_user(named, sizeof *named, s->function.name - 1 + words * sizeof(__u64)))
            return 1;
        if (l->scope_variables != V8_SCOPE_FIRST_VARIABLE_BEFORE_13)
            named->start = member(s->object, V8_SCOPE_START);
    }
    v8_add(r, V8_ITEM_FUNCTION, v8_integer(named->start), 0);
    if (!v8_add_text(r, V8_ITEM_NAME, named->name) && flags & V8_SCOPE_HAS_INFERRED_NAME)
        v8_add_text(r, V8_ITEM_NAME, named->inferred_name);
    if (v8_lacks_positions(s, l))
        v8_add_bytes(r, V8_ITEM_FUNCTION_LINES,
                     v8_field(v8_bytecode_of(s, l, s->function.data), l->bytecode_positions),
                     V8_ARRAY_DATA);
    s->is_found = true;
    return s->has_failed || !s->steps_left;
}

static __always_inline void v8_describe_tables(const Reader *r) {
    V8State *s = r->state;
    const V8Layout *l = v8_layout(r);
    const V8Running *code = &s->running;
    Item prologue = {.kind = V8_ITEM_PROLOGUE, .size = V8_PROLOGUE_BYTES};
    __u64 positions = code->positions;
    if (code->tier == V8_TIER_BASELINE) {
        __u64 bytecode = v8_bytecode_of(s, l, code->object);
        v8_add_bytes(r, V8_ITEM_BYTECODE, bytecode, l->bytecode_data);
        v8_add_bytes(r, V8_ITEM_BYTECODE_RANGES, positions, V8_ARRAY_DATA);
        positions = v8_field(bytecode, l->bytecode_positions);
    } else if (v8_lacks_positions(s, l)) {
        __u64 end = code->data - 1 + V8_ARRAY_DATA +
                    (__u32)v8_integer(member(s->deopt, V8_ARRAY_LENGTH)) * sizeof(__u64);
        v8_add_table(r, V8_ITEM_EXITS, v8_exits(s, l), end - v8_exits(s, l));
        v8_add_bytes(r, V8_ITEM_TRANSLATIONS, v8_deopt(s, V8_DEOPT_TRANSLATIONS), V8_ARRAY_DATA);
    } else if (code->tier == V8_TIER_OPTIMIZED) {
        v8_add_bytes(r, V8_ITEM_INLININGS, v8_deopt(s, l->deopt_inlinings), V8_ARRAY_DATA);
        prologue.number = v8_integer(v8_deopt(s, l->deopt_inlinings + V8_DEOPT_EXITS_START));
    }
    v8_add_bytes(r, ITEM_LINES, positions, V8_ARRAY_DATA);
    v8_add_table(r, V8_ITEM_SAFEPOINTS, code->start + code->size, code->safepoints_size);
    prologue.size = code->size < V8_PROLOGUE_BYTES ? code->size : V8_PROLOGUE_BYTES;
    if (code->start)
        s->has_failed |= !add_item(r, &prologue, code->start);
}

/* Describes `running`, of `function`. Changes the latter. */
static __always_inline bool v8_describe(Reader *r, __u64 id) {
    V8State *s = r->state;
    s->inlined_count = 0;
    if (s->running.tier == V8_TIER_OPTIMIZED) {
        s->inlined_count = (__u32)v8_integer(v8_deopt(s, V8_DEOPT_INLINED_COUNT));
        s->literals = v8_deopt(s, v8_layout(r)->deopt_literals);
    }
    s->has_failed = s->is_found = s->described_script = 0;
    v8_add(r, ITEM_NAME, s->running.tier, id);
    READER_LOOP(V8_FUNCTIONS_MAX, v8_function_step, r);
    v8_describe_tables(r);
    if (s->has_failed || !s->is_found || !s->steps_left)
        return false;
    v8_add(r, ITEM_CODE, s->running.size, id);
    return !s->has_failed;
}

/* For read.c: V8's objects, as they are at a sample. The thread may be in the middle of a
 * collection. An object that has just been moved then has the new address in place of its map, and
 * the rest of it is still good. */
#pragma once

#include "runtime/reader.h"
#include "runtime/v8/layout.h"

#define V8_OBJECT_BYTES 72 /* that are read of one */
#define V8_INFO_DATA 8
#define V8_DEBUG_INFO_SCRIPT 24
#define V8_WRAPPED 8 /* in an object that only refers to another */
#define V8_WEAK_BIT 2ULL
#define V8_CODE_KIND 15

/* Indexes in the deoptimization data. The last two count from that of the inlined calls. */
#define V8_DEOPT_TRANSLATIONS 0
#define V8_DEOPT_INLINED_COUNT 1
#define V8_DEOPT_EXITS_START 1
#define V8_DEOPT_EXITS 4

#define V8_CODE_ALIGNMENT (READER_IS_X86 ? 64 : 32)
#define V8_PAGE_BYTES (256 * 1024ULL)
#define V8_KNOWN_STARTS 2048
#define V8_FOREIGN_PAGES 256
#define V8_FOREIGN_PAGE_USES 255
#define V8_STRING_DEPTH 32
#define V8_SEARCH_WORDS 64

typedef struct V8Function {
    __u64 info, data, name, script, literal_id;
} V8Function;

typedef struct V8Script {
    __u64 pointer, id, source, name;
} V8Script;

/* What a frame runs. */
typedef struct V8Running {
    __u64 tier;
    __u64 start, size; /* of its instructions */
    __u64 object;      /* its Code or BytecodeArray */
    __u64 data, positions;
    __u64 serial;          /* tells it from the function's other codes of this tier */
    __u64 safepoints_size; /* at most; 0 unless it is Maglev's */
} V8Running;

/* A frame, up to its return address. */
typedef struct V8Frame {
    __u64 bytecode_offset, bytecode, argument_count, function, context, fp, pc;
} V8Frame;

typedef struct V8State {
    __u64 top;        /* of the stack */
    __u64 floor;      /* where the frames that have been read end */
    __u64 fp, pc;     /* of the next frame */
    __u64 origin;     /* from which its pc counts as an offset in its code */
    __u64 frame_info; /* of its function */
    __u64 is_found, has_failed;
    __u64 steps_left; /* for all loops within the frames' loop, whatever the process holds */
    __u64 scan;       /* the next address that may start a code */
    V8Frame frame;
    V8Function function;
    V8Script script;
    V8Running running;
    __u64 object[32], deopt[32], stack_words[V8_SEARCH_WORDS];

    /* For a description. */
    __u64 described_script, literals, inlined_count;
    __u64 text_kind, text_left, text_skip, text_length, text_depth;
    __u64 texts[V8_STRING_DEPTH];

    /* These last from sample to sample. */
    __u64 starts[V8_KNOWN_STARTS];         /* of codes, by a pc in them. Each use checks it */
    __u64 foreign_pages[V8_FOREIGN_PAGES]; /* a tag, with the uses that are left in its low byte */
} V8State;

static __always_inline const V8Layout *v8_layout(const Reader *r) {
    return (const V8Layout *)r->process->layout;
}

static __always_inline bool v8_take_step(V8State *s) {
    return s->steps_left && s->steps_left--;
}

static __always_inline __u64 v8_field(__u64 pointer, __u64 offset) {
    return read_user_word(pointer - 1 + offset);
}

/* The instance type of an object with this first word, or -1. */
static __noinline __u32 v8_type_by_map(__u64 map) {
    __u16 type;
    if (v8_is_pointer(map + 1))
        map = read_user_word(map);
    return v8_is_pointer(map) && read_user(&type, sizeof type, map - 1 + V8_MAP_TYPE) ? type : -1U;
}

/* Copies an object's start to `object`, and gives its type. */
static __always_inline __u32 v8_load(V8State *s, __u64 pointer) {
    return v8_is_pointer(pointer) && read_user(s->object, V8_OBJECT_BYTES, pointer - 1)
               ? v8_type_by_map(s->object[0])
               : -1U;
}

static __always_inline bool v8_load_script(V8State *s, const V8Layout *l, __u64 pointer) {
    if (pointer == s->script.pointer)
        return true;
    /* Up to V8 11, a debugger puts an object of its own in between. */
    if (v8_load(s, pointer) != l->script_type) {
        pointer = member(s->object, V8_DEBUG_INFO_SCRIPT);
        if (v8_load(s, pointer) != l->script_type)
            return false;
    }
    s->script = (V8Script){pointer, v8_integer(member(s->object, V8_SCRIPT_ID)),
                           member(s->object, V8_SCRIPT_SOURCE), member(s->object, V8_SCRIPT_NAME)};
    return true;
}

/* Sets `function` and `script`. False for a builtin, which has no script. */
static __noinline bool v8_load_function(V8State *s, const V8Layout *l, __u64 info) {
    if (v8_load(s, info) != l->info_type)
        return false;
    s->function = (V8Function){info, member(s->object, V8_INFO_DATA),
                               member(s->object, l->info_name), member(s->object, l->info_script),
                               (__u32)member(s->object, l->info_literal_id)};
    return v8_load_script(s, l, s->function.script);
}

static __always_inline __u64 v8_deopt(const V8State *s, __u8 index) {
    return member(s->deopt, V8_ARRAY_DATA + index * sizeof(__u64));
}

/* The address of the table that describes the optimized code's exits. */
static __always_inline __u64 v8_exits(const V8State *s, const V8Layout *l) {
    return s->running.data - 1 + V8_ARRAY_DATA +
           (l->deopt_inlinings + V8_DEOPT_EXITS) * sizeof(__u64);
}

/* Sets `running`, if a code starts there and holds the pc. */
static __noinline bool v8_load_code(V8State *s, const V8Layout *l, __u64 start, __u64 pc) {
    __u64 code = start - l->stream_header + 1;
    if (pc - start >= V8_PAGE_BYTES || v8_load(s, code) != l->stream_type)
        return false;
    if (l->stream_type != l->code_type) {
        code = member(s->object, V8_WRAPPED);
        if (v8_load(s, code) != l->code_type)
            return false;
    }
    __u32 kind = member(s->object, l->code_flags) & V8_CODE_KIND;
    __u32 size = member(s->object, l->code_size);
    s->running = (V8Running){kind > l->baseline_kind    ? V8_TIER_OPTIMIZED
                             : kind == l->baseline_kind ? V8_TIER_BASELINE
                             : kind == l->regexp_kind   ? V8_TIER_REGEXP
                                                        : V8_TIER_OTHER,
                             start,
                             size,
                             code,
                             member(s->object, l->code_data),
                             member(s->object, l->code_positions),
                             size};
    if (l->has_maglev && kind == l->baseline_kind + 1U)
        s->running.safepoints_size = (__u32)member(s->object, l->code_size + sizeof size);
    return pc - start < size;
}

/* Ends at the nearest header, or with a `scan` of 0. */
READER_STEP(v8_scan_step) {
    V8State *s = r->state;
    const V8Layout *l = v8_layout(r);
    __u64 map;
    if (!v8_take_step(s) || s->scan % V8_PAGE_BYTES == 0 ||
        !read_user(&map, sizeof map, s->scan - l->stream_header)) {
        s->scan = 0;
        return 1;
    }
    if (v8_type_by_map(map) == l->stream_type)
        return 1;
    s->scan -= V8_CODE_ALIGNMENT;
    return 0;
}

/* A function does not lead to the code that its frame runs: that may have been replaced since, or
 * have been compiled for one loop. So the code's header is sought before the pc. */
static __always_inline bool v8_find_code(Reader *r, __u64 pc) {
    V8State *s = r->state;
    const V8Layout *l = v8_layout(r);
    if (!pc || pc - r->process->bias - l->text < l->text_size)
        return false;
    __u64 *start = &s->starts[mix(r->process->secret, pc / V8_CODE_ALIGNMENT) % V8_KNOWN_STARTS];
    if (v8_load_code(s, l, *start, pc))
        return true;

    __u64 tag = mix(r->process->secret, pc / V8_PAGE_BYTES);
    __u64 *foreign = &s->foreign_pages[tag % V8_FOREIGN_PAGES];
    if (*foreign >> 8 == tag >> 8 && (__u8)*foreign) {
        --*foreign;
        return false;
    }
    s->scan = pc - pc % V8_CODE_ALIGNMENT;
    READER_LOOP(V8_PAGE_BYTES / V8_CODE_ALIGNMENT, v8_scan_step, r);
    if (!s->scan && s->steps_left)
        *foreign = tag | V8_FOREIGN_PAGE_USES;
    *start = s->scan;
    return s->scan && v8_load_code(s, l, s->scan, pc);
}

/* The function that the optimized code in `running` was compiled for, or 0. Sets `deopt`. */
static __noinline __u64 v8_optimized_info(V8State *s, const V8Layout *l) {
    if (!read_user(s->deopt, V8_ARRAY_DATA + 10 * sizeof(__u64), s->running.data - 1) ||
        v8_integer(member(s->deopt, V8_ARRAY_LENGTH)) <= l->deopt_inlinings)
        return 0;
    s->running.serial = v8_deopt(s, l->deopt_id);
    __u64 info = v8_deopt(s, l->deopt_info);
    return info == s->frame_info || v8_load(s, info) == l->info_type
               ? info
               : member(s->object, V8_WRAPPED);
}

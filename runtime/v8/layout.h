/* What the parts of V8's driver share. It is for builds without compressed pointers, which is how
 * node is built. BPF reads this too. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#include "common/bpf/items.h"

/* Offsets that are the same in every version. A pointer to an object is its address plus 1. */
#define V8_MAP_TYPE 12
#define V8_ARRAY_LENGTH 8
#define V8_ARRAY_DATA 16
#define V8_SCRIPT_SOURCE 8
#define V8_SCRIPT_NAME 16
#define V8_SCRIPT_LINE_OFFSET 24
#define V8_SCRIPT_ID 64
/* Optimized code ends with exits, which deoptimize it. Each has a row in a table. */
#define V8_EXIT_CODE_BYTES 4
#define V8_EXIT_BYTES 24
#define V8_EXIT_TRANSLATION 8
#define V8_EXIT_PC 16
#define V8_FRAME_MARKER 8 /* below the frame pointer. A JavaScript frame has its context there */

#define V8_FUNCTIONS_MAX 63      /* in one code, with those that are inlined */
#define V8_PROLOGUE_BYTES 96     /* a function starts to build its frame within these */
#define V8_TABLE_BYTES_MAX 32000 /* a longer one is cut */
#define V8_BYTECODES_MAX 256
#define V8_OPERAND_SCALES 3

typedef struct V8Layout {
    __u64 text, text_size; /* the binary's code, by ELF address */
    __u64 builtins_offset; /* in the file */
    /* Instance types. An "info" is a SharedFunctionInfo. */
    __u16 info_type, script_type, scope_type, bytecode_type, code_type, stream_type;
    __u8 function_info;
    __u8 info_name, info_script, info_literal_id;
    __u8 scope_variables; /* an index, in words after the map */
    __u8 bytecode_positions, bytecode_data;
    /* Instructions follow a header. That is their Code in V8 10, and later points to it. */
    __u8 stream_header;
    __u8 code_data, code_positions, code_flags, code_size;
    __u8 regexp_kind, baseline_kind; /* the optimized kinds come after the latter */
    /* Indexes in the deoptimization data. */
    __u8 deopt_literals, deopt_id, deopt_info, deopt_inlinings;
    __u8 wasm_marker, regexp_marker; /* of frames; 0 if there is none */
    __u8 has_position_flags;         /* two bits, below each offset in a table of positions */
    __u8 has_maglev, maglev_may_lack_positions; /* the first: it is on by default */
    /* The reader needs none of the rest. */
    __u8 is_arm64;
    __u8 bytecode_sizes[V8_OPERAND_SCALES][V8_BYTECODES_MAX];
} V8Layout;

typedef enum V8Tier {
    V8_TIER_UNKNOWN, /* only the function is known */
    V8_TIER_BYTECODE,
    V8_TIER_BASELINE,
    V8_TIER_OPTIMIZED,
    V8_TIER_REGEXP,
    V8_TIER_OTHER,
    V8_TIER_WASM, /* only on arm64, where nothing else can tell its caller */
} V8Tier;

typedef enum V8ItemKind {
    /* First, if the thread is in generated code. number: V8Tier. value: the bytes at the pc, of
     * which on arm64 more follow */
    V8_ITEM_LEAF = ITEM_OWN,
    /* Each frame, innermost first, is these two. */
    V8_ITEM_FRAME, /* value: its frame pointer, or 0 for the leaf. number: its bytecode offset */
    V8_ITEM_RUNS,  /* value: its code's ID. number: the low half of its instructions' address */

    /* A description has ITEM_NAME, whose number is the tier, then these, then ITEM_CODE, whose
     * number is the size of the instructions. ITEM_LINES are the source positions. */
    V8_ITEM_SCRIPT,   /* of the functions that follow. value: its pointer. number: its ID */
    V8_ITEM_SOURCE,   /* value: identifies its text. number: the length. ITEM_FILEs follow */
    V8_ITEM_FUNCTION, /* the code's own, then the inlined ones. number: its source position */
    V8_ITEM_NAME,     /* a part of the last function's. number: the bytes per character */
    V8_ITEM_PROLOGUE, /* the first instructions. number: where the deoptimization exits start */
    V8_ITEM_INLININGS,
    V8_ITEM_BYTECODE,
    V8_ITEM_BYTECODE_RANGES, /* in baseline code */
    /* See maglev.h. */
    V8_ITEM_FUNCTION_LINES, /* the positions of the last function's bytecode */
    V8_ITEM_SAFEPOINTS,
    V8_ITEM_EXITS,
    V8_ITEM_TRANSLATIONS,
} V8ItemKind;

/* A place in a function, for the offsets before `end`. */
typedef struct V8Place {
    __u32 end;
    __u32 line;
    __u16 function; /* among the answer's frames; any other number for one that is not known */
    __u16 caller;   /* 1 + the number of the place where it was inlined, or 0 */
} V8Place;

/* The data of a code's answer. Its places follow. */
typedef struct V8Code {
    __u32 tier, size;
    __u32 frameless_end; /* no instruction before this offset has a frame */
    __u32 call_count;    /* the first places are those of inlined calls, and have no `end` */
} V8Code;

typedef struct V8String {
    __u64 map;
    __u32 hash, length;
    __u64 first, second;
} V8String;

/* The low bits of a string's instance type. */
#define V8_STRING_FORM 7
#define V8_STRING_SEQUENTIAL 0
#define V8_STRING_CONS 1
#define V8_STRING_EXTERNAL 2
#define V8_STRING_SLICED 3
#define V8_STRING_THIN 5
#define V8_STRING_ONE_BYTE 8
#define V8_STRING_UNCACHED 16
#define V8_STRING_TYPES_END 128
#define V8_ODDBALL_TYPE 131 /* of `undefined`, which stands where there is no string */

static inline bool v8_is_pointer(__u64 word) {
    return (word & 7) == 1 && word >> 16 && !(word >> 48);
}

/* The next kind of frame is that of its calls of JavaScript. */
static inline bool v8_is_wasm_marker(const V8Layout *l, __u64 marker) {
    return l->wasm_marker && (marker == l->wasm_marker || marker == l->wasm_marker + 2U);
}

/* A small integer is the high half of its word. */
static inline __s32 v8_integer(__u64 word) {
    return (__s32)(word >> 32);
}

/* Where a string has its characters, or 0 if it refers to others. */
static inline __u64 v8_string_data(const V8String *string, __u64 pointer, __u32 type) {
    if ((type & V8_STRING_FORM) == V8_STRING_SEQUENTIAL)
        return pointer - 1 + __builtin_offsetof(V8String, first);
    return (type & (V8_STRING_FORM | V8_STRING_UNCACHED)) == V8_STRING_EXTERNAL ? string->second
                                                                                : 0;
}

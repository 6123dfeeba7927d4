/* Where things are in one build of CRuby. */
#pragma once

#include <linux/types.h>

/* The first item. value: where the running fiber's values start. */
#define RUBY_ITEM_VALUES ITEM_OWN

/* Offsets in its structures, where they differ between versions. */
typedef struct RubyOffsets {
    __u8 frame_bytes;
    __u8 body_places, body_place_count, body_place_ranks; /* the table that has the lines */
    __u8 has_old_objects; /* numbers and short strings are encoded as in 3.1 */
    __u8 class_attached;  /* 0 where backtraces name no class */
} RubyOffsets;

typedef struct RubyCode {
    __u64 start, size;
} RubyCode;

/* Addresses are those of the ELF file. */
typedef struct RubyLayout {
    __u64 symbols;
    __u64 tls_module;           /* where the loader writes the library's number; 0 in a program */
    __u32 tls_first, tls_count; /* the thread-local words that may point to the running context */
    RubyCode evaluator, loop;
    RubyCode other_jit_callers; /* up to 3.2, where a helper of the loop enters YJIT's code too */
    RubyOffsets offsets;
} RubyLayout;

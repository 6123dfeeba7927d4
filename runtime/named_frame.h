/* For a reader that finds each frame's names and line itself, and ends each run of the evaluator:
 * see RuntimeChain's `counts_runs`. A code's ID is a hash of what its names say, so nothing has to
 * notice when the runtime frees, moves or reuses memory. */
#pragma once

#include "runtime/reader.h"

#define CHAIN_FRAMES_MAX 2048
#define NAME_PARTS 3
#define TEXT_BYTES_MAX 1000
#define TEXT_SHORT_WORDS 4
#define TEXT_WORDS 32 /* of a longer text only the end and the length are hashed */

/* Up to 7 characters as a number. */
#define LITERAL(string) ((Literal){string}.word)
typedef union Literal {
    char characters[8];
    __u64 word;
} Literal;

/* Characters in the process's memory, and a literal after them. Either may be missing. */
typedef struct Text {
    __u64 address, hash, suffix;
    __u32 size;
    __u32 width; /* as in ITEM_NAME */
} Text;

/* The part of a reader's state that this file works on. */
typedef struct NamedFrame {
    Text name[NAME_PARTS], file;
    __s32 first_line, line;
    __u64 id;  /* of the last frame that was added */
    __u32 end; /* ItemKind, or ITEM_FRAME if the chain makes no sense */
    __u64 words[TEXT_WORDS];
} NamedFrame;

static __always_inline __u64 hash_end(NamedFrame *f, __u64 address, __u64 size, unsigned words) {
    __u64 hash = size, end = address + size;
    __builtin_memset(f->words, 0, words * sizeof(__u64));
    OPAQUE(size);
    if (size > words * sizeof(__u64))
        size = words * sizeof(__u64);
    if (!read_user(f->words, size, end - size))
        return 0;
    for (unsigned i = 0; i < words; i++)
        hash = mix(hash, f->words[i]);
    return hash | 1;
}

/* False if it cannot be read. */
static __noinline bool set_text(NamedFrame *f, Text *text, __u64 address, __u64 size) {
    text->address = address;
    text->size = size = size < TEXT_BYTES_MAX ? size : TEXT_BYTES_MAX;
    text->hash = size <= TEXT_SHORT_WORDS * sizeof(__u64)
                     ? hash_end(f, address, size, TEXT_SHORT_WORDS)
                     : hash_end(f, address, size, TEXT_WORDS);
    return text->hash;
}

/* For a string that has a hash of its own, which saves reading it. That may be weak. */
static __always_inline void set_hashed_text(Text *text, __u64 address, __u64 size, __u64 hash) {
    text->address = address;
    text->size = size < TEXT_BYTES_MAX ? size : TEXT_BYTES_MAX;
    text->hash = mix(mix(mix(0, address), size), hash);
}

/* Clears all but the file, which the next frame often shares. */
static __always_inline void begin_frame(NamedFrame *f) {
    __builtin_memset(f->name, 0, sizeof f->name);
    f->first_line = f->line = 0;
}

static __noinline bool add_text(const Reader *r, ItemKind kind, const Text *text) {
    Item item = {.kind = kind, .size = text->size, .number = text->width, .value = text->suffix};
    return add_item(r, &item, text->address);
}

static __always_inline bool add_mark(const Reader *r, ItemKind kind, __s32 number, __u64 value) {
    return add_item(r, &(Item){.kind = kind, .number = number, .value = value}, 0);
}

static __noinline bool add_named_frame(const Reader *r, NamedFrame *f) {
    __u64 id = mix(mix(r->process->secret, f->file.hash), f->first_line);
    for (unsigned i = 0; i < NAME_PARTS; i++)
        id = mix(mix(id, f->name[i].hash + f->name[i].width), f->name[i].suffix);
    f->id = id;
    if (needs_description(r, id)) {
        if (!add_mark(r, ITEM_NAME, 0, id))
            return false;
        for (unsigned i = 0; i < NAME_PARTS; i++)
            if (!add_text(r, ITEM_NAME_PART, &f->name[i]))
                return false;
        if (!add_text(r, ITEM_FILE, &f->file) || !add_mark(r, ITEM_CODE, f->first_line, id))
            return false;
        note_described(r, id);
    }
    return add_mark(r, ITEM_FRAME, f->line, id);
}

static __always_inline bool end_run(const Reader *r) {
    return add_mark(r, ITEM_RUN_END, 0, 0);
}

/* What a step of READ_CHAIN returns at the chain's end, and if it makes no sense. */
static __always_inline long chain_ends(NamedFrame *f) {
    f->end = ITEM_END;
    return 1;
}

static __always_inline long chain_breaks(NamedFrame *f) {
    f->end = ITEM_FRAME;
    return 1;
}

#define READ_CHAIN(count, step, reader, frame)                                                     \
    do {                                                                                           \
        (frame)->end = ITEM_TOO_DEEP;                                                              \
        READER_LOOP(count, step, reader);                                                          \
        if ((frame)->end != ITEM_FRAME)                                                            \
            add_mark(reader, (frame)->end, 0, 0);                                                  \
    } while (0)

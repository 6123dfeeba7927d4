/* Reads the chain of a CPython thread's frames. The thread is interrupted, so its frames and their
 * codes stand still whoever holds the GIL. Anything else may be garbage. */
#include "runtime/python/search.h"

#define PYTHON_FRAMES_MAX 2048
#define PYTHON_CIRCLE_MAX 64 /* frames */
#define PYTHON_LINE_PARTS 4
#define PYTHON_LINE_PART_BYTES (LINES_BYTES_MAX / PYTHON_LINE_PARTS)
#define PYTHON_TEXT_MAX 1000 /* characters */

/* From the end of an object's header, in every version. Its type is just before, its size next. */
#define PYTHON_TYPE_NAME 8
#define PYTHON_BYTES_DATA 16

#define PYTHON_OWNED_BY_C_STACK 3 /* or more */
#define PYTHON_REFERENCE_TAGS 3ULL
#define PYTHON_REFERENCES_MAX (1ULL << 33)
#define PYTHON_OBJECT_FLAGS (0xffffULL << 48)

typedef struct PythonText {
    __u64 length;
    __s64 hash; /* -1 until it has been needed */
    union {
        __u16 state;
        struct {
            __u8 width : 3, is_compact : 1, is_ascii : 1;
        };
    };
} PythonText;

typedef struct PythonState {
    PythonSearch search;
    __u64 frame;    /* the next to read */
    __u64 landmark; /* an earlier one, to which a circular chain comes back */
    __u64 cframe, outer_cframe, outer_frame;
    __u64 entered;                        /* how many of the thread's states */
    __u64 code_type;                      /* that has been checked */
    __u64 code, code_id, file, file_hash; /* of the last frame, which the next often shares */
    __u64 end;                            /* ItemKind, or ITEM_FRAME if the chain makes no sense */
    __u64 frame_words[32], code_words[32], text_words[8];
} PythonState;

static __always_inline void python_enter_cframe(PythonState *s, const PythonOffsets *l, __u64 at) {
    s->cframe = at;
    s->outer_cframe = at ? read_user_word(at + l->cframe_previous) : 0;
    s->outer_frame = s->outer_cframe ? read_user_word(s->outer_cframe + l->cframe_frame) : 0;
}

/* Goes on with the thread's state in the next interpreter. False after the last. */
static __always_inline bool python_enter_state(PythonState *s, const PythonOffsets *l) {
    __u64 index = s->entered++;
    OPAQUE(index);
    if (index >= PYTHON_NESTING_MAX || index >= s->search.count)
        return false;
    s->frame = s->search.found[index].frame;
    if (l->cframe_previous && !l->frame_owner)
        python_enter_cframe(s, l, s->search.found[index].cframe);
    return true;
}

static __always_inline bool python_read_text(const PythonOffsets *l, __u64 address,
                                             PythonText *ret) {
    bool is_read = read_user(ret, sizeof *ret, address + l->object_bytes);
    ret->state >>= l->text_interned_bits & 0xf;
    return is_read;
}

/* Tells apart two strings that were at one address, at different times. 0 if it cannot be read. */
static __noinline __u64 python_text_hash(PythonState *s, const PythonOffsets *l, __u64 address) {
    PythonText text;
    if (!python_read_text(l, address, &text))
        return 0;
    if (text.hash != -1 || !text.is_compact)
        return mix(text.length, text.hash) | 1;

    __u64 size = text.length * text.width, hash = size;
    __u64 end = address + (text.is_ascii ? l->ascii_text : l->unicode_text) + size;
    __builtin_memset(s->text_words, 0, sizeof s->text_words);
    OPAQUE(size);
    if (size > sizeof s->text_words)
        size = sizeof s->text_words;
    if (!read_user(s->text_words, size, end - size))
        return 0;
    for (unsigned i = 0; i < sizeof s->text_words / sizeof(__u64); i++)
        hash = mix(hash, s->text_words[i]);
    return hash | 1;
}

static __noinline bool python_add_text(const Reader *r, ItemKind kind, __u64 address) {
    const PythonOffsets *l = &layout_of(r)->offsets;
    PythonText text;
    if (!python_read_text(l, address, &text))
        return false;
    __u64 length = text.length < PYTHON_TEXT_MAX ? text.length : PYTHON_TEXT_MAX;
    Item item = {.kind = kind,
                 .size = text.is_compact ? length * text.width : 0,
                 .number = text.width,
                 .value = ((PythonState *)r->state)->code_id};
    return add_item(r, &item, address + (text.is_ascii ? l->ascii_text : l->unicode_text));
}

static __always_inline bool python_add_lines(const Reader *r, __u64 address) {
    address += layout_of(r)->offsets.object_bytes;
    __u64 left = read_user_word(address);
    address += PYTHON_BYTES_DATA;
    for (unsigned part = 0; part < PYTHON_LINE_PARTS && left; part++) {
        Item item = {.kind = ITEM_LINES,
                     .size = left < PYTHON_LINE_PART_BYTES ? left : PYTHON_LINE_PART_BYTES,
                     .value = ((PythonState *)r->state)->code_id};
        if (!add_item(r, &item, address))
            return false;
        address += item.size;
        left -= item.size;
    }
    return true;
}

static __always_inline bool python_describe_code(const Reader *r) {
    const PythonOffsets *l = &layout_of(r)->offsets;
    const PythonState *s = r->state;
    if (!needs_description(r, s->code_id))
        return true;

    Item last = {.kind = ITEM_CODE,
                 .number = member(s->code_words, l->code_first_line),
                 .value = s->code_id};
    if (!python_add_text(r, ITEM_NAME, member(s->code_words, l->code_name)) ||
        !python_add_text(r, ITEM_FILE, s->file) ||
        !python_add_lines(r, member(s->code_words, l->code_lines)) || !add_item(r, &last, 0))
        return false;
    note_described(r, s->code_id);
    return true;
}

/* A program that embeds Python may have a copy of the library's type, at another address. */
static __always_inline bool python_is_code_type(PythonState *s, const PythonOffsets *l,
                                                __u64 type) {
    __u64 name = 0;
    if (type == s->code_type)
        return true;
    if (!read_user(&name, sizeof "code",
                   read_user_word(type + l->object_bytes + PYTHON_TYPE_NAME)) ||
        name != ('c' | 'o' << 8 | 'd' << 16 | 'e' << 24))
        return false;
    s->code_type = type;
    return true;
}

/* A free-threaded build starts an object with its owner, not with the count of its references. */
static __always_inline bool python_may_be_alive(const PythonOffsets *l, const __u64 *object) {
    return l->object_bytes > 16 || (object[0] & ~PYTHON_OBJECT_FLAGS) - 1 < PYTHON_REFERENCES_MAX;
}

/* A freed code's address is soon used again, and so are those of its strings. So its ID is made of
 * what they say, too. */
static __always_inline bool python_read_code(const Reader *r, __u64 address) {
    const PythonOffsets *l = &layout_of(r)->offsets;
    PythonState *s = r->state;
    const __u64 *code = s->code_words;
    if (!read_user(s->code_words, l->code_bytes, address) || !python_may_be_alive(l, code) ||
        !python_is_code_type(s, l, member(code, l->object_bytes - 8)))
        return false;
    if (s->file != member(code, l->code_file)) {
        s->file = member(code, l->code_file);
        s->file_hash = python_text_hash(s, l, s->file);
    }
    __u64 name_hash = python_text_hash(s, l, member(code, l->code_name));
    __u64 id = mix(mix(mix(r->process->secret, address), name_hash), s->file_hash);
    id = mix(mix(id, member(code, l->code_lines)), member(code, l->object_bytes));
    s->code_id = mix(id, (__u32)member(code, l->code_first_line));
    s->code = address;
    return name_hash && s->file_hash && python_describe_code(r);
}

/* In a free-threaded build each thread may run a copy of its own. */
static __always_inline __u64 python_instructions(const PythonState *s, const PythonOffsets *l) {
    __u64 copy = l->frame_copy ? (__u32)member(s->frame_words, l->frame_copy) : 0;
    return copy ? read_user_word(member(s->code_words, l->code_copies) + 8 * (copy + 1))
                : s->code + l->code_bytes;
}

static __always_inline bool python_add_frame(const Reader *r) {
    const PythonOffsets *l = &layout_of(r)->offsets;
    const PythonState *s = r->state;
    __u64 code = member(s->frame_words, l->frame_code) & ~PYTHON_REFERENCE_TAGS;
    if (!code || (code != s->code && !python_read_code(r, code)))
        return false;

    __s64 offset = member(s->frame_words, l->frame_instruction);
    if (l->instruction_bytes) {
        offset = (__s64)(__s32)offset * l->instruction_bytes;
    } else {
        offset -= python_instructions(s, l);
        if (offset < -2 || offset >= 2 * (__s64)member(s->code_words, l->object_bytes))
            return false;
        /* Python itself hides a frame that has not reached its first RESUME. */
        if (offset < 2 * (__s64)(__s32)member(s->code_words, l->code_first_traceable))
            return true;
    }
    Item item = {.kind = ITEM_FRAME, .number = offset, .value = s->code_id};
    return add_item(r, &item, 0);
}

static __always_inline bool python_add_anchor(const Reader *r, __u64 address) {
    return add_item(r, &(Item){.kind = ITEM_ANCHOR, .value = address}, 0);
}

static __always_inline long python_stop(PythonState *s, ItemKind end) {
    s->end = end;
    return 1;
}

/* Each run of the evaluator keeps something on the C stack: in 3.11 a C frame, which names its
 * innermost frame, and later a dummy frame below its outermost. */
READER_STEP(python_frame_step) {
    PythonState *s = r->state;
    const PythonOffsets *l = &layout_of(r)->offsets;
    if (s->outer_cframe && s->frame == s->outer_frame) {
        if (!python_add_anchor(r, s->cframe))
            return python_stop(s, ITEM_FRAME);
        python_enter_cframe(s, l, s->outer_cframe);
        return 0;
    }
    if (!s->frame && s->outer_cframe)
        return python_stop(s, ITEM_FRAME);
    if (!s->frame)
        return python_enter_state(s, l) ? 0 : python_stop(s, ITEM_END);
    /* While the evaluator starts, it points at what an earlier run left, which can be a circle. */
    if (s->frame == s->landmark || !read_user(s->frame_words, l->frame_bytes, s->frame))
        return python_stop(s, ITEM_FRAME);
    if (index % PYTHON_CIRCLE_MAX == 0)
        s->landmark = s->frame;
    bool is_dummy =
        l->frame_owner && (__u8)member(s->frame_words, l->frame_owner) >= PYTHON_OWNED_BY_C_STACK;
    if (!(is_dummy ? python_add_anchor(r, s->frame) : python_add_frame(r)))
        return python_stop(s, ITEM_FRAME);
    s->frame = member(s->frame_words, l->frame_previous);
    return 0;
}

static __always_inline void python_read_chain(Reader *r) {
    PythonState *s = r->state;
    if (!python_find_states(r))
        add_item(r, &(Item){.kind = ITEM_OVER_LIMIT}, 0);
    if (!s->search.count)
        return;

    s->frame = s->landmark = s->outer_cframe = s->entered = s->code = s->file = s->file_hash = 0;
    s->code_type = r->process->bias + layout_of(r)->code_type;
    s->end = ITEM_TOO_DEEP;
    READER_LOOP(PYTHON_FRAMES_MAX, python_frame_step, r);
    if (s->end != ITEM_FRAME)
        add_item(r, &(Item){.kind = s->end}, 0);
}

READER_PROGRAM(python_read, PythonState, python_read_chain)

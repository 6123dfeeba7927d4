/* Reads the frames of the fiber that PHP is running, and names them as its stack traces do. */
#include "runtime/named_frame.h"
#include "runtime/php/layout.h"

#define PHP_DELEGATES_MAX 64

/* The same in every version. */
#define PHP_FUNCTION_NAME 8
#define PHP_FUNCTION_CLASS 16
#define PHP_CLASS_NAME 8
#define PHP_STRING_HASH 8 /* 0 until it has been needed. The size follows */
#define PHP_STRING_CHARACTERS 24
#define PHP_INTERNAL_FUNCTION 1
#define PHP_TYPE_OBJECT 8
#define PHP_CALL_ENDS_RUN 0x20000
#define PHP_OP_INCLUDE 73
#define PHP_EVAL 1
#define PHP_INCLUDE_ONCE 4
#define PHP_REQUIRE 8
#define PHP_REQUIRE_ONCE 16

/* Where the evaluator keeps its place: r15, or x28. */
#define PHP_OP_REGISTER (PTRACE_REGISTERS == 21 ? 0 : 28)

typedef struct PhpFrame {
    __u64 op, call, result, function, object;
    __u32 flags, argument_count;
    __u64 caller;
} PhpFrame;

typedef struct PhpOp {
    __u64 handler;
    __u32 operands[3], kind, line;
    __u8 opcode;
} PhpOp;

typedef struct PhpState {
    NamedFrame named;
    __u64 next, callee; /* frames: the one to read, and the last */
    __u64 file;         /* that `named` has */
    PhpFrame frame;
    PhpOp op;
    __u64 function[32];
    /* The frames of generators that wait in "yield from", outermost first. */
    __u64 delegating[PHP_DELEGATES_MAX], delegating_count;
    __u64 generator;
} PhpState;

static __always_inline const PhpOffsets *offsets_of(const Reader *r) {
    return &((const PhpLayout *)r->process->layout)->offsets;
}

static __noinline bool php_set_text(PhpState *s, Text *text, __u64 string) {
    struct {
        __u64 hash, size;
    } head;
    if (!read_user(&head, sizeof head, string + PHP_STRING_HASH))
        return false;
    set_hashed_text(text, string + PHP_STRING_CHARACTERS, head.size, head.hash);
    return head.hash || set_text(&s->named, text, text->address, head.size);
}

/* A file's own code is named for the statement that ran it. */
static __always_inline void php_name_script(PhpState *s) {
    Text *name = s->named.name;
    name[0].suffix = LITERAL("{main}");
    if (!s->frame.caller || !read_user(&s->op, sizeof s->op, read_user_word(s->frame.caller)) ||
        s->op.opcode != PHP_OP_INCLUDE)
        return;
    name[0].suffix = s->op.kind == PHP_EVAL      ? LITERAL("eval")
                     : s->op.kind >= PHP_REQUIRE ? LITERAL("require")
                                                 : LITERAL("include");
    name[1].suffix = s->op.kind & (PHP_INCLUDE_ONCE | PHP_REQUIRE_ONCE) ? LITERAL("_once") : 0;
}

static __always_inline bool php_name_function(PhpState *s) {
    Text *name = s->named.name;
    __u64 class = member(s->function, PHP_FUNCTION_CLASS);
    if (class) {
        name[0].suffix = (__u8)s->frame.flags == PHP_TYPE_OBJECT ? LITERAL("->") : LITERAL("::");
        if (!php_set_text(s, &name[0], read_user_word(class + PHP_CLASS_NAME)))
            return false;
    }
    return php_set_text(s, &name[1], member(s->function, PHP_FUNCTION_NAME));
}

static __always_inline bool php_has_op(const PhpState *s, const PhpOffsets *l, __u64 op) {
    __u64 offset = op - member(s->function, l->function_ops);
    return offset % sizeof(PhpOp) == 0 &&
           offset / sizeof(PhpOp) < (__u32)member(s->function, l->function_op_count);
}

/* The running frame notes its place only before what may throw. */
static __always_inline bool php_find_place(const Reader *r, bool is_running) {
    const PhpOffsets *l = offsets_of(r);
    PhpState *s = r->state;
    __u64 op = r->thread->registers[PHP_OP_REGISTER];
    if (!is_running || !php_has_op(s, l, op))
        op = s->frame.op;
    if (php_has_op(s, l, op) && read_user(&s->op, sizeof s->op, op))
        s->named.line = s->op.line;
    s->named.first_line = member(s->function, l->function_first_line);

    __u64 file = member(s->function, l->function_file);
    bool is_known = file && file == s->file;
    s->file = file;
    return is_known || php_set_text(s, &s->named.file, file);
}

READER_STEP(php_delegate_step) {
    PhpState *s = r->state;
    __u64 delegate = read_user_word(s->generator + offsets_of(r)->generator_delegate);
    __u64 frame = read_user_word(s->generator + offsets_of(r)->generator_frame);
    if (!delegate || frame == s->callee || index >= PHP_DELEGATES_MAX)
        return 1;
    s->delegating[index] = frame;
    s->delegating_count = index + 1;
    s->generator = delegate;
    return 0;
}

/* A frame without a function stands for the generators that have delegated to the running one. */
static __always_inline bool php_expand_placeholder(Reader *r) {
    PhpState *s = r->state;
    s->generator = s->frame.object;
    if ((__u8)s->frame.flags == PHP_TYPE_OBJECT)
        READER_LOOP(PHP_DELEGATES_MAX, php_delegate_step, r);
    return s->delegating_count < PHP_DELEGATES_MAX;
}

/* An internal function is smaller, and may end with its page. */
static __always_inline bool php_read_function(PhpState *s, const PhpOffsets *l) {
    return read_user(s->function, (__u8)(l->function_first_line + sizeof(__u32)),
                     s->frame.function) ||
           (read_user(s->function, PHP_FUNCTION_CLASS + sizeof(__u64), s->frame.function) &&
            (__u8)s->function[0] == PHP_INTERNAL_FUNCTION);
}

READER_STEP(php_frame_step) {
    PhpState *s = r->state;
    NamedFrame *f = &s->named;
    __u64 address = s->next, is_waiting = s->delegating_count;
    if (is_waiting)
        address = s->delegating[--s->delegating_count % PHP_DELEGATES_MAX];
    else if (!address)
        return chain_ends(f);
    if (!read_user(&s->frame, sizeof s->frame, address))
        return chain_breaks(f);
    if (!is_waiting)
        s->next = s->frame.caller;
    if (!s->frame.function)
        return is_waiting || !php_expand_placeholder(r) ? chain_breaks(f) : 0;
    s->callee = address;
    if (!php_read_function(s, offsets_of(r)))
        return chain_breaks(f);

    bool is_internal = (__u8)s->function[0] == PHP_INTERNAL_FUNCTION;
    begin_frame(f);
    if (member(s->function, PHP_FUNCTION_NAME)) {
        if (!php_name_function(s))
            return chain_breaks(f);
    } else if (is_internal) {
        return index ? chain_ends(f) : 0; /* a fiber's first frame */
    } else {
        php_name_script(s);
    }
    if (is_internal) {
        s->file = 0;
        f->file = (Text){0};
    } else if (!php_find_place(r, index == 0)) {
        return chain_breaks(f);
    }
    bool ends_run = !is_internal && !is_waiting && (s->frame.flags & PHP_CALL_ENDS_RUN);
    return add_named_frame(r, f) && (!ends_run || end_run(r)) ? 0 : chain_breaks(f);
}

static __always_inline void php_read_chain(Reader *r) {
    const PhpLayout *l = (const PhpLayout *)r->process->layout;
    PhpState *s = r->state;
    s->next = read_user_word(r->process->bias + l->globals + l->offsets.globals_frame);
    s->file = s->delegating_count = 0;
    READ_CHAIN(CHAIN_FRAMES_MAX, php_frame_step, r, &s->named);
}

READER_PROGRAM(php_read, PhpState, php_read_chain)

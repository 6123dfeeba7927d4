/* Reads the contexts of a Perl thread, and names them as caller() does. Each has the statement that
 * entered it, which gives the file and the line of the next frame out. */
#include "runtime/named_frame.h"
#include "runtime/perl/layout.h"

#define PERL_CONTEXTS_MAX (2 * CHAIN_FRAMES_MAX) /* loops and blocks are contexts too */

/* The same in every version. */
#define PERL_CONTEXT_BYTES 104
#define PERL_CONTEXT_MASK 0xf
#define PERL_CONTEXT_SORT 0
#define PERL_CONTEXT_BLOCK 2
#define PERL_CONTEXT_SUB 9
#define PERL_CONTEXT_FORMAT 10
#define PERL_CONTEXT_EVAL 11
#define PERL_CONTEXT_DEFER 13
#define PERL_EVAL_IS_BLOCK 0xc0
#define PERL_SUB_IS_REGEX_BLOCK 0x80
#define PERL_STACK_MAIN 1
#define PERL_TYPE_CODE 13
#define PERL_TYPE_FORMAT 14
#define PERL_HASH_HAS_EXTRA 0x2000000
#define PERL_HASH_LAST_BUCKET 24
#define PERL_HASH_BYTES 32
#define PERL_EXTRA_NAME_COUNT 28
#define PERL_CODE_HAS_NO_GLOB 0x8000
#define PERL_CODE_IS_LEXICAL 0x10000
#define PERL_GLOB_NAME 32
#define PERL_GLOB_PACKAGE 40
#define PERL_KEY_CHARACTERS 8
#define PERL_KEY_IS_UTF8 1
#define PERL_STATEMENT_LINE 36
#define PERL_STATEMENT_FILE 48

typedef struct PerlStack {
    __u64 values, contexts, outer, inner;
    __s32 last, capacity, last_call, kind;
} PerlStack;

typedef struct PerlContext {
    __u8 kind;
    __u64 marks, statement, scopes[3], return_op, last_call, pad, code;
    __s32 depth; /* of the code's calls before this one */
} PerlContext;

typedef struct PerlValue {
    __u64 body;
    __u32 references, flags;
    __u64 items;
} PerlValue;

typedef struct PerlCode {
    __u64 magic[4], package, start, root, name, file, pads, outside;
    __u32 serial, flags;
    __s32 depth;
} PerlCode;

typedef struct PerlState {
    NamedFrame named;
    __u64 statement; /* of the next frame */
    __u32 is_innermost, is_line_unsure, has_just_ended_run;
    PerlStack stack; /* `last` is the next context to read */
    PerlContext context;
    PerlValue value;
    PerlCode code;
    char path[TEXT_BYTES_MAX];
} PerlState;

static __always_inline const PerlLayout *layout_of(const Reader *r) {
    return (const PerlLayout *)r->process->layout;
}

/* A key's flags follow its NUL. Unless it is UTF-8 it is Latin-1. */
static __noinline bool perl_set_key(Text *text, __u64 key) {
    struct {
        __u32 hash, size;
    } head;
    __u8 flags;
    if (!read_user(&head, sizeof head, key) ||
        !read_user(&flags, sizeof flags, key + sizeof head + head.size + 1))
        return false;
    text->width = !(flags & PERL_KEY_IS_UTF8);
    set_hashed_text(text, key + sizeof head, head.size, head.hash);
    return true;
}

/* 0 if it has none. One with several has an array of them. */
static __always_inline __u64 perl_package_name(const Reader *r, __u64 package) {
    PerlValue *hash = &((PerlState *)r->state)->value;
    if (!read_user(hash, sizeof *hash, package) || !(hash->flags & PERL_HASH_HAS_EXTRA))
        return 0;
    __u64 extra = hash->body + PERL_HASH_BYTES;
    if (!layout_of(r)->has_extra_in_body)
        extra =
            hash->items + (read_user_word(hash->body + PERL_HASH_LAST_BUCKET) + 1) * sizeof extra;
    __u64 name = read_user_word(extra);
    return (__u32)read_user_word(extra + PERL_EXTRA_NAME_COUNT) ? read_user_word(name) : name;
}

static __always_inline bool perl_name_code(const Reader *r) {
    PerlState *s = r->state;
    Text *parts = s->named.name;
    __u64 name = s->code.name, package = s->code.package;
    if (!(s->code.flags & PERL_CODE_HAS_NO_GLOB)) {
        __u64 glob = read_user_word(name);
        name = read_user_word(glob + PERL_GLOB_NAME);
        package = read_user_word(glob + PERL_GLOB_PACKAGE);
    }
    package = s->code.flags & PERL_CODE_IS_LEXICAL ? 0 : perl_package_name(r, package);
    parts[0].suffix = package ? LITERAL("::") : 0;
    return (!package || perl_set_key(&parts[0], package)) &&
           (!name || perl_set_key(&parts[1], name));
}

static __noinline bool perl_set_file(PerlState *s, __u64 path) {
    return set_text(&s->named, &s->named.file, path,
                    read_user_string(s->path, sizeof s->path, path));
}

/* Without threads a statement has a glob, whose name is "_<" and the path. */
static __noinline bool perl_add_frame(const Reader *r) {
    PerlState *s = r->state;
    if (s->statement) {
        __u64 path = read_user_word(s->statement + PERL_STATEMENT_FILE);
        if (!layout_of(r)->thread_key)
            path = read_user_word(read_user_word(path) + PERL_GLOB_NAME) + PERL_KEY_CHARACTERS + 2;
        if (!s->is_line_unsure)
            s->named.line = read_user_word(s->statement + PERL_STATEMENT_LINE);
        perl_set_file(s, path);
    } else {
        perl_set_file(s, s->code.file);
    }
    s->statement = s->context.statement;
    s->is_innermost = s->is_line_unsure = false;
    return add_named_frame(r, &s->named);
}

/* A context is on the stack before it is filled in, and after it has been undone. It is filled in
 * if its code counts the call. */
static __always_inline bool perl_read_code(PerlState *s) {
    __u8 type = read_user(&s->value, sizeof s->value, s->context.code) ? s->value.flags : 0;
    return (type == PERL_TYPE_CODE || type == PERL_TYPE_FORMAT) &&
           read_user(&s->code, sizeof s->code, s->value.body) &&
           (!s->is_innermost || type == PERL_TYPE_FORMAT || s->code.depth > s->context.depth);
}

/* Such a context may still have the statement of an earlier call. */
static __always_inline bool perl_pass_half_made(PerlState *s) {
    s->is_line_unsure = s->statement != s->context.statement;
    s->statement = s->context.statement;
    return s->is_innermost;
}

static __always_inline bool perl_end_run(const Reader *r) {
    ((PerlState *)r->state)->has_just_ended_run = true;
    return end_run(r);
}

/* A call from C has no op to return to. Nor has the last call of a block that C runs. */
static __always_inline bool perl_read_context(const Reader *r) {
    PerlState *s = r->state;
    const PerlContext *c = &s->context;
    __u8 kind = c->kind & PERL_CONTEXT_MASK;
    bool has_just_ended_run = s->has_just_ended_run, ends_run = !c->return_op;
    s->has_just_ended_run = false;
    begin_frame(&s->named);

    if (kind == PERL_CONTEXT_SORT || kind == PERL_CONTEXT_DEFER ||
        (kind == PERL_CONTEXT_SUB && (c->kind & PERL_SUB_IS_REGEX_BLOCK)))
        return has_just_ended_run || end_run(r);
    if (kind == PERL_CONTEXT_SUB || kind == PERL_CONTEXT_FORMAT) {
        if (s->stack.last > s->stack.last_call || !perl_read_code(s))
            return perl_pass_half_made(s);
        /* Until a sub's first statement, the current one is its caller's. */
        if (s->statement == c->statement && (s->is_innermost || c->depth == 0))
            s->statement = 0;
        if (!perl_name_code(r))
            return false;
    } else if (kind == PERL_CONTEXT_EVAL && !(c->kind & PERL_EVAL_IS_BLOCK)) {
        if (s->stack.last > s->stack.last_call)
            return perl_pass_half_made(s);
        s->named.name[0].suffix = LITERAL("(eval)");
    } else if (kind == PERL_CONTEXT_BLOCK && s->stack.last == 0 &&
               s->stack.kind == PERL_STACK_MAIN) {
        s->named.name[0].suffix = LITERAL("(main)");
        ends_run = true;
    } else {
        return true;
    }
    return perl_add_frame(r) && (!ends_run || perl_end_run(r));
}

READER_STEP(perl_context_step) {
    PerlState *s = r->state;
    if (s->stack.last < 0) {
        if (!s->stack.outer)
            return chain_ends(&s->named);
        s->has_just_ended_run = false;
        return read_user(&s->stack, sizeof s->stack, s->stack.outer) ? 0 : chain_breaks(&s->named);
    }
    if (!read_user(&s->context, sizeof s->context,
                   s->stack.contexts + (__u64)s->stack.last * PERL_CONTEXT_BYTES) ||
        !perl_read_context(r))
        return chain_breaks(&s->named);
    s->stack.last--;
    return 0;
}

/* Without threads, the variables' addresses are offsets from the bias. */
static __always_inline __u64 perl_find_interpreter(const Reader *r) {
    __u64 key = layout_of(r)->thread_key;
    if (!key)
        return r->process->bias;
    key = (__u32)read_user_word(r->process->bias + key);
    return key < PTHREAD_KEYS_COUNT
               ? read_user_word(r->thread->tls + PTHREAD_KEYS_OFFSET + (2 * key + 1) * sizeof key)
               : 0;
}

static __always_inline void perl_read_chain(Reader *r) {
    PerlState *s = r->state;
    __u64 interpreter = perl_find_interpreter(r);
    s->statement = read_user_word(interpreter + layout_of(r)->statement);
    s->is_innermost = true;
    s->is_line_unsure = s->has_just_ended_run = false;
    if (read_user(&s->stack, sizeof s->stack, read_user_word(interpreter + layout_of(r)->stack)))
        READ_CHAIN(PERL_CONTEXTS_MAX, perl_context_step, r, &s->named);
}

READER_PROGRAM(perl_read, PerlState, perl_read_chain)

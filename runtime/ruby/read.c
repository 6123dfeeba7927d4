/* Reads the control frames of the fiber that a CRuby thread is running, and names them as its
 * backtraces do. */
#include "runtime/named_frame.h"
#include "runtime/ruby/layout.h"

#define RUBY_NESTED_BLOCKS_MAX 12
#define RUBY_KNOWN_PLACES 1024
#define RUBY_TLS_WORDS_MAX 255
#define RUBY_FIBER_STACK_BYTES (256ULL * 1024)

/* The same in every version. */
#define RUBY_TYPE_MASK 0x1f
#define RUBY_TYPE_CLASS 0x02
#define RUBY_TYPE_MODULE 0x03
#define RUBY_TYPE_STRING 0x05
#define RUBY_TYPE_ARRAY 0x07
#define RUBY_MEMO_MASK 0xf01f /* the types of the interpreter's own objects */
#define RUBY_MEMO_VARIABLES 0x201a
#define RUBY_MEMO_METHOD 0x601a
#define RUBY_MEMO_CODE 0x701a
#define RUBY_STRING_IS_APART 0x2000
#define RUBY_ARRAY_IS_EMBEDDED 0x2000
#define RUBY_OLD_LENGTH_SHIFT 14
#define RUBY_NIL_MAX 8

#define RUBY_FRAME_MASK 0x7fff0001
#define RUBY_FRAME_TOP 0x44440001
#define RUBY_FRAME_C_METHOD 0x55550001
#define RUBY_FRAME_C_BLOCK 0x66660001
#define RUBY_FRAME_DUMMY 0x79990001
#define RUBY_FRAME_IS_LOCAL 0x02
#define RUBY_FRAME_ENDS_RUN 0x20

#define RUBY_BODY_SIZE 4
#define RUBY_BODY_INSTRUCTIONS 8
#define RUBY_BODY_PATH 64
#define RUBY_BODY_BASE_LABEL 72
#define RUBY_BODY_LABEL 80
#define RUBY_BODY_FIRST_LINE 88
#define RUBY_BODY_BYTES 152
#define RUBY_PLACE_BYTES 12
#define RUBY_DEFINITION_NAME 32

#define RUBY_SYMBOLS_IDS 16
#define RUBY_IDS_PER_ARRAY 512
#define RUBY_OPERATOR_IDS 256 /* these have no scope in their low bits */
#define RUBY_ID_SCOPE_BITS 4

/* In 3.1, on x86-64. */
#define PTRACE_RIP 16
#define RUBY_ANNOUNCES_METHOD 0x83ed404d896c2410 /* sub r13, 64; mov [r12 + 16], r13 */
#define RUBY_ANNOUNCES_C_METHOD 0x49836c241040   /* sub qword [r12 + 16], 64 */
#define RUBY_FRAME_WRITING_BYTES 47              /* of the instructions that follow */

/* From 3.4 on. */
#define RUBY_CLASS_IS_SINGLETON 0x2000
#define RUBY_CLASS_IS_NAMED 149
#define RUBY_CLASS_PATH 152

/* The table that counts the places up to an instruction. It has the first counts, 9 to a word,
 * and then blocks with a bit for each instruction. */
#define RUBY_DIRECT_RANKS 54
#define RUBY_RANKS_PER_WORD 9
#define RUBY_BLOCK_BITS 512

typedef struct RubyRankBlock {
    __u32 before;
    __u64 before_words; /* 9 bits for each word but the first */
    __u64 words[RUBY_BLOCK_BITS / 64];
} RubyRankBlock;

typedef struct RubyContext {
    __u64 stack, stack_words, frame, jump_target;
} RubyContext;

typedef struct RubyControlFrame {
    __u64 pc, sp, code, self, environment;
} RubyControlFrame;

/* The words up to the one that an environment's address points at. */
typedef struct RubyEnvironment {
    __u64 method, outer, flags;
} RubyEnvironment;

typedef union RubyObject {
    __u64 flags;
    struct {
        __u64 flags, class, size, characters;
    } string;
    struct {
        __u64 flags, class, size, capacity, items;
    } array;
    struct {
        __u64 flags, wrapper, body;
    } code;
    struct {
        __u64 flags, class, definition, called_name, owner;
    } method;
    struct {
        __u64 flags, method;
    } variables;
} RubyObject;

/* Names and lines take most of the reads, and outer frames are the same from sample to sample. */
typedef struct RubyPlace {
    __u64 key, id;
    __s32 line;
} RubyPlace;

typedef struct RubyState {
    NamedFrame named;
    __u64 owner;      /* of the frame's method; or 0 */
    __u64 is_lasting; /* the frame's names are unlikely ever to be freed */
    __u64 tls;        /* the library's block */
    __u64 next, last; /* control frames. The last is a dummy */
    __u64 path;       /* that `named` has as its file */
    RubyContext context;
    RubyControlFrame frame;
    RubyEnvironment environment;
    RubyObject object;
    RubyRankBlock block;
    __u64 body[32];
    RubyPlace known[RUBY_KNOWN_PLACES / 2][2]; /* the later of two first */
} RubyState;

static __always_inline const RubyLayout *layout_of(const Reader *r) {
    return (const RubyLayout *)r->process->layout;
}

static __always_inline bool ruby_read_object(RubyState *s, __u64 address, __u64 mask, __u64 type) {
    s->object.flags = 0;
    /* Reading through what is no pointer would take a fault. */
    return address > RUBY_NIL_MAX && read_user(&s->object, sizeof s->object, address) &&
           (s->object.flags & mask) == type;
}

/* 0 if it is no array. */
static __noinline __u64 ruby_array_item(RubyState *s, __u64 array, __u64 index) {
    if (!ruby_read_object(s, array, RUBY_TYPE_MASK, RUBY_TYPE_ARRAY))
        return 0;
    __u64 items = s->object.flags & RUBY_ARRAY_IS_EMBEDDED
                      ? array + __builtin_offsetof(RubyObject, array.size)
                      : s->object.array.items;
    return read_user_word(items + index * sizeof(__u64));
}

static __noinline bool ruby_set_text(const Reader *r, Text *text, __u64 string) {
    RubyState *s = r->state;
    if (!ruby_read_object(s, string, RUBY_TYPE_MASK, RUBY_TYPE_STRING))
        return false;
    __u64 address = s->object.string.characters, size = s->object.string.size;
    if (!(s->object.flags & RUBY_STRING_IS_APART)) {
        address = string + __builtin_offsetof(RubyObject, string.characters);
        if (layout_of(r)->offsets.has_old_objects) {
            address = string + __builtin_offsetof(RubyObject, string.size);
            size = s->object.flags >> RUBY_OLD_LENGTH_SHIFT & 0x1f;
        }
    }
    return set_text(&s->named, text, address, size);
}

static __always_inline bool ruby_read_environment(RubyState *s, __u64 address) {
    return read_user(&s->environment, sizeof s->environment,
                     address - __builtin_offsetof(RubyEnvironment, flags));
}

/* Makes the object that method in whose text the frame's code is. */
static __noinline bool ruby_read_method(RubyState *s) {
    for (unsigned i = 0; !(s->environment.flags & RUBY_FRAME_IS_LOCAL); i++)
        if (i == RUBY_NESTED_BLOCKS_MAX || !ruby_read_environment(s, s->environment.outer & ~3ULL))
            return false;
    if (ruby_read_object(s, s->environment.method, RUBY_MEMO_MASK, RUBY_MEMO_VARIABLES))
        return ruby_read_object(s, s->object.variables.method, RUBY_MEMO_MASK, RUBY_MEMO_METHOD);
    return (s->object.flags & RUBY_MEMO_MASK) == RUBY_MEMO_METHOD;
}

/* "Class#" or "Class.", if the class has a name for good. */
static __noinline bool ruby_name_owner(const Reader *r, __u64 owner) {
    RubyState *s = r->state;
    __u64 separator = '#', flags = read_user_word(owner);
    if ((flags & RUBY_TYPE_MASK) == RUBY_TYPE_CLASS && (flags & RUBY_CLASS_IS_SINGLETON)) {
        separator = '.';
        owner = read_user_word(owner + layout_of(r)->offsets.class_attached);
        flags = read_user_word(owner);
    }
    flags &= RUBY_TYPE_MASK;
    if ((flags != RUBY_TYPE_CLASS && flags != RUBY_TYPE_MODULE) ||
        !(read_user_word(owner + RUBY_CLASS_IS_NAMED) & 1))
        return true;
    s->named.name[1].suffix = separator;
    return ruby_set_text(r, &s->named.name[1], read_user_word(owner + RUBY_CLASS_PATH));
}

static __always_inline bool ruby_name_c_method(const Reader *r) {
    RubyState *s = r->state;
    __u64 id = read_user_word(s->object.method.definition + RUBY_DEFINITION_NAME);
    if (s->owner && !ruby_name_owner(r, s->owner))
        return false;

    __u64 serial = id < RUBY_OPERATOR_IDS ? id : id >> RUBY_ID_SCOPE_BITS;
    __u64 ids = read_user_word(r->process->bias + layout_of(r)->symbols + RUBY_SYMBOLS_IDS);
    __u64 pairs = ruby_array_item(s, ids, serial / RUBY_IDS_PER_ARRAY);
    s->path = 0;
    s->named.file = (Text){0};
    s->is_lasting = true;
    return ruby_set_text(r, &s->named.name[2],
                         ruby_array_item(s, pairs, serial % RUBY_IDS_PER_ARRAY * 2));
}

static __noinline __u64 ruby_rank(RubyState *s, __u64 table, __u64 position) {
    if (position < RUBY_DIRECT_RANKS) {
        __u64 word = read_user_word(table + position / RUBY_RANKS_PER_WORD * sizeof word);
        return word >> position % RUBY_RANKS_PER_WORD * 7 & 0x7f;
    }
    position -= RUBY_DIRECT_RANKS;
    table += RUBY_DIRECT_RANKS / RUBY_RANKS_PER_WORD * sizeof(__u64);
    if (!read_user(&s->block, sizeof s->block,
                   table + position / RUBY_BLOCK_BITS * sizeof s->block))
        return 0;
    __u64 word = position / 64;
    OPAQUE(word);
    word %= RUBY_BLOCK_BITS / 64;
    return s->block.before + (word ? s->block.before_words >> (word - 1) * 9 & 0x1ff : 0) +
           __builtin_popcountll(s->block.words[word] << (63 - position % 64));
}

/* The pc is past its instruction. YJIT leaves that of a new frame unset. */
static __always_inline __s32 ruby_find_line(RubyState *s, const RubyOffsets *l) {
    __u64 position = (s->frame.pc - member(s->body, RUBY_BODY_INSTRUCTIONS)) / sizeof(__u64);
    __u64 count = (__u32)member(s->body, l->body_place_count), rank = 1;
    if (position > (__u32)member(s->body, RUBY_BODY_SIZE))
        return 0;
    if (count > 1 && position > 0)
        rank = ruby_rank(s, member(s->body, l->body_place_ranks), position - 1);
    __s32 line = 0;
    if (rank - 1 < count)
        read_user(&line, sizeof line,
                  member(s->body, l->body_places) + (rank - 1) * RUBY_PLACE_BYTES);
    return line;
}

/* A path is a string, or a pair of that and the real path, which evaluated code lacks. */
static __always_inline bool ruby_name_file(const Reader *r, __u64 path) {
    RubyState *s = r->state;
    if (path == s->path && path)
        return true;
    s->path = path;
    __u64 given = ruby_array_item(s, path, 0);
    s->is_lasting = !given || ruby_array_item(s, path, 1) > RUBY_NIL_MAX;
    return ruby_set_text(r, &s->named.file, given ?: path);
}

/* What a label has before its method's name, such as "block in ". Code that is evaluated in a
 * binding may have a label without that name, and then has no prefix. */
static __always_inline bool ruby_name_prefix(const Reader *r, __u64 label) {
    NamedFrame *f = &((RubyState *)r->state)->named;
    Text *prefix = &f->name[0];
    if (!ruby_set_text(r, prefix, label))
        return false;
    __u64 start = prefix->address, size = (__u64)prefix->size - f->name[2].size;
    bool ends_with_name = size < TEXT_BYTES_MAX &&
                          set_text(f, prefix, start + size, f->name[2].size) &&
                          prefix->hash == f->name[2].hash;
    return set_text(f, prefix, start, ends_with_name ? size : 0);
}

/* The class goes before the method's name, which is the base label. */
static __always_inline bool ruby_name_code(const Reader *r) {
    const RubyOffsets *l = &layout_of(r)->offsets;
    RubyState *s = r->state;
    NamedFrame *f = &s->named;
    f->first_line = (__s32)member(s->body, RUBY_BODY_FIRST_LINE) >> (l->has_old_objects & 1);
    f->line = ruby_find_line(s, l);

    __u64 label = member(s->body, RUBY_BODY_LABEL), base = member(s->body, RUBY_BODY_BASE_LABEL);
    if (!s->owner)
        base = label;
    else if (!ruby_name_owner(r, s->owner))
        return false;
    return ruby_set_text(r, &f->name[2], base) && (label == base || ruby_name_prefix(r, label)) &&
           ruby_name_file(r, member(s->body, RUBY_BODY_PATH));
}

/* A hash of all the addresses that its names and line come from, and of where in its file the code
 * is. 0 if it cannot be read. It leaves the body, or a C method as the object. */
static __always_inline __u64 ruby_place_key(const Reader *r, bool is_c_method) {
    RubyState *s = r->state;
    bool names_owner = layout_of(r)->offsets.class_attached;
    bool has_method = (is_c_method || names_owner) && ruby_read_method(s);
    s->owner = has_method && names_owner ? s->object.method.owner : 0;
    __u64 key = mix(r->process->secret, s->owner);
    if (is_c_method)
        return has_method ? mix(mix(key, s->object.method.definition), s->object.method.called_name)
                          : 0;
    if (!ruby_read_object(s, s->frame.code, RUBY_MEMO_MASK, RUBY_MEMO_CODE) ||
        !read_user(s->body, RUBY_BODY_BYTES, s->object.code.body))
        return 0;
    for (unsigned i = RUBY_BODY_PATH / sizeof key; i < RUBY_BODY_BYTES / sizeof key; i++)
        key = mix(key, s->body[i]);
    return mix(mix(mix(key, s->frame.code), s->object.code.body), s->frame.pc);
}

static __always_inline bool ruby_add_frame(const Reader *r, bool is_c_method) {
    RubyState *s = r->state;
    __u64 key = ruby_place_key(r, is_c_method);
    RubyPlace *pair = s->known[key % (RUBY_KNOWN_PLACES / 2)];
    const RubyPlace *place = pair[0].key == key ? &pair[0] : &pair[1];
    if (!key)
        return false;
    if (place->key == key && !needs_description(r, place->id))
        return add_mark(r, ITEM_FRAME, place->line, place->id);

    begin_frame(&s->named);
    if (!(is_c_method ? ruby_name_c_method(r) : ruby_name_code(r)) ||
        !add_named_frame(r, &s->named))
        return false;
    if (s->is_lasting && place->key != key) {
        pair[1] = pair[0];
        pair[0] = (RubyPlace){key, s->named.id, s->named.line};
    }
    return true;
}

READER_STEP(ruby_frame_step) {
    RubyState *s = r->state;
    if (s->next >= s->last)
        return chain_ends(&s->named);
    if (!read_user(&s->frame, sizeof s->frame, s->next) ||
        !ruby_read_environment(s, s->frame.environment))
        return chain_breaks(&s->named);
    s->next += layout_of(r)->offsets.frame_bytes;

    /* A top frame without a pc is there while an extension sets itself up. */
    __u64 flags = s->environment.flags, kind = flags & RUBY_FRAME_MASK;
    if (kind == RUBY_FRAME_C_BLOCK || kind == RUBY_FRAME_DUMMY ||
        (kind == RUBY_FRAME_TOP && !s->frame.pc))
        return 0;
    if (!ruby_add_frame(r, kind == RUBY_FRAME_C_METHOD) ||
        ((flags & RUBY_FRAME_ENDS_RUN) && !end_run(r)))
        return chain_breaks(&s->named);
    return 0;
}

/* A context is known by having its frame a whole number of frames below its stack's end. */
READER_STEP(ruby_search_step) {
    const RubyLayout *l = layout_of(r);
    RubyState *s = r->state;
    const RubyContext *c = &s->context;
    if (index >= l->tls_count)
        return 1;
    __u64 address = read_user_word(s->tls + (l->tls_first + (__u64)index) * sizeof address);
    __u64 frame_bytes = l->offsets.frame_bytes;
    if (!address || !frame_bytes || !read_user(&s->context, sizeof s->context, address))
        return 0;
    __u64 end = c->stack + c->stack_words * sizeof(__u64);
    if (c->stack_words > ~0U || c->frame <= c->stack || c->frame >= end ||
        (end - c->frame) % frame_bytes)
        return 0;
    s->next = c->frame;
    s->last = end - frame_bytes;
    return 1;
}

/* Ruby 3.1's YJIT announces a frame and then writes it, so for a few instructions the frame is what
 * was there before. These are the last bytes of its two ways to announce one. */
static __noinline bool ruby_is_writing_frame(RubyState *s, __u64 pc) {
    __u64 last = 0, size = sizeof last + RUBY_FRAME_WRITING_BYTES;
    if (!read_user(s->body, size, pc - size))
        return false;
    for (unsigned i = 0; i < size; i++) {
        last = last << 8 | ((const __u8 *)s->body)[i];
        if (last == RUBY_ANNOUNCES_METHOD || last << 16 == RUBY_ANNOUNCES_C_METHOD << 16)
            return true;
    }
    return false;
}

/* glibc keeps a vector of each thread's blocks, of two words to a module, in its second word. */
static __always_inline void ruby_read_chain(Reader *r) {
    const RubyLayout *l = layout_of(r);
    RubyState *s = r->state;
    __u64 module = l->tls_module ? read_user_word(r->process->bias + l->tls_module) : 1;
    __u64 vector = read_user_word(r->thread->tls + sizeof vector);
    s->tls = read_user_word(vector + module * 2 * sizeof vector);
    s->next = s->path = 0;
    READER_LOOP(RUBY_TLS_WORDS_MAX, ruby_search_step, r);
    /* The context changes before the stack does. Its target for longjmp is on its own stack. */
    if (!s->next || s->context.jump_target - r->thread->sp >= RUBY_FIBER_STACK_BYTES)
        return;
    if (l->offsets.has_old_objects && ruby_is_writing_frame(s, r->thread->registers[PTRACE_RIP]))
        s->next += l->offsets.frame_bytes;
    /* A fiber's values lie above its native stack. Up to 3.2 so does a thread's megabyte. */
    set_stack_top(r, s->context.stack);
    if (add_mark(r, RUBY_ITEM_VALUES, 0, s->context.stack))
        READ_CHAIN(CHAIN_FRAMES_MAX, ruby_frame_step, r, &s->named);
}

READER_PROGRAM(ruby_read, RubyState, ruby_read_chain)

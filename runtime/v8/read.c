/* Notes which code each JavaScript frame of a thread runs. It follows frame pointers, and where C
 * code has broken their chain it searches the stack for the next link. It may err in that: perfd
 * uses only what is said of the frames that its own walk arrives at. */
#include "runtime/v8/describe.h"

#define V8_FRAMES_MAX 2048
#define V8_STEPS_MAX 20000
#define V8_STACK_BYTES_MAX (64ULL << 20)
#define V8_HIDDEN_WORDS 48 /* that code without a frame may have put above its return address */

/* Registers are in the order of ptrace. The interpreter is known by how it loads its bytecode and
 * its offset from its frame, after its call of a handler. */
#if READER_IS_X86
#define V8_FP 4
#define V8_FUNCTION_REGISTER 14
#define V8_PC 16
#define V8_FIRST_LINK 0 /* of those that may have a return address */
#define V8_LINKS 15
#define V8_INTERPRETER_RETURN 0xdc4d8b44e0658b4cULL
#define V8_LEAF_BYTES 0

static __always_inline bool v8_ends_with_call(const __u8 b[8]) {
    return b[3] == 0xe8 || (b[6] == 0xff && (b[7] & 0xf8) == 0xd0) ||
           (b[5] == 0xff && (b[6] & 0xf8) == 0x50) || (b[2] == 0xff && (b[3] & 0x38) == 0x10);
}

/* It leaves its number in orig_rax, and the pc in rcx. */
static __always_inline bool v8_is_in_system_call(const ReaderThread *t) {
    return (__s64)t->registers[15] >= 0 && t->registers[11] == t->registers[V8_PC];
}
#else
#define V8_FP 29
#define V8_FUNCTION_REGISTER 1
#define V8_PC 32
#define V8_FIRST_LINK 30
#define V8_LINKS 1
#define V8_INTERPRETER_RETURN 0xb89dc3b3f85e03b4ULL
#define V8_LEAF_BYTES 64 /* more than follow the end of a frame */

static __always_inline bool v8_ends_with_call(const __u8 b[8]) {
    return (b[7] & 0xfc) == 0x94 || (b[7] == 0xd6 && b[6] == 0x3f);
}

static __always_inline bool v8_is_in_system_call(const ReaderThread *t) {
    return read_user_word(t->registers[V8_PC] - 8) >> 32 == 0xd4000001;
}
#endif

static __always_inline bool v8_is_in_stack(const V8State *s, __u64 address, __u64 lowest) {
    return address % 8 == 0 && address >= lowest && address < s->top;
}

/* arm64 may have signed it. */
static __always_inline __u64 v8_address_in(__u64 word) {
    return READER_IS_X86 ? word : word & ((1ULL << 48) - 1);
}

static __noinline bool v8_is_return_address(const V8State *s, __u64 word) {
    __u8 b[8];
    word = v8_address_in(word);
    return !(word >> 48) && word >> 16 && (__u32)word && (word < s->floor || word >= s->top) &&
           (READER_IS_X86 || word % 4 == 0) && read_user(b, sizeof b, word - sizeof b) &&
           v8_ends_with_call(b);
}

/* Nothing in an ID moves but the script, which the worker reads at the address that it was told. */
static __always_inline void v8_add_frame(Reader *r, __u64 fp) {
    V8State *s = r->state;
    __u64 id = mix(mix(mix(r->process->secret, r->thread->tid), s->script.pointer), s->script.id);
    id = mix(mix(mix(id, s->function.literal_id), s->running.tier), s->running.serial);
    if (needs_description(r, id)) {
        if (!v8_describe(r, id))
            return;
        note_described(r, id);
    }
    v8_add(r, V8_ITEM_FRAME,
           (__u32)v8_integer(s->frame.bytecode_offset) + 1 - v8_layout(r)->bytecode_data, fp);
    v8_add(r, V8_ITEM_RUNS, fp ? s->origin : s->running.start, id);
}

static __always_inline __u64 v8_info_of(const Reader *r, __u64 function) {
    return v8_is_pointer(function) ? v8_field(function, v8_layout(r)->function_info) : 0;
}

/* Sets `running` to the frame's bytecode, if it is the interpreter's. */
static __noinline bool v8_load_bytecode(V8State *s, const V8Layout *l) {
    if ((__u32)s->frame.bytecode_offset || v8_load(s, s->frame.bytecode) != l->bytecode_type)
        return false;
    __u64 positions = member(s->object, l->bytecode_positions);
    __u64 length = member(s->object, V8_ARRAY_LENGTH);
    /* A function from a snapshot gets its positions only when they are first needed. */
    __u64 positions_length = v8_is_pointer(positions) ? v8_field(positions, V8_ARRAY_LENGTH) : 0;
    s->running = (V8Running){.tier = V8_TIER_BYTECODE,
                             .object = s->frame.bytecode,
                             .positions = positions,
                             .serial = mix(length, positions_length)};
    return true;
}

/* A deoptimization makes the frames that wait for a call return to an exit instead. TurboFan has
 * noted which call's it is. */
static __always_inline void v8_undo_redirection(V8State *s, const V8Layout *l) {
    __u64 first = (__u32)v8_integer(v8_deopt(s, l->deopt_inlinings + V8_DEOPT_EXITS_START));
    __u64 offset = s->pc - s->running.start;
    if (!first || offset < first)
        return;
    __u64 row = v8_exits(s, l) + (offset - first) / V8_EXIT_CODE_BYTES * V8_EXIT_BYTES;
    __u64 call = (__u32)v8_integer(read_user_word(row + V8_EXIT_PC));
    if (call && call < first)
        s->origin = s->pc - call;
}

/* The frame's pc is the one that the chain gives, unless it has called code that keeps no frame.
 * Then it is a little way up the stack, or in a register. The likelier place comes first, since the
 * other may have a stale address in an earlier code of the function. */
READER_STEP(v8_candidate_step) {
    V8State *s = r->state;
    const V8Layout *l = v8_layout(r);
    __u64 pc = s->pc, slot = s->floor + (index - (READER_IS_X86 ? 1 : 2)) * sizeof(__u64);
    __u64 number = index - 1ULL - (READER_IS_X86 ? V8_HIDDEN_WORDS : 0);
    if (!v8_take_step(s))
        return 1;
    OPAQUE(number);
    if (number < V8_LINKS)
        pc = s->floor == r->thread->sp ? r->thread->registers[V8_FIRST_LINK + number] : 0;
    else if (index)
        pc = slot < s->fp ? read_user_word(slot) : 0;
    pc = v8_address_in(pc);
    if (index && !v8_is_return_address(s, pc))
        return 0;

    if (read_user_word(pc) == V8_INTERPRETER_RETURN)
        s->is_found = v8_load_bytecode(s, l);
    else if (!v8_find_code(r, pc - (index || s->floor != r->thread->sp)))
        return 0;
    else if (s->running.tier == V8_TIER_OPTIMIZED)
        s->is_found = v8_optimized_info(s, l) == s->frame_info;
    else
        s->is_found = s->running.object == s->function.data;
    s->origin = s->running.start;
    if (!index && s->is_found && s->running.tier == V8_TIER_OPTIMIZED)
        v8_undo_redirection(s, l);
    return s->is_found != 0;
}

static __always_inline bool v8_find_frames_code(Reader *r) {
    V8State *s = r->state;
    const V8Layout *l = v8_layout(r);
    /* The function's slot of a frame that is being built has what an earlier one left. */
    if (s->fp < s->floor + 2 * sizeof(__u64) || !v8_is_pointer(s->frame.context))
        return false;
    s->frame_info = v8_info_of(r, s->frame.function);
    if (!v8_load_function(s, l, s->frame_info))
        return false;
    s->is_found = false;
    READER_LOOP(1 + V8_HIDDEN_WORDS + V8_LINKS, v8_candidate_step, r);
    if (!s->is_found)
        s->running = (V8Running){.tier = V8_TIER_UNKNOWN};
    return true;
}

/* Its frame may not be there yet, or not any more. Baseline code does not say whose it is, but is
 * entered with its function in a register. */
static __always_inline bool v8_find_leaf(Reader *r) {
    V8State *s = r->state;
    const V8Layout *l = v8_layout(r);
    if (!v8_find_code(r, s->pc)) {
        if (READER_IS_X86 || !v8_is_wasm_marker(l, s->frame.context))
            return false;
        s->running = (V8Running){.tier = V8_TIER_WASM};
    }
    if (!add_item(r, &(Item){V8_ITEM_LEAF, V8_LEAF_BYTES, s->running.tier, read_user_word(s->pc)},
                  s->pc))
        return false;
    if (s->running.tier == V8_TIER_REGEXP || s->running.tier == V8_TIER_WASM) {
        v8_add(r, V8_ITEM_FRAME, 0, 0);
        v8_add(r, V8_ITEM_RUNS, s->running.start, 0);
        return false;
    }
    if (s->running.tier == V8_TIER_OPTIMIZED)
        return v8_load_function(s, l, v8_optimized_info(s, l));
    if (v8_load_function(s, l, v8_info_of(r, s->frame.function)) &&
        s->function.data == s->running.object)
        return true;
    return v8_load_function(s, l, v8_info_of(r, r->thread->registers[V8_FUNCTION_REGISTER])) &&
           s->function.data == s->running.object;
}

/* Moves `floor` up to a saved frame pointer with a return address above it. */
READER_STEP(v8_search_step) {
    V8State *s = r->state;
    __u64 number = index % V8_SEARCH_WORDS;
    if (!v8_take_step(s) || s->floor >= s->top ||
        (!number && !read_user(s->stack_words, sizeof s->stack_words, s->floor)))
        return 1;
    OPAQUE(number);
    __u64 word = s->stack_words[number % V8_SEARCH_WORDS];
    if (v8_is_in_stack(s, word, s->floor + 2 * sizeof word) &&
        v8_is_return_address(s, read_user_word(s->floor + sizeof word))) {
        s->fp = s->floor;
        return 1;
    }
    s->floor += sizeof word;
    return 0;
}

static __always_inline bool v8_search(Reader *r) {
    V8State *s = r->state;
    s->fp = 0;
    READER_LOOP(V8_STEPS_MAX, v8_search_step, r);
    return s->fp;
}

static __always_inline bool v8_read_frame(V8State *s) {
    return v8_is_in_stack(s, s->fp, s->floor) &&
           read_user(&s->frame, sizeof s->frame, s->fp - __builtin_offsetof(V8Frame, fp)) &&
           v8_is_in_stack(s, s->frame.fp, s->fp + 2 * sizeof(__u64));
}

/* Step 0 is for the code that the thread is in. */
READER_STEP(v8_frame_step) {
    V8State *s = r->state;
    s->frame.context = 0;
    if (!v8_read_frame(s) && index)
        return !v8_search(r);
    if (index ? v8_find_frames_code(r) : v8_find_leaf(r))
        v8_add_frame(r, index ? s->fp : 0);
    if (index) {
        s->floor = s->fp + 2 * sizeof(__u64);
        s->fp = s->frame.fp;
        s->pc = v8_address_in(s->frame.pc);
    }
    return !s->steps_left;
}

static __always_inline void v8_read_frames(Reader *r) {
    const ReaderThread *thread = r->thread;
    V8State *s = r->state;
    s->floor = thread->sp;
    s->top = thread->tls - thread->sp < V8_STACK_BYTES_MAX ? thread->tls
                                                           : thread->sp + V8_STACK_BYTES_MAX;
    s->fp = thread->registers[V8_FP];
    /* Generated code makes no system calls, so there is none to seek at the pc of one. */
    s->pc = v8_is_in_system_call(thread) ? 0 : thread->registers[V8_PC];
    s->steps_left = V8_STEPS_MAX;
    s->script.pointer = s->frame_info = -1ULL;
    READER_LOOP(V8_FRAMES_MAX, v8_frame_step, r);
    v8_add(r, ITEM_END, 0, 0);
}

READER_PROGRAM(v8_read, V8State, v8_read_frames)

#include "runtime/v8/maglev.h"

#define UNKNOWN_POSITION (0xffffULL << V8_POSITION_CALL_SHIFT)
#define OPERATIONS_MAX 200000 /* for one code */

enum {
    LAST_INTERPRETED_FRAME = 1,
    LAST_JS_FRAME = 3,
    MATCH_PREVIOUS = 44, /* a higher number also says how many */
};

static const uint8_t operand_counts[MATCH_PREVIOUS] = {
    6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1,
    1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2,
};

/* Its signed operands have their sign in the lowest bit. */
typedef struct Operation {
    unsigned code;
    uint64_t operands[6];
} Operation;

/* A translation may say that its next operations are the same as those of an earlier one. */
typedef struct Translation {
    Cursor own, earlier;
    uint64_t matches_left;
} Translation;

typedef struct Tables {
    const V8Maglev *maglev;
    Buffer *positions, *inlinings;
    bool has_flags;
    size_t recorded_size; /* of the positions that V8 itself has recorded */
    int64_t offset;       /* of the last entry */
    uint64_t position;
    long operations_left;
} Tables;

void v8_maglev_done(V8Maglev *m) {
    buffer_done(&m->safepoints);
    buffer_done(&m->exits);
    buffer_done(&m->translations);
    for (size_t i = 0; i < ARRAY_SIZE(m->positions); i++)
        buffer_done(&m->positions[i]);
}

static Cursor cursor_at(const Buffer *b, uint64_t position) {
    Cursor c = cursor_make(b->data, b->data ? b->size : 0);
    cursor_seek(&c, position);
    return c;
}

static Operation read_operation(Cursor *c) {
    Operation o = {cursor_u8(c)};
    for (unsigned i = 0; o.code < MATCH_PREVIOUS && i < operand_counts[o.code]; i++)
        o.operands[i] = cursor_varint(c);
    return o;
}

static bool next_operation(Translation *t, Operation *ret) {
    Operation earlier = read_operation(&t->earlier);
    if (!t->matches_left) {
        *ret = read_operation(&t->own);
        if (ret->code < MATCH_PREVIOUS)
            return !t->own.failed;
        t->matches_left =
            ret->code == MATCH_PREVIOUS ? cursor_varint(&t->own) : ret->code - MATCH_PREVIOUS - 1;
    }
    t->matches_left--;
    *ret = earlier;
    return !t->own.failed && !t->earlier.failed;
}

static uint64_t position_in_bytecode(Tables *t, uint64_t function, uint64_t offset) {
    if (function >= V8_FUNCTIONS_MAX || offset & 1)
        return 0;
    uint64_t position = 0;
    for (V8Positions p = v8_positions(&t->maglev->positions[function], false);
         v8_next_position(&p) && p.offset <= (int64_t)(offset >> 1);)
        position = p.position;
    return position & ((1ULL << V8_POSITION_CALL_SHIFT) - 1);
}

/* 1 + its number. */
static uint64_t find_or_add_call(Tables *t, V8Inlining call) {
    size_t count = t->inlinings->size / sizeof call, i = 0;
    while (i < count && memcmp(t->inlinings->data + i * sizeof call, &call, sizeof call) != 0)
        i++;
    if (i == count && count < V8_CALLS_MAX)
        buffer_append(t->inlinings, &call, sizeof call);
    return i + 1;
}

/* The frames are listed from the outermost, each with its bytecode offset and its function. */
static uint64_t position_of_exit(Tables *t, uint64_t exit) {
    Cursor entry = cursor_at(&t->maglev->exits, exit * V8_EXIT_BYTES + V8_EXIT_TRANSLATION);
    uint32_t start = v8_integer(cursor_u64(&entry));
    Cursor own = cursor_at(&t->maglev->translations, start);
    Operation o = read_operation(&own);
    if (entry.failed || own.failed)
        return UNKNOWN_POSITION;
    Translation translation = {own, cursor_at(&t->maglev->translations, start - o.operands[0])};
    read_operation(&translation.earlier);

    uint64_t position = 0;
    bool is_outermost = true;
    for (uint64_t frames = o.operands[2] >> 1; frames; frames -= o.code <= LAST_JS_FRAME) {
        if (--t->operations_left < 0 || !next_operation(&translation, &o))
            return UNKNOWN_POSITION;
        if (o.code > LAST_INTERPRETED_FRAME)
            continue;
        uint16_t inlined = o.operands[1] >> 1;
        uint64_t call = is_outermost ? 0 : find_or_add_call(t, (V8Inlining){position, inlined});
        position = call << V8_POSITION_CALL_SHIFT |
                   position_in_bytecode(t, is_outermost ? 0 : inlined + 1, o.operands[0]);
        is_outermost = false;
    }
    return position;
}

static void add_entry(Tables *t, int64_t offset, uint64_t position) {
    if (t->has_flags)
        buffer_varint(t->positions, (uint64_t)(offset - t->offset) << 2);
    else
        buffer_zigzag(t->positions, offset - t->offset);
    buffer_zigzag(t->positions, (int64_t)(position - t->position));
    t->offset = offset;
    t->position = position;
}

static uint64_t recorded_position(Tables *t, int64_t offset) {
    uint64_t position = 0;
    V8Positions p = v8_positions(t->positions, t->has_flags);
    for (p.bytes.size = t->recorded_size; v8_next_position(&p) && p.offset <= offset;)
        position = p.position;
    return position;
}

/* A call returns to its own place, or after a deoptimization to a trampoline at the code's end. */
static void add_returns(Tables *t, bool are_trampolines) {
    Cursor table = cursor_at(&t->maglev->safepoints, sizeof(uint32_t));
    uint32_t count = cursor_u32(&table), sizes = cursor_u32(&table);
    size_t register_bytes = sizes >> 1 & 7, pc_bytes = sizes >> 4 & 7, exit_bytes = sizes >> 7 & 7;
    cursor_u32(&table);
    while (sizes & 1 && count-- > 0) {
        int64_t pc = (int64_t)cursor_uint(&table, pc_bytes);
        uint64_t exit = cursor_uint(&table, exit_bytes);
        int64_t trampoline = (int64_t)cursor_uint(&table, pc_bytes) - 1;
        cursor_take(&table, 1 + register_bytes);
        if (table.failed) {
            add_entry(t, t->offset + 1, UNKNOWN_POSITION);
            return;
        }
        int64_t to = are_trampolines ? trampoline : pc;
        if (exit && to > t->offset) {
            add_entry(t, to - 1,
                      t->recorded_size ? recorded_position(t, pc - 1)
                                       : position_of_exit(t, exit - 1));
            add_entry(t, to, 0);
        }
    }
}

void v8_maglev_add_trampolines(const V8Maglev *m, Buffer *positions, bool has_flags,
                               uint32_t exits_start) {
    V8Positions last = v8_positions(positions, has_flags);
    while (cursor_left(&last.bytes))
        v8_next_position(&last);
    Tables t = {m, positions, NULL, has_flags, positions->size, last.offset, last.position};
    if (!t.recorded_size || last.bytes.failed || exits_start <= last.offset)
        return;
    add_entry(&t, exits_start - 1, 0);
    add_returns(&t, true);
}

void v8_maglev_make_tables(const V8Maglev *m, Buffer *positions, Buffer *inlinings) {
    Tables t = {m, positions, inlinings, .offset = -1, .operations_left = OPERATIONS_MAX};
    buffer_clear(inlinings);
    add_entry(&t, 0, 0);
    add_returns(&t, false);
    add_returns(&t, true);
}

#include "runtime/v8/code.h"

#include "runtime/arm64.h"
#include "runtime/v8/layout.h"
#include "runtime/v8/lines.h"
#include "runtime/v8/maglev.h"
#include "runtime/x86.h"

#define BYTECODE_EXTRA_WIDE 1 /* the later of the two prefixes that widen operands */

typedef struct Description {
    const V8Layout *layout;
    V8Code head;
    uint32_t exits_start;
    size_t function_count;
    const V8Lines *lines[V8_FUNCTIONS_MAX]; /* by function */
    Buffer positions, inlinings, bytecode, ranges;
    Cursor prologue;
    V8Maglev maglev;

    /* Of the function that is being read. */
    V8SeenScript script;
    Buffer name, file;
    int32_t start;
    bool has_function;
} Description;

static void description_done(Description *d) {
    Buffer *buffers[] = {&d->positions, &d->inlinings, &d->bytecode,
                         &d->ranges,    &d->name,      &d->file};
    for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
        buffer_done(buffers[i]);
    v8_maglev_done(&d->maglev);
}

static void end_function(Target *t, Description *d, Reply *reply) {
    if (!d->has_function || d->function_count == V8_FUNCTIONS_MAX)
        return;
    const V8Lines *lines = d->lines[d->function_count++] = v8_find_lines(t, &d->script);
    reply_add_frame(reply,
                    &(RuntimeFrame){.name = d->name.size ? buffer_string(&d->name) : "<anonymous>",
                                    .file = d->file.size ? buffer_string(&d->file) : "<anonymous>",
                                    .first_line = v8_line_at(lines, d->start),
                                    .kind = FRAME_INTERPRETED});
    buffer_clear(&d->name);
    d->has_function = false;
}

/* V8's wide strings are UTF-16. */
static void append_characters(Buffer *out, Cursor text, int32_t width) {
    while (width == 2 && cursor_left(&text) >= 2) {
        uint32_t c = cursor_u16(&text);
        Cursor rest = text;
        uint32_t next = cursor_u16(&rest);
        if (c >> 10 == 0xd800 >> 10 && next >> 10 == 0xdc00 >> 10) {
            c = 0x10000 + ((c & 0x3ff) << 10 | (next & 0x3ff));
            text = rest;
        } else if (c >> 11 == 0xd800 >> 11) {
            c = 0xfffd;
        }
        append_text(out, cursor_make(&c, sizeof c), sizeof c);
    }
    if (width == 1)
        append_text(out, text, width);
}

static void take_item(Description *d, const Item *item, Cursor bytes) {
    Buffer *table = NULL;
    switch (item->kind) {
    case ITEM_NAME:
        d->head.tier = item->number;
        break;
    case ITEM_CODE:
        d->head.size = item->number;
        break;
    case V8_ITEM_SCRIPT:
        d->script = (V8SeenScript){.pointer = item->value, .id = item->number};
        buffer_clear(&d->file);
        break;
    case V8_ITEM_SOURCE:
        d->script.key = item->value;
        d->script.length = item->number;
        break;
    case V8_ITEM_FUNCTION:
        d->start = item->number;
        d->has_function = true;
        break;
    case ITEM_FILE:
    case V8_ITEM_NAME:
        append_characters(item->kind == ITEM_FILE ? &d->file : &d->name, bytes, item->number);
        break;
    case V8_ITEM_PROLOGUE:
        d->prologue = bytes;
        d->exits_start = item->number;
        break;
    case ITEM_LINES:
        table = &d->positions;
        break;
    case V8_ITEM_INLININGS:
        table = &d->inlinings;
        break;
    case V8_ITEM_BYTECODE:
        table = &d->bytecode;
        break;
    case V8_ITEM_BYTECODE_RANGES:
        table = &d->ranges;
        break;
    case V8_ITEM_SAFEPOINTS:
        table = &d->maglev.safepoints;
        break;
    case V8_ITEM_EXITS:
        table = &d->maglev.exits;
        break;
    case V8_ITEM_TRANSLATIONS:
        table = &d->maglev.translations;
        break;
    case V8_ITEM_FUNCTION_LINES:
        table = d->function_count ? &d->maglev.positions[d->function_count - 1] : NULL;
        break;
    default:
        break;
    }
    if (table)
        buffer_append(table, bytes.data, bytes.size);
}

/* Optimized code pushes the frame pointer, and on x86-64 baseline code calls a builtin that does.
 * Code that is entered in a loop may do neither. */
static uint32_t find_frameless_end(const Description *d) {
    Cursor code = d->prologue;
    while (d->layout->is_arm64 && cursor_left(&code) >= ARM64_INSTRUCTION_BYTES) {
        Arm64Instruction i = arm64_decode(cursor_u32(&code));
        if (arm64_links_frame(&i))
            return code.position;
    }
    for (X86Instruction i; !d->layout->is_arm64 && x86_decode(code, &i);
         cursor_take(&code, i.size)) {
        if (d->head.tier == V8_TIER_BASELINE ? x86_is_call(&i)
                                             : i.opcode == 0x55 && i.reg == X86_RBP)
            return code.position + 1;
    }
    return 0;
}

static V8Place place_at(const Description *d, uint64_t position) {
    V8Place place = {.caller = position >> V8_POSITION_CALL_SHIFT};
    if (place.caller) {
        Cursor inlinings = cursor_make(d->inlinings.data, d->inlinings.size);
        V8Inlining call;
        cursor_seek(&inlinings, (place.caller - 1U) * sizeof call);
        cursor_read(&inlinings, &call, sizeof call);
        if (place.caller > d->head.call_count)
            return (V8Place){.function = UINT16_MAX, .caller = UINT16_MAX};
        place.function = MIN((uint32_t)call.function + 1, UINT16_MAX);
    }
    if (place.function < d->function_count && !(position & 1))
        place.line =
            v8_line_at(d->lines[place.function], (int64_t)(position >> 1 & 0x3fffffff) - 1);
    return place;
}

static void add_calls(const Description *d, Reply *reply) {
    Cursor inlinings = cursor_make(d->inlinings.data, d->inlinings.size);
    for (size_t i = 0; i < d->head.call_count; i++) {
        V8Inlining call;
        cursor_read(&inlinings, &call, sizeof call);
        V8Place place = place_at(d, call.position);
        buffer_append(&reply->data, &place, sizeof place);
    }
}

/* In rising order. What does not fit has no place. */
static void add_range(Reply *reply, uint64_t end, V8Place place) {
    Buffer *rows = &reply->data;
    if (rows->size + sizeof place > ANSWER_DATA_MAX || !end)
        return;
    place.end = MIN(end, UINT32_MAX);
    if (rows->size >= sizeof(V8Code) + sizeof place) {
        V8Place *last = (V8Place *)(rows->data + rows->size) - 1;
        if (last->end >= place.end)
            return;
        if (last->end && last->line == place.line && last->caller == place.caller)
            rows->size -= sizeof place;
    }
    buffer_append(rows, &place, sizeof place);
}

/* The exits have no positions. A return to the first is looked up one byte before it. */
static void add_ranges(const Description *d, Reply *reply) {
    uint32_t end = d->exits_start ? d->exits_start - 1 : UINT32_MAX;
    V8Place place = {0};
    for (V8Positions p = v8_positions(&d->positions, d->layout->has_position_flags);
         v8_next_position(&p); place = place_at(d, p.position))
        add_range(reply, MIN(MAX(p.offset, 0), end), place);
    if (d->positions.size && d->positions.size < V8_TABLE_BYTES_MAX)
        add_range(reply, end, place);
}

static void skip_bytecode(const V8Layout *l, Cursor *bytecode) {
    unsigned scale = 0, operation = cursor_u8(bytecode);
    if (operation <= BYTECODE_EXTRA_WIDE) {
        scale = operation + 1;
        operation = cursor_u8(bytecode);
    }
    cursor_take(bytecode, l->bytecode_sizes[scale][operation] - 1ULL);
}

/* Baseline code has the size of its prologue, and then that of each bytecode's instructions. */
static void add_baseline_ranges(const Description *d, Reply *reply) {
    Cursor ranges = cursor_make(d->ranges.data, d->ranges.size);
    Cursor bytecode = cursor_make(d->bytecode.data, d->bytecode.size);
    V8Positions p = v8_positions(&d->positions, d->layout->has_position_flags);
    V8Place place = {0};
    bool has_position = v8_next_position(&p);
    uint64_t end = 0;
    for (int64_t offset = -1; cursor_left(&ranges) && !bytecode.failed;) {
        for (; has_position && p.offset <= offset; has_position = v8_next_position(&p))
            place = place_at(d, p.position);
        if (!has_position && d->positions.size >= V8_TABLE_BYTES_MAX)
            return;
        add_range(reply, end += cursor_varint(&ranges), place);
        if (offset >= 0)
            skip_bytecode(d->layout, &bytecode);
        offset = (int64_t)bytecode.position;
    }
}

static void complete_maglev_tables(Description *d) {
    if (d->positions.size >= V8_TABLE_BYTES_MAX)
        return;
    if (d->maglev.translations.size)
        v8_maglev_make_tables(&d->maglev, &d->positions, &d->inlinings);
    else
        v8_maglev_add_trampolines(&d->maglev, &d->positions, d->layout->has_position_flags,
                                  d->exits_start);
    d->exits_start = 0;
}

int v8_resolve(Target *t, const RuntimeQuery *query, Cursor payload, Reply *reply) {
    if (query->kind != QUERY_CODE)
        return -EOPNOTSUPP;
    v8_trim_lines(t);
    AUTO(description_done) Description d = {t->layout};
    Item item;
    for (Cursor bytes; items_next(&payload, &item, &bytes); take_item(&d, &item, bytes))
        if (item.kind != V8_ITEM_NAME)
            end_function(t, &d, reply);

    if (d.maglev.safepoints.size)
        complete_maglev_tables(&d);
    d.head.frameless_end = find_frameless_end(&d);
    d.head.call_count = MIN(d.inlinings.size / sizeof(V8Inlining), V8_CALLS_MAX);
    buffer_append(&reply->data, &d.head, sizeof d.head);
    add_calls(&d, reply);
    if (d.head.tier == V8_TIER_BASELINE)
        add_baseline_ranges(&d, reply);
    else
        add_ranges(&d, reply);
    reply->until_ns = UINT64_MAX;
    return d.positions.failed || d.inlinings.failed || d.name.failed ? -ENOMEM : 0;
}

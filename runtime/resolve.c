/* What the decoders share in answering a query. */
#include "common/protocol/worker_resolve.h"
#include "runtime/decoder.h"

bool target_read(const Target *t, uint64_t address, void *out, size_t size) {
    return pread(t->memory_fd, out, size, (off_t)address) == (ssize_t)size;
}

uint64_t target_word(const Target *t, uint64_t address) {
    uint64_t word;
    return target_read(t, address, &word, sizeof word) ? word : 0;
}

static void put_name(Buffer *out, const char *name) {
    buffer_append(out, name, strnlen(name, RUNTIME_NAME_MAX));
    buffer_uint(out, 0, 1);
}

void reply_add_frame(Reply *reply, const RuntimeFrame *frame) {
    WireFrame wire = {frame->first_line, frame->line, frame->kind};
    buffer_append(&reply->frames, &wire, sizeof wire);
    put_name(&reply->frames, frame->name);
    put_name(&reply->frames, frame->file ?: "");
    reply->frame_count++;
}

void reply_add_line(Reply *reply, uint64_t end_offset, int64_t line) {
    LineRange row = {MIN(end_offset, UINT32_MAX), line > 0 && line <= INT32_MAX ? line : 0};
    Buffer *rows = &reply->data;
    if (rows->size && ((LineRange *)(rows->data + rows->size))[-1].line == row.line)
        rows->size -= sizeof row;
    if (rows->size + sizeof row <= ANSWER_DATA_MAX)
        buffer_append(rows, &row, sizeof row);
}

static void append_character(Buffer *out, uint32_t character) {
    /* Python keeps a file name's bytes that are not UTF-8 as these surrogates. */
    if (character < 0x80 || (character >= 0xdc80 && character <= 0xdcff)) {
        buffer_uint(out, character & 0xff, 1);
        return;
    }
    unsigned following = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
    buffer_uint(out, (0xff80 >> following | character >> 6 * following) & 0xff, 1);
    while (following-- > 0)
        buffer_uint(out, 0x80 | (character >> 6 * following & 0x3f), 1);
}

void append_text(Buffer *out, Cursor text, int32_t width) {
    if (width == 0)
        buffer_append(out, text.data, text.size);
    while (width > 0 && width <= 4 && cursor_left(&text) >= (size_t)width)
        append_character(out, cursor_uint(&text, width));
}

void code_description_done(CodeDescription *code) {
    buffer_done(&code->name);
    buffer_done(&code->file);
    buffer_done(&code->lines);
}

/* The name of an anonymous PHP class goes on after a NUL. */
static void append_name_part(Buffer *name, const Item *item, Cursor bytes) {
    bytes.size = bytes.size ? strnlen((const char *)bytes.data, bytes.size) : 0;
    append_text(name, bytes, item->number);
    buffer_append(name, &item->value, strnlen((const char *)&item->value, sizeof item->value));
}

int code_description_read(CodeDescription *code, Cursor payload, Reply *reply) {
    Item item;
    for (Cursor bytes; items_next(&payload, &item, &bytes);) {
        if (item.kind == ITEM_NAME || item.kind == ITEM_FILE)
            append_text(item.kind == ITEM_NAME ? &code->name : &code->file, bytes, item.number);
        else if (item.kind == ITEM_NAME_PART)
            append_name_part(&code->name, &item, bytes);
        else if (item.kind == ITEM_LINES)
            buffer_append(&code->lines, bytes.data, bytes.size);
        else if (item.kind == ITEM_CODE)
            code->first_line = item.number;
    }
    reply_add_frame(
        reply, &(RuntimeFrame){.name = code->name.size ? buffer_string(&code->name) : "[unknown]",
                               .file = buffer_string(&code->file),
                               .first_line = code->first_line,
                               .kind = FRAME_INTERPRETED});
    reply->until_ns = UINT64_MAX;
    return code->name.failed || code->file.failed || code->lines.failed ? -ENOMEM : 0;
}

int resolve_named_frame(Target *t, const RuntimeQuery *query, Cursor payload, Reply *reply) {
    (void)t;
    AUTO(code_description_done) CodeDescription code = {0};
    return query->kind == QUERY_CODE ? code_description_read(&code, payload, reply) : -EINVAL;
}

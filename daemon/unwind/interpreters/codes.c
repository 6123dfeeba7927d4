#include "daemon/unwind/interpreters/codes.h"

#include "daemon/unwind/interpreters/items.h"

#define ENTRY_OVERHEAD_BYTES 48 /* of the allocator and the map */

static void forget(Map *generation) {
    size_t position = 0;
    for (Code *code; (code = map_next(generation, &position));)
        free(code);
    map_done(generation);
}

void codes_done(Codes *c) {
    forget(&c->young);
    forget(&c->old);
    buffer_done(&c->name);
    buffer_done(&c->file);
    buffer_done(&c->lines);
    c->young_bytes = 0;
}

static void append_character(Buffer *out, uint32_t character) {
    /* A file name's bytes that are not UTF-8 are kept as these surrogates. */
    if (character < 0x80 || (character >= 0xdc80 && character <= 0xdcff)) {
        buffer_uint(out, character & 0xff, 1);
        return;
    }
    unsigned following = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
    buffer_uint(out, (0xff80 >> following | character >> 6 * following) & 0xff, 1);
    while (following-- > 0)
        buffer_uint(out, 0x80 | (character >> 6 * following & 0x3f), 1);
}

static void set_text(Buffer *out, Cursor text, int32_t width) {
    buffer_clear(out);
    if (width == 0)
        buffer_append(out, text.data, text.size);
    while (width > 0 && width <= 4 && cursor_left(&text) >= (size_t)width)
        append_character(out, cursor_uint(&text, width));
}

static void keep(Codes *c, uint64_t id, int32_t first_line) {
    const char *name = c->name.size ? buffer_string(&c->name) : "[unknown]";
    const char *file = buffer_string(&c->file);
    size_t size = sizeof(Code) + strlen(name) + strlen(file) + 2 + c->lines.size;
    AUTO_FREE Code *code = malloc(size);
    if (!code || c->name.failed || c->file.failed || c->lines.failed)
        return;
    char *name_copy = (char *)(code + 1), *file_copy = stpcpy(name_copy, name) + 1;
    char *lines_copy = stpcpy(file_copy, file) + 1;
    if (c->lines.size)
        memcpy(lines_copy, c->lines.data, c->lines.size);
    *code = (Code){id, name_copy, file_copy, first_line, cursor_make(lines_copy, c->lines.size)};
    if (map_put(&c->young, id, code) < 0)
        return;
    (void)TAKE(code);
    c->young_bytes += size + ENTRY_OVERHEAD_BYTES;
}

void codes_learn(Codes *c, Cursor items) {
    Item item;
    Cursor bytes;
    bool is_new = false;
    while (items_next(&items, &item, &bytes)) {
        if (item.kind == ITEM_NAME && (is_new = !map_get(&c->young, item.value))) {
            set_text(&c->name, bytes, item.number);
            buffer_clear(&c->file);
            buffer_clear(&c->lines);
        } else if (is_new && item.kind == ITEM_FILE) {
            set_text(&c->file, bytes, item.number);
        } else if (is_new && item.kind == ITEM_LINES) {
            buffer_append(&c->lines, bytes.data, bytes.size);
        } else if (is_new && item.kind == ITEM_CODE && !map_get(&c->young, item.value)) {
            keep(c, item.value, item.number);
            is_new = false;
        }
    }
}

const Code *codes_find(const Codes *c, uint64_t id) {
    return map_get(&c->young, id) ?: map_get(&c->old, id);
}

bool codes_age(Codes *c, size_t young_bytes_max) {
    if (c->young_bytes <= young_bytes_max)
        return false;
    forget(&c->old);
    c->old = c->young;
    c->young = (Map){0};
    c->young_bytes = 0;
    return true;
}

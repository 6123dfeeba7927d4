#include "common/base/buffer.h"

#include <stdarg.h>

void buffer_done(Buffer *b) {
    free(b->data);
    *b = (Buffer){0};
}

void *buffer_extend(Buffer *b, size_t size) {
    /* The spare byte is for buffer_string's NUL. */
    if (b->failed || size >= SIZE_MAX - b->size ||
        ARRAY_RESERVE(b->data, b->capacity, b->size + size + 1) < 0) {
        b->failed = true;
        return NULL;
    }
    b->size += size;
    return b->data + b->size - size;
}

void buffer_append(Buffer *b, const void *data, size_t size) {
    void *space = buffer_extend(b, size);
    if (space && size)
        memcpy(space, data, size);
}

void buffer_varint(Buffer *b, uint64_t value) {
    size_t size = 1 + (63 - __builtin_clzll(value | 1)) / 7;
    uint8_t *space = buffer_extend(b, size);
    if (!space)
        return;
    for (; value >= 0x80; value >>= 7)
        *space++ = value | 0x80;
    *space = value;
}

void buffer_printf(Buffer *b, const char *format, ...) {
    AUTO_FREE char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        text = NULL;
        b->failed = true;
        return;
    }
    buffer_append(b, text, length);
}

const char *buffer_string(Buffer *b) {
    if (b->failed || !b->data)
        return "";
    b->data[b->size] = '\0';
    return (const char *)b->data;
}

/* Names are bytes until they are printed. One reversible escape makes them harmless UTF-8: a byte
 * that is not part of a printable character becomes \xNN. So does a backslash that stands before
 * an `x`; other backslashes stay. */
#pragma once

#include "common/base/buffer.h"

#define TEXT_ESCAPED_SIZE(length) (4 * (length) + 1)

/* Escapes `length` bytes, and also the ASCII characters in `also` (NULL for none). Stops before a
 * character that does not fit, always writes a NUL, and returns the length written. */
size_t text_escape_into(char *out, size_t size, const char *bytes, size_t length, const char *also);

/* Appends the escaped name. */
void text_escape(Buffer *out, const char *name, const char *also);

/* Appends the bytes that an escaped text stands for. */
void text_unescape(Buffer *out, const char *text);

/* Writes lower-case hex and a NUL: 2 * size + 1 bytes. */
void text_hex(char *out, const void *data, size_t size);

/* Reads `size` bytes from twice as many hex digits, in either case. False if the text has fewer. */
bool text_unhex(void *out, const char *hex, size_t size);

void text_base64(Buffer *out, const void *data, size_t size);

static inline bool text_equal(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

/* What follows `prefix` in `text`, or NULL if it does not start so. */
static inline const char *text_after(const char *text, const char *prefix) {
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

static inline const char *text_skip_spaces(const char *text) {
    return text + strspn(text, " \t\r\n");
}

static inline bool text_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), wanted = strlen(suffix);
    return length >= wanted && text_equal(text + length - wanted, suffix);
}

static inline const char *path_basename(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Whether `path` is `directory` or lies below it, by whole components. */
bool path_is_within(const char *path, const char *directory);

#include "common/base/text.h"

#include <ctype.h>

/* Controls, line separators, and the marks that reorder the text around them. XML forbids U+FFFE
 * and U+FFFF. */
static bool is_unprintable(uint32_t c) {
    return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) ||
           (c >= 0x2066 && c <= 0x2069) || (c >= 0xd800 && c <= 0xdfff) || c == 0xfffe ||
           c == 0xffff || c > 0x10ffff;
}

/* The size of the printable character at `s`, or 0. mbrtowc would depend on the locale. */
static size_t printable_size(const uint8_t *s, size_t left) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (s[0] < 0x80)
        return !is_unprintable(s[0]);
    size_t size = __builtin_clz(~((uint32_t)s[0] << 24));
    if (size < 2 || size > 4 || size > left)
        return 0;
    uint32_t c = s[0] & (0x7f >> size);
    for (size_t i = 1; i < size; i++) {
        if ((s[i] & 0xc0) != 0x80)
            return 0;
        c = c << 6 | (s[i] & 0x3f);
    }
    return c < smallest[size] || is_unprintable(c) ? 0 : size;
}

size_t text_escape_into(char *out, size_t size, const char *bytes, size_t length,
                        const char *also) {
    size_t written = 0;
    for (size_t i = 0; i < length;) {
        size_t plain = printable_size((const uint8_t *)bytes + i, length - i);
        if ((also && strchr(also, bytes[i])) ||
            (bytes[i] == '\\' && i + 1 < length && bytes[i + 1] == 'x'))
            plain = 0;
        if (written + (plain ? plain : 4) >= size)
            break;
        if (plain) {
            memcpy(out + written, bytes + i, plain);
            written += plain;
            i += plain;
        } else {
            written += snprintf(out + written, 5, "\\x%02x", (uint8_t)bytes[i++]);
        }
    }
    out[written] = '\0';
    return written;
}

void text_escape(Buffer *out, const char *name, const char *also) {
    size_t length = strlen(name), room = TEXT_ESCAPED_SIZE(length);
    char *space = buffer_extend(out, room);
    if (space)
        out->size -= room - text_escape_into(space, room, name, length, also);
}

void text_unescape(Buffer *out, const char *text) {
    while (*text) {
        uint8_t byte;
        if (text_after(text, "\\x") && text_unhex(&byte, text + 2, 1)) {
            buffer_uint(out, byte, 1);
            text += 4;
        } else {
            buffer_append(out, text++, 1);
        }
    }
}

void text_hex(char *out, const void *data, size_t size) {
    for (const uint8_t *byte = data; size > 0; size--, byte++) {
        *out++ = "0123456789abcdef"[*byte >> 4];
        *out++ = "0123456789abcdef"[*byte & 15];
    }
    *out = '\0';
}

static int hex_digit(char c) {
    if (!isxdigit((uint8_t)c))
        return -1;
    return c <= '9' ? c - '0' : tolower((uint8_t)c) - 'a' + 10;
}

bool text_unhex(void *out, const char *hex, size_t size) {
    for (uint8_t *byte = out; size > 0; size--, hex += 2) {
        int high = hex_digit(hex[0]), low = high < 0 ? -1 : hex_digit(hex[1]);
        if (low < 0)
            return false;
        *byte++ = high << 4 | low;
    }
    return true;
}

void text_base64(Buffer *out, const void *data, size_t size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char *text = buffer_extend(out, (size + 2) / 3 * 4);
    for (size_t i = 0; text && i < size; i += 3) {
        size_t length = MIN(size - i, 3);
        uint32_t group = 0;
        for (size_t k = 0; k < length; k++)
            group |= ((const uint8_t *)data)[i + k] << (16 - 8 * k);
        for (size_t k = 0; k < 4; k++)
            *text++ = k <= length ? digits[group >> (18 - 6 * k) & 63] : '=';
    }
}

bool path_is_within(const char *path, const char *directory) {
    const char *rest = text_after(path, directory);
    return rest && (!*rest || *rest == '/' || text_ends_with(directory, "/"));
}

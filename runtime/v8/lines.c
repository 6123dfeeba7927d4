#include "runtime/v8/lines.h"

#include "common/base/map.h"
#include "runtime/v8/layout.h"

#define SOURCE_LENGTH_MAX (64 * MIB)
#define LINES_MAX MIB
#define ALL_BYTES_MAX (12 * MIB) /* for one user's processes */
#define BLOCK_BYTES (32 * KIB)
#define INDIRECTIONS_MAX 4
#define LINE_SEPARATOR 0x2028
#define PARAGRAPH_SEPARATOR 0x2029

struct V8Lines {
    int64_t first;
    size_t count;
    uint32_t ends[]; /* the position of each line's last character */
};

typedef struct Text {
    uint64_t address; /* or 0 */
    size_t width;
} Text;

static size_t all_bytes;

static size_t bytes_of(const V8Lines *lines) {
    return sizeof *lines + lines->count * sizeof *lines->ends + 2 * sizeof(MapEntry);
}

static uint32_t type_by_map(const Target *t, uint64_t map) {
    return v8_is_pointer(map) ? (uint16_t)target_word(t, map - 1 + V8_MAP_TYPE) : UINT32_MAX;
}

/* V8 has flattened a text that it has parsed. */
static Text find_text(const Target *t, uint64_t pointer, uint32_t length) {
    V8String string;
    uint64_t skip = 0;
    for (int i = 0; i < INDIRECTIONS_MAX && target_read(t, pointer - 1, &string, sizeof string);
         i++) {
        uint32_t type = type_by_map(t, string.map);
        size_t width = type & V8_STRING_ONE_BYTE ? 1 : 2;
        if (type >= V8_STRING_TYPES_END || (i ? string.length < length : string.length != length))
            break;
        uint64_t data = v8_string_data(&string, pointer, type);
        if (data)
            return (Text){data + skip * width, width};
        if ((type & V8_STRING_FORM) == V8_STRING_SLICED)
            skip = (uint32_t)v8_integer(string.second);
        pointer = string.first;
    }
    return (Text){0};
}

static Text find_source(const Target *t, const V8SeenScript *seen, int64_t *ret_first_line) {
    uint64_t script[V8_SCRIPT_ID / 8 + 1];
    if (!target_read(t, seen->pointer - 1, script, sizeof script) ||
        type_by_map(t, script[0]) != ((const V8Layout *)t->layout)->script_type ||
        v8_integer(script[V8_SCRIPT_ID / 8]) != seen->id)
        return (Text){0};
    *ret_first_line = 1 + (int64_t)v8_integer(script[V8_SCRIPT_LINE_OFFSET / 8]);
    return find_text(t, script[V8_SCRIPT_SOURCE / 8], seen->length);
}

static bool append_line_ends(const Target *t, Text text, uint32_t length, Buffer *out) {
    static uint8_t block[BLOCK_BYTES];
    unsigned last = 0;
    for (uint32_t position = 0; position < length;) {
        size_t size = MIN(sizeof block, (length - position) * text.width);
        if (out->size > LINES_MAX * sizeof position ||
            !target_read(t, text.address + position * text.width, block, size))
            return false;
        for (size_t i = 0; i < size; i += text.width, position++) {
            unsigned c = text.width == 1 ? block[i] : block[i] | block[i + 1] << 8;
            if (last == '\r' && c != '\n')
                buffer_uint(out, position - 1, sizeof position);
            if (c == '\n' || c == LINE_SEPARATOR || c == PARAGRAPH_SEPARATOR)
                buffer_uint(out, position, sizeof position);
            last = c;
        }
    }
    return !out->failed;
}

/* The text must be in the same place afterwards, or the collector has been at it. */
static V8Lines *read_lines(const Target *t, const V8SeenScript *script) {
    AUTO(buffer_done) Buffer ends = {0};
    int64_t first = 1;
    Text text = script->length <= SOURCE_LENGTH_MAX ? find_source(t, script, &first) : (Text){0};
    if (!text.address || !append_line_ends(t, text, script->length, &ends) ||
        find_source(t, script, &first).address != text.address)
        return NULL;
    V8Lines *lines = malloc(sizeof *lines + ends.size);
    if (!lines)
        return NULL;
    *lines = (V8Lines){first, ends.size / sizeof *lines->ends};
    if (ends.size)
        memcpy(lines->ends, ends.data, ends.size);
    return lines;
}

const V8Lines *v8_find_lines(Target *t, const V8SeenScript *script) {
    if (!t->state && !(t->state = calloc(1, sizeof(Map))))
        return NULL;
    V8Lines *lines = map_get(t->state, script->key);
    if (lines || all_bytes > 2 * ALL_BYTES_MAX || !(lines = read_lines(t, script)))
        return lines;
    if (map_put(t->state, script->key, lines) < 0) {
        free(lines);
        return NULL;
    }
    all_bytes += bytes_of(lines);
    return lines;
}

uint32_t v8_line_at(const V8Lines *lines, int64_t position) {
    if (!lines || position < 0)
        return 0;
    size_t low = 0;
    for (size_t high = lines->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (lines->ends[middle] < position)
            low = middle + 1;
        else
            high = middle;
    }
    return MAX(lines->first + (int64_t)low, 0);
}

void v8_trim_lines(Target *t) {
    if (t->state && all_bytes > ALL_BYTES_MAX)
        v8_free_lines(TAKE(t->state));
}

void v8_free_lines(void *state) {
    size_t position = 0;
    for (V8Lines *lines; (lines = map_next(state, &position));) {
        all_bytes -= bytes_of(lines);
        free(lines);
    }
    map_done(state);
    free(state);
}

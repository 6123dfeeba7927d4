#include <inttypes.h>
#include <strings.h>

#include "client/perfdata/dump.h"
#include "client/perfdata/json_source.h"
#include "common/base/text.h"
#include "common/perf/writer.h"

#define HEADER_SIZE sizeof(struct perf_event_header)
#define OBJECT_BYTES_MAX GIB
#define PIECE_BYTES (64 * KIB)

/* The objects may be the items of an array, as after jq -s. */
typedef enum ArrayPlace {
    ARRAY_OUTSIDE,
    ARRAY_AT_START,
    ARRAY_AFTER_ITEM,
    ARRAY_AFTER_COMMA,
} ArrayPlace;

typedef struct Packer {
    FILE *out;
    PerfWriter *writer;
    bool is_pipe;
    JsonSource json;
    json_tokener *tokener;
    json_object *object; /* that is being packed */
    ArrayPlace array;
    Buffer bytes, more;
    Problem problem;
    uint64_t line, object_line, object_bytes;
} Packer;

static void packer_done(Packer *p) {
    perf_writer_free(p->writer);
    json_source_done(&p->json);
    if (p->tokener)
        json_tokener_free(p->tokener);
    buffer_done(&p->bytes);
    buffer_done(&p->more);
}

static int append_table(Packer *p, const Field *table, FieldSlots slots, Buffer *out) {
    return fields_write(table, &(FieldValue){.node = p->object}, slots, &p->json.source, out,
                        &p->problem);
}

static int append_field(Packer *p, const Field *f, FieldSlots slots, Buffer *out) {
    return append_table(p, (const Field[]){*f, {0}}, slots, out);
}

static int get_number(Packer *p, const Field *f, uint64_t *ret) {
    buffer_clear(&p->more);
    int r = append_field(p, f, (FieldSlots){0}, &p->more);
    Cursor c = cursor_make(p->more.data, p->more.size);
    *ret = cursor_uint(&c, f->size);
    return r;
}

static Cursor contents(const Buffer *b) {
    return cursor_make(b->data, b->size);
}

/* Bytes that did not fit their layout were dumped as they were. */
static int append_body(Packer *p, const PerfLayout *layout, FieldSlots slots, Buffer *out) {
    if (json_object_object_get(p->object, perf_opaque_layout.fields->name))
        layout = &perf_opaque_layout;
    return append_table(p, layout->fields, slots, out) ?: append_table(p, field_extra, slots, out);
}

/* A type is its name, or its number. */
static int get_type(Packer *p, const char *field, const PerfLayout *(*named)(const char *),
                    uint64_t max, uint64_t *ret) {
    json_object *value = json_source_take(p->object, field);
    if (!value)
        return problem_set(&p->problem, -EINVAL, "field \"%s\" is missing", field);

    const PerfLayout *layout = named(json_object_get_string(value));
    if (layout)
        *ret = layout->type;
    else if (!json_source_number(value, ret) || *ret > max)
        return problem_set(&p->problem, -EINVAL, "field \"%s\": '%.60s' is not known", field,
                           json_object_get_string(value));
    return 0;
}

static int pack_header(Packer *p) {
    const char *mode = json_object_get_string(json_source_take(p->object, "mode")) ?: "";

    if (p->writer)
        return problem_set(&p->problem, -EINVAL, "field \"type\": there can be only one HEADER");
    p->is_pipe = strcasecmp(mode, "pipe") == 0;
    if (!p->is_pipe && strcasecmp(mode, "file") != 0)
        return problem_set(&p->problem, -EINVAL, "field \"mode\" must be \"file\" or \"pipe\"");
    return perf_writer_new(p->out, p->is_pipe, &p->writer);
}

static int pack_event(Packer *p) {
    buffer_clear(&p->more);
    int r = append_field(p, &dump_event_fields[0], (FieldSlots){0}, &p->bytes);
    if (r >= 0)
        r = append_field(p, &dump_event_fields[1], (FieldSlots){0}, &p->more);
    if (r < 0)
        return r;
    r = perf_writer_add_event_bytes(p->writer, contents(&p->bytes), contents(&p->more));
    if (r == -EBUSY)
        return problem_set(&p->problem, r, "field \"type\": an EVENT must come before all records");
    if (r == -EINVAL)
        return problem_set(&p->problem, r,
                           "field \"attr\" must have the same fields as the first event's");
    return r == -E2BIG ? problem_set(&p->problem, r, "field \"type\": too many events") : r;
}

static int pack_section(Packer *p) {
    uint64_t type;

    int r = get_type(p, "section", perf_section_layout_named, SECTION_LIMIT - 1, &type);
    if (r < 0)
        return r;
    Buffer *out = perf_writer_section(p->writer, type);
    if (out->size > 0)
        return problem_set(&p->problem, -EINVAL, "field \"section\": it was given before");
    return append_body(p, perf_section_layout(type), (FieldSlots){0}, out);
}

/* The event that a reader will take the record for. */
static const PerfEvent *find_event(Packer *p) {
    static const PerfEvent blank;
    const PerfEvents *events = perf_writer_events(p->writer);
    json_object *ids = json_object_object_get(p->object, dump_sample_id_field.name) ?: p->object;
    uint64_t id;

    if (!json_source_number(json_object_object_get(ids, "identifier"), &id) &&
        !json_source_number(json_object_object_get(ids, "id"), &id))
        id = 0;
    const PerfEvent *event = id ? map_get(&events->by_id, id) : NULL;
    return event ?: events->count > 0 ? events->items[0] : &blank;
}

static int append_record(Packer *p, uint32_t type, uint16_t misc) {
    const struct perf_event_attr *attr = &find_event(p)->attr;
    const PerfLayout *layout = perf_record_layout(type);
    FieldSlots slots = perf_slots(attr, misc);
    bool has_id = layout != &perf_opaque_layout && perf_sample_id_size(attr, type) > 0;
    PerfRecord record;
    uint64_t section = 0;
    int r = 0;

    buffer_uint(&p->bytes, 0, HEADER_SIZE);
    if (type == RECORD_FEATURE) {
        r = get_type(p, "section", perf_section_layout_named, UINT64_MAX, &section);
        buffer_uint(&p->bytes, section, sizeof(section));
        layout = perf_section_layout(section);
    }
    if (r >= 0)
        r = append_body(p, layout, slots, &p->bytes);
    if (r >= 0 && has_id)
        r = append_field(p, &dump_sample_id_field, slots, &p->bytes);
    if (r < 0)
        return r;

    if (perf_record_finish(&p->bytes, 0, type, misc) < 0)
        return problem_set(&p->problem, -E2BIG,
                           "its fields make a record of %zu bytes, and 65535 is the most",
                           p->bytes.size);
    if (perf_record_decode(attr, p->bytes.data, p->bytes.size, &record) < 0)
        return problem_set(
            &p->problem, -EINVAL, "%s",
            type == PERF_RECORD_SAMPLE
                ? "field \"dyn_size\" is larger than the stack's data, or the length "
                  "of \"raw\" or \"data\" leaves later fields unaligned"
                : "field \"build_id_size\" or \"bytes\" does not fit the record");
    return 0;
}

static int write_pieces(Packer *p, size_t piece_size) {
    Cursor whole = contents(&p->bytes);
    size_t size;
    int r;

    do {
        size = MIN(cursor_left(&whole), piece_size);
        uint32_t type = size > 0 ? RECORD_SPLIT : RECORD_SPLIT_END;
        buffer_clear(&p->more);
        buffer_uint(&p->more, 0, HEADER_SIZE);
        buffer_append(&p->more, cursor_take(&whole, size), size);
        r = perf_record_finish(&p->more, 0, type, 0)
                ?: perf_writer_add_bytes(p->writer, type, contents(&p->more));
    } while (r >= 0 && size > 0);
    return r;
}

static int pack_record(Packer *p) {
    uint64_t type, misc = 0, split = 0;

    int r = get_type(p, "type", perf_record_layout_named, UINT32_MAX, &type);
    if (r >= 0 && type <= RECORD_SIMPLEPERF)
        r = get_number(p, &dump_misc_field, &misc);
    if (r >= 0)
        r = get_number(p, &dump_split_field, &split);
    if (r >= 0 && type == PERF_RECORD_SAMPLE && perf_writer_events(p->writer)->count == 0)
        return problem_set(&p->problem, -EINVAL, "field \"type\": a SAMPLE needs an event first");
    if (r >= 0)
        r = append_record(p, type, misc);
    buffer_clear(&p->more);
    if (r >= 0)
        r = append_field(p, &dump_payload_field, (FieldSlots){0}, &p->more);
    if (r < 0)
        return r;

    uint64_t payload = perf_payload_size(type, contents(&p->bytes));
    if (payload != p->more.size)
        return problem_set(
            &p->problem, -EINVAL,
            "field \"payload\" has %zu bytes, but by \"data_size\" must have %" PRIu64,
            p->more.size, payload);
    if (split > 0)
        return write_pieces(p, split);
    return perf_writer_add_bytes(p->writer, type, contents(&p->bytes))
               ?: perf_writer_add_bytes(p->writer, 0, contents(&p->more));
}

static int pack_by_type(Packer *p) {
    const char *type = json_object_get_string(json_source_take(p->object, "type")) ?: "";
    bool is_event = strcasecmp(type, "EVENT") == 0, is_section = strcasecmp(type, "SECTION") == 0;

    if (strcasecmp(type, "HEADER") == 0)
        return pack_header(p);
    if (!p->writer)
        return problem_set(&p->problem, -EINVAL,
                           "field \"type\" of the first object must be \"HEADER\", as from perfctl "
                           "dump --format json");
    if ((is_event || is_section) && p->is_pipe)
        return problem_set(&p->problem, -EINVAL,
                           "field \"type\": in pipe mode, use ATTR and FEATURE records instead");
    if (is_event)
        return pack_event(p);
    return is_section ? pack_section(p) : pack_record(p);
}

static int pack_value(Packer *p, json_object *value) {
    if (!json_object_is_type(value, json_type_object))
        return problem_set(&p->problem, -EINVAL, "an object with the field \"type\" was expected");
    p->object = value;
    buffer_clear(&p->bytes);
    int r = pack_by_type(p);
    const char *unused = r >= 0 ? json_source_unused(value) : NULL;
    if (unused)
        return problem_set(
            &p->problem, -EINVAL,
            "field \"%.60s\" does not belong here, or not with this event's attribute", unused);
    return r;
}

/* The key that the parser had passed last: what a person needs in a line of thousands of bytes. */
static int syntax_error(Packer *p, const char *text, size_t end, const char *what) {
    const char *colon = NULL, *quote = NULL;

    for (const char *at = text; (at = memmem(at, text + end - at, "\":", 2)); at += 2)
        colon = at;
    if (colon)
        quote = memrchr(text, '"', colon - text);
    if (!quote)
        return problem_set(&p->problem, -EINVAL, "not JSON: %s", what);
    return problem_set(&p->problem, -EINVAL, "not JSON at or after field %.*s: %s",
                       (int)MIN(colon - quote + 1, 60), quote, what);
}

/* json-c gets one item at a time, so that memory stays small and a fault has its own line. Returns
 * whether the character was the array's. */
static bool take_punctuation(Packer *p, char c) {
    if (c == '[' && p->array == ARRAY_OUTSIDE)
        p->array = ARRAY_AT_START;
    else if (c == ']' && (p->array == ARRAY_AT_START || p->array == ARRAY_AFTER_ITEM))
        p->array = ARRAY_OUTSIDE;
    else if (c == ',' && p->array == ARRAY_AFTER_ITEM)
        p->array = ARRAY_AFTER_COMMA;
    else
        return false;
    return true;
}

/* An object may take several lines, as after jq. */
static int pack_text(Packer *p, const char *text, size_t size) {
    while (size > 0) {
        if (p->object_bytes == 0) {
            if (strchr(" \t\r\n", *text) || take_punctuation(p, *text)) {
                text++;
                size--;
                continue;
            }
            if (p->array == ARRAY_AFTER_ITEM)
                return syntax_error(p, text, 0, "a comma is missing");
            if (p->array != ARRAY_OUTSIDE)
                p->array = ARRAY_AFTER_ITEM;
            p->object_line = p->line;
        }
        json_object *value = json_tokener_parse_ex(p->tokener, text, (int)size);
        enum json_tokener_error error = json_tokener_get_error(p->tokener);
        size_t end = json_tokener_get_parse_end(p->tokener);

        p->object_bytes += size;
        if (error == json_tokener_continue)
            return p->object_bytes <= OBJECT_BYTES_MAX
                       ? 0
                       : problem_set(&p->problem, -E2BIG, "an object is larger than 1 GiB");
        if (error != json_tokener_success)
            return syntax_error(p, text, end, json_tokener_error_desc(error));
        int r = pack_value(p, value);
        json_object_put(value);
        if (r < 0)
            return r;
        json_tokener_reset(p->tokener);
        p->object_bytes = 0;
        text += end;
        size -= end;
    }
    return 0;
}

static int check_start(Packer *p, const char **text) {
    if (text_after(*text, "\xff\xfe") || text_after(*text, "\xfe\xff"))
        return problem_set(&p->problem, -EINVAL, "the text is UTF-16; save it as UTF-8");
    if (text_after(*text, PERF_MAGIC))
        return problem_set(&p->problem, -EINVAL,
                           "this is perf.data already, not the JSON from perfctl dump");
    *text = text_after(*text, "\xef\xbb\xbf") ?: *text;
    return 0;
}

/* In pieces, so that a line that never ends meets the limit. */
static size_t read_piece(FILE *in, char *piece) {
    size_t size = 0;

    for (int c = 0; size < PIECE_BYTES && c != '\n' && (c = getc_unlocked(in)) != EOF;)
        piece[size++] = (char)c;
    piece[size] = 0;
    return size;
}

static int pack_lines(Packer *p, FILE *in) {
    char piece[PIECE_BYTES + 1] = {0};
    int r = 0;

    for (size_t size, number = 0; r >= 0 && (size = read_piece(in, piece)) > 0; number++) {
        const char *text = piece;
        if (number == 0)
            r = check_start(p, &text);
        if (r >= 0 && strlen(piece) != size)
            r = problem_set(&p->problem, -EINVAL, "not JSON: it has a NUL byte");
        if (r >= 0)
            r = pack_text(p, text, size - (text - piece));
        p->line += r >= 0 && piece[size - 1] == '\n';
    }
    if (r >= 0 && ferror(in))
        return problem_set(&p->problem, -EIO, "%m");
    if (r >= 0 && p->object_bytes > 0)
        return syntax_error(p, piece, 0, "the input ends within an object");
    if (r >= 0 && p->array != ARRAY_OUTSIDE)
        return syntax_error(p, piece, 0, "the input ends within an array");
    if (r >= 0 && !p->writer)
        return problem_set(&p->problem, -ENODATA, "the input is empty");
    return r;
}

int perf_pack(FILE *json, FILE *out, Problem *problem) {
    AUTO(packer_done) Packer p = {
        .out = out,
        .tokener = json_tokener_new(),
        .line = 1,
        .object_line = 1,
    };

    problem->text[0] = 0;
    if (!p.tokener)
        return -ENOMEM;
    json_source_init(&p.json);
    json_tokener_set_flags(p.tokener, JSON_TOKENER_STRICT | JSON_TOKENER_ALLOW_TRAILING_CHARS);

    int r = pack_lines(&p, json);
    if (r >= 0)
        return perf_writer_finish(p.writer);
    if (p.problem.text[0] && p.object_bytes > 0 && p.object_line < p.line)
        problem_format(problem, "line %" PRIu64 " (an object that goes on to line %" PRIu64 "): %s",
                       p.object_line, p.line, p.problem.text);
    else if (p.problem.text[0])
        problem_format(problem, "line %" PRIu64 ": %s", p.line, p.problem.text);
    return r;
}

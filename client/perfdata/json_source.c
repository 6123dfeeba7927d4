#include "client/perfdata/json_source.h"

#include <ctype.h>
#include <strings.h>

#include "common/base/text.h"

static char used_mark;

json_object *json_source_take(json_object *object, const char *name) {
    json_object *member = json_object_object_get(object, name);
    if (member)
        json_object_set_serializer(member, NULL, &used_mark, NULL);
    return member;
}

const char *json_source_unused(json_object *value) {
    const char *unused = NULL;

    if (json_object_is_type(value, json_type_array))
        for (size_t i = 0; !unused && i < json_object_array_length(value); i++)
            unused = json_source_unused(json_object_array_get_idx(value, i));
    if (!json_object_is_type(value, json_type_object))
        return unused;
    json_object_object_foreach(value, name, member) {
        unused = json_object_get_userdata(member) == &used_mark ? json_source_unused(member) : name;
        if (unused)
            break;
    }
    return unused;
}

bool json_source_number(json_object *value, uint64_t *ret) {
    /* json-c gives its largest number for any that is larger still. */
    if (json_object_is_type(value, json_type_int)) {
        *ret = json_object_get_uint64(value);
        return json_object_get_int64(value) >= 0 && *ret != UINT64_MAX;
    }
    if (json_object_is_type(value, json_type_double)) {
        double number = json_object_get_double(value);
        *ret = json_object_get_uint64(value);
        return number < 0x1p53 && number == (double)*ret;
    }
    if (!json_object_is_type(value, json_type_string))
        return false;

    const char *text = json_object_get_string(value);
    char *end;
    errno = 0;
    *ret = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    return isdigit((unsigned char)text[0]) && errno == 0 &&
           end == text + json_object_get_string_len(value);
}

static bool parse_hex(json_object *value, Buffer *out) {
    const char *text = json_object_get_string(value);
    size_t length = json_object_get_string_len(value);

    buffer_clear(out);
    uint8_t *bytes = buffer_extend(out, length / 2);
    return bytes && json_object_is_type(value, json_type_string) && length % 2 == 0 &&
           text_unhex(bytes, text, length / 2);
}

static const char *get_string(JsonSource *s, json_object *parent, const Field *f, FieldValue *ret) {
    const char *text = json_object_get_string(ret->node);
    char name[64];

    if (!json_object_is_type(ret->node, json_type_string) ||
        strlen(text) != (size_t)json_object_get_string_len(ret->node))
        return "a string without NUL";
    buffer_clear(&s->bytes);
    text_unescape(&s->bytes, text);
    ret->data = s->bytes.data;
    ret->size = s->bytes.size;

    snprintf(name, sizeof(name), "%s_padding", f->name);
    json_object *padding = parent ? json_source_take(parent, name) : NULL;
    if (!padding)
        return NULL;
    if (!parse_hex(padding, &s->padding))
        return "padded with pairs of hex digits";
    ret->padding = s->padding.data;
    ret->padding_size = s->padding.size;
    return NULL;
}

/* Returns NULL, or what the value should have been. */
static const char *convert(JsonSource *s, json_object *parent, const Field *f, FieldValue *ret) {
    switch (f->kind) {
    case FIELD_STRING:
        return get_string(s, parent, f, ret);
    case FIELD_BYTES:
        if (!parse_hex(ret->node, &s->bytes))
            return "a string of pairs of hex digits";
        ret->data = s->bytes.data;
        ret->size = s->bytes.size;
        return NULL;
    case FIELD_LIST:
        if (!json_object_is_type(ret->node, json_type_array))
            return "an array";
        ret->count = json_object_array_length(ret->node);
        return NULL;
    case FIELD_GROUP:
        return json_object_is_type(ret->node, json_type_object) ? NULL : "an object";
    default:
        return json_source_number(ret->node, &ret->number)
                   ? NULL
                   : "a whole number from 0 up, or a string with one of at most 64 bits";
    }
}

static int get(FieldSource *source, const FieldValue *parent, size_t index, const Field *f,
               FieldValue *ret, Problem *problem) {
    JsonSource *s = (JsonSource *)source;
    bool is_member = index == SIZE_MAX;

    ret->node = is_member ? json_source_take(parent->node, f->name)
                          : json_object_array_get_idx(parent->node, index);
    if (!ret->node && is_member)
        return 0;
    if (!is_member && f->kind == FIELD_STRING && json_object_object_get(ret->node, "text"))
        return get(source, &(FieldValue){.node = ret->node}, SIZE_MAX,
                   &(Field){.name = "text", .kind = FIELD_STRING}, ret, problem);
    const char *wanted = convert(s, is_member ? parent->node : NULL, f, ret);
    if (s->bytes.failed || s->padding.failed)
        return problem_set(problem, -ENOMEM, "out of memory");
    if (wanted && is_member)
        return problem_set(problem, -EINVAL, "field \"%s\" must be %s", f->name, wanted);
    if (wanted)
        return problem_set(problem, -EINVAL, "item %zu of field \"%s\" must be %s", index, f->name,
                           wanted);
    return 1;
}

void json_source_init(JsonSource *s) {
    *s = (JsonSource){.source.get = get};
}

void json_source_done(JsonSource *s) {
    buffer_done(&s->bytes);
    buffer_done(&s->padding);
}

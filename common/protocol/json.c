#include "common/protocol/json.h"

#include <limits.h>

#include "common/base/text.h"

DEFINE_AUTO(json_tokener, json_tokener_free)

int json_parse(const char *text, size_t size, json_object **ret) {
    if (size >= INT_MAX)
        return -EBADMSG;
    AUTO(json_tokener_free_at) json_tokener *tokener = json_tokener_new_ex(JSON_DEPTH_MAX);
    if (!tokener)
        return -ENOMEM;
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
    AUTO_JSON json_object *value = json_tokener_parse_ex(tokener, text, (int)size + 1);
    if (!value || json_tokener_get_parse_end(tokener) < size)
        return -EBADMSG;
    *ret = TAKE(value);
    return 0;
}

const char *json_text(json_object *value) {
    return json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
}

json_object *json_get(json_object *object, const char *key) {
    return json_object_object_get(object, key);
}

static json_object *get_typed(json_object *object, const char *key, json_type type) {
    json_object *value = json_get(object, key);
    return json_object_is_type(value, type) ? value : NULL;
}

uint64_t json_get_uint(json_object *object, const char *key) {
    return json_object_get_uint64(get_typed(object, key, json_type_int));
}

double json_get_double(json_object *object, const char *key) {
    json_object *value = get_typed(object, key, json_type_double);
    return json_object_get_double(value ? value : get_typed(object, key, json_type_int));
}

bool json_get_bool(json_object *object, const char *key) {
    return json_object_get_boolean(get_typed(object, key, json_type_boolean));
}

const char *json_get_string(json_object *object, const char *key) {
    json_object *value = get_typed(object, key, json_type_string);
    return value ? json_object_get_string(value) : "";
}

const char *json_get_name(json_object *object, const char *key, Buffer *scratch) {
    buffer_clear(scratch);
    text_unescape(scratch, json_get_string(object, key));
    return buffer_string(scratch);
}

size_t json_length(json_object *array) {
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

json_object *json_set(json_object *object, const char *key, json_object *value) {
    if (object && value && json_object_object_add(object, key, value) == 0)
        return value;
    json_object_put(value);
    return NULL;
}

json_object *json_append(json_object *array, json_object *value) {
    if (array && value && json_object_array_add(array, value) == 0)
        return value;
    json_object_put(value);
    return NULL;
}

void json_set_uint(json_object *object, const char *key, uint64_t value) {
    json_set(object, key, json_object_new_uint64(value));
}

void json_set_name(json_object *object, const char *key, const char *name) {
    if (!name)
        return;
    AUTO(buffer_done) Buffer escaped = {0};
    text_escape(&escaped, name, NULL);
    json_set(object, key, json_object_new_string(buffer_string(&escaped)));
}

void json_quote_name(Buffer *out, const char *name) {
    AUTO(buffer_done) Buffer escaped = {0};
    text_escape(&escaped, name, NULL);

    /* With the control characters gone, only two are left that JSON minds. */
    buffer_puts(out, "\"");
    for (const char *rest = buffer_string(&escaped); *rest;) {
        size_t plain = strcspn(rest, "\"\\");
        buffer_append(out, rest, plain);
        rest += plain;
        if (*rest)
            buffer_printf(out, "\\%c", *rest++);
    }
    buffer_puts(out, "\"");
    out->failed |= escaped.failed;
}

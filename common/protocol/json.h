/* Short forms of json-c's calls. All take NULL for an object, so that lookups can be chained. */
#pragma once

#include <json-c/json.h>

#include "common/base/buffer.h"

#define JSON_DEPTH_MAX 16

DEFINE_AUTO(json_object, json_object_put)
#define AUTO_JSON AUTO(json_object_put_at)

/* Parses exactly one value of strict, UTF-8 JSON, followed by a NUL at `size`. -EBADMSG. */
int json_parse(const char *text, size_t size, json_object **ret);

/* On one line. It lasts as long as the value. */
const char *json_text(json_object *value);

/* A member that is missing or of another type gives NULL, 0, false or "". */
json_object *json_get(json_object *object, const char *key);
uint64_t json_get_uint(json_object *object, const char *key);
double json_get_double(json_object *object, const char *key);
bool json_get_bool(json_object *object, const char *key);
const char *json_get_string(json_object *object, const char *key);

/* The bytes that a name stands for (see text.h). They replace the contents of `scratch`. */
const char *json_get_name(json_object *object, const char *key, Buffer *scratch);

/* 0 for anything but an array. */
size_t json_length(json_object *array);

/* Both take over `value`, and return it; or NULL without memory, when it is left out. */
json_object *json_set(json_object *object, const char *key, json_object *value);
json_object *json_append(json_object *array, json_object *value);

void json_set_uint(json_object *object, const char *key, uint64_t value);

/* Escapes the name, which makes it valid UTF-8. NULL is left out. */
void json_set_name(json_object *object, const char *key, const char *name);

/* Appends the escaped name as a JSON string, for output that is too large to build as a tree. */
void json_quote_name(Buffer *out, const char *name);

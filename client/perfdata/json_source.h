/* Gives the fields of a JSON object to fields_write. Works when zeroed, after json_source_init. */
#pragma once

#include <json-c/json.h>

#include "common/perf/field.h"

typedef struct JsonSource {
    FieldSource source;
    Buffer bytes, padding;
} JsonSource;

void json_source_init(JsonSource *s);
void json_source_done(JsonSource *s);

/* A member of an object, which is then known to have been used; or NULL. */
json_object *json_source_take(json_object *object, const char *name);

/* A number, or a string with one in decimal or hex. */
bool json_source_number(json_object *value, uint64_t *ret);

/* The name of a member, at any depth, that nothing has used; or NULL. */
const char *json_source_unused(json_object *value);

/* Initializers for the rows of field tables. Only the files that hold the tables include this. */
#pragma once

#include "common/perf/facts.h"
#include "common/perf/layout.h"

#define NUMBER(title, bytes) .name = (title), .size = (bytes)
#define U16(title) NUMBER(title, 2)
#define U32(title) NUMBER(title, 4)
#define U64(title) NUMBER(title, 8)
#define HEX(title) U64(title), .flags = FIELD_HEX
#define ADDRESS(title) HEX(title), .role = ROLE_ADDRESS
#define RESERVED(title, bytes) NUMBER(title, bytes), .flags = FIELD_RESERVED, .role = ROLE_SECRET
#define COUNT(title, bytes) NUMBER(title, bytes), .kind = FIELD_COUNT, .slot = SLOT_LENGTH
#define STRING(title) .name = (title), .kind = FIELD_STRING
#define BYTES(title) .name = (title), .kind = FIELD_BYTES
#define GROUP(title, table) .name = (title), .kind = FIELD_GROUP, .fields = (table)
#define TABLE(...) ((const Field[]){__VA_ARGS__, {0}})
#define LIST(title, ...) .name = (title), .kind = FIELD_LIST, .fields = TABLE({__VA_ARGS__})
#define ROWS(title, table) LIST(title, GROUP("", table), .fact = FACT_ROW)

#define FIXED(length) .extent = EXTENT_FIXED, .size = (length)
#define PREFIX(bytes) .extent = EXTENT_PREFIX, .size = (bytes)
#define INNER(bytes) .extent = EXTENT_INNER, .size = (bytes)
#define REST .extent = EXTENT_REST
#define COUNTED .extent = EXTENT_SLOT, .slot = SLOT_LENGTH
#define PER_BIT(of) .extent = EXTENT_BITS, .slot = (of)

#define IF(of, bits) .when = (of), .mask = (bits)
#define OPTIONAL .flags = FIELD_OPTIONAL

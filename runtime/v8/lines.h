/* From positions in a script's text to lines. V8 works those out only for scripts that need them,
 * so the text is read, once. */
#pragma once

#include "runtime/decoder.h"

/* A script as the reader saw it. */
typedef struct V8SeenScript {
    uint64_t pointer, key;
    int32_t id;
    uint32_t length;
} V8SeenScript;

typedef struct V8Lines V8Lines;

/* NULL if the script is no longer where it was. Lasts until v8_trim_lines. */
const V8Lines *v8_find_lines(Target *t, const V8SeenScript *script);

/* 0 if `lines` is NULL. */
uint32_t v8_line_at(const V8Lines *lines, int64_t position);

void v8_trim_lines(Target *t);

/* For the decoder's `free_state`. */
void v8_free_lines(void *state);

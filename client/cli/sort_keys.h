/* The keys of --sort. */
#pragma once

#include "client/cli/options.h"
#include "common/query/result.h"

#define SORT_KEYS_MAX 8

typedef enum SortKind {
    SORT_TEXT, /* one of a task's texts */
    SORT_PID,
    SORT_TID,
    SORT_LABEL,
    SORT_CPU,
    SORT_OBJECT, /* from here on they belong to a frame */
    SORT_FUNCTION,
    SORT_LINE,
} SortKind;

typedef struct SortKey {
    SortKind kind;
    TaskText text;
    unsigned detail;
    char name[64]; /* of its column; for SORT_LABEL, the label's key */
} SortKey;

typedef struct SortKeys {
    SortKey items[2 * SORT_KEYS_MAX];
    size_t count;
} SortKeys;

/* Each word is a list with commas. "process" gives a PID and a name, "thread" a TID and a name,
 * and "function" its object too. Logs what is wrong. */
int sort_keys_parse(const Words *words, SortKeys *ret);
unsigned sort_keys_detail(const SortKeys *keys);
bool sort_keys_have(const SortKeys *keys, SortKind kind);

static inline bool sort_key_is_number(const SortKey *key) {
    return key->kind == SORT_PID || key->kind == SORT_TID || key->kind == SORT_CPU;
}

/* Whether rows have a total apart from their self. */
bool sort_keys_have_frames(const SortKeys *keys);

/* --focus, --ignore, --user, --kernel and --no-native. Works when zeroed. */
#pragma once

#include <regex.h>

#include "client/cli/options.h"
#include "common/query/aggregate.h"

typedef struct Pattern {
    regex_t regex;
    FunctionFlags flags;
} Pattern;

typedef struct Filter {
    Pattern *patterns;
    size_t pattern_count;
    bool user, kernel, no_native;
    Buffer name;
    StringPool matched;  /* the names that have met the patterns, */
    Buffer cached_flags; /* and a byte for each */
    StackFilter stacks;  /* for a query; it points to this filter */
} Filter;

/* Logs what is wrong. */
int filter_init(Filter *f, const Options *o);
void filter_done(Filter *f);

bool filter_keeps_all(const Filter *f);

/* Appends the flags that it came from, not escaped, each after a space. */
void filter_describe(const Options *o, Buffer *out);

/* Functions as people see them. Several functions, also of several profiles, can be one symbol.
 * Names are still bytes: a format escapes them as it prints. */
#pragma once

#include "common/profile/profile.h"

typedef uint32_t SymbolId;

/* The kinds beyond FrameKind are for what trees show besides frames. */
enum {
    SYMBOL_PROCESS = FRAME_KIND_COUNT,
    SYMBOL_MARK, /* "[truncated]" or "[joined]" */
};

typedef enum SymbolMatch {
    MATCH_BY_OBJECT,     /* the same name in an object of the same file name */
    MATCH_BY_NAME,       /* the same name */
    MATCH_ACROSS_BUILDS, /* the same name; all the nameless functions of an object are one */
} SymbolMatch;

typedef struct Symbol {
    uint32_t name, kind, scope;
    uint32_t object; /* of the first function that became this symbol */
} Symbol;

typedef struct Symbols {
    SymbolMatch match;
    bool keeps_inlining; /* across builds too, a language's inlined function is another symbol */
    StringPool strings;
    Table rows;
} Symbols;

#define SYMBOLS(how) ((Symbols){.match = (how), .rows = TABLE_KEYED(Symbol, object)})

void symbols_done(Symbols *s);
int symbols_intern(Symbols *s, const char *name, unsigned kind, const char *object, SymbolId *ret);

/* The symbol of each of the profile's functions, as an array that the caller frees. */
int symbols_of_profile(Symbols *s, const Profile *profile, SymbolId **ret);

static inline const Symbol *symbol_row(const Symbols *s, SymbolId id) {
    return table_row(&s->rows, id);
}

/* These two last until the next symbol is added. */
static inline const char *symbol_name(const Symbols *s, SymbolId id) {
    return string_pool_get(&s->strings, symbol_row(s, id)->name);
}

/* The object's file name, without its directory. */
static inline const char *symbol_object(const Symbols *s, SymbolId id) {
    return string_pool_get(&s->strings, symbol_row(s, id)->object);
}

/* "_[k]", "_[j]", "_[i]" or "". */
const char *symbol_suffix(const Symbols *s, SymbolId id);

/* Replaces the buffer's contents with the function's name: demangled, or "file+0xSTART". */
const char *function_name(const Profile *profile, FunctionId function, Buffer *out);

/* Whether a language's runtime gave it, and not a binary's symbols or debug data. */
bool function_is_of_language(const Profile *profile, FunctionId function);

/* "[truncated]", "[joined]", or NULL for a complete stack. */
const char *stack_end_mark(StackEnd end);

/* The process's name, or "[unknown]". */
const char *task_process_name(const Profile *profile, TaskId task);

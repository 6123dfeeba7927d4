/* Collects rules and functions from a binary's several sources, by ELF address and in any order,
 * and writes the index. What lies outside executable segments is ignored. A failed allocation sets
 * `failed`, and is reported by builder_write. */
#pragma once

#include "common/elf/elf_file.h"
#include "common/index/index_format.h"

/* Where spans overlap, the lower number wins. */
typedef enum RuleSource {
    SOURCE_TRAMPOLINE,
    SOURCE_RUNTIME,
    SOURCE_REPAIR,
    SOURCE_EH_FRAME,
    SOURCE_DEBUG_FRAME,
    SOURCE_CODE,
    SOURCE_COUNT,
} RuleSource;

/* Among functions with one start, the lower number wins. */
typedef enum NameRank {
    RANK_SPECIAL, /* a runtime's own names, and trampolines */
    RANK_EXPORTED,
    RANK_GLOBAL,
    RANK_LOCAL,
    RANK_RESOLVER, /* an IFUNC symbol, which names what its code returns */
    RANK_STUB,
    RANK_NAMELESS,
} NameRank;

typedef struct __attribute__((packed)) BuilderRow {
    uint32_t position;
    uint16_t rule;
} BuilderRow;

/* A run of rows from one source. */
typedef struct Span {
    uint32_t start, end;
    uint32_t first_row, row_count;
    uint32_t source; /* RuleSource */
} Span;

typedef struct BuilderFunction {
    uint32_t position, size;
    const char *name;
    uint16_t length;
    uint8_t rank;  /* NameRank */
    bool is_stub;  /* the name gets "@plt" */
    uint32_t room; /* for a symbol without a size: how far it can reach */
} BuilderFunction;

typedef struct Builder {
    const ElfFile *binary;
    uint64_t base, extent; /* of the executable segments, in the file */
    bool failed;
    Table rules;

    BuilderRow *rows;
    size_t row_count, row_capacity;
    Span *spans;
    size_t span_count, span_capacity;
    BuilderFunction *functions;
    size_t function_count, function_capacity;
    IndexFrameRow *entries;
    size_t entry_count, entry_capacity;
    Region eh_frame;
    IndexRuntime runtime;
    Buffer runtime_layout;
    /* A large gap without rules is a runtime's built-in code if a function's name starts so. */
    const char *built_in_code_sign;

    bool in_span;
    uint64_t span_address;
} Builder;

/* -EFBIG if the code is spread over more than 4 GiB. */
int builder_init(Builder *b, const ElfFile *binary);
void builder_done(Builder *b);

/* False for an address outside the code. Cuts `*size` at the segment's end. */
bool builder_position(const Builder *b, uint64_t address, uint64_t *size, uint32_t *ret);

uint64_t builder_address(const Builder *b, uint32_t position);

/* Lasts until the next rule is added. */
static inline const UnwindRule *builder_rule(const Builder *b, uint32_t row) {
    return table_row(&b->rules, b->rows[row].rule);
}

/* Starts a span, or returns false. Its rules follow in order of address, each in force until the
 * next. */
bool builder_begin_span(Builder *b, RuleSource source, uint64_t address, uint64_t size);
void builder_add_rule(Builder *b, uint64_t address, const UnwindRule *rule);

/* A span with one rule. */
void builder_add_span(Builder *b, RuleSource source, uint64_t address, uint64_t size,
                      const UnwindRule *rule);

/* `name` must last until the index is written. Returns the new function, for a short while, or
 * NULL. */
BuilderFunction *builder_add_function(Builder *b, uint64_t address, uint64_t size, const char *name,
                                      NameRank rank);

/* Notes where in `eh_frame` a function's FDE is. */
void builder_add_frame_entry(Builder *b, uint64_t address, uint64_t fde);

void builder_sort_spans(Builder *b);

/* Writes at the start of an empty file. */
int builder_write(Builder *b, int fd);

/* The rule at a function's first instruction. */
UnwindRule rule_at_entry(Arch arch);

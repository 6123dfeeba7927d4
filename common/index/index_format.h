/* An index's bytes, which docs/indexes.md explains. A *position* is a file offset of the binary,
 * minus the header's `base`. */
#pragma once

#include "common/index/index.h"

#define INDEX_MAGIC 0x7864696466726570ULL /* "perfdidx" */
/* Raise it when the worker would compile a binary differently, too: it outdates cached indexes. */
#define INDEX_VERSION 11
#define INDEX_PAGE_BITS 12
#define INDEX_BYTES_MAX (256 * MIB)

typedef enum IndexPart {
    INDEX_RULES,          /* UnwindRule, the first of which is RULE_NONE */
    INDEX_ROW_PAGES,      /* uint32_t: how many rows start before each page; then all */
    INDEX_ROWS,           /* IndexRow, each in force until the next */
    INDEX_FUNCTION_PAGES, /* the same for functions */
    INDEX_FUNCTIONS,      /* IndexFunctionRow, in order and without overlap */
    INDEX_NAMES,          /* strings ended by NUL, the first of which is "" */
    INDEX_FRAME_ENTRIES,  /* IndexFrameRow, in order */
    INDEX_EH_FRAME,       /* as in the binary */
    INDEX_RUNTIME_LAYOUT, /* a driver's own */
    INDEX_PART_COUNT,
} IndexPart;

typedef struct IndexHeader {
    uint64_t magic;
    uint32_t version;
    uint32_t arch;
    uint64_t base;
    uint64_t eh_frame_address;
    uint64_t segment_count;
    Segment segments[PROFILE_SEGMENTS_MAX];
    struct {
        uint32_t offset, size;
    } parts[INDEX_PART_COUNT];
    char build_id[136];
    char debug_link[256];
    IndexRuntime runtime;
} IndexHeader;

typedef struct IndexRow {
    uint16_t start; /* within its page */
    uint16_t rule;
} IndexRow;

typedef struct IndexFunctionRow {
    uint32_t position, size;
    uint32_t name;
} IndexFunctionRow;

typedef struct IndexFrameRow {
    uint32_t position;
    uint32_t fde; /* offset in .eh_frame */
} IndexFrameRow;

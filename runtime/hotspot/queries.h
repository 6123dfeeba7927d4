/* What the HotSpot driver asks, and the records that it gets.
 *
 * The JVM frees code and methods, and puts others in their places. An *epoch* is a number that
 * changes whenever it may have done so: see reuse.c. Each record starts with the epoch that it
 * lasts for, or 0. In another, it holds only for the samples that came before it. */
#pragma once

#include "common/index/registers.h"
#include "runtime/query.h"

enum {
    QUERY_EPOCHS = QUERY_OWN, /* Epochs */
    QUERY_SITE,               /* words: a pc, and whether it follows a call. A Site, and frames */
    QUERY_BLOB,        /* words: a Site's `blob` and `identity`. An epoch, if it is still there */
    QUERY_METHOD,      /* words: a Method's address. A MethodRecord, and one frame */
    QUERY_THREAD_NAME, /* for name_thread, with a JavaThread's address */
};

typedef struct Epochs {
    uint64_t code, methods;
} Epochs;

#define VALUE_LOADS_MAX 3 /* SHA-256 saves rsp in its frame, and rbp where that points */
#define VALUE_UNKNOWN 0xff
#define X86_64_CALLER_SP 13 /* the register that has it in a call of the interpreter */

/* What HotSpot does in another way on each processor. Registers have their DWARF numbers. */
typedef struct Conventions {
    uint8_t thread, bytecode_pointer;
    int8_t thread_offset;           /* from the frame pointer of the call stub */
    int8_t bytecode_pointer_offset; /* from that of an interpreter's frame, after JDK 8 */
} Conventions;

static inline const Conventions *conventions_of(Arch arch) {
    static const Conventions x86_64 = {15, 13, 24, -64}, arm64 = {28, 22, -8, -72};
    return arch == ARCH_ARM64 ? &arm64 : &x86_64;
}

/* A register plus the first offset. Each load reads the stack there, and adds the next. */
typedef struct Value {
    uint16_t base, loads;
    int32_t offsets[VALUE_LOADS_MAX + 1];
} Value;

typedef struct Caller {
    Value pc, sp, fp;
} Caller;

typedef enum SiteKind {
    SITE_UNKNOWN,     /* its caller cannot be told */
    SITE_PLAIN,       /* see `caller` */
    SITE_PASSING,     /* likewise, but it only passes a call on */
    SITE_REBUILDING,  /* likewise, unless that is interpreted: then it is not filled in yet */
    SITE_INTERPRETED, /* the frame pointer is that of an interpreter's frame */
    SITE_DEOPTIMIZED, /* a return that has been diverted. `caller.pc` is where it led */
} SiteKind;

/* A place in generated code. */
typedef struct Site {
    uint64_t epoch;
    uint64_t blob, identity; /* 0 for code that is never freed */
    uint64_t kind;           /* SiteKind */
    Caller caller;
} Site;

typedef struct MethodRecord {
    uint64_t epoch;
    uint64_t bytecodes; /* their address */
    LineRange lines[];
} MethodRecord;

/* 0 if the offset is in none. */
static inline uint32_t line_at(const LineRange *lines, size_t count, uint64_t offset) {
    for (size_t i = 0; i < count; i++)
        if (offset < lines[i].end)
            return lines[i].line;
    return 0;
}

/* What the parts of Go's driver tell each other. */
#pragma once

#include "runtime/query.h"

#define GO_MAGIC_1_16 0xfffffffa
#define GO_MAGIC_1_18 0xfffffff0
#define GO_MAGIC_1_20 0xfffffff1

#define GO_LANDMARKS 128

/* The parts of .gopclntab, as ELF addresses. */
typedef struct GoLayout {
    uint64_t text, text_size, functions, names, units, files, values;
    uint64_t function_data; /* 0 if unknown: there are no lines then */
    uint32_t function_count, magic, quantum;
    uint32_t cgo_call_bytes;          /* that asmcgocall takes of the system stack; 0 if unknown */
    uint32_t landmarks[GO_LANDMARKS]; /* the starts of evenly spaced functions, to save reads */
} GoLayout;

/* The number of a landmark's function. */
static inline uint64_t go_landmark(const GoLayout *l, unsigned number) {
    return (uint64_t)l->function_count * number / GO_LANDMARKS;
}

/* words[0]: an ELF address. The answer has the calls that are inlined there, and the line. */
#define QUERY_GO_LINES QUERY_OWN

/* What a function means for the way from one stack to the other. It is the `cfa_addend` of the
 * function's rules, which are otherwise right for as long as it has not moved the stack pointer. */
typedef enum GoSwitch {
    GO_SWITCH_NONE,
    GO_SWITCH_DETACHED,      /* no switch: it runs on the system stack, for no goroutine */
    GO_SWITCH_SYSTEM_STACK,  /* systemstack: there and back */
    GO_SWITCH_MORE_STACK,    /* morestack: there, and back by gogo */
    GO_SWITCH_FOR_GOOD,      /* mcall */
    GO_SWITCH_RESUME,        /* gogo */
    GO_SWITCH_CGO_CALL,      /* asmcgocall */
    GO_SWITCH_CGO_CALLBACK,  /* cgocallback: from the system stack to the goroutine's */
    GO_SWITCH_FRAME_POINTER, /* that still points at its frame, as while it calls the vDSO */
} GoSwitch;

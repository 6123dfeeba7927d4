/* What perfd has to know of one language's interpreter. The other half is its reader in the BPF
 * program, which turns a thread's frames into items. */
#pragma once

#include "common/base/log.h"
#include "common/index/index.h"
#include "daemon/source/bpf/format.h"

#define INTERPRETER_VERSION_SIZE 32

/* A function, or another unit of interpreted code. */
typedef struct Code {
    uint64_t id;
    const char *name, *file;
    int32_t first_line;
    Cursor lines; /* in the interpreter's own encoding; untrusted, and maybe only the start */
} Code;

/* The worker looks up the symbol, and reads the word at this offset from it in the file. */
typedef struct MarkRequest {
    const char *symbol;
    uint32_t offset;
} MarkRequest;

/* One build of an interpreter, in one process. */
typedef struct InterpreterPlan {
    InterpreterProcess process;
    uint32_t version; /* in the interpreter's own terms */
    char version_text[INTERPRETER_VERSION_SIZE];
    bool has_anchors; /* if not, each frame has a run of the evaluator to itself */
} InterpreterPlan;

typedef struct Interpreter {
    const char *name;
    const char *file_hint; /* a file with this in its name is looked at before its first sample */
    /* The first is the evaluator function: a binary that defines it has this interpreter. */
    MarkRequest marks[INDEX_MARKS_MAX];
    /* How the names start of the functions that merely lead from one frame to the next. */
    const char *const *glue;

    /* `bias` turns the marks' ELF addresses into the process's. Sets `version_text` even where it
     * fails, with the reason why that build cannot be read. */
    int (*plan)(const IndexMark *marks, uint64_t bias, InterpreterPlan *plan, Problem *problem);

    /* The line of the instruction at this offset, or 0. */
    uint32_t (*find_line)(uint32_t version, const Code *code, int32_t offset);
} Interpreter;

extern const Interpreter interpreter_python;

/* NULL for INTERPRETER_NONE, and for a number that is no InterpreterKind. */
static inline const Interpreter *interpreter_of_kind(uint32_t kind) {
    return kind == INTERPRETER_PYTHON ? &interpreter_python : NULL;
}

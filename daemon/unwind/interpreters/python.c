/* CPython 3.9 to 3.13. */
#include "daemon/unwind/interpreters/interpreter.h"

#define OLDEST 9
#define NEWEST 13

enum {
    MARK_EVALUATOR,
    MARK_RUNTIME,
    MARK_CODE_TYPE,
    MARK_VERSION, /* from 3.11 on */
    MARK_NEW_IN_3_10,
    MARK_NEW_IN_3_9,
    MARK_REFERENCE_TRACING,
    /* From 3.13 on the runtime starts with offsets for debuggers. */
    MARK_FREE_THREADED,
    MARK_INTERPRETER_NEXT,
    MARK_INTERPRETER_THREADS,
};

/* For 64-bit machines. tests/e2e/test_python.py compares these with each version's headers. */
static const PythonLayout layouts[NEWEST + 1] = {
    [9] = {.runtime_interpreters = 32,
           .interpreter_threads = 8,
           .thread_id = 176,
           .thread_frame = 24,
           .frame_bytes = 108,
           .frame_previous = 24,
           .frame_code = 32,
           .frame_instruction = 104,
           .instruction_bytes = 1,
           .code_bytes = 128,
           .code_name = 112,
           .code_file = 104,
           .code_first_line = 40,
           .code_lines = 120,
           .ascii_text = 48,
           .unicode_text = 72},
    [10] = {.runtime_interpreters = 32,
            .interpreter_threads = 8,
            .thread_id = 176,
            .thread_frame = 24,
            .frame_bytes = 100,
            .frame_previous = 24,
            .frame_code = 32,
            .frame_instruction = 96,
            .instruction_bytes = 2,
            .code_bytes = 128,
            .code_name = 112,
            .code_file = 104,
            .code_first_line = 40,
            .code_lines = 120,
            .ascii_text = 48,
            .unicode_text = 72},
    [11] = {.runtime_interpreters = 40,
            .interpreter_threads = 16,
            .thread_id = 152,
            .thread_frame = 56,
            .cframe_frame = 8,
            .cframe_previous = 16,
            .frame_bytes = 72,
            .frame_previous = 48,
            .frame_code = 32,
            .frame_instruction = 56,
            .code_bytes = 184,
            .code_name = 120,
            .code_file = 112,
            .code_first_line = 72,
            .code_lines = 136,
            .code_first_traceable = 168,
            .ascii_text = 48,
            .unicode_text = 72},
    [12] = {.runtime_interpreters = 40,
            .interpreter_threads = 72,
            .thread_id = 136,
            .thread_frame = 56,
            .cframe_previous = 8,
            .frame_bytes = 72,
            .frame_previous = 8,
            .frame_instruction = 56,
            .frame_owner = 70,
            .code_bytes = 192,
            .code_name = 120,
            .code_file = 112,
            .code_first_line = 68,
            .code_lines = 136,
            .code_first_traceable = 176,
            .ascii_text = 40,
            .unicode_text = 56},
    [13] = {.runtime_interpreters = 632,
            .thread_id = 152,
            .thread_frame = 72,
            .frame_bytes = 72,
            .frame_previous = 8,
            .frame_instruction = 56,
            .frame_owner = 70,
            .code_bytes = 200,
            .code_name = 120,
            .code_file = 112,
            .code_first_line = 68,
            .code_lines = 136,
            .code_first_traceable = 184,
            .ascii_text = 40,
            .unicode_text = 56},
};

/* The minor version, or 0 if that cannot be told. */
static unsigned find_version(const IndexMark *marks, char text[INTERPRETER_VERSION_SIZE]) {
    if (marks[MARK_VERSION].address) {
        uint32_t hex = marks[MARK_VERSION].word;
        unsigned major = hex >> 24, minor = hex >> 16 & 0xff;
        snprintf(text, INTERPRETER_VERSION_SIZE, "%u.%u.%u", major, minor, hex >> 8 & 0xff);
        return major == 3 ? minor : 0;
    }
    unsigned minor = marks[MARK_NEW_IN_3_10].address ? 10 : marks[MARK_NEW_IN_3_9].address ? 9 : 0;
    snprintf(text, INTERPRETER_VERSION_SIZE, minor ? "3.%u" : "3.8 or older", minor);
    return minor;
}

static int plan_python(const IndexMark *marks, uint64_t bias, InterpreterPlan *plan,
                       Problem *problem) {
    unsigned minor = find_version(marks, plan->version_text);
    if (minor < OLDEST || minor > NEWEST)
        return problem_set(problem, -EOPNOTSUPP, "perfd reads only Python 3.%d to 3.%d", OLDEST,
                           NEWEST);
    if (minor >= 13 && marks[MARK_FREE_THREADED].word)
        return problem_set(problem, -EOPNOTSUPP, "perfd cannot read a free-threaded build");
    if (minor < 13 && marks[MARK_REFERENCE_TRACING].address)
        return problem_set(problem, -EOPNOTSUPP, "perfd cannot read a build with Py_TRACE_REFS");
    if (!marks[MARK_RUNTIME].address)
        return problem_set(problem, -EOPNOTSUPP, "the binary has no symbol _PyRuntime");

    PythonProcess *process = &plan->process.python;
    process->runtime = marks[MARK_RUNTIME].address + bias;
    process->code_type = marks[MARK_CODE_TYPE].address + bias;
    process->layout = layouts[minor];
    if (minor >= 13) {
        process->layout.interpreter_next = marks[MARK_INTERPRETER_NEXT].word;
        process->layout.interpreter_threads = marks[MARK_INTERPRETER_THREADS].word;
    }
    plan->version = minor;
    plan->has_anchors = minor >= 11;
    return 0;
}

/* Pairs of steps, in offset and in line. The line holds from the new offset on. */
static int64_t find_line_3_9(Cursor table, int64_t line, int64_t offset, bool is_whole) {
    while (cursor_left(&table) >= 2) {
        offset -= cursor_u8(&table);
        if (offset < 0)
            return line;
        line += (int8_t)cursor_u8(&table);
    }
    return is_whole ? line : 0;
}

/* Pairs of a length and the step to its line. */
static int64_t find_line_3_10(Cursor table, int64_t line, int64_t offset) {
    while (cursor_left(&table) >= 2) {
        offset -= cursor_u8(&table);
        int step = (int)(int8_t)cursor_u8(&table);
        line += step == INT8_MIN ? 0 : step;
        if (offset < 0)
            return step == INT8_MIN ? 0 : line;
    }
    return 0;
}

/* Six bits to a byte, the lowest first, and then the sign in the lowest of all. */
static int64_t read_line_step(Cursor *table) {
    uint64_t value = 0;
    for (unsigned shift = 0, byte = 0x40; (byte & 0x40) && shift < 36; shift += 6) {
        byte = cursor_u8(table);
        value |= (uint64_t)(byte & 0x3f) << shift;
    }
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

/* Only an entry's first byte has the top bit. It gives the entry's form and its length. */
static int64_t find_line_3_11(Cursor table, int64_t line, int64_t offset) {
    enum {
        SAME_LINE = 10,
        WITH_STEP = 13,
        NO_LINE = 15
    };
    while (cursor_left(&table)) {
        unsigned head = cursor_u8(&table), form = head >> 3 & 0xf;
        if (!(head & 0x80))
            continue;
        if (form >= SAME_LINE && form < WITH_STEP)
            line += form - SAME_LINE;
        else if (form >= WITH_STEP && form < NO_LINE)
            line += read_line_step(&table);
        offset -= 2 * (int64_t)((head & 7) + 1);
        if (offset < 0)
            return form == NO_LINE || table.failed ? 0 : line;
    }
    return 0;
}

static uint32_t find_python_line(uint32_t minor, const Code *code, int32_t offset) {
    int64_t line = code->first_line;
    if (offset >= 0 && minor == 9)
        line = find_line_3_9(code->lines, line, offset, code->lines.size < LINES_BYTES_MAX);
    else if (offset >= 0)
        line = (minor == 10 ? find_line_3_10 : find_line_3_11)(code->lines, line, offset);
    return line > 0 && line <= INT32_MAX ? line : 0;
}

static const char *const glue[] = {
    "_PyEval_",
    "_PyFunction_Vectorcall",
    "_PyObject_Call",
    "_PyObject_FastCall",
    "_PyObject_Vectorcall",
    "_PyVectorcall_Call",
    "PyObject_Call",
    "PyObject_Vectorcall",
    "PyVectorcall_Call",
    "call_function",
    "do_call_core",
    "function_code_fastcall",
    "method_vectorcall",
    NULL,
};

const Interpreter interpreter_python = {
    .name = "Python",
    .file_hint = "python",
    .marks =
        {
            [MARK_EVALUATOR] = {"_PyEval_EvalFrameDefault"},
            [MARK_RUNTIME] = {"_PyRuntime"},
            [MARK_CODE_TYPE] = {"PyCode_Type"},
            [MARK_VERSION] = {"Py_Version"},
            [MARK_NEW_IN_3_10] = {"Py_NewRef"},
            [MARK_NEW_IN_3_9] = {"PyCMethod_New"},
            [MARK_REFERENCE_TRACING] = {"_Py_ForgetReference"},
            [MARK_FREE_THREADED] = {"_PyRuntime", 16},
            [MARK_INTERPRETER_NEXT] = {"_PyRuntime", 64},
            [MARK_INTERPRETER_THREADS] = {"_PyRuntime", 72},
        },
    .glue = glue,
    .plan = plan_python,
    .find_line = find_python_line,
};

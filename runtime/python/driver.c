/* CPython. Its frames are a chain of their own, which read.c takes at the sample. */
#include "runtime/driver.h"
#include "runtime/python/layout.h"

static const uint8_t reader[] __attribute__((aligned(8))) = {
#include "runtime/python/read.bpf.h"
};

static const char *const call_helpers[] = {
    "_PyEval_",
    "_PyFunction_Vectorcall",
    "_PyObject_Call",
    "_PyObject_FastCall",
    "_PyObject_Vectorcall",
    "_PyVectorcall_Call",
    "_Py_VectorCall",
    "_TAIL_CALL_",
    "PyObject_Call",
    "PyObject_Vectorcall",
    "PyVectorcall_Call",
    "call_function",
    "do_call_core",
    "function_code_fastcall",
    "method_vectorcall",
    NULL,
};

static const RuntimeCommand commands[] = {
    {" python pypy ", " -m ", " -W -X ", "bBdEiIOPqsSuvx", .advice = "Start it with -X perf"},
    {0},
};

const RuntimeDriver python_driver = {
    .name = "Python",
    .version = 2,
    .layout_size = sizeof(PythonLayout),
    .file_hints = {"python"},
    .commands = commands,
    .reader = {reader, sizeof reader},
    .chain = &(RuntimeChain){"_PyEval_EvalFrameDefault", call_helpers},
};

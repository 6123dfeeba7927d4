#include "runtime/decoder.h"

#include "common/elf/symbols.h"

/* The first whose function the binary exports. LuaJIT has Lua's too. */
static const struct {
    const char *name, *function, *hint;
} runtimes[] = {
    {"LuaJIT", "luaJIT_setmode", ". Built with -DLUAJIT_USE_PERFTOOLS, it names its traces"},
    {"Lua", "lua_pcallk"},
    {"Lua", "lua_pcall"},
    {"PyPy", "pypy_main_startup"},
    {"Mono", "mono_jit_init_version", ". Started with --jitmap, it names its methods"},
    {"OpenJ9", "J9_CreateJavaVM"},
    {"JavaScriptCore", "JSEvaluateScript"},
    {"Julia", "ijl_apply_generic"},
    {"R", "Rf_eval"},
    {"Tcl", "Tcl_EvalObjv"},
    {"Guile", "scm_call_n"},
};

static bool detect(const Detection *d) {
    SymbolTable exported = symbols_dynamic(d->files[0]);
    for (size_t i = 0; i < ARRAY_SIZE(runtimes); i++) {
        if (symbols_find(&exported, runtimes[i].function, &(GElf_Sym){0})) {
            snprintf(d->claim->version_text, sizeof d->claim->version_text, "%s", runtimes[i].name);
            return detection_refuse(d, "perfd cannot read it%s", runtimes[i].hint ?: "");
        }
    }
    return false;
}

const RuntimeDecoder unread_decoder = {.detect = detect};

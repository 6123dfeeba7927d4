#include "common/symbols/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>

#include "common/profile/profile.h"

/* Back references let a short symbol stand for gigabytes, so the demangler is left once this is
 * full. Its callback forms keep their state on the stack. */
typedef struct Sink {
    char text[PROFILE_STRING_MAX];
    size_t size;
    jmp_buf full;
} Sink;

static void collect(const char *part, size_t size, void *userdata) {
    Sink *sink = userdata;
    size_t taken = MIN(size, sizeof sink->text - sink->size);
    memcpy(sink->text + sink->size, part, taken);
    sink->size += taken;
    if (taken < size)
        longjmp(sink->full, 1);
}

static bool demangle_into(const char *symbol, Sink *sink) {
    if (setjmp(sink->full))
        return true;
    /* Rust first: its older names are also valid C++. */
    sink->size = 0;
    if (rust_demangle_callback(symbol, DMGL_NO_OPTS, collect, sink))
        return true;
    sink->size = 0;
    return cplus_demangle_v3_callback(symbol, DMGL_NO_OPTS, collect, sink);
}

void demangle(const char *symbol, Buffer *out) {
    Sink sink;
    char stem[PROFILE_STRING_MAX + 1];
    if (symbol[0] == '_' && (symbol[1] == 'Z' || symbol[1] == 'R')) {
        int length = strcspn(symbol, "@");
        snprintf(stem, sizeof stem, "%.*s", length, symbol);
        char *copy_mark = strstr(stem, ".llvm.");
        if (copy_mark)
            *copy_mark = '\0';
        if (demangle_into(stem, &sink) && sink.size > 0) {
            buffer_append(out, sink.text, sink.size);
            buffer_puts(out, sink.size == sizeof sink.text ? "..." : "");
            symbol += length;
        }
    }
    buffer_puts(out, symbol);
}

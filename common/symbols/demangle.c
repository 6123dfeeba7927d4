#include "common/symbols/demangle.h"

#include <ctype.h>
#include <demangle.h>
#include <pthread.h>
#include <setjmp.h>

#include "common/base/text.h"
#include "common/profile/profile.h"

/* libiberty keeps its tables on the stack, and they can grow with the square of a symbol's length.
 * So it refuses a longer symbol than this, unless it is told that there is room. */
#define SHORT_SYMBOL_MAX (DEMANGLE_RECURSION_LIMIT / 2)
#define LONG_SYMBOL_STACK_BYTES (256 * MIB)

#define HEX_DIGITS "0123456789abcdef"
#define RUST_HASH_LENGTH 16

/* Back references let a short symbol stand for gigabytes, so the demangler is left once the text is
 * full. Its callback forms hold no other memory. */
typedef struct Demangling {
    char symbol[PROFILE_STRING_MAX + 1];
    char text[PROFILE_STRING_MAX];
    size_t size;
    bool is_done;
    jmp_buf full;
} Demangling;

static void collect(const char *part, size_t size, void *userdata) {
    Demangling *d = userdata;
    size_t taken = MIN(size, sizeof d->text - d->size);
    memcpy(d->text + d->size, part, taken);
    d->size += taken;
    if (taken < size)
        longjmp(d->full, 1);
}

/* Passes over "3foo", and gives where "foo" starts; NULL if there is no such name. */
static const char *take_name(const char **at) {
    char *name;
    size_t length = isdigit((uint8_t) * *at) ? strtoul(*at, &name, 10) : 0;
    if (!length || strnlen(name, length) < length)
        return NULL;
    *at = name + length;
    return name;
}

static void collect_utf8(Demangling *d, uint32_t code) {
    size_t more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    char bytes[4] = {(char)((more ? 0xff80 >> more : 0) | code >> 6 * more)};
    for (size_t i = 1; i <= more; i++)
        bytes[i] = (char)(0x80 | (code >> 6 * (more - i) & 0x3f));
    collect(bytes, more + 1, d);
}

/* Returns the length of the escape that it has put, or 0 if there is none. */
static size_t collect_rust_escape(Demangling *d, const char *at) {
    static const char *const escapes[][2] = {{"..", "::"},  {"$SP$", "@"}, {"$BP$", "*"},
                                             {"$RF$", "&"}, {"$LT$", "<"}, {"$GT$", ">"},
                                             {"$LP$", "("}, {"$RP$", ")"}, {"$C$", ","}};
    for (size_t i = 0; i < ARRAY_SIZE(escapes); i++) {
        if (text_after(at, escapes[i][0])) {
            collect(escapes[i][1], strlen(escapes[i][1]), d);
            return strlen(escapes[i][0]);
        }
    }
    size_t digits = text_after(at, "$u") ? strspn(at + 2, HEX_DIGITS) : 0;
    uint32_t code = digits && digits <= 6 && at[2 + digits] == '$' ? strtoul(at + 2, NULL, 16) : 0;
    if (!code || code > 0x10ffff)
        return 0;
    collect_utf8(d, code);
    return digits + strlen("$u$");
}

/* Rust's older form is a C++ path whose last name is a hash. libiberty knows only those of its
 * escapes that stand for ASCII. */
static bool demangle_old_rust(Demangling *d) {
    const char *at = text_after(d->symbol, "_ZN");
    for (const char *name; at && (name = take_name(&at));) {
        if (*at == 'E')
            return (!at[1] || at[1] == '.') && *name == 'h' && at - name == 1 + RUST_HASH_LENGTH &&
                   strspn(name + 1, HEX_DIGITS) == RUST_HASH_LENGTH;
        collect("::", d->size ? 2 : 0, d);
        for (name += text_after(name, "_$") != NULL; name < at;) {
            size_t length = *name == '$' || *name == '.' ? collect_rust_escape(d, name) : 0;
            collect(name, !length, d);
            name += MAX(length, 1);
        }
    }
    return false;
}

/* Of a template whose arguments are cut off, or in a form that libiberty lacks: the path to it. */
static bool demangle_template_name(Demangling *d) {
    const char *at = d->symbol + strlen("_Z");
    at += strspn(at, "Z");
    at += *at == 'N' ? 1 + strspn(at + 1, "rVKRO") : 0;
    if (text_after(at, "St")) {
        collect("std", strlen("std"), d);
        at += strlen("St");
    }
    for (const char *name; at += *at == 'L', (name = take_name(&at));) {
        if (name[0] == '_' && text_after(name, "_GLOBAL__N"))
            continue; /* an anonymous namespace */
        collect("::", d->size ? 2 : 0, d);
        collect(name, at - name, d);
        while (*at == 'B' && (at++, take_name(&at))) /* an ABI tag */
            ;
    }
    if (*at != 'I' || !d->size)
        return false;
    collect("<...>", strlen("<...>"), d);
    return true;
}

static bool demangle_rust(Demangling *d) {
    return d->symbol[1] == 'R' && rust_demangle_callback(d->symbol, DMGL_NO_OPTS, collect, d);
}

static bool demangle_cplusplus(Demangling *d) {
    return cplus_demangle_v3_callback(d->symbol, DMGL_NO_RECURSE_LIMIT, collect, d);
}

static void *try_each_form(void *userdata) {
    /* Rust first: its older names are also valid C++. */
    static bool (*const forms[])(Demangling *) = {demangle_old_rust, demangle_rust,
                                                  demangle_cplusplus, demangle_template_name};
    Demangling *d = userdata;
    if (setjmp(d->full)) {
        d->is_done = true;
        return NULL;
    }
    for (size_t i = 0; !d->is_done && i < ARRAY_SIZE(forms); i++) {
        d->size = 0;
        d->is_done = forms[i](d) && d->size > 0;
    }
    return NULL;
}

static void try_with_large_stack(Demangling *d) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, LONG_SYMBOL_STACK_BYTES);
    if (pthread_create(&thread, &attributes, try_each_form, d) == 0)
        pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
}

void demangle(const char *symbol, Buffer *out) {
    if (symbol[0] == '_' && (symbol[1] == 'Z' || symbol[1] == 'R')) {
        Demangling d;
        d.is_done = false;
        int length = strcspn(symbol, "@");
        snprintf(d.symbol, sizeof d.symbol, "%.*s", length, symbol);
        if (length > SHORT_SYMBOL_MAX)
            try_with_large_stack(&d);
        else
            try_each_form(&d);
        if (d.is_done) {
            buffer_append(out, d.text, d.size);
            buffer_puts(out, d.size == sizeof d.text ? "..." : "");
            symbol += length;
        }
    }
    buffer_puts(out, symbol);
}

#include "client/report/filter.h"

#include "common/symbols/symbols.h"

#define PATTERN_LENGTH_MAX 4096

void filter_done(Filter *f) {
    for (size_t i = 0; i < f->pattern_count; i++)
        regfree(&f->patterns[i].regex);
    free(f->patterns);
    buffer_done(&f->name);
    string_pool_done(&f->matched);
    buffer_done(&f->cached_flags);
    *f = (Filter){0};
}

/* Every segment brings the same names again, and demangling and matching are slow. */
static unsigned match_patterns(Filter *f, const Profile *profile, FunctionId function) {
    const char *key = profile_string(profile, profile_function(profile, function)->name);
    if (!*key)
        key = function_name(profile, function, &f->name);
    uint32_t id = UINT32_MAX;
    if (string_pool_intern(&f->matched, key, strlen(key), &id) == 0 && id < f->cached_flags.size)
        return f->cached_flags.data[id];

    unsigned flags = 0;
    const char *name = function_name(profile, function, &f->name);
    for (const Pattern *p = f->patterns; p < f->patterns + f->pattern_count; p++)
        flags |= regexec(&p->regex, name, 0, NULL, 0) == 0 ? p->flags : 0;
    if (id == f->cached_flags.size)
        buffer_uint(&f->cached_flags, flags, 1);
    return flags;
}

static unsigned classify(void *userdata, const Profile *profile, FunctionId function) {
    Filter *f = userdata;
    bool is_kernel = profile_function(profile, function)->kind == FRAME_KERNEL;
    unsigned flags = (is_kernel ? f->user : f->kernel) ? FUNCTION_HIDDEN : FUNCTION_SIDE;
    if (f->no_native && !function_is_of_language(profile, function))
        flags |= FUNCTION_HIDDEN;
    return flags | (f->pattern_count ? match_patterns(f, profile, function) : 0);
}

static int add_patterns(Filter *f, const char *flag, const Words *words, FunctionFlags flags) {
    for (size_t i = 0; i < words->count; i++) {
        if (strlen(words->items[i]) > PATTERN_LENGTH_MAX)
            return usage_error("%s: The pattern is longer than %d bytes", flag, PATTERN_LENGTH_MAX);
        Pattern *p = &f->patterns[f->pattern_count];
        int error = regcomp(&p->regex, words->items[i], REG_EXTENDED | REG_NOSUB);
        if (error) {
            char reason[128];
            regerror(error, &p->regex, reason, sizeof reason);
            return usage_error("%s: '%s' is not a regular expression: %s", flag, words->items[i],
                               reason);
        }
        p->flags = flags;
        f->pattern_count++;
    }
    return 0;
}

int filter_init(Filter *f, const Options *o) {
    if (o->user && o->kernel)
        return usage_error("--user and --kernel exclude each other; for both sides give neither");
    if (o->no_native && o->kernel)
        return usage_error("--no-native hides all that --kernel keeps");
    *f = (Filter){
        .no_native = o->no_native,
        .patterns = calloc(o->focus.count + o->ignore.count + 1, sizeof *f->patterns),
        .user = o->user,
        .kernel = o->kernel,
        .stacks.classify = classify,
        .stacks.userdata = f,
        .stacks.required =
            (o->focus.count ? FUNCTION_FOCUSED : 0) | (o->user || o->kernel ? FUNCTION_SIDE : 0),
        .stacks.ends_complete = o->kernel,
    };
    if (!f->patterns)
        return log_errno(-ENOMEM, "Cannot keep the patterns");
    int r = add_patterns(f, "--focus", &o->focus, FUNCTION_FOCUSED);
    return r < 0 ? r : add_patterns(f, "--ignore", &o->ignore, FUNCTION_REJECTED);
}

bool filter_keeps_all(const Filter *f) {
    return !f->pattern_count && !f->user && !f->kernel && !f->no_native;
}

void filter_describe(const Options *o, Buffer *out) {
    for (size_t i = 0; i < o->focus.count; i++)
        buffer_printf(out, " --focus '%s'", o->focus.items[i]);
    for (size_t i = 0; i < o->ignore.count; i++)
        buffer_printf(out, " --ignore '%s'", o->ignore.items[i]);
    buffer_puts(out, o->user ? " --user" : o->kernel ? " --kernel" : "");
    buffer_puts(out, o->no_native ? " --no-native" : "");
}

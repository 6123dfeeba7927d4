#include "client/report/nearness.h"

#include "common/base/text.h"

/* Where package managers and runtimes keep their sources. */
static const char *const library_places[] = {
    "/site-packages/", "/dist-packages/", "/lib/python", "<frozen ",     "/node_modules/",
    "node:",           "/gems/",          "/lib/ruby/",  "<internal:",   "/vendor/",
    "/share/php/",     "/perl5/",         "/perl/",      "/lib/erlang/", "/pkg/mod/",
};

/* For code that has no path, or is linked into the program. */
static const char *const library_names[] = {
    "java.",       "javax.",       "jakarta.",
    "jdk.",        "sun.",         "com.sun.",
    "kotlin.",     "scala.",       "clojure.",
    "org.apache.", "org.eclipse.", "org.springframework.",
    "io.netty.",   "com.google.",  "com.fasterxml.",
    "System.",     "Microsoft.",   "runtime.",
    "syscall.",    "internal/",    "encoding/",
    "reflect.",    "sync.",        "net.",
    "net/",        "os.",          "io.",
    "fmt.",        "bufio.",       "bytes.",
    "strings.",    "strconv.",     "sort.",
    "regexp.",     "crypto/",      "compress/",
    "std::",       "core::",       "alloc::",
    "hashbrown::", "tokio::",      "__",
};

static bool is_of_library(const char *name, const char *file) {
    for (size_t i = 0; i < ARRAY_SIZE(library_places); i++)
        if (strstr(file, library_places[i]))
            return true;
    for (size_t i = 0; i < ARRAY_SIZE(library_names); i++)
        if (text_after(name + (*name == '<'), library_names[i]) && *file != '/')
            return true;
    return false;
}

/* Such as "<listcomp>" and "(anonymous)". The function around it says more. */
static bool is_anonymous(const char *name) {
    return *name == '<' || *name == '(' || *name == '{' || text_after(name, "block ") ||
           strstr(name, "lambda$") || strstr(name, "$$Lambda");
}

Nearness frame_nearness(const Report *report, const View *v, FrameId frame) {
    const Profile *profile = v->result->profile;
    FunctionId id = profile_frame(profile, frame)->function;
    const ProfileFunction *function = profile_function(profile, id);
    const char *name = symbol_name(&report->symbols, view_symbol(v, frame));
    if (!function->name || *name == '[')
        return NEARNESS_NAMELESS;
    const char *file = profile_string(profile, function->file);
    if (function_is_of_language(profile, id))
        return !*file || is_anonymous(name) || is_of_library(name, file) ? NEARNESS_LANGUAGE_LIBRARY
                                                                         : NEARNESS_LANGUAGE;

    const char *path = profile_string(profile, profile_object(profile, function->object)->path);
    bool is_systems = *path != '/' || (strstr(path_basename(path), ".so") &&
                                       (text_after(path, "/usr/lib") || text_after(path, "/lib")));
    return is_systems || is_of_library(name, "") ? NEARNESS_LIBRARY : NEARNESS_PROGRAM;
}

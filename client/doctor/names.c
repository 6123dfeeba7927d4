/* The commands that get names for the binaries in which most samples had none. */
#include <inttypes.h>

#include "client/doctor/findings.h"
#include "client/doctor/packages.h"
#include "client/report/late_names.h"

#define BINARIES_SHOWN 5

static uint64_t count_nameless(json_object *binary) {
    bool has_file = *json_get_string(binary, "path") == '/' && !json_get(binary, "problem");
    uint64_t count =
        json_get_uint(binary, "nameless") - json_get_uint(binary, "nameless_generated");
    return has_file ? count : 0;
}

static int compare_binaries(const void *left, const void *right) {
    uint64_t a = count_nameless(*(json_object *const *)left),
             b = count_nameless(*(json_object *const *)right);
    return (a < b) - (a > b);
}

/* Returns whether a package has it, so that the distribution's server will too. */
static bool put_remedy(Distribution *d, const char *path, const char *id, bool is_here,
                       Buffer *out) {
    if (!is_build_id(id)) {
        buffer_puts(out, "It has no build ID, by which to find a debug package. Run it unstripped, "
                         "or link it with -Wl,--build-id");
        return false;
    }
    if (is_here && distribution_install_commands(d, path, out))
        return true;
    buffer_printf(out,
                  "%s. With its unstripped build or its debug file as FILE: install -D -m 644 "
                  "FILE " SYSTEM_DEBUG_DIRECTORY "/.build-id/%.2s/%s.debug",
                  is_here ? "No debug package is known for it"
                          : "It is a container's, or has been replaced, so a debug package from "
                            "here would not fit",
                  id, id + 2);
    return !is_here;
}

/* Returns 1 if it is worth asking debuginfod, 0 if not, and -EEXIST if it has its names by now. */
static int check_binary(json_object *findings, Distribution *d, DebugPlaces *places,
                        json_object *binary) {
    AUTO(buffer_done) Buffer scratch = {0}, remedy = {0};
    AUTO(index_unref_at) Index *names = NULL;
    const char *path = json_get_name(binary, "path", &scratch);
    const char *id = json_get_string(binary, "build_id");
    Problem problem;
    int r = debug_names_load(places, path, id, &names, &problem);
    if (r >= 0)
        return -EEXIST;
    bool is_unreadable = r != -ENOENT && r != -ESTALE;
    bool may_fetch = put_remedy(d, path, id, r != -ESTALE && access(path, F_OK) == 0, &remedy);
    finding_add(findings, SEVERITY_ADVICE, path, buffer_string(&remedy),
                "%" PRIu64 " samples were in functions that have no name%s%s",
                count_nameless(binary), is_unreadable ? ", and " : "",
                is_unreadable ? problem.text : "");
    return may_fetch;
}

void doctor_check_names(json_object *findings, json_object *status, const Options *o) {
    json_object *binaries = json_get(status, "binaries");
    if (!json_length(binaries))
        return;
    json_object_array_sort(binaries, compare_binaries);
    AUTO(distribution_done) Distribution d = distribution_read();
    DebugPlaces places = debug_places(o, false);
    bool may_fetch = false;
    for (size_t i = 0, shown = 0; i < json_length(binaries) && shown < BINARIES_SHOWN; i++) {
        json_object *binary = json_object_array_get_idx(binaries, i);
        int r = count_nameless(binary) ? check_binary(findings, &d, &places, binary) : -EEXIST;
        shown += r >= 0;
        may_fetch |= r > 0;
    }
    const char *server = debug_servers_are_named() ? "" : distribution_debuginfod(&d);
    if (!may_fetch || !server)
        return;
    char command[128];
    snprintf(command, sizeof command, "%s%s%sperfctl report --fetch-names",
             *server ? "DEBUGINFOD_URLS=" : "", server, *server ? " " : "");
    finding_add(findings, SEVERITY_ADVICE, "names", command,
                "Those commands are for root, and name old history too. Or install nothing, and "
                "fetch the names once for your later reports");
}

#include <stdarg.h>

#include "client/cli/output.h"
#include "client/formats/text.h"
#include "client/verbs/status_prometheus.h"
#include "client/verbs/verbs.h"
#include "common/base/text.h"
#include "common/protocol/interface.h"
#include "common/protocol/varlink.h"

#define BINARIES_SHOWN 5

typedef struct Status {
    Look look;
    json_object *json;
} Status;

/* Names in the reply are escaped already, and are not to be escaped twice. */
static PRINTF_LIKE(3, 4) void print_field(const Status *s, const char *title, const char *format,
                                          ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    AUTO(buffer_done) Buffer raw = {0};
    text_unescape(&raw, line);
    printf("%s%9s%s  ", s->look.bold, title, s->look.plain);
    print_name(stdout, buffer_string(&raw), 0);
    putchar('\n');
}

static uint64_t number(const Status *s, const char *group, const char *key) {
    return json_get_uint(json_get(s->json, group), key);
}

static ShortText count(const Status *s, const char *group, const char *key) {
    return format_count(number(s, group, key));
}

/* The members that are not zero, as "name 12, other 3". */
static const char *list_counts(json_object *counts, const char *except_suffix, Buffer *out) {
    buffer_clear(out);
    if (!json_object_is_type(counts, json_type_object))
        return "";
    json_object_object_foreach(counts, name, value) {
        if (json_object_get_uint64(value) &&
            !(except_suffix && text_ends_with(name, except_suffix)))
            buffer_printf(out, "%s%s %s", out->size ? ", " : "", name,
                          format_count(json_object_get_uint64(value)).text);
    }
    return buffer_string(out);
}

static void print_sampling(const Status *s) {
    json_object *sampling = json_get(s->json, "sampling");
    const char *scope = json_get_string(json_get(s->json, "origin"), "scope");
    double hz = json_get_double(sampling, "frequency_hz");
    print_field(s, "Sampling", "%s at %.0f Hz on %s CPUs, %s%s", json_get_string(sampling, "event"),
                hz, count(s, "sampling", "cpus").text, *scope ? "the cgroup " : "the whole machine",
                scope);
    if (hz + 0.5 < (double)json_get_uint(sampling, "configured_hz"))
        print_field(s, "", "lowered from %s Hz to stay within the limits",
                    count(s, "sampling", "configured_hz").text);

    json_object *copy = json_get(s->json, "stack_copy");
    print_field(s, "Copy", "%s, up to %s of a stack. %s", json_get_string(copy, "path"),
                format_size(json_get_uint(copy, "max_bytes")).text,
                json_get_string(copy, "reason"));
    print_field(s, "", "%s of kernel memory per CPU",
                format_size(number(s, "usage", "kernel_bytes_per_cpu")).text);

    AUTO(buffer_done) Buffer list = {0};
    print_field(s, "Samples", "%s recorded, %s lost", count(s, "samples", "recorded").text,
                count(s, "samples", "lost").text);
    if (*list_counts(json_get(s->json, "counters"), "_ns", &list))
        print_field(s, "", "%s", buffer_string(&list));

    uint64_t complete = number(s, "stacks", "complete"), joined = number(s, "stacks", "joined");
    uint64_t cut = number(s, "stacks", "truncated"), all = complete + joined + cut;
    if (all)
        print_field(s, "Stacks", "%s complete, %s joined, %s truncated",
                    format_share(complete, all).text, format_share(joined, all).text,
                    format_share(cut, all).text);
    if (*list_counts(json_get(json_get(s->json, "stacks"), "reasons"), NULL, &list))
        print_field(s, "", "%s", buffer_string(&list));
}

static void print_limits_of_readers(const Status *s) {
    json_object *builds = json_get(s->json, "interpreters");
    for (size_t i = 0; i < json_length(builds); i++) {
        json_object *build = json_object_array_get_idx(builds, i);
        if (json_get_uint(build, "over_limit"))
            print_field(s, "", "in %s samples of %s the search for frames ended at a limit",
                        format_count(json_get_uint(build, "over_limit")).text,
                        json_get_string(build, "path"));
    }
}

static void print_waits(const Status *s) {
    const char *problem = json_get_string(json_get(s->json, "waits"), "problem");
    if (*problem)
        print_field(s, "Waits", "not recorded. %s", problem);
    else if (json_get(s->json, "waits"))
        print_field(s, "Waits", "%s threads are waiting; a look every %s",
                    count(s, "waits", "threads").text,
                    format_duration(number(s, "waits", "interval_ns")).text);
    if (number(s, "waits", "partial_looks") || number(s, "waits", "lost"))
        print_field(s, "", "%s of %s looks took a random part of the new waits; %s waits were lost",
                    count(s, "waits", "partial_looks").text, count(s, "waits", "looks").text,
                    count(s, "waits", "lost").text);
}

static void print_history(const Status *s) {
    uint64_t files = number(s, "history", "files");
    print_field(s, "History", "%s of at most %s, in %s file%s in %s",
                format_size(number(s, "history", "bytes")).text,
                format_size(number(s, "history", "max_bytes")).text, format_count(files).text,
                files == 1 ? "" : "s", json_get_string(s->json, "state_directory"));
    uint64_t oldest_ns = number(s, "history", "oldest_ns");
    print_field(s, "", "%s%s; at this rate it will reach back %s", oldest_ns ? "since " : "empty",
                oldest_ns ? format_time(oldest_ns).text : "",
                format_duration(number(s, "history", "reach_ns")).text);
    uint64_t wait_ns = number(s, "history", "limits_wait_until_ns");
    if (wait_ns)
        print_field(s, "", "NEW LIMITS delete over half of it at %s, or with perfctl vacuum",
                    format_time(wait_ns).text);
    const char *error = json_get_string(json_get(s->json, "history"), "error");
    if (*error)
        print_field(s, "", "NOT BEING WRITTEN: %s", error);
}

static void print_cost(const Status *s) {
    uint64_t cpu_ns = number(s, "usage", "cpu_ns") + number(s, "usage", "worker_cpu_ns");
    print_field(s, "Cost", "%s of CPU time (%.2f%% of a core), %s of memory (peak %s)",
                format_duration(cpu_ns).text,
                100 * (double)cpu_ns / (double)MAX(json_get_uint(s->json, "uptime_ns"), 1),
                format_size(number(s, "usage", "resident_bytes")).text,
                format_size(number(s, "usage", "peak_resident_bytes")).text);
    if (number(s, "usage", "user_workers"))
        print_field(s, "Workers", "%s for users' runtimes, with %s of memory",
                    count(s, "usage", "user_workers").text,
                    format_size(number(s, "usage", "worker_resident_bytes")).text);
    print_field(s, "Tracking", "%s processes, %s threads, %s binaries",
                count(s, "tracking", "processes").text, count(s, "tracking", "threads").text,
                count(s, "tracking", "files").text);
    print_field(s, "Captures", "%s running, %s since the start",
                count(s, "captures", "active").text, count(s, "captures", "started").text);
}

static int print_binaries(const Status *s) {
    json_object *binaries = json_get(s->json, "binaries");
    AUTO(grid_done) Grid grid = {0};
    AUTO(buffer_done) Buffer text = {0};
    grid_column(&grid, "cut", ALIGN_RIGHT);
    grid_column(&grid, "binary", ALIGN_LEFT);
    grid_column(&grid, "why", ALIGN_LEFT);
    size_t shown = 0;
    for (size_t i = 0; i < json_length(binaries) && shown < BINARIES_SHOWN; i++) {
        json_object *binary = json_object_array_get_idx(binaries, i);
        if (!json_get_uint(binary, "truncated"))
            continue;
        grid_cell(&grid, format_count(json_get_uint(binary, "truncated")).text);
        grid_cell(&grid, json_get_name(binary, "path", &text));
        if (!*json_get_name(binary, "problem", &text))
            list_counts(json_get(binary, "reasons"), NULL, &text);
        grid_cell(&grid, buffer_string(&text));
        shown++;
    }
    if (shown)
        text_heading(&s->look, "Where stacks were cut ('perfctl doctor' says what helps)");
    return grid_print(&grid, &s->look) < 0 ? log_errno(-ENOMEM, "Cannot list the binaries") : 0;
}

static int print_text(json_object *json) {
    Status s = {look_of(stdout), json};
    print_field(&s, "perfd", "%s on %s, process %u, up %s", json_get_string(json, "version"),
                json_get_string(json_get(json, "origin"), "host"),
                (unsigned)json_get_uint(json, "pid"),
                format_duration(json_get_uint(json, "uptime_ns")).text);
    print_sampling(&s);
    print_limits_of_readers(&s);
    print_waits(&s);
    print_history(&s);
    print_cost(&s);
    return print_binaries(&s);
}

/* A perfd that does not answer is a result here, for an alert to see. */
static int print_prometheus(const Options *o) {
    AUTO_JSON json_object *reply = NULL;
    Problem problem;
    if (varlink_call(o->socket, PERFD_INTERFACE ".Status", NULL, &reply, &problem) < 0)
        log_warning("%s", problem.text);
    AUTO(output_done) Output output = {0};
    int r = output_open(&output, o->output);
    if (r < 0)
        return r;
    status_print_prometheus(output.stream, reply, o->store.cursor);
    return output_commit(&output);
}

int verb_status(Options *o) {
    if (o->format && strcasecmp(o->format, "prometheus") == 0)
        return print_prometheus(o);
    if (o->output)
        return usage_error("status takes --output only with --format prometheus");
    int as_json = options_choose_json(o);
    if (as_json < 0)
        return as_json;
    AUTO_JSON json_object *reply = NULL;
    Problem problem;
    int r = varlink_call(o->socket, PERFD_INTERFACE ".Status", NULL, &reply, &problem);
    if (r < 0)
        return log_error(r, "%s", problem.text);
    if (!as_json)
        return print_text(reply);
    puts(json_text(reply));
    return 0;
}

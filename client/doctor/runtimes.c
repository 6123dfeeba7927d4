/* The language runtimes that perfd has sampled of late, and how well it has read each. */
#include "client/doctor/findings.h"

#include "client/formats/text.h"
#include "common/base/text.h"

/* A runtime's own threads, and a process's first moments, have no frames of the language. */
#define GOOD_PERCENT 75
#define SAMPLES_TO_JUDGE 100

static const char *find_remedy(json_object *build, bool is_copy_fixed) {
    uint64_t samples = json_get_uint(build, "samples");
    bool is_poor = samples >= SAMPLES_TO_JUDGE &&
                   100 * json_get_uint(build, "with_frames") < GOOD_PERCENT * samples;
    const char *problem = json_get_string(build, "problem");
    if (is_copy_fixed && (is_poor || strstr(problem, "BPF")))
        return "Have perfd use the live copy of stacks (Sampling.LiveStack)";
    if (*problem)
        return "Its generated code gets names if it writes /tmp/perf-PID.map. runtimes.md lists "
               "the runtimes and builds that perfd reads";
    if (json_get_uint(build, "over_limit"))
        return "Give each process fewer threads or interpreters: the search for a thread's frames "
               "has ended at its limit";
    return is_poor ? "Nothing, if its time goes to starting, compiling or collecting garbage. If "
                     "not, runtimes.md lists the samples that stay native"
                   : NULL;
}

static void check_runtime(json_object *findings, json_object *build, json_object *status) {
    AUTO(buffer_done) Buffer text = {0}, name = {0};
    buffer_puts(&text, json_get_name(build, "name", &name));
    if (*json_get_name(build, "version", &name))
        buffer_printf(&text, " %s", buffer_string(&name));
    uint64_t samples = json_get_uint(build, "samples");
    uint64_t with_frames = json_get_uint(build, "with_frames");
    buffer_printf(&text, ": %s of %s samples got its frames",
                  format_share(with_frames, MAX(samples, 1)).text, format_count(samples).text);
    if (json_get(build, "sampled_ns"))
        buffer_printf(&text, ", until %s", format_time(json_get_uint(build, "sampled_ns")).text);
    if (*json_get_name(build, "problem", &name))
        buffer_printf(&text, ". It shows only native frames: %s", buffer_string(&name));

    const char *copy = json_get_string(json_get(status, "stack_copy"), "path");
    const char *remedy = find_remedy(build, text_equal(copy, "fixed"));
    finding_add(findings, remedy ? SEVERITY_ADVICE : SEVERITY_OK,
                json_get_name(build, "path", &name), remedy, "%s", buffer_string(&text));
}

void doctor_check_runtimes(json_object *findings, json_object *status) {
    /* A daemon of 0.1.0 has only the latter. */
    json_object *builds =
        json_get(status, "recent_interpreters") ?: json_get(status, "interpreters");
    for (size_t i = 0; i < json_length(builds); i++)
        check_runtime(findings, json_object_array_get_idx(builds, i), status);
}

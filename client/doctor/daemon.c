/* What the daemon's status says is wrong, with it or with the programs that it samples. */
#include "client/doctor/findings.h"

#include <inttypes.h>

#include "common/base/text.h"
#include "common/protocol/worker.h"

#define BINARIES_SHOWN 10

typedef struct Remedy {
    const char *key, *text;
} Remedy;

static const Remedy loss_remedies[] = {
    {"lost_ring", "Lower Sampling.Frequency, or give perfd more CPU time (CPUWeight, Nice)"},
    {"lost_memory", "Raise the unit's MemoryMax, or lower Limits.StackTable"},
    {"lost_store", "Free space in the state directory, and check its disk"},
    {"lost_records", "Give perfd more CPU time. Stacks are cut until it has read /proc again"},
    {"throttles", "Lower Sampling.Frequency, or raise kernel.perf_event_max_sample_rate"},
    {NULL, NULL},
};

/* A process has no user stack during exec and exit, and nothing changes that. */
static const Remedy cut_remedies[] = {
    {"copy-ended",
     "Raise Sampling.LiveStackMax. Some coroutines are cut where their own stack ends"},
    {"too-deep", "Raise Sampling.MaxFrames"},
    {"no-rule", "Install its debug package, or build it with -fasynchronous-unwind-tables"},
    {"no-binary", "Keep the file in place while it runs; a damaged one must be replaced"},
    {"not-indexed", "This passes once it is indexed. If it stays, raise Limits.WaitingSamples"},
    {"no-mapping", "Its unwind information may be wrong. 'perfctl capture --keep-failed FILE' "
                   "saves such samples for a report"},
    {"bad-frame", "It switches stacks, or its unwind information is wrong. 'perfctl capture "
                  "--keep-failed FILE' saves such samples for a report"},
    {"hard-rule", "'perfctl capture --keep-failed FILE' saves such samples for a report"},
    {"jit-frame", "Have its runtime keep frame pointers in generated code"},
    {NULL, NULL},
};

static const char *advice_or(json_object *binary, const char *otherwise) {
    return json_get(binary, "advice") ? json_get_string(binary, "advice") : otherwise;
}

void doctor_check_daemon(json_object *findings, json_object *status) {
    AUTO(buffer_done) Buffer text = {0};
    finding_add(findings, SEVERITY_OK, "perfd", NULL, "Running as process %" PRIu64 ", at %.0f Hz",
                json_get_uint(status, "pid"),
                json_get_double(json_get(status, "sampling"), "frequency_hz"));
    json_object *copy = json_get(status, "stack_copy");
    if (!text_equal(json_get_string(copy, "path"), "live"))
        finding_add(findings, SEVERITY_ADVICE, "stack copy", NULL,
                    "Stacks are cut at a fixed size, and interpreters have no frames: %s",
                    json_get_name(copy, "reason", &text));
    if (*json_get_name(json_get(status, "history"), "error", &text))
        finding_add(findings, SEVERITY_PROBLEM, "history", loss_remedies[2].text,
                    "It is not being written: %s", buffer_string(&text));
    for (const Remedy *loss = loss_remedies; loss->key; loss++) {
        uint64_t count = json_get_uint(json_get(status, "counters"), loss->key);
        if (count)
            finding_add(findings, SEVERITY_ADVICE, "losses", loss->text, "%s is %" PRIu64,
                        loss->key, count);
    }
}

static void check_cuts(json_object *findings, json_object *binary, const char *path, uint64_t few) {
    const Remedy *worst = NULL;
    uint64_t most = 0;
    for (const Remedy *cut = cut_remedies; cut->key; cut++) {
        uint64_t count = json_get_uint(json_get(binary, "reasons"), cut->key);
        if (count > most && (count > few || !text_equal(cut->key, "jit-frame"))) {
            most = count;
            worst = cut;
        }
    }
    if (!worst)
        return;
    AUTO(buffer_done) Buffer problem = {0};
    json_get_name(binary, "problem", &problem);
    finding_add(findings, SEVERITY_ADVICE, path,
                text_equal(worst->key, "jit-frame") ? advice_or(binary, worst->text) : worst->text,
                "%" PRIu64 " stacks were cut here (%s)%s%s", most, worst->key,
                problem.size ? ": " : "", buffer_string(&problem));
}

static void check_names(json_object *findings, json_object *binary, const char *path,
                        uint64_t few) {
    uint64_t generated = json_get_uint(binary, "nameless_generated");
    if (generated > few)
        finding_add(findings, SEVERITY_ADVICE, path,
                    advice_or(binary, "Have its runtime write /tmp/perf-PID.map"),
                    "%" PRIu64 " samples were in generated code that has no name", generated);
}

static bool is_the_workers_fault(json_object *binary) {
    return text_equal(json_get_string(binary, "problem"), WORKER_IS_OTHER_VERSION);
}

static void check_worker(json_object *findings, json_object *binaries) {
    size_t count = 0;
    for (size_t i = 0; i < json_length(binaries); i++)
        count += is_the_workers_fault(json_object_array_get_idx(binaries, i));
    if (count)
        finding_add(findings, SEVERITY_PROBLEM, "perfd-worker",
                    "Restart perfd. If that does not help, install both from one build",
                    "It is of another version than perfd. Binaries left without names: %zu", count);
}

void doctor_check_binaries(json_object *findings, json_object *status) {
    json_object *binaries = json_get(status, "binaries");
    check_worker(findings, binaries);
    /* Even a runtime that perfd reads has some samples in unknown code, as it starts and ends. */
    uint64_t few = 10 + json_get_uint(json_get(status, "samples"), "recorded") / 1000;
    AUTO(buffer_done) Buffer path = {0};
    for (size_t i = 0, shown = 0; i < json_length(binaries) && shown < BINARIES_SHOWN; i++) {
        json_object *binary = json_object_array_get_idx(binaries, i);
        if (is_the_workers_fault(binary))
            continue;
        size_t before = json_length(findings);
        check_cuts(findings, binary, json_get_name(binary, "path", &path), few);
        check_names(findings, binary, buffer_string(&path), few);
        shown += json_length(findings) > before;
    }
}

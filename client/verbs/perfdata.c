/* The verbs that work on perf.data files: dump, pack and import. */
#include <inttypes.h>

#include "client/cli/output.h"
#include "client/cli/program.h"
#include "client/formats/formats.h"
#include "client/perfdata/dump.h"
#include "client/verbs/verbs.h"
#include "common/base/text.h"

static const char *input_path(const Options *o) {
    return options_arguments(o)->items[0];
}

static const char *input_name(const Options *o) {
    return text_equal(input_path(o), "-") ? "standard input" : input_path(o);
}

static bool goes_to_terminal(const Options *o) {
    return (!o->output || text_equal(o->output, "-")) && isatty(STDOUT_FILENO);
}

static int dump_is_json(const Options *o) {
    if (o->format || o->json || !o->output)
        return options_choose_json(o);
    return text_ends_with(o->output, ".json") || text_ends_with(o->output, ".jsonl");
}

int verb_import(Options *o) {
    if (!o->output)
        return usage_error("Say where the snapshot goes, as in 'perfctl import perf.data -o "
                           "run.perfd.zst'");
    if (goes_to_terminal(o))
        return usage_error("A snapshot is not for a terminal; give a file with -o");
    const Format *named = format_of_path(o->output);
    if (o->anonymize || (named && named->print != format_snapshot)) {
        o->format = named ? named->name : "snapshot";
        return verb_report(o);
    }

    AUTO(output_done) Output out = {0};
    int r = output_open(&out, o->output);
    if (r >= 0)
        r = program_run((const char *[]){"perfd", "--replay", input_path(o), "-o", "-",
                                         o->symfs ? "--symfs" : NULL, o->symfs, NULL},
                        out.stream);
    return r < 0 ? r : output_commit(&out);
}

int verb_dump(Options *o) {
    AUTO(perf_reader_free_at) PerfReader *reader = NULL;
    AUTO(output_done) Output out = {0};
    Anonymizer anonymizer;
    Problem problem;

    int r = dump_is_json(o);
    DumpSettings settings = {.json = r > 0, .anonymizer = o->anonymize ? &anonymizer : NULL};
    if (r >= 0 && o->anonymize)
        r = anonymizer_init(&anonymizer, o->anonymize);
    if (r < 0)
        return r;
    r = perf_reader_open(input_path(o), &reader, &problem);
    if (r < 0)
        return log_error(r, "Cannot read %s: %s", input_name(o), problem.text);
    r = output_open(&out, o->output);
    if (r < 0)
        return r;

    int64_t dropped = perf_dump(reader, &settings, out.stream, &problem);
    if (dropped < 0 && problem.text[0])
        return log_error((int)dropped, "Cannot read %s: %s", input_name(o), problem.text);
    if (dropped < 0)
        return log_errno((int)dropped, "Cannot write %s", out.name);
    r = output_commit(&out);
    if (perf_reader_warning(reader))
        log_warning("%s is %s", input_name(o), perf_reader_warning(reader));
    if (dropped > 0)
        log_info("Left out %" PRId64 " records and sections that cannot be anonymized", dropped);
    return r;
}

int verb_pack(Options *o) {
    AUTO_FCLOSE FILE *file = NULL;
    AUTO(output_done) Output out = {0};
    Problem problem;

    if (goes_to_terminal(o))
        return usage_error("perf.data is not for a terminal; give a file with -o");
    if (!text_equal(input_path(o), "-") && !(file = fopen(input_path(o), "re")))
        return log_errno(-errno, "Cannot read %s", input_path(o));
    int r = output_open(&out, o->output);
    if (r < 0)
        return r;

    r = perf_pack(file ?: stdin, out.stream, &problem);
    if (r < 0 && problem.text[0])
        return log_error(r, "Cannot pack %s: %s", input_name(o), problem.text);
    return r < 0 ? log_errno(r, "Cannot write %s", out.name) : output_commit(&out);
}

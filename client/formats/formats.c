#include "client/formats/formats.h"

#include "client/changes/changes.h"
#include "common/profile/snapshot.h"

#define DETAIL_ALL_STACKS (DETAIL_STACKS | DETAIL_ADDRESSES | DETAIL_TASKS)

/* clang-format off */
static const Format formats[] = {
    {"text", format_text, {".txt", ".text"}, DETAIL_STACKS | DETAIL_PROCESS,
     FORMAT_DIFFS | FORMAT_BY_UNIT | FORMAT_SORTS | FORMAT_TREES | FORMAT_FOR_PEOPLE | FORMAT_CALL_SITES | FORMAT_TOP_ONLY, 61},
    {"folded", format_folded, {".folded", ".collapsed"}, DETAIL_STACKS | DETAIL_PROCESS, FORMAT_DIFFS | FORMAT_ONE_EVENT | FORMAT_BY_NAME, 1},
    {"json", format_json, {".json", ".jsonl"}, DETAIL_ALL_STACKS, FORMAT_DIFFS | FORMAT_SORTS, 121},
    {"html", format_html, {".html", ".htm"}, DETAIL_STACKS | DETAIL_PROCESS | DETAIL_SLICES, FORMAT_DIFFS | FORMAT_SURVEYS, 361},
    {"svg", format_svg, {".svg"}, DETAIL_STACKS | DETAIL_PROCESS, FORMAT_DIFFS | FORMAT_ONE_EVENT, 1},
    {"pprof", format_pprof, {".pb.gz", ".pprof", ".pprof.gz"}, DETAIL_ALL_STACKS, FORMAT_BINARY, 1},
    {"speedscope", format_speedscope, {".speedscope.json", ".speedscope"}, DETAIL_STACKS | DETAIL_PROCESS, 0, 1},
    {"firefox", format_firefox, {".firefox.json", ".firefox"}, DETAIL_EVERYTHING, 0, 1},
    {"snapshot", format_snapshot, {SNAPSHOT_SUFFIX, ".zst"}, DETAIL_EVERYTHING, FORMAT_BINARY | FORMAT_IN_PIECES, 1},
    {"perf", format_perf, {".data", ".perf"},
     DETAIL_EVERYTHING, FORMAT_BINARY | FORMAT_BY_ADDRESS, 1},
};

/* With --samples, these replace the formats of the same name. */
static const Format sample_formats[] = {
    {"text", format_text_samples, {0}, DETAIL_EVERYTHING, FORMAT_IN_PIECES, 1},
    {"json", format_json_samples, {0}, DETAIL_EVERYTHING, FORMAT_IN_PIECES, 1},
};

#define DETAIL_FINDINGS (CHANGES_DETAIL | DETAIL_LINES | DETAIL_PID | DETAIL_CGROUP)
static const Format changes_formats[] = {
    {"text", format_changes_text, {0}, DETAIL_FINDINGS, FORMAT_SURVEYS | FORMAT_ACROSS_BUILDS | FORMAT_FOR_PEOPLE, CHANGES_SLICES_MAX},
    {"json", format_changes_json, {0}, DETAIL_FINDINGS, FORMAT_SURVEYS | FORMAT_ACROSS_BUILDS,  CHANGES_SLICES_MAX},
};
/* clang-format on */

const Format *format_of_changes(bool is_json) {
    return &changes_formats[is_json];
}

static const Format *find_by_name(const Format *table, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcasecmp(table[i].name, name) == 0)
            return &table[i];
    return NULL;
}

/* The longest extension wins, so that "x.speedscope.json" is not plain JSON. */
const Format *format_of_path(const char *path) {
    const Format *best = NULL;
    size_t length = strlen(path), longest = 0;
    for (const Format *f = formats; f < formats + ARRAY_SIZE(formats); f++) {
        for (size_t i = 0; i < ARRAY_SIZE(f->extensions) && f->extensions[i]; i++) {
            size_t size = strlen(f->extensions[i]);
            if (size > longest && size <= length &&
                strcasecmp(path + length - size, f->extensions[i]) == 0) {
                best = f;
                longest = size;
            }
        }
    }
    return best;
}

static int refuse_format(const char *name) {
    AUTO(buffer_done) Buffer known = {0};
    for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
        buffer_printf(&known, "%s%s", i ? ", " : "", formats[i].name);
    return usage_error("There is no format '%s'; there are %s", name, buffer_string(&known));
}

int format_choose(const Options *o, const Format **ret) {
    const char *name = o->format ? o->format : o->json ? "json" : NULL;
    const Format *format = name ? find_by_name(formats, ARRAY_SIZE(formats), name)
                                : format_of_path(o->output ?: "") ?: &formats[0];
    if (!format)
        return refuse_format(name);
    if (o->samples)
        format = find_by_name(sample_formats, ARRAY_SIZE(sample_formats), format->name);
    if (!format)
        return usage_error("--samples goes only with the formats text and json");
    *ret = format;
    return 0;
}

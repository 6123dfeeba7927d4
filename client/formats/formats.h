/* A format only prints. A new one is a file here, its line below, and an entry in the table of
 * formats.c, which says how much detail it needs. */
#pragma once

#include "client/report/report.h"

typedef enum FormatFlags {
    FORMAT_BINARY = 1 << 0,      /* refused on a terminal */
    FORMAT_DIFFS = 1 << 1,       /* can print a diff */
    FORMAT_ONE_EVENT = 1 << 2,   /* prints only the view's event, so a warning names the others */
    FORMAT_BY_NAME = 1 << 3,     /* wants MATCH_BY_NAME */
    FORMAT_IN_PIECES = 1 << 4,   /* is called for piece after piece, which bounds the memory */
    FORMAT_BY_UNIT = 1 << 5,     /* wants a timeline series for each unit */
    FORMAT_BY_ADDRESS = 1 << 6,  /* has no place for a frame's name */
    FORMAT_SORTS = 1 << 7,       /* takes --sort */
    FORMAT_TREES = 1 << 8,       /* takes --tree */
    FORMAT_FOR_PEOPLE = 1 << 9,  /* no program parses it, and it states its own caveats */
    FORMAT_CALL_SITES = 1 << 10, /* needs DETAIL_ADDRESSES if the event is kmem */
    FORMAT_TOP_ONLY = 1 << 11,   /* by default shows only the hottest stacks: see abridge.h */
    FORMAT_SURVEYS = 1 << 19,    /* outside a diff, also shows waits, memory and changes */
    FORMAT_ACROSS_BUILDS = 1 << 20, /* wants MATCH_ACROSS_BUILDS, as a diff does */
} FormatFlags;

typedef struct Format {
    const char *name;
    /* Need not check for write errors, and logs nothing. */
    int (*print)(FILE *out, Report *report);
    const char *extensions[3];
    unsigned detail; /* Detail */
    unsigned flags;  /* FormatFlags */
    size_t slice_limit;
} Format;

/* By --format, --json, --samples and the extension of --output. Logs what is wrong. */
int format_choose(const Options *o, const Format **ret);

/* Of `perfctl changes`. */
const Format *format_of_changes(bool is_json);

/* By the extension; NULL if it is no format's. */
const Format *format_of_path(const char *path);

int format_text(FILE *out, Report *report);
int format_folded(FILE *out, Report *report);
int format_json(FILE *out, Report *report);
int format_html(FILE *out, Report *report);
int format_svg(FILE *out, Report *report);
int format_pprof(FILE *out, Report *report);
int format_speedscope(FILE *out, Report *report);
int format_firefox(FILE *out, Report *report);
int format_snapshot(FILE *out, Report *report);
int format_perf(FILE *out, Report *report);
int format_changes_text(FILE *out, Report *report);
int format_changes_json(FILE *out, Report *report);
int format_text_samples(FILE *out, Report *report);
int format_json_samples(FILE *out, Report *report);

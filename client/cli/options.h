/* The command line. A new flag is a member here and an entry in the table of options.c. */
#pragma once

#include "common/protocol/capture_request.h"
#include "common/query/window.h"

/* Strings of the command line. */
typedef struct Words {
    const char **items;
    size_t count, capacity;
} Words;

/* What to read. Only `diff` has two, with --vs between them. */
typedef struct Side {
    Words arguments;           /* all that is not an option: for a report, files and directories */
    const char *since, *until; /* as typed, or NULL */
    Window window;             /* an end that was not given is as in WINDOW_ALL */
    Selector selector;
} Side;

/* A fleet's store. Zero or NULL is the default. */
typedef struct StoreOptions {
    const char *clickhouse, *pyroscope; /* URLs */
    const char *credentials, *ca_file, *tenant, *cursor;
    uint64_t timeout_ns;
    uint32_t tries, series;
} StoreOptions;

typedef struct Options Options;

#define ARGUMENTS_ANY SIZE_MAX

typedef struct Verb {
    const char *name;
    /* Logs its own errors. See ERROR_USAGE. */
    int (*run)(Options *o);
    const char *synopsis; /* of its arguments */
    const char *summary;
    size_t least_arguments, most_arguments;
    bool runs_command;
    const char *examples; /* lines for --help, or NULL */
} Verb;

struct Options {
    const Verb *verb;
    uint64_t now_wall_ns; /* that relative times count from */
    Side sides[2];
    size_t side_count;
    char **command; /* what follows "--" for a verb that runs one, or NULL */

    const char *socket;
    const char *output;
    const char *format;
    bool help, version, json, quiet;

    CaptureRequest capture; /* without its selector and event */
    const char *event;
    bool memory;
    uint64_t before_ns;
    const char *keep_failed;
    bool no_wait;

    uint64_t peak_ns;
    Words focus, ignore;
    bool user, kernel, no_native;
    bool lines;
    Words debug_directories;
    bool recorded_names, fetch_names;
    bool weight;
    const char *column;
    bool samples;
    Words sort;
    const char *tree;
    uint32_t rows, depth; /* 0 if not given; UINT32_MAX for all */
    double min_percent;   /* negative if not given */
    bool shares;
    const char *anonymize; /* its mode, which may be "" */
    const char *symfs;
    uint64_t interval_ns;
    StoreOptions store;
};

/* `verbs` ends with one that has no name. Logs what is wrong. `o->verb` stays NULL only with --help
 * or --version. */
int options_parse(Options *o, const Verb *verbs, int argc, char **argv);
void options_done(Options *o);

/* For verbs that print text or JSON: 1 for JSON, 0 for text. Logs another --format. */
int options_choose_json(const Options *o);

/* Of the verb, or with NULL of the program. */
void options_print_help(const Verb *verbs, const Verb *verb);

static inline bool options_want_waits(const Options *o) {
    return o->capture.off_cpu || o->capture.wall;
}

static inline const Words *options_arguments(const Options *o) {
    return &o->sides[0].arguments;
}

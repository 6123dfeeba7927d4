#include "client/cli/options.h"

#include <getopt.h>

#include "client/cli/typed_time.h"
#include "common/base/cgroup.h"
#include "common/base/nearest.h"
#include "common/base/text.h"
#include "common/protocol/interface.h"

typedef struct Option Option;

/* `member` is at the option's offset in `o`. */
typedef int OptionParser(Options *o, const Option *option, void *member, const char *value,
                         Problem *problem);

struct Option {
    const char *name;     /* NULL for a heading in --help */
    const char *argument; /* NULL for none. "[=X]" is optional. */
    const char *verbs;    /* that take it, each between spaces; NULL for all */
    const char *help;
    OptionParser *parse;
    size_t offset; /* or a SelectorKey */
    char letter;
};

static Side *current_side(Options *o) {
    return &o->sides[o->side_count - 1];
}

static int words_add(Words *words, const char *word, Problem *problem) {
    if (ARRAY_RESERVE(words->items, words->capacity, words->count + 1) < 0)
        return problem_set(problem, -ENOMEM, "Out of memory");
    words->items[words->count++] = word;
    return 0;
}

#define UNUSED __attribute__((unused))
#define PARSER(name)                                                                               \
    static int name(UNUSED Options *o, UNUSED const Option *option, UNUSED void *member,           \
                    UNUSED const char *value, UNUSED Problem *problem)

PARSER(set_flag) {
    *(bool *)member = true;
    return 0;
}

/* An optional argument that is left out gives "". */
PARSER(set_text) {
    if (value && !*value)
        return problem_set(problem, -EINVAL, "The value is empty");
    *(const char **)member = value ? value : "";
    return 0;
}

PARSER(add_word) {
    return words_add(member, value, problem);
}

PARSER(set_number) {
    uint64_t number;
    if (parse_uint(value, INT32_MAX, &number) < 0 || number == 0)
        return problem_set(problem, -EINVAL, "'%s' is not a whole number from 1 to %d", value,
                           INT32_MAX);
    *(uint32_t *)member = number;
    return 0;
}

PARSER(set_period) {
    if (parse_uint(value, INT64_MAX, member) < 0 || *(uint64_t *)member == 0)
        return problem_set(problem, -EINVAL, "'%s' is not a number of events, such as 1000", value);
    return 0;
}

PARSER(set_limit) {
    uint64_t number = 0;
    if (strcasecmp(value, "all") != 0 && parse_uint(value, UINT32_MAX, &number) < 0)
        return problem_set(problem, -EINVAL, "'%s' is neither a number nor 'all'", value);
    *(uint32_t *)member = number ? number : UINT32_MAX;
    return 0;
}

PARSER(set_duration) {
    if (parse_duration_ns(value, member) < 0 || *(uint64_t *)member < NS_PER_MS)
        return problem_set(problem, -EINVAL,
                           "'%s' is not a duration of 1ms or more, such as 10, 500ms or 2min",
                           value);
    return 0;
}

PARSER(set_percent) {
    char *end;
    double percent = strtod(value, &end);
    if (end == value || end[strspn(end, "% ")] || !(percent >= 0 && percent <= 100))
        return problem_set(problem, -EINVAL, "'%s' is not a percentage, such as 0.5", value);
    *(double *)member = percent;
    return 0;
}

PARSER(set_since) {
    Side *side = current_side(o);
    side->since = value;
    return parse_window(side->since, side->until, o->now_wall_ns, &side->window, problem);
}

PARSER(set_until) {
    Side *side = current_side(o);
    side->until = value;
    return parse_window(side->since, side->until, o->now_wall_ns, &side->window, problem);
}

PARSER(add_selector) {
    AUTO(buffer_done) Buffer path = {0};
    if (option->offset == SELECT_CGROUP && cgroup_path_of_directory(value, &path) >= 0)
        value = buffer_string(&path);
    return selector_add(&current_side(o)->selector, option->offset, value, problem);
}

PARSER(start_side) {
    if (o->side_count == ARRAY_SIZE(o->sides))
        return problem_set(problem, -EINVAL, "A diff has only two sides");
    o->side_count++;
    return 0;
}

#define HEADING(title) .help = (title)
#define INTO(parser, member) .parse = (parser), .offset = offsetof(Options, member)
#define SELECTS(key) .parse = add_selector, .offset = (key)

#define REPORTS " capture report diff "
#define SELECTORS REPORTS "changes top stacks "
#define WINDOWS " report diff changes  list "

/* clang-format off */
static const Option option_table[] = {
    {HEADING("Capture")},
    {"secs", "N", " capture ", "How long: seconds, or 500ms, 2min (default: 10)", INTO(set_duration, capture.duration_ns)},
    {"before", "DURATION", " capture ", "Include so much from before the request", INTO(set_duration, before_ns)},
    {"keep-failed", "FILE", " capture ", "Save the samples with cut stacks raw, for perfd --replay (root)", INTO(set_text, keep_failed)},
    {"frequency", "HZ", " capture top ", "Sample at this rate, not the always-on one", INTO(set_number, capture.frequency_hz), 'F'},
    {"period", "N", " capture ", "Sample every Nth event, not at a rate", INTO(set_period, capture.period), 'c'},
    {"event", "NAME", " capture ", "Sample this event (see perfctl events), or kmem", INTO(set_text, event), 'e'},
    {"off-cpu", NULL, " capture ", "Measure time spent waiting, not running", INTO(set_flag, capture.off_cpu)},
    {"wall", NULL, " capture ", "Measure both waiting and running", INTO(set_flag, capture.wall)},
    {"memory", NULL, " capture ", "Find the stacks that make processes grow", INTO(set_flag, memory)},
{"no-wait", NULL, " trigger ", "Return at once, before the snapshot is written", INTO(set_flag, no_wait)},

    {HEADING("Window (03:12, -10m, yesterday, \"2026-12-25 03:12:00\", @1766650000)")},
    {"since", "TIME", WINDOWS, "From this time", set_since, .letter = 'S'},
    {"until", "TIME", WINDOWS, "Up to this time", set_until, .letter = 'U'},
    {"peak", "DURATION", " report diff ", "Only the window's busiest stretch of this length", INTO(set_duration, peak_ns)},
    {"vs", NULL, " diff ", "What follows is the second side", .parse = start_side},

    {HEADING("Selectors (different ones must all match; a repeated one is any of its values)")},
    {"pid", "PID", SELECTORS, "A process with all its threads", SELECTS(SELECT_PID), 'p'},
    {"thread", "TID|NAME", SELECTORS, "A thread", SELECTS(SELECT_THREAD), 't'},
    {"comm", "NAME", SELECTORS, "Processes or threads of this name", SELECTS(SELECT_COMM)},
    {"unit", "UNIT", SELECTORS, "A systemd unit, and what is below it", SELECTS(SELECT_UNIT), 'u'},
    {"cgroup", "PATH", SELECTORS, "A cgroup, and what is below it", SELECTS(SELECT_CGROUP)},
    {"container", "NAME|ID", SELECTORS, "A container", SELECTS(SELECT_CONTAINER)},
    {"pod", "NAME", SELECTORS, "A Kubernetes pod", SELECTS(SELECT_POD)},
    {"namespace", "NAME", SELECTORS, "A Kubernetes namespace", SELECTS(SELECT_NAMESPACE)},
    {"cpu", "LIST", SELECTORS, "CPUs, such as 0,2-3", SELECTS(SELECT_CPU)},
    {"build-id", "HEX", SELECTORS, "Stacks that pass through this build of a binary", SELECTS(SELECT_BUILD_ID)},
    {"host", "NAME", WINDOWS, "A host", SELECTS(SELECT_HOST)},
    {"label", "KEY=VALUE", WINDOWS, "Hosts with this label", SELECTS(SELECT_LABEL)},
    {"event", "NAME", " report diff ", "One event, where there are several", INTO(set_text, event), 'e'},
    {"off-cpu", NULL, " report diff top ", "What threads waited for, in place of CPU time", INTO(set_flag, capture.off_cpu)},
    {"wall", NULL, " report diff top ", "Both waiting and running", INTO(set_flag, capture.wall)},
    {"memory", NULL, " report ", "Resident memory by process, and OOM kills", INTO(set_flag, memory)},

    {HEADING("Stacks")},
    {"focus", "REGEX", SELECTORS, "Only stacks with a function that matches", INTO(add_word, focus)},
    {"ignore", "REGEX", SELECTORS, "No stacks with a function that matches", INTO(add_word, ignore)},
    {"user", NULL, SELECTORS, "Only the user side of each stack", INTO(set_flag, user)},
    {"kernel", NULL, SELECTORS, "Only the kernel side of each stack", INTO(set_flag, kernel)},
    {"no-native", NULL, SELECTORS, "Only a language's frames: no native or kernel ones", INTO(set_flag, no_native)},
    {"lines", NULL, " capture report diff ", "Add source lines and inlined calls, from debug\nfiles or $DEBUGINFOD_URLS", INTO(set_flag, lines)},
    {"debug-dir", "DIR", REPORTS "changes ", "Search it for debug files, like /usr/lib/debug", INTO(add_word, debug_directories)},
    {"fetch-names", NULL, REPORTS "changes ", "Fetch missing names from $DEBUGINFOD_URLS, to keep", INTO(set_flag, fetch_names)},
    {"recorded-names", NULL, REPORTS "changes ", "Add no names from debug files that came later", INTO(set_flag, recorded_names)},

    {HEADING("Text")},
    {"sort", "KEY,...", REPORTS, "One table, by: process, comm, thread, unit, cgroup,\ncontainer, pod, namespace, host, label:KEY, cpu,\nobject, function, line", INTO(add_word, sort), 's'},
    {"tree", "[=callers]", REPORTS, "A call tree: what each function calls, or with\n=callers what calls the hottest functions", INTO(set_text, tree)},
    {"min-percent", "P", REPORTS, "Hide what has less than this share (trees: 0.5)", INTO(set_percent, min_percent)},
    {"depth", "N", REPORTS, "Levels of a tree", INTO(set_limit, depth)},
    {"rows", "N|all", REPORTS "changes ", "Rows of each table", INTO(set_limit, rows), 'n'},
    {"shares", NULL, " diff ", "Compare shares of each side, not cores", INTO(set_flag, shares)},

    {HEADING("Output")},
    {"output", "FILE", REPORTS "dump ", "Write here, in the format of the extension", INTO(set_text, output), 'o'},
    {"output", "FILE", " import pack ", "Write here", INTO(set_text, output), 'o'},
    {"format", "FORMAT", REPORTS, "text, folded, json, pprof, html, svg, speedscope,\nfirefox, snapshot or perf", INTO(set_text, format), 'f'},
    {"format", "FORMAT", " changes stacks list verify dump doctor ", "text or json", INTO(set_text, format), 'f'},
    {"format", "FORMAT", " status ", "text, json or prometheus", INTO(set_text, format), 'f'},
    {"output", "FILE", " status ", "With prometheus: replace this file", INTO(set_text, output), 'o'},
    {"json", NULL, REPORTS "changes stacks status list events verify dump doctor ", "The same as --format json", INTO(set_flag, json)},
    {"samples", NULL, " capture report ", "Every sample, as perf script's text or JSON lines", INTO(set_flag, samples)},
    {"weight", NULL, REPORTS, "In folded, nanoseconds or bytes and not samples", INTO(set_flag, weight)},
    {"column", "NAME", REPORTS, "Which of an event's values is its weight", INTO(set_text, column)},
    {"anonymize", "[=HOW]", REPORTS "dump import push ", "Hash names and paths: with a random key, with\n=key:FILE, or with =md5 as quipper does", INTO(set_text, anonymize)},
    {"interval", "DURATION", " top ", "Between updates (default: 2)", INTO(set_duration, interval_ns), 'd'},

    {HEADING("perf.data")},
    {"symfs", "DIR", " report diff import ", "The recorded machine's root, for its binaries", INTO(set_text, symfs)},

    {HEADING("Fleet")},
    {"pyroscope", "URL", " push ", "Send to this Pyroscope", INTO(set_text, store.pyroscope)},
    {"clickhouse", "URL", " push ", "Send to this ClickHouse, over HTTP", INTO(set_text, store.clickhouse)},
    {"clickhouse", "URL", " report diff changes ", "Ask this ClickHouse (default: its last hour)", INTO(set_text, store.clickhouse)},
    {"off-cpu", NULL, " push ", "Send the waits, in place of CPU time", INTO(set_flag, capture.off_cpu)},
    {"wall", NULL, " push ", "Send both", INTO(set_flag, capture.wall)},
    {"cursor", "FILE", " push status ", "Where push remembers what it has sent", INTO(set_text, store.cursor)},
    {"credentials", "FILE", " push report diff changes ", "A file with USER:PASSWORD, or Bearer TOKEN", INTO(set_text, store.credentials)},
    {"ca-file", "FILE", " push report diff changes ", "Trust these certificates", INTO(set_text, store.ca_file)},
    {"tenant", "NAME", " push ", "Pyroscope's X-Scope-OrgID", INTO(set_text, store.tenant)},
    {"series", "N", " push ", "Pyroscope series for each host (default: 48)", INTO(set_number, store.series)},
    {"timeout",  "DURATION", " push report diff changes ", "For one request (default: 30; a query: 5min)", INTO(set_duration, store.timeout_ns)},
    {"tries", "N", " push ", "For one request (default: 5)", INTO(set_number, store.tries)},

    {HEADING("General")},
    {"socket", "PATH", NULL, "perfd's socket (default: $PERFD_SOCKET, or\n" PERFD_DEFAULT_SOCKET ")", INTO(set_text, socket)},
    {"quiet", NULL, NULL, "Show no progress", INTO(set_flag, quiet), 'q'},
    {"help", NULL, NULL, "Show this help", INTO(set_flag, help), 'h'},
    {"version", NULL, NULL, "Show the version", INTO(set_flag, version)},
};
/* clang-format on */

#define OPTION_COUNT ARRAY_SIZE(option_table)
#define FIRST_CODE 256 /* getopt's codes below this are letters */

static bool applies(const Option *option, const Verb *verb) {
    char word[32];
    snprintf(word, sizeof word, " %s ", verb ? verb->name : "?");
    return option->name && (!option->verbs || strstr(option->verbs, word));
}

/* The table as getopt_long wants it. The verb's own options come first, so they win. */
typedef struct Getopt {
    struct option longs[OPTION_COUNT + 1];
    char letters[3 * OPTION_COUNT + 3];
} Getopt;

static void getopt_prepare(Getopt *g, const Verb *verb) {
    *g = (Getopt){.letters = "-:"};
    size_t count = 0, length = strlen(g->letters);
    for (size_t n = 0; n < 2 * OPTION_COUNT; n++) {
        const Option *option = &option_table[n % OPTION_COUNT];
        if (!option->name || applies(option, verb) != (n < OPTION_COUNT))
            continue;
        int colons = !option->argument ? 0 : *option->argument == '[' ? 2 : 1;
        g->longs[count++] =
            (struct option){option->name, colons, NULL, FIRST_CODE + n % OPTION_COUNT};
        if (option->letter)
            length += snprintf(g->letters + length, 4, "%c%.*s", option->letter, colons, "::");
    }
    optind = opterr = 0;
}

static const Option *option_of(const Getopt *g, int code) {
    for (const struct option *known = g->longs; known->name; known++) {
        const Option *option = &option_table[known->val - FIRST_CODE];
        if (known->val == code || option->letter == code)
            return option;
    }
    return NULL;
}

static int choose_verb(Options *o, const Verb *verbs, const char *word) {
    Nearest nearest = {.typed = word};
    for (const Verb *verb = verbs; verb->name; verb++) {
        if (text_equal(verb->name, word)) {
            o->verb = verb;
            return 0;
        }
        nearest_offer(&nearest, verb->name);
    }
    if (nearest.best)
        return usage_error("There is no verb '%s'; did you mean %s?", word, nearest.best);
    return usage_error("There is no verb '%s'; see perfctl --help", word);
}

/* The first word that is neither an option nor its value. */
static int find_verb(Options *o, const Verb *verbs, int argc, char **argv) {
    Getopt g;
    getopt_prepare(&g, NULL);
    for (int code;
         (code = getopt_long(argc, argv, g.letters, g.longs, NULL)) != -1 && code != '?';) {
        if (code != 1)
            continue;
        if (text_equal(optarg, "help") && !o->help) {
            o->help = true;
            continue;
        }
        return choose_verb(o, verbs, optarg);
    }
    return 0;
}

static int refuse_option(const Options *o, const char *why, const char *word) {
    return usage_error("%s %s; see perfctl %s%s--help", why, word, o->verb ? o->verb->name : "",
                       o->verb ? " " : "");
}

/* getopt wants "=" before an optional value, and would take the word in "--tree callers" for a
 * file. */
static bool is_optional_value(const Option *option, const char *word) {
    if (text_equal(option->name, "tree"))
        return text_equal(word, "callers") || text_equal(word, "callees");
    return text_equal(option->name, "anonymize") &&
           (text_equal(word, "md5") || text_after(word, "key:"));
}

static int apply_option(Options *o, const Option *option) {
    if (o->verb && !applies(option, o->verb))
        return usage_error("%s has no option --%s; see perfctl %s --help", o->verb->name,
                           option->name, o->verb->name);
    Problem problem;
    if (option->parse(o, option, (char *)o + option->offset, optarg, &problem) < 0)
        return usage_error("--%s: %s", option->name, problem.text);
    return 0;
}

static int read_words(Options *o, int argc, char **argv) {
    Getopt g;
    getopt_prepare(&g, o->verb);
    bool is_past_verb = false;
    int r = 0;
    for (int code; r >= 0 && (code = getopt_long(argc, argv, g.letters, g.longs, NULL)) != -1;) {
        const Option *option = option_of(&g, code);
        bool is_letter = optopt > 0 && optopt < FIRST_CODE;
        const char *word = is_letter ? (char[]){'-', optopt, '\0'} : argv[optind - 1];
        if (option && !optarg && optind < argc && is_optional_value(option, argv[optind]))
            optarg = argv[optind++];
        if (option)
            r = apply_option(o, option);
        else if (code == ':')
            r = refuse_option(o, "A value must follow", word);
        else if (code != 1)
            r = refuse_option(o, optopt >= FIRST_CODE ? "No value belongs in" : "Unknown option",
                              word);
        else if (is_past_verb)
            r = words_add(&current_side(o)->arguments, optarg, NULL);
        is_past_verb |= code == 1;
    }
    if (o->verb && o->verb->runs_command && optind < argc)
        o->command = argv + optind;
    else if (r >= 0 && o->verb && o->verb->runs_command && text_equal(argv[argc - 1], "--"))
        return usage_error("A command must follow --");
    for (int i = optind; r >= 0 && !o->command && i < argc; i++)
        r = words_add(&current_side(o)->arguments, argv[i], NULL);
    return r;
}

static int check(const Options *o) {
    const Verb *verb = o->verb;
    if (!verb)
        return usage_error("Say what to do, as in 'perfctl capture --pid 1234 --secs 10' or "
                           "'perfctl report'; see perfctl --help");
    const Words *arguments = options_arguments(o);
    if (arguments->count > verb->most_arguments)
        return usage_error("'%s' is unexpected; the usage is: perfctl %s [OPTION]... %s",
                           arguments->items[verb->most_arguments], verb->name, verb->synopsis);
    if (arguments->count < verb->least_arguments)
        return usage_error("An argument is missing; the usage is: perfctl %s [OPTION]... %s",
                           verb->name, verb->synopsis);
    for (const Side *side = o->sides; side < o->sides + o->side_count; side++)
        if (!window_length_ns(side->window))
            return usage_error("--since (%s) must be earlier than --until (%s)",
                               format_time(side->window.since).text,
                               format_time(side->window.until).text);
    return 0;
}

int options_parse(Options *o, const Verb *verbs, int argc, char **argv) {
    const char *socket = getenv("PERFD_SOCKET");
    *o = (Options){
        .now_wall_ns = clock_wall_ns(),
        .sides = {{.window = WINDOW_ALL}, {.window = WINDOW_ALL}},
        .side_count = 1,
        .socket = socket && *socket ? socket : PERFD_DEFAULT_SOCKET,
        .min_percent = -1,
    };
    int r = find_verb(o, verbs, argc, argv);
    if (r >= 0)
        r = read_words(o, argc, argv);
    return r < 0 || o->help || o->version ? r : check(o);
}

void options_done(Options *o) {
    for (size_t i = 0; i < ARRAY_SIZE(o->sides); i++) {
        free(o->sides[i].arguments.items);
        selector_done(&o->sides[i].selector);
    }
    for (const Option *option = option_table; option < option_table + OPTION_COUNT; option++)
        if (option->parse == add_word)
            free(TAKE(((Words *)((char *)o + option->offset))->items));
    *o = (Options){0};
}

int options_choose_json(const Options *o) {
    if (o->format && strcasecmp(o->format, "json") != 0 && strcasecmp(o->format, "text") != 0)
        return usage_error("%s has no format '%s'; see perfctl %s --help", o->verb->name, o->format,
                           o->verb->name);
    return o->format ? strcasecmp(o->format, "json") == 0 : o->json;
}

static void print_indented(const char *lines, int first, int indent) {
    for (; *lines; first = indent) {
        int length = strcspn(lines, "\n");
        printf("%*s%.*s\n", first, "", length, lines);
        lines += length + (lines[length] == '\n');
    }
}

static void print_options(const Verb *verb) {
    enum {
        HELP_COLUMN = 28
    };
    const char *heading = NULL;
    for (const Option *option = option_table; option < option_table + OPTION_COUNT; option++) {
        if (!option->name)
            heading = option->help;
        if (!applies(option, verb))
            continue;
        if (heading)
            printf("\n%s:\n", TAKE(heading));
        const char *argument = option->argument ? option->argument : "";
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
        width +=
            printf("--%s%s%s", option->name, *argument && *argument != '[' ? " " : "", argument);
        print_indented(option->help, MAX(HELP_COLUMN - width, 1), HELP_COLUMN);
    }
}

void options_print_help(const Verb *verbs, const Verb *verb) {
    if (verb) {
        printf("Usage: perfctl %s [OPTION]... %s\n\n%s.\n", verb->name, verb->synopsis,
               verb->summary);
    } else {
        puts("Usage: perfctl VERB [OPTION]... [ARGUMENT]...\n\n"
             "Shows what this machine's CPUs do and did, from perfd, the always-on profiler.\n\n"
             "Verbs:");
        for (const Verb *v = verbs; v->name; v++)
            printf("  %-9s %s\n", v->name, v->summary);
    }
    print_options(verb);
    if (verb && verb->examples) {
        puts("\nExamples:");
        print_indented(verb->examples, 2, 2);
    }
    puts(verb ? "\nSee also perfctl(1)." : "\nSee 'perfctl VERB --help', and perfctl(1).");
}

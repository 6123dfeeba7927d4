/* perfd: the command line, then the daemon or a replay. */
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

#include "common/profile/snapshot.h"
#include "common/protocol/interface.h"
#include "daemon/manager.h"
#include "daemon/replay/replay.h"

#define EXIT_USAGE 2

typedef struct Arguments {
    ManagerOptions manager;
    ReplayOptions replay;
    char **overrides;
    size_t override_count, override_capacity;
} Arguments;

static const char usage[] =
    "Usage: perfd [OPTION]...\n"
    "       perfd --replay perf.data -o OUT.perfd.zst\n"
    "\n"
    "Samples this machine's stacks all the time, and keeps them for perfctl.\n"
    "\n"
    "  --config FILE            read the settings from FILE (" CONFIG_DEFAULT_PATH ")\n"
    "  --socket PATH            listen on PATH (" PERFD_DEFAULT_SOCKET ")\n"
    "  --state-dir DIR          keep snapshots in DIR (" STATE_DEFAULT_DIRECTORY ")\n"
    "  --cgroup DIR             sample only this cgroup2 directory and what is below it\n"
    "  --frequency HZ           samples a second on each busy CPU (99)\n"
    "  --set SECTION.KEY=VALUE  override a setting of perfd.conf(5)\n"
    "  --replay FILE            turn a perf.data file into a snapshot, and exit\n"
    "  -o, --output FILE        where --replay writes\n"
    "  --symfs DIR              where --replay finds the recorded machine's files\n"
    "  -h, --help               show this text\n"
    "  --version                show the version\n";

static const struct option options[] = {
    {"config", required_argument, NULL, 'c'},    {"socket", required_argument, NULL, 's'},
    {"state-dir", required_argument, NULL, 'd'}, {"cgroup", required_argument, NULL, 'g'},
    {"frequency", required_argument, NULL, 'f'}, {"set", required_argument, NULL, 'S'},
    {"replay", required_argument, NULL, 'r'},    {"output", required_argument, NULL, 'o'},
    {"symfs", required_argument, NULL, 'y'},     {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},         {0},
};

static void arguments_done(Arguments *a) {
    for (size_t i = 0; i < a->override_count; i++)
        free(a->overrides[i]);
    free(a->overrides);
}

static int add_override(Arguments *a, const char *prefix, const char *text) {
    if (ARRAY_RESERVE(a->overrides, a->override_capacity, a->override_count + 1) < 0 ||
        asprintf(&a->overrides[a->override_count], "%s%s", prefix, text) < 0)
        return log_error(-ENOMEM, "Out of memory");
    a->manager.config.overrides = (const char *const *)a->overrides;
    a->manager.config.override_count = ++a->override_count;
    return 1;
}

/* 1 to go on, 0 if there is nothing left to do. */
static int take_option(Arguments *a, int option, const char *word) {
    switch (option) {
    case 'c':
        a->manager.config.path = optarg;
        return 1;
    case 's':
        a->manager.socket_path = optarg;
        return 1;
    case 'd':
        a->manager.state_directory = optarg;
        return 1;
    case 'g':
        if (!*optarg)
            return log_error(-EINVAL, "--cgroup is empty. Name a directory, or leave it out");
        return add_override(a, "Sampling.Cgroup=", optarg);
    case 'f':
        return add_override(a, "Sampling.Frequency=", optarg);
    case 'S':
        return add_override(a, "", optarg);
    case 'r':
        a->replay.input = optarg;
        return 1;
    case 'o':
        a->replay.output = optarg;
        return 1;
    case 'y':
        a->replay.symfs = optarg;
        return 1;
    case 'h':
        fputs(usage, stdout);
        return 0;
    case 'V':
        puts("perfd " PERFD_VERSION);
        return 0;
    case ':':
        return log_error(-EINVAL, "%s needs a value. See 'perfd --help'", word);
    default:
        return log_error(-EINVAL, "Unknown option %s. See 'perfd --help'", word);
    }
}

static int parse_arguments(int argc, char **argv, Arguments *a) {
    for (int option, at = optind; (option = getopt_long(argc, argv, "+:ho:", options, NULL)) >= 0;
         at = optind) {
        int r = take_option(a, option, argv[at]);
        if (r <= 0)
            return r;
    }
    if (optind < argc)
        return log_error(-EINVAL, "Unexpected argument '%s'. See 'perfd --help'", argv[optind]);
    if (a->replay.input && !a->replay.output)
        return log_error(-EINVAL, "--replay needs -o OUT.perfd.zst");
    if (!a->replay.input && (a->replay.output || a->replay.symfs))
        return log_error(-EINVAL, "-o and --symfs go with --replay FILE");

    /* A bad value on the command line is wrong usage; one in the file is not. */
    ConfigSource flags = a->manager.config;
    flags.path = "/dev/null";
    AUTO(config_done) Config config = {0};
    Problem problem;
    int r = config_load(&flags, &config, &problem);
    return r < 0 ? log_error(r, "%s", problem.text) : 1;
}

static int replay(Arguments *a) {
    /* A recording gives the same snapshot on every machine, unless a file is named. */
    if (!a->manager.config.path) {
        a->manager.config.path = "/dev/null";
        /* A larger table makes a smaller file, and here nothing else needs the memory. */
        if (add_override(a, "Limits.StackTable=", "64M") < 0)
            return -ENOMEM;
        char *first = a->overrides[a->override_count - 1];
        memmove(a->overrides + 1, a->overrides, (a->override_count - 1) * sizeof first);
        a->overrides[0] = first;
    }
    AUTO(config_done) Config config = {0};
    Problem problem;
    int r = config_load(&a->manager.config, &config, &problem);
    if (r < 0)
        return log_error(r, "%s", problem.text);
    ReplayOptions settings = a->replay;
    settings.config = &config;
    return replay_run(&settings);
}

static void prepare_process(void) {
    /* Each CPU needs descriptors for its events, and each large binary one for its index. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* Without these, memory that a thread or a large table has freed stays resident. */
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 256 * KIB);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* Were it inherited as ignored, a dead worker's PID could be another's when it is killed. */
    signal(SIGCHLD, SIG_DFL);
}

int main(int argc, char **argv) {
    AUTO(arguments_done)
    Arguments a = {
        .manager = {.config.cpu_count = sysconf(_SC_NPROCESSORS_ONLN),
                    .socket_path = PERFD_DEFAULT_SOCKET,
                    .state_directory = STATE_DEFAULT_DIRECTORY},
    };
    int r = parse_arguments(argc, argv, &a);
    if (r <= 0)
        return r < 0 ? EXIT_USAGE : EXIT_SUCCESS;
    prepare_process();
    r = a.replay.input ? replay(&a) : manager_run(&a.manager);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

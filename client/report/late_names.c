#include "client/report/late_names.h"

#include "client/cli/output.h"
#include "common/base/clock.h"
#include "common/base/hash.h"
#include "common/base/text.h"

static const WorkerLimits limits = {.memory_bytes = 2 * GIB, .time_ns = 30 * NS_PER_SEC};

typedef struct Loading {
    const char *build_id;
    Index **ret;
} Loading;

typedef struct KnownBinary {
    Index *names; /* or NULL */
} KnownBinary;

static int read_names(void *userdata, int fd, Problem *problem) {
    const Loading *l = userdata;
    AUTO_CLOSE int question_fd = debug_question_new(l->build_id, NULL, 0);
    if (question_fd < 0)
        return problem_set(problem, question_fd, "%s", strerror(-question_fd));
    AUTO_CLOSE int output =
        worker_run(WORKER_NAMES, (const int[]){question_fd, fd}, 2, &limits, NULL, problem);
    if (output < 0)
        return output;
    int r = index_open(output, l->ret);
    if (r < 0)
        return problem_set(problem, r, "its names cannot be used: %s", strerror(-r));
    index_spare_fd(*l->ret);
    return 0;
}

int debug_names_load(DebugPlaces *places, const char *path, const char *build_id, Index **ret,
                     Problem *problem) {
    return debug_files_search(places, path, build_id, read_names, &(Loading){build_id, ret},
                              problem);
}

/* Distributions file their debug files by build ID. To follow the link in each of their binaries
 * would cost every report a worker for each. */
static bool is_the_distributions(const char *path) {
    static const char *const directories[] = {"/usr", "/lib", "/lib64", "/bin", "/sbin"};
    for (size_t i = 0; i < ARRAY_SIZE(directories); i++)
        if (path_is_within(path, directories[i]))
            return !path_is_within(path, "/usr/local");
    return false;
}

static const Index *find_names(LateNames *n, const char *path, const char *build_id) {
    uint64_t key = hash_bytes(build_id, strlen(build_id));
    KnownBinary *known = map_get(&n->by_build_id, key);
    if (known || !(known = map_ensure(&n->by_build_id, key, sizeof *known)))
        return known ? known->names : NULL;
    Problem problem;
    bool is_fetching = n->places.ask_servers && *path == '/';
    int r = debug_names_load(&n->places, is_the_distributions(path) ? "" : path, build_id,
                             &known->names, &problem);
    if (r < 0 && (is_fetching || (r != -ENOENT && r != -ESTALE))) {
        progress_clear();
        log_warning("No names for %s (%s)", path_basename(path), problem.text);
    }
    return known->names;
}

static const char *name_at(const Index *names, const ProfileObject *object, uint64_t start) {
    const IndexInfo *info = index_info(names);
    uint64_t offset = object->segment_count ? UINT64_MAX : start;
    uint64_t address = object_address(object, start);
    for (const Segment *s = info->segments; s < info->segments + info->segment_count; s++)
        if (object->segment_count && address - s->address < s->size)
            offset = s->offset + address - s->address;
    /* Without the recorded segments, as from ClickHouse, the index's own offsets must serve. They
     * were worked out, so they are trusted only where a symbol starts just there. */
    IndexFunction function;
    return index_find_function(names, offset, &function) &&
                   (object->segment_count || function.start == offset)
               ? function.name
               : NULL;
}

static const char *name_function(FunctionNamer *namer, const Profile *profile,
                                 const ProfileFunction *function) {
    LateNames *n = (LateNames *)namer;
    const ProfileObject *object = profile_object(profile, function->object);
    pthread_mutex_lock(&n->lock);
    const Index *names = find_names(n, profile_string(profile, object->path),
                                    profile_string(profile, object->build_id));
    pthread_mutex_unlock(&n->lock);
    return names ? name_at(names, object, function->start) : NULL;
}

int late_names_init(LateNames *n, const Options *o) {
    if (o->recorded_names && (o->fetch_names || o->lines))
        return usage_error("--recorded-names reads no debug file: omit --fetch-names and --lines");
    if (o->fetch_names && !debug_servers_are_named())
        return usage_error("--fetch-names asks the servers in $DEBUGINFOD_URLS, which is not set. "
                           "perfctl doctor names this distribution's");
    *n = (LateNames){.namer = {o->recorded_names ? NULL : name_function},
                     .places = debug_places(o, o->fetch_names),
                     .lock = PTHREAD_MUTEX_INITIALIZER};
    return 0;
}

void late_names_done(LateNames *n) {
    size_t position = 0;
    for (KnownBinary *known; (known = map_next(&n->by_build_id, &position));) {
        index_unref(known->names);
        free(known);
    }
    map_done(&n->by_build_id);
}

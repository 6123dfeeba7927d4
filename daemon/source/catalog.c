#include "daemon/source/catalog.h"

#include <sys/syscall.h>

#include "common/base/file.h"
#include "common/base/nearest.h"
#include "common/base/text.h"
#include "common/perf/events.h"
#include "daemon/source/tracefs.h"

#define SUGGESTIONS_MAX 3

typedef struct Alias {
    const char *alias, *name;
} Alias;

static const Alias aliases[] = {
    {"cpu-cycles", "cycles"},
    {"branch-instructions", "branches"},
    {"idle-cycles-frontend", "stalled-cycles-frontend"},
    {"idle-cycles-backend", "stalled-cycles-backend"},
    {"faults", "page-faults"},
    {"cs", "context-switches"},
    {"migrations", "cpu-migrations"},
};

static bool make_plain_event(uint32_t type, uint64_t config, EventChoice *ret) {
    char name[PERF_EVENT_NAME_MAX];
    perf_event_default_name(&(struct perf_event_attr){.type = type, .config = config}, name);
    *ret = (EventChoice){.type = type, .config = config};
    return snprintf(ret->name, sizeof ret->name, "%s", name) > 0;
}

static bool make_cache_event(size_t index, EventChoice *ret) {
    static const char *const caches[] = {"L1-dcache", "L1-icache", "LLC", "dTLB",
                                         "iTLB",      "branch",    "node"};
    static const char *const endings[] = {"loads",        "load-misses", "stores",
                                          "store-misses", "prefetches",  "prefetch-misses"};
    size_t cache = index / ARRAY_SIZE(endings), ending = index % ARRAY_SIZE(endings);
    if (cache >= ARRAY_SIZE(caches))
        return false;
    *ret = (EventChoice){
        .type = PERF_TYPE_HW_CACHE,
        .config = cache | (ending / 2) << 8 | (ending % 2) << 16,
    };
    snprintf(ret->name, sizeof ret->name, "%s-%s", caches[cache], endings[ending]);
    return true;
}

/* Numbers the events that every kernel knows by name, whether or not the machine has them. */
static bool make_standard_event(size_t index, EventChoice *ret) {
    if (index < PERF_COUNT_SW_DUMMY)
        return make_plain_event(PERF_TYPE_SOFTWARE, index, ret);
    index -= PERF_COUNT_SW_DUMMY;
    if (index <= PERF_COUNT_HW_REF_CPU_CYCLES)
        return make_plain_event(PERF_TYPE_HARDWARE, index, ret);
    return make_cache_event(index - PERF_COUNT_HW_REF_CPU_CYCLES - 1, ret);
}

static bool find_standard(const char *name, EventChoice *ret) {
    for (size_t i = 0; i < ARRAY_SIZE(aliases); i++)
        if (strcasecmp(name, aliases[i].alias) == 0)
            name = aliases[i].name;
    for (size_t i = 0; make_standard_event(i, ret); i++)
        if (strcasecmp(name, ret->name) == 0)
            return true;
    size_t digits = *name == 'r' ? strspn(name + 1, "0123456789abcdefABCDEF") : 0;
    return digits > 0 && digits <= 16 && !name[1 + digits] &&
           make_plain_event(PERF_TYPE_RAW, strtoull(name + 1, NULL, 16), ret);
}

static bool find_with_modifiers(const char *name, EventChoice *ret) {
    char stem[sizeof ret->name];
    size_t length = strcspn(name, ":");
    const char *modifiers = name + length + (name[length] == ':');
    snprintf(stem, sizeof stem, "%.*s", (int)length, name);
    if (modifiers[strspn(modifiers, "uk")] || !find_standard(stem, ret))
        return false;
    ret->exclude_user = *modifiers && !strchr(modifiers, 'u');
    ret->exclude_kernel = *modifiers && !strchr(modifiers, 'k');
    return true;
}

static int read_tracepoints(Buffer *out, Problem *problem) {
    AUTO_CLOSE int tracefs = tracefs_open(problem);
    if (tracefs < 0)
        return tracefs;
    int r = file_read(tracefs, "available_events", 16 * MIB, out);
    return r < 0 ? problem_set(problem, r, "Cannot list the tracepoints: %s", strerror(-r)) : 0;
}

/* Makes each line a string, and visits them. */
static void visit_lines(Buffer *lines, CatalogVisitor *visit, void *userdata) {
    char *position;
    if (!*buffer_string(lines))
        return;
    for (char *line = strtok_r((char *)lines->data, "\n", &position); line;
         line = strtok_r(NULL, "\n", &position))
        visit(userdata, line, "tracepoint");
}

typedef struct Suggestions {
    const char *typed;
    struct {
        char name[128];
        size_t distance;
    } best[SUGGESTIONS_MAX + 1];
    size_t count;
} Suggestions;

static void consider(void *userdata, const char *name, const char *kind) {
    Suggestions *s = userdata;
    Nearest nearest = {.typed = s->typed};
    const char *colon = strchr(name, ':');
    (void)kind;
    nearest_offer(&nearest, name);
    if (colon)
        nearest_offer(&nearest, colon + 1);
    if (!nearest.best)
        return;
    size_t place = s->count;
    for (; place > 0 && s->best[place - 1].distance > nearest.distance; place--)
        s->best[place] = s->best[place - 1];
    snprintf(s->best[place].name, sizeof s->best[place].name, "%s", name);
    s->best[place].distance = nearest.distance;
    s->count = MIN(s->count + 1, SUGGESTIONS_MAX);
}

static bool is_about_allocations(const char *name) {
    static const char *const names[] = {"malloc", "calloc", "realloc", "alloc",
                                        "heap",   "memory", "leak"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

static int explain_unknown(const char *name, Problem *problem) {
    if (is_about_allocations(name))
        return problem_set(problem, -EINVAL,
                           "There is no event '%s'. To find the stacks that make a process grow, "
                           "whatever its allocator, use perfctl capture --memory",
                           name);
    Suggestions suggestions = {.typed = name};
    EventChoice known;
    for (size_t i = 0; make_standard_event(i, &known); i++)
        consider(&suggestions, known.name, NULL);
    consider(&suggestions, "kmem", NULL);
    AUTO(buffer_done) Buffer tracepoints = {0}, hint = {0};
    if (read_tracepoints(&tracepoints, NULL) >= 0)
        visit_lines(&tracepoints, consider, &suggestions);

    for (size_t i = 0; i < suggestions.count; i++)
        buffer_printf(&hint, "%s %s%s", i ? " or" : " Did you mean", suggestions.best[i].name,
                      i + 1 == suggestions.count ? "?" : "");
    return problem_set(problem, -EINVAL, "There is no event '%s'.%s perfctl events lists them all",
                       name, buffer_string(&hint));
}

int catalog_find(const char *name, EventChoice *ret, Problem *problem) {
    EventChoice choice;
    if (find_with_modifiers(name, &choice)) {
        *ret = choice;
        return 0;
    }
    if (!strchr(name, ':'))
        return explain_unknown(name, problem);

    AUTO_CLOSE int tracefs = tracefs_open(problem);
    if (tracefs < 0)
        return tracefs;
    choice = (EventChoice){.type = PERF_TYPE_TRACEPOINT};
    int r = tracefs_read_id(tracefs, name, &choice.config);
    if (r == -ENOENT)
        return explain_unknown(name, problem);
    if (r < 0)
        return problem_set(problem, r, "Cannot read the tracepoint %s: %s", name, strerror(-r));
    snprintf(choice.name, sizeof choice.name, "%s", name);
    *ret = choice;
    return 0;
}

/* Opens it on the calling thread, and never enables it. */
bool event_choice_is_available(const EventChoice *choice) {
    struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = choice->type,
        .config = choice->config,
        .sample_period = 1000000,
        .disabled = 1,
    };
    AUTO_CLOSE int fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    return fd >= 0;
}

int catalog_list(CatalogVisitor *visit, void *userdata, Problem *problem) {
    static const char *const kinds[] = {
        [PERF_TYPE_HARDWARE] = "hardware",
        [PERF_TYPE_SOFTWARE] = "software",
        [PERF_TYPE_HW_CACHE] = "cache",
    };
    EventChoice choice;
    for (size_t i = 0; make_standard_event(i, &choice); i++)
        if (event_choice_is_available(&choice))
            visit(userdata, choice.name, kinds[choice.type]);

    AUTO(buffer_done) Buffer tracepoints = {0};
    int r = read_tracepoints(&tracepoints, problem);
    if (r >= 0)
        visit_lines(&tracepoints, visit, userdata);
    return r;
}

bool event_choice_is_clock(const EventChoice *choice) {
    return perf_event_is_clock(
        &(struct perf_event_attr){.type = choice->type, .config = choice->config});
}

EventType event_choice_type(const EventChoice *choice) {
    EventType type = {choice->name, {{"events", UNIT_COUNT}}};
    if (event_choice_is_clock(choice))
        type.columns[0] = event_type_cpu_clock.columns[0];
    return type;
}

void event_choice_apply(const EventChoice *choice, StreamSettings *settings) {
    settings->type = choice->type;
    settings->config = choice->config;
    settings->exclude_user = choice->exclude_user;
    settings->exclude_kernel = choice->exclude_kernel;
}

#include "common/query/selector.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>

#include "common/base/cgroup.h"
#include "common/base/side_array.h"
#include "common/base/text.h"
#include "common/base/units.h"

#define BIT(key) (1U << (key))
#define CGROUP_KEYS (BIT(SELECT_UNIT) | BIT(SELECT_CGROUP))
#define HOST_KEYS (BIT(SELECT_HOST) | BIT(SELECT_LABEL))
#define TASK_KEYS (~(BIT(SELECT_CPU) | BIT(SELECT_BUILD_ID)))

const char *const selector_key_names[SELECTOR_KEY_COUNT] = {
    [SELECT_PID] = "pid",       [SELECT_THREAD] = "thread",
    [SELECT_COMM] = "comm",     [SELECT_UNIT] = "unit",
    [SELECT_CGROUP] = "cgroup", [SELECT_CONTAINER] = "container",
    [SELECT_POD] = "pod",       [SELECT_NAMESPACE] = "namespace",
    [SELECT_HOST] = "host",     [SELECT_LABEL] = "label",
    [SELECT_CPU] = "cpu",       [SELECT_BUILD_ID] = "build-id",
};

enum {
    CACHED_UNKNOWN,
    CACHED_NO,
    CACHED_YES,
};

typedef struct SelectorMemo {
    uint64_t generation;
    SideArray tasks, stacks; /* a byte with the cached match of each ID */
} SelectorMemo;

void selector_forget(Selector *s) {
    if (s->memo) {
        side_array_done(&s->memo->tasks);
        side_array_done(&s->memo->stacks);
    }
    free(TAKE(s->memo));
}

void selector_done(Selector *s) {
    for (size_t i = 0; i < s->term_count; i++) {
        free(s->terms[i].value);
        free(s->terms[i].typed);
    }
    free(s->terms);
    selector_forget(s);
    *s = (Selector){0};
}

static bool has_unit_type(const char *name) {
    static const char *const types[] = {".service", ".scope", ".slice",
                                        ".socket",  ".mount", ".swap"};
    for (size_t i = 0; i < ARRAY_SIZE(types); i++)
        if (text_ends_with(name, types[i]))
            return true;
    return false;
}

static bool is_glob(const char *name) {
    return strpbrk(name, "*?[");
}

static void normalise_unit(const char *value, Buffer *out) {
    buffer_printf(out, "%s%s", value, has_unit_type(value) || is_glob(value) ? "" : ".service");
}

void selector_unit_glob(const char *typed, Buffer *out) {
    const char *at = strchr(typed, '@');
    if (is_glob(typed))
        buffer_puts(out, typed);
    else if (at && (!at[1] || at[1] == '.'))
        buffer_printf(out, "%.*s@*%s", (int)(at - typed), typed, at[1] ? at + 1 : ".service");
    else if (!at && !has_unit_type(typed))
        buffer_printf(out, "%s@*.service", typed);
}

bool selector_unit_matches(const char *typed, const char *unit) {
    AUTO(buffer_done) Buffer name = {0}, glob = {0};
    normalise_unit(typed, &name);
    selector_unit_glob(typed, &glob);
    return text_equal(buffer_string(&name), unit) ||
           (has_unit_type(unit) && fnmatch(buffer_string(&glob), unit, FNM_NOESCAPE) == 0);
}

/* By text alone, so that it also serves a cgroup that is gone or was on another machine. */
static void normalise_cgroup(const char *value, Buffer *out) {
    AUTO(buffer_done) Buffer mount = {0};
    cgroup_mount_point(&mount);
    const char *roots[] = {buffer_string(&mount), "/sys/fs/cgroup/unified", "/sys/fs/cgroup"};
    for (size_t i = 0; i < ARRAY_SIZE(roots); i++) {
        if (*roots[i] && path_is_within(value, roots[i])) {
            value += strlen(roots[i]);
            break;
        }
    }
    while (*(value += strspn(value, "/"))) {
        int length = strcspn(value, "/");
        buffer_printf(out, "/%.*s", length, value);
        value += length;
    }
    if (!out->size)
        buffer_puts(out, "/");
}

static int normalise(Selector *s, SelectorKey key, const char *value, Buffer *out,
                     Problem *problem) {
    uint64_t number;
    CpuSet cpus;
    switch (key) {
    case SELECT_PID:
        if (parse_uint(value, INT32_MAX, &number) < 0)
            return problem_set(problem, -EINVAL,
                               "'%s' is not a process ID; to select by name, use --comm", value);
        buffer_printf(out, "%u", (unsigned)number);
        return 0;
    case SELECT_UNIT:
        normalise_unit(value, out);
        return 0;
    case SELECT_CGROUP:
        normalise_cgroup(value, out);
        return 0;
    case SELECT_BUILD_ID:
        for (const char *c = value; *c; c++) {
            if (!isxdigit((uint8_t)*c))
                return problem_set(problem, -EINVAL, "'%s' is not a build ID in hex", value);
            buffer_uint(out, tolower((uint8_t)*c), 1);
        }
        return 0;
    case SELECT_LABEL:
        if (*value == '=' || !strchr(value, '='))
            return problem_set(problem, -EINVAL, "'%s' is not a label; write KEY=VALUE", value);
        break;
    case SELECT_CPU:
        if (cpus_parse(value, &cpus) < 0 || !cpus_count(&cpus))
            return problem_set(problem, -EINVAL, "'%s' is not a list of CPUs, such as 0,2-3",
                               value);
        cpus_add_all(&s->cpus, &cpus);
        break;
    default:
        break;
    }
    buffer_puts(out, value);
    return 0;
}

static int add_term(Selector *s, SelectorKey key, const char *value, Problem *problem) {
    if (s->term_count == SELECTOR_TERMS_MAX)
        return problem_set(problem, -E2BIG, "More than %d selectors", SELECTOR_TERMS_MAX);
    AUTO(buffer_done) Buffer text = {0};
    int r = normalise(s, key, value, &text, problem);
    if (r < 0)
        return r;
    AUTO_FREE char *copy = strdup(buffer_string(&text));
    AUTO_FREE char *typed = key == SELECT_UNIT ? strdup(value) : NULL;
    if (!copy || (key == SELECT_UNIT && !typed) || text.failed ||
        ARRAY_RESERVE(s->terms, s->term_capacity, s->term_count + 1) < 0)
        return problem_set(problem, -ENOMEM, "Out of memory");
    s->terms[s->term_count++] = (SelectorTerm){key, TAKE(copy), TAKE(typed)};
    s->keys |= BIT(key);
    selector_forget(s);
    return 0;
}

int selector_add(Selector *s, SelectorKey key, const char *value, Problem *problem) {
    if (!*value || strlen(value) > PROFILE_STRING_MAX)
        return problem_set(problem, -EINVAL, "The %s is %s", selector_key_names[key],
                           *value ? "too long" : "empty");
    if (key != SELECT_PID)
        return add_term(s, key, value, problem);

    AUTO_FREE char *list = strdup(value);
    int r = list ? 0 : problem_set(problem, -ENOMEM, "Out of memory");
    char *position;
    const char *separators = value[strspn(value, ", \n")] ? ", \n" : "";
    for (char *pid = list ? strtok_r(list, separators, &position) : NULL; pid && r >= 0;
         pid = strtok_r(NULL, separators, &position))
        r = add_term(s, key, pid, problem);
    return r;
}

const char *labels_find(const char *labels, const char *key, size_t key_length) {
    for (const char *line = labels; *line; line += *line == '\n') {
        if (strncmp(line, key, key_length) == 0 && line[key_length] == '=')
            return line + key_length + 1;
        line += strcspn(line, "\n");
    }
    return NULL;
}

/* What the terms are compared with. */
typedef struct Subject {
    uint32_t pid, tid;
    const char *text[TASK_TEXT_COUNT];
} Subject;

static bool is_number(const char *value, uint32_t number) {
    uint64_t parsed;
    return parse_uint(value, INT32_MAX, &parsed) >= 0 && parsed == number;
}

static bool is_comm(const char *value, const char *comm) {
    return text_equal(value, comm) ||
           (strlen(comm) == COMM_LENGTH_MAX && text_after(value, comm) != NULL);
}

static bool is_below_unit(const char *path, const char *typed) {
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        char name[NAME_MAX + 1];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(slash + 1, "/"), slash + 1);
        if (selector_unit_matches(typed, name))
            return true;
    }
    return false;
}

static bool has_label(const char *labels, const char *label) {
    size_t key_length = strcspn(label, "=");
    const char *value = labels_find(labels, label, key_length);
    const char *rest = value ? text_after(value, label + key_length + 1) : NULL;
    return rest && (!*rest || *rest == '\n');
}

static bool term_matches(const SelectorTerm *term, const Subject *subject) {
    const char *value = term->value, *const *text = subject->text;
    switch (term->key) {
    case SELECT_PID:
        return is_number(value, subject->pid);
    case SELECT_THREAD:
        return is_number(value, subject->tid) || is_comm(value, text[TASK_THREAD]);
    case SELECT_COMM:
        return is_comm(value, text[TASK_PROCESS]) || is_comm(value, text[TASK_THREAD]);
    case SELECT_UNIT:
        return selector_unit_matches(term->typed, text[TASK_UNIT]) ||
               is_below_unit(text[TASK_CGROUP], term->typed);
    case SELECT_CGROUP:
        return text_equal(value, "/") || path_is_within(text[TASK_CGROUP], value);
    case SELECT_CONTAINER:
        return text_equal(value, text[TASK_CONTAINER]) ||
               text_after(text[TASK_CONTAINER_ID], value) != NULL;
    case SELECT_POD:
        return text_equal(value, text[TASK_POD]);
    case SELECT_NAMESPACE:
        return text_equal(value, text[TASK_NAMESPACE]);
    case SELECT_HOST:
        return strcasecmp(value, text[TASK_HOST]) == 0;
    case SELECT_LABEL:
        return has_label(text[TASK_LABELS], value);
    default:
        return false;
    }
}

static bool label_or_sibling_matches(const Selector *s, const char *label, const Subject *subject) {
    size_t prefix = strcspn(label, "=") + 1;
    for (const SelectorTerm *t = s->terms; t < s->terms + s->term_count; t++)
        if (t->key == SELECT_LABEL && strncmp(t->value, label, prefix) == 0 &&
            term_matches(t, subject))
            return true;
    return false;
}

static bool subject_matches(const Selector *s, uint32_t keys, const Subject *subject) {
    uint32_t unmet = s->keys & keys & ~BIT(SELECT_LABEL);
    for (const SelectorTerm *t = s->terms; t < s->terms + s->term_count; t++) {
        if ((unmet & BIT(t->key)) && term_matches(t, subject))
            unmet &= ~BIT(t->key);
        if ((keys & BIT(t->key)) == BIT(SELECT_LABEL) &&
            !label_or_sibling_matches(s, t->value, subject))
            return false;
    }
    return !unmet;
}

static Subject nameless_subject(void) {
    return (Subject){.text = {[0 ... TASK_TEXT_COUNT - 1] = ""}};
}

bool selector_matches_cgroup(const Selector *s, const char *path) {
    Subject subject = nameless_subject();
    subject.text[TASK_CGROUP] = path;
    return subject_matches(s, CGROUP_KEYS, &subject);
}

bool selector_matches_host(const Selector *s, const char *host, const char *labels) {
    Subject subject = nameless_subject();
    subject.text[TASK_HOST] = host;
    subject.text[TASK_LABELS] = labels;
    return subject_matches(s, HOST_KEYS, &subject);
}

/* NULL without memory, when every match is worked out anew. */
static SelectorMemo *memo_for(Selector *s, const Profile *profile) {
    if (s->memo && s->memo->generation == profile->generation)
        return s->memo;
    selector_forget(s);
    s->memo = calloc(1, sizeof *s->memo);
    if (s->memo)
        s->memo->generation = profile->generation;
    return s->memo;
}

static uint8_t recall(const SideArray *cache, uint32_t id) {
    return cache && id < cache->count ? ((uint8_t *)cache->items)[id] : CACHED_UNKNOWN;
}

static void remember(SideArray *cache, uint32_t id, bool matches) {
    if (cache && side_array_cover(cache, (size_t)id + 1, 1) >= 0)
        ((uint8_t *)cache->items)[id] = matches ? CACHED_YES : CACHED_NO;
}

bool selector_matches_task(Selector *s, const Profile *profile, TaskId task) {
    if (!(s->keys & TASK_KEYS))
        return true;
    SideArray *cache = memo_for(s, profile) ? &s->memo->tasks : NULL;
    if (recall(cache, task))
        return recall(cache, task) == CACHED_YES;

    const ProfileTask *row = profile_task(profile, task);
    Subject subject = {.pid = row->pid, .tid = row->tid};
    for (size_t i = 0; i < TASK_TEXT_COUNT; i++)
        subject.text[i] = profile_string(profile, row->text[i]);
    bool matches = subject_matches(s, TASK_KEYS, &subject);
    remember(cache, task, matches);
    return matches;
}

static bool frame_has_build_id(const Selector *s, const Profile *profile, FrameId frame) {
    ObjectId object = profile_function(profile, profile_frame(profile, frame)->function)->object;
    const char *build_id = profile_string(profile, profile_object(profile, object)->build_id);
    for (const SelectorTerm *t = s->terms; t < s->terms + s->term_count; t++)
        if (t->key == SELECT_BUILD_ID && text_after(build_id, t->value))
            return true;
    return false;
}

bool selector_matches_stack(Selector *s, const Profile *profile, StackId stack) {
    if (!selector_has(s, SELECT_BUILD_ID))
        return true;
    SideArray *cache = memo_for(s, profile) ? &s->memo->stacks : NULL;
    StackId id = stack;
    while (id >= STACK_ROOTS && !recall(cache, id) &&
           !frame_has_build_id(s, profile, profile_node(profile, id)->frame))
        id = profile_node(profile, id)->parent;
    bool matches = id >= STACK_ROOTS && recall(cache, id) != CACHED_NO;
    for (; stack != id; stack = profile_node(profile, stack)->parent)
        remember(cache, stack, matches);
    return matches;
}

bool selector_matches(Selector *s, const Profile *profile, const Sample *sample) {
    return selector_matches_cpu(s, sample->cpu) &&
           selector_matches_task(s, profile, sample->task) &&
           selector_matches_stack(s, profile, sample->stack);
}

void selector_describe(const Selector *s, Buffer *out) {
    for (size_t i = 0; i < s->term_count; i++)
        buffer_printf(out, "%s--%s %s", i ? " " : "", selector_key_names[s->terms[i].key],
                      s->terms[i].value);
}

#include "daemon/config/config_keys.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/cpus.h"
#include "common/base/text.h"
#include "common/base/units.h"

#define KEY(in, key, type, member, ...)                                                            \
    { .section = (in), .name = (key), .kind = CONFIG_##type, offsetof(Config, member), __VA_ARGS__ }

/* After the member: the default, the least and the most. A new key also goes into conf/perfd.conf
 * and perfd.conf(5). */
const ConfigKey config_keys[] = {
    KEY("Sampling", "Event", TEXT, event, "cpu-clock"),
    KEY("Sampling", "Frequency", RATE, frequency_hz, "99", 1, 100000),
    KEY("Sampling", "Kernel", BOOL, kernel_frames, "yes"),
    KEY("Sampling", "StackCopy", SIZE, stack_bytes, "64K", 512, 64 * KIB),
    KEY("Sampling", "LiveStack", BOOL, live_stack, "yes"),
    KEY("Sampling", "LiveStackMax", SIZE, live_stack_bytes, NULL, 4 * KIB, MIB),
    KEY("Sampling", "Interpreters", BOOL, interpreters, "yes"),
    KEY("Sampling", "MaxFrames", NUMBER, frames_max, "2048", 1, 3072),
    KEY("Sampling", "Join", BOOL, join, "yes"),
    KEY("Sampling", "CommandLines", BOOL, command_lines, "no"),
    KEY("Sampling", "Memory", BOOL, memory_history, "yes"),
    KEY("Sampling", "Cgroup", TEXT, cgroup, ""),
    KEY("Sampling", "ExcludeCgroups", CGROUPS, exclude_cgroups, ""),
    KEY("Sampling", "ExcludeCPUs", CPUS, exclude_cpus, ""),
    KEY("Sampling", "IsolatedCPUs", BOOL, isolated_cpus, "no"),

    KEY("Waits", "Enabled", BOOL, waits, "yes"),
    KEY("Waits", "Interval", DURATION, look_interval_ns, "1s", 10 * NS_PER_MS, NS_PER_MIN),
    KEY("Waits", "Stacks", NUMBER, look_stacks, "2000", 1, 20000),

    KEY("Storage", "RotateAfter", DURATION, rotate_ns, "10min", NS_PER_SEC),
    KEY("Storage", "RotateSize", SIZE, rotate_bytes, "64M", KIB),
    KEY("Storage", "MaxAge", AGE, max_age_ns, "7d", NS_PER_SEC),
    KEY("Storage", "MaxSize", SIZE, max_bytes, "512M", KIB, .per_cpu = 256 * MIB),
    KEY("Storage", "KeepFree", SIZE, keep_free_bytes, NULL),
    KEY("Storage", "Reserve", SIZE, reserve_bytes, "64M"),
    KEY("Storage", "IncidentsSize", SIZE, incidents_bytes, "256M", KIB),
    KEY("Storage", "IndexCacheSize", SIZE, index_cache_bytes, "512M"),
    KEY("Storage", "HostName", TEXT, host_name, ""),

    KEY("Limits", "CPU", PERCENT, cpu_percent, "10%", 1, 100000, .per_cpu = 1),
    KEY("Limits", "Memory", SIZE, memory_bytes, "256M", MIB, .per_cpu = 4 * MIB),
    KEY("Limits", "StackTable", SIZE, table_bytes, "4M", 16 * KIB, GIB, .per_cpu = 512 * KIB),
    KEY("Limits", "WaitingSamples", SIZE, queue_bytes, "16M", .per_cpu = MIB),
    KEY("Limits", "WorkerMemory", SIZE, worker_memory_bytes, "2G", MIB),
    KEY("Limits", "WorkerTime", DURATION, worker_time_ns, "30s", NS_PER_MS),
    KEY("Limits", "Captures", NUMBER, captures_max, "16", 1, 1024),
    KEY("Limits", "CaptureFrequency", RATE, capture_frequency_hz, "10000", 1, 100000),
    KEY("Limits", "CaptureTime", DURATION, capture_ns, "1d", NS_PER_SEC),
    KEY("Limits", "CaptureMemory", SIZE, capture_memory_bytes, "32M", 64 * KIB),
    KEY("Limits", "CaptureCPU", PERCENT, capture_cpu_percent, "20%", 1, 100),

    KEY("Access", "Group", TEXT, group, "perfd"),
    KEY("Access", "EventsGroup", TEXT, events_group, ""),
    {0},
};

static int parse_with_suffix(const char *text, const char *suffix, uint64_t *ret) {
    char digits[32];
    int length = (int)strlen(text) - (int)strlen(suffix);
    if (length > 0 && length < (int)sizeof digits && strcasecmp(text + length, suffix) == 0) {
        snprintf(digits, sizeof digits, "%.*s", length, text);
        text = digits;
    }
    return parse_uint(text, INT64_MAX, ret);
}

static ShortText format_quantity(ConfigKind kind, uint64_t value) {
    ShortText plain;
    snprintf(plain.text, sizeof plain.text, "%" PRIu64, value);
    return kind == CONFIG_SIZE       ? format_size(value)
           : kind >= CONFIG_DURATION ? format_duration(value)
                                     : plain;
}

static int set_quantity(const ConfigKey *key, uint64_t *member, const char *text,
                        Problem *problem) {
    uint64_t value = 0;
    int r = key->kind == CONFIG_SIZE       ? parse_size(text, &value)
            : key->kind == CONFIG_DURATION ? parse_duration_ns(text, &value)
            : key->kind == CONFIG_AGE      ? parse_age_ns(text, &value)
            : key->kind == CONFIG_RATE     ? parse_with_suffix(text, "Hz", &value)
            : key->kind == CONFIG_PERCENT  ? parse_with_suffix(text, "%", &value)
                                           : parse_uint(text, INT64_MAX, &value);
    if (r == -EINVAL)
        return problem_set(problem, r, "expected %s",
                           key->kind == CONFIG_SIZE       ? "a size, such as 64M or 1.5G"
                           : key->kind >= CONFIG_DURATION ? "a duration, such as 30s, 10min or 7d"
                                                          : "a whole number, in digits only");
    uint64_t max = key->max ? key->max : INT64_MAX;
    if (r < 0 || value > max)
        return problem_set(problem, -EINVAL, "too large; the most is %s",
                           format_quantity(key->kind, max).text);
    if (value < key->min)
        return problem_set(problem, -EINVAL, "too small; the least is %s",
                           format_quantity(key->kind, key->min).text);
    *member = value;
    return 0;
}

static int add_cgroups(TextList *list, const char *text, Problem *problem) {
    static const char separators[] = " \t,";
    while (*(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        if (*text != '/')
            return problem_set(problem, -EINVAL,
                               "expected paths as in /proc/PID/cgroup, such as /user.slice");
        char **items = reallocarray(list->items, list->count + 1, sizeof *items);
        if (items)
            list->items = items;
        char *path = items ? strndup(text, length) : NULL;
        if (!path)
            return problem_set(problem, -ENOMEM, "out of memory");
        for (size_t end = length - 1; end > 0 && path[end] == '/'; end--)
            path[end] = '\0';
        list->items[list->count++] = path;
        text += length;
    }
    return 0;
}

static int add_cpus(CpuSet *set, const char *text, Problem *problem) {
    CpuSet more;
    if (cpus_parse(text, &more) < 0)
        return problem_set(problem, -EINVAL, "expected CPU numbers below %d, such as 0,4-7",
                           CPUS_MAX);
    cpus_add_all(set, &more);
    return 0;
}

static int set_member(const ConfigKey *key, void *member, const char *value, Problem *problem) {
    switch (key->kind) {
    case CONFIG_BOOL:
        return parse_bool(value, member) < 0 ? problem_set(problem, -EINVAL, "expected yes or no")
                                             : 0;
    case CONFIG_TEXT:
        free(*(char **)member);
        *(char **)member = strdup(value);
        return *(char **)member ? 0 : problem_set(problem, -ENOMEM, "out of memory");
    case CONFIG_CGROUPS:
        return add_cgroups(member, value, problem);
    case CONFIG_CPUS:
        return add_cpus(member, value, problem);
    default:
        return set_quantity(key, member, value, problem);
    }
}

int config_key_set(const ConfigKey *key, void *object, const char *value, unsigned cpu_count,
                   Problem *problem) {
    void *member = (char *)object + key->offset;
    if (*value)
        return set_member(key, member, value, problem);

    config_key_clear(key, object);
    if (!key->standard) {
        *(uint64_t *)member = CONFIG_AUTOMATIC;
        return 0;
    }
    int r = *key->standard ? set_member(key, member, key->standard, problem) : 0;
    if (r >= 0 && key->per_cpu)
        *(uint64_t *)member += key->per_cpu * cpu_count;
    return r;
}

void config_key_clear(const ConfigKey *key, void *object) {
    void *member = (char *)object + key->offset;
    TextList *list = member;
    switch (key->kind) {
    case CONFIG_BOOL:
        *(bool *)member = false;
        break;
    case CONFIG_TEXT:
        free(TAKE(*(char **)member));
        break;
    case CONFIG_CGROUPS:
        while (list->count > 0)
            free(list->items[--list->count]);
        free(TAKE(list->items));
        break;
    case CONFIG_CPUS:
        *(CpuSet *)member = (CpuSet){0};
        break;
    default:
        *(uint64_t *)member = 0;
    }
}

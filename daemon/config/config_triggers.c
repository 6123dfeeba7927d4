#include "daemon/config/config_triggers.h"

#include <inttypes.h>
#include <stdarg.h>

#include "common/base/clock.h"
#include "common/base/nearest.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "daemon/config/config_keys.h"

#define SECTION "Trigger"
#define TRIGGERS_MAX 64

const char *const trigger_condition_names[TRIGGER_CONDITION_COUNT] = {
    [TRIGGER_MANUAL] = "manual",
    [TRIGGER_CPU_PRESSURE] = "cpu-pressure",
    [TRIGGER_MEMORY_PRESSURE] = "memory-pressure",
    [TRIGGER_IO_PRESSURE] = "io-pressure",
    [TRIGGER_CPU_USE] = "cpu-use",
    [TRIGGER_BLOCKED] = "blocked",
};

#define KEY(key, type, member, ...)                                                                \
    {                                                                                              \
        .section = SECTION, .name = (key), .kind = CONFIG_##type, offsetof(TriggerConfig, member), \
        __VA_ARGS__                                                                                \
    }

static const ConfigKey keys[] = {
    KEY("When", TEXT, when, "manual"),
    KEY("Unit", TEXT, unit, ""),
    KEY("Cgroup", TEXT, cgroup, ""),
    KEY("Above", PERCENT, above_percent, "", 1, 1000000),
    KEY("Kind", TEXT, kind, ""),
    KEY("Threads", NUMBER, threads, "", 1, 1000000),
    KEY("For", DURATION, for_ns, "5s", NS_PER_SEC, (TRIGGER_FOR_MAX_SECS * NS_PER_SEC)),
    KEY("Before", DURATION, before_ns, "1min", 0, NS_PER_DAY),
    KEY("After", DURATION, after_ns, "30s", 0),
    KEY("Frequency", RATE, frequency_hz, "999", 1, 100000),
    KEY("Cooldown", DURATION, cooldown_ns, "10min", 0),
    {0},
};

void trigger_list_done(TriggerList *list) {
    for (size_t i = 0; i < list->count; i++)
        for (const ConfigKey *key = keys; key->name; key++)
            config_key_clear(key, &list->items[i]);
    free(list->items);
    *list = (TriggerList){0};
}

void trigger_config_refuse(TriggerConfig *t, ConfigPlace place, const char *format, ...) {
    if (t->refusal.text[0])
        return;
    Problem why;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why.text, sizeof why.text, format, arguments);
    va_end(arguments);
    if (place.line)
        problem_format(&t->refusal, "%s:%d: %s", place.path, place.line, why.text);
    else
        problem_format(&t->refusal, "on the command line: %s", why.text);
}

bool trigger_is_section(const char *section) {
    return strncasecmp(section, SECTION, strlen(SECTION)) == 0 &&
           strchr(" \t", section[strlen(SECTION)]);
}

/* It becomes part of a file's name. */
static bool is_good_name(const char *name) {
    static const char legal[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
    size_t length = strspn(name, legal);
    return length > 0 && length <= TRIGGER_NAME_MAX && !name[length] && *name != '-';
}

int trigger_list_enter(TriggerList *list, const char *section, ConfigPlace place,
                       TriggerConfig **ret, Problem *problem) {
    const char *name = section + strlen(SECTION);
    name += strspn(name, " \t");
    for (size_t i = 0; i < list->count; i++) {
        if (strncmp(list->items[i].name, name, TRIGGER_NAME_MAX) == 0) {
            *ret = &list->items[i];
            return 0;
        }
    }
    if (list->count == TRIGGERS_MAX)
        return problem_set(problem, -EINVAL, "there may be %d triggers", TRIGGERS_MAX);
    if (ARRAY_RESERVE(list->items, list->capacity, list->count + 1) < 0)
        return problem_set(problem, -ENOMEM, "out of memory");

    TriggerConfig *t = &list->items[list->count++];
    *t = (TriggerConfig){.line = place.line};
    snprintf(t->name, sizeof t->name, "%s", name);
    for (const ConfigKey *key = keys; key->name; key++)
        trigger_config_set(t, key->name, "", place);
    if (!is_good_name(name))
        trigger_config_refuse(t, place,
                              "write [Trigger NAME], with up to %d letters, digits, - and _",
                              TRIGGER_NAME_MAX);
    *ret = t;
    return 0;
}

static void read_condition(TriggerConfig *t, ConfigPlace place) {
    for (t->condition = 0; t->condition < TRIGGER_CONDITION_COUNT; t->condition++)
        if (strcasecmp(t->when, trigger_condition_names[t->condition]) == 0)
            return;
    t->condition = TRIGGER_MANUAL;
    trigger_config_refuse(t, place,
                          "bad value '%.100s' for When: expected cpu-pressure, memory-pressure, "
                          "io-pressure, cpu-use, blocked or manual",
                          t->when);
}

void trigger_config_set(TriggerConfig *t, const char *key, const char *value, ConfigPlace place) {
    Nearest nearest = {.typed = key};
    const ConfigKey *known = keys;
    for (; known->name && strcasecmp(known->name, key) != 0; known++)
        nearest_offer(&nearest, known->name);

    Problem why;
    if (!known->name && nearest.best)
        trigger_config_refuse(t, place, "unknown key %s; did you mean %s?", key, nearest.best);
    else if (!known->name)
        trigger_config_refuse(t, place, "unknown key %s; see perfd.conf(5)", key);
    else if (config_key_set(known, t, value, 0, &why) < 0)
        trigger_config_refuse(t, place, "bad value '%.100s' for %s: %s", value, known->name,
                              why.text);
    else if (known->offset == offsetof(TriggerConfig, when))
        read_condition(t, place);
}

static void check_blocked(TriggerConfig *t, ConfigPlace place) {
    AUTO(buffer_done) Buffer known = {0};
    for (t->wait_kind = 0; t->wait_kind < WAIT_KIND_COUNT; t->wait_kind++) {
        if (t->kind && strcasecmp(t->kind, wait_kind_names[t->wait_kind]) == 0)
            break;
        buffer_printf(&known, "%s%s", known.size ? ", " : "", wait_kind_names[t->wait_kind]);
    }
    if (t->wait_kind == WAIT_KIND_COUNT)
        trigger_config_refuse(t, place, "When=blocked needs a Kind, one of: %s",
                              buffer_string(&known));
    if (t->above_percent)
        trigger_config_refuse(t, place, "When=blocked takes Threads, not Above");
    t->above_percent = 100 * MAX(t->threads, 1) - 1;
}

static void check(TriggerConfig *t, ConfigPlace place, uint64_t most_hz, uint64_t most_ns) {
    if (t->condition == TRIGGER_BLOCKED)
        check_blocked(t, place);
    else if (t->kind || t->threads)
        trigger_config_refuse(t, place, "Kind and Threads need When=blocked");
    bool is_manual = t->condition == TRIGGER_MANUAL;
    if (is_manual && (t->above_percent || t->unit || t->cgroup))
        trigger_config_refuse(t, place, "Above, Unit and Cgroup need a When, such as cpu-use");
    if (!is_manual && !t->above_percent)
        trigger_config_refuse(t, place, "When needs a threshold, such as Above=40%%");
    if (t->condition < TRIGGER_CPU_USE && t->above_percent >= 100)
        trigger_config_refuse(t, place, "pressure is never above 100%%");
    if (t->unit && t->cgroup)
        trigger_config_refuse(t, place, "give a Unit or a Cgroup, not both");
    if (t->frequency_hz > most_hz)
        trigger_config_refuse(t, place, "Frequency is over Limits.CaptureFrequency, %" PRIu64,
                              most_hz);
    if (t->after_ns > most_ns)
        trigger_config_refuse(t, place, "After is over Limits.CaptureTime, %s",
                              format_duration(most_ns).text);
}

void trigger_list_check(TriggerList *list, const char *path, uint64_t most_hz, uint64_t most_ns) {
    for (TriggerConfig *t = list->items; t < list->items + list->count; t++)
        check(t, (ConfigPlace){path, t->line}, most_hz, most_ns);
}

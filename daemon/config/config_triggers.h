/* The [Trigger NAME] sections. A mistake in one refuses that trigger alone. */
#pragma once

#include "common/base/log.h"
#include "common/profile/waits.h"

#define TRIGGER_NAME_MAX 32
#define TRIGGER_FOR_MAX_SECS 600

typedef enum TriggerCondition {
    TRIGGER_MANUAL,
    TRIGGER_CPU_PRESSURE,
    TRIGGER_MEMORY_PRESSURE,
    TRIGGER_IO_PRESSURE,
    TRIGGER_CPU_USE,
    TRIGGER_BLOCKED,
    TRIGGER_CONDITION_COUNT,
} TriggerCondition;

extern const char *const trigger_condition_names[TRIGGER_CONDITION_COUNT];

typedef struct TriggerConfig {
    char name[TRIGGER_NAME_MAX + 1];
    char *when;                 /* When */
    TriggerCondition condition; /* what `when` says */
    char *unit, *cgroup;        /* Unit, Cgroup: neither for the whole machine */
    uint64_t above_percent;     /* Above: 0 if it was not given. One thread of Threads is 100 */
    char *kind;                 /* Kind */
    WaitKind wait_kind;         /* what `kind` says */
    uint64_t threads;           /* Threads: 0 if it was not given */
    uint64_t for_ns;            /* For */
    uint64_t before_ns;         /* Before */
    uint64_t after_ns;          /* After */
    uint64_t frequency_hz;      /* Frequency */
    uint64_t cooldown_ns;       /* Cooldown */

    int line;        /* of its heading; 0 on the command line */
    Problem refusal; /* why it is not in use, with the place; or "" */
} TriggerConfig;

/* Works when zeroed. */
typedef struct TriggerList {
    TriggerConfig *items;
    size_t count, capacity;
} TriggerList;

/* Where a line is, for messages. */
typedef struct ConfigPlace {
    const char *path;
    int line; /* 0 on the command line */
} ConfigPlace;

void trigger_list_done(TriggerList *list);

/* Whether a section is a trigger's. */
bool trigger_is_section(const char *section);

/* Finds or adds the trigger of such a section. It lasts until the next is added. */
int trigger_list_enter(TriggerList *list, const char *section, ConfigPlace place,
                       TriggerConfig **ret, Problem *problem);

void trigger_config_set(TriggerConfig *t, const char *key, const char *value, ConfigPlace place);

/* Keeps the first reason only. */
void trigger_config_refuse(TriggerConfig *t, ConfigPlace place, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* After the last line: refuses those whose keys do not go together, or are over the limits. */
void trigger_list_check(TriggerList *list, const char *path, uint64_t most_hz, uint64_t most_ns);

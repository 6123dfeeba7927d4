/* The keys of perfd.conf, and how their values are read. */
#pragma once

#include "daemon/config/config.h"

/* With the type of the member that holds it. */
typedef enum ConfigKind {
    CONFIG_BOOL,     /* bool */
    CONFIG_NUMBER,   /* uint64_t, like the next five */
    CONFIG_RATE,     /* a number that may end in Hz */
    CONFIG_PERCENT,  /* a number that may end in % */
    CONFIG_SIZE,     /* bytes */
    CONFIG_DURATION, /* nanoseconds */
    CONFIG_AGE,      /* the same, where M is a month */
    CONFIG_TEXT,     /* char *, NULL if empty */
    CONFIG_CGROUPS,  /* TextList; each assignment adds to it */
    CONFIG_CPUS,     /* CpuSet; likewise */
} ConfigKind;

typedef struct ConfigKey {
    const char *section, *name;
    ConfigKind kind;
    size_t offset;
    const char *standard; /* the default, as it would be typed; NULL for CONFIG_AUTOMATIC */
    uint64_t min, max;    /* a max of 0 is no limit */
    uint64_t per_cpu;     /* added to the default */
} ConfigKey;

/* Ends with a key that has no name. */
extern const ConfigKey config_keys[];

/* Each works on the member at key->offset in `object`. */

/* An empty value brings the default back. `problem` says what was expected. */
int config_key_set(const ConfigKey *key, void *object, const char *value, unsigned cpu_count,
                   Problem *problem);

/* Frees and zeroes it. */
void config_key_clear(const ConfigKey *key, void *object);

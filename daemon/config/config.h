/* The settings: defaults, then the INI file, then the command line. See perfd.conf(5). */
#pragma once

#include "common/base/cpus.h"
#include "common/base/log.h"
#include "daemon/config/config_triggers.h"

#define CONFIG_DEFAULT_PATH "/etc/perfd/perfd.conf"
#define CONFIG_AUTOMATIC UINT64_MAX /* a default that the setting's user works out */

typedef struct TextList {
    char **items;
    size_t count;
} TextList;

typedef struct Config {
    /* [Sampling] */
    char *event;               /* Event */
    uint64_t frequency_hz;     /* Frequency */
    bool kernel_frames;        /* Kernel */
    uint64_t stack_bytes;      /* StackCopy: by the kernel, at most 65528 and a multiple of 8 */
    bool live_stack;           /* LiveStack */
    uint64_t live_stack_bytes; /* LiveStackMax, or CONFIG_AUTOMATIC */
    bool interpreters;         /* Interpreters */
    uint64_t frames_max;       /* MaxFrames: 2048, and at most 3072 */
    bool join;                 /* Join */
    bool command_lines;        /* CommandLines */
    bool memory_history;       /* Memory */
    char *cgroup;              /* Cgroup: a directory, or NULL */
    TextList exclude_cgroups;  /* ExcludeCgroups: paths from cgroup2's root */
    CpuSet exclude_cpus;       /* ExcludeCPUs */
    bool isolated_cpus;        /* IsolatedCPUs: sample them too */

    /* [Waits] */
    bool waits;                /* Enabled */
    uint64_t look_interval_ns; /* Interval */
    uint64_t look_stacks;      /* Stacks: the budget of one look */

    /* [Storage] */
    uint64_t rotate_ns;         /* RotateAfter */
    uint64_t rotate_bytes;      /* RotateSize */
    uint64_t max_age_ns;        /* MaxAge */
    uint64_t max_bytes;         /* MaxSize */
    uint64_t keep_free_bytes;   /* KeepFree, or CONFIG_AUTOMATIC */
    uint64_t reserve_bytes;     /* Reserve */
    uint64_t incidents_bytes;   /* IncidentsSize */
    uint64_t index_cache_bytes; /* IndexCacheSize */
    char *host_name;            /* HostName, or NULL */

    /* [Limits] */
    uint64_t cpu_percent;          /* CPU: of one */
    uint64_t memory_bytes;         /* Memory */
    uint64_t table_bytes;          /* StackTable */
    uint64_t queue_bytes;          /* WaitingSamples */
    uint64_t worker_memory_bytes;  /* WorkerMemory */
    uint64_t worker_time_ns;       /* WorkerTime */
    uint64_t captures_max;         /* Captures */
    uint64_t capture_frequency_hz; /* CaptureFrequency: the most that a capture may ask for */
    uint64_t capture_ns;           /* CaptureTime */
    uint64_t capture_memory_bytes; /* CaptureMemory */
    uint64_t capture_cpu_percent;  /* CaptureCPU: of one CPU */

    /* [Access] */
    char *group;        /* Group: may read history and capture the always-on samples */
    char *events_group; /* EventsGroup: may open extra events, as root may; or NULL */

    /* [Labels], as TASK_LABELS; never NULL */
    char *labels;

    /* [Trigger NAME], the refused ones too */
    TriggerList triggers;
} Config;

/* Where the settings come from, kept for reloads. */
typedef struct ConfigSource {
    const char *path;             /* NULL: the default one, which may be missing */
    const char *const *overrides; /* "Section.Key=value" */
    size_t override_count;
    unsigned cpu_count; /* some defaults grow with it */
} ConfigSource;

/* `problem` names the file, the line and the key. */
int config_load(const ConfigSource *source, Config *ret, Problem *problem);
void config_done(Config *c);

/* The copy that every CPU starts with, or 0 if live stacks are off. */
static inline uint32_t config_live_stack_bytes(const Config *c) {
    return !c->live_stack                            ? 0
           : c->live_stack_bytes == CONFIG_AUTOMATIC ? 256 * KIB
                                                     : c->live_stack_bytes;
}

/* The most that a look copies of a stack. */
static inline uint32_t config_look_stack_bytes(const Config *c) {
    return config_live_stack_bytes(c) ?: c->stack_bytes;
}

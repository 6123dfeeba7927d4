/* Owns the event loop, and wires the stages to each other. */
#pragma once

#include "common/base/allowance.h"
#include "daemon/config/config.h"
#include "daemon/source/live.h"
#include "daemon/stages.h"
#include "daemon/store/store.h"

typedef struct Captures Captures;
typedef struct Control Control;
typedef struct Recorder Recorder;
typedef struct Triggers Triggers;

typedef struct ManagerOptions {
    ConfigSource config;
    const char *socket_path;
    const char *state_directory;
} ManagerOptions;

typedef struct Manager {
    ManagerOptions options;
    Config config;
    Origin origin;
    char *state_directory; /* absolute */
    CpuSet excluded_cpus;
    bool is_stopping;
    Allowance member_flushes;
    uint64_t started_ns;
    uint64_t period_ns; /* of the always-on event: longer than configured under overload */

    sd_event *loop;
    sd_event_source *hotplug;
    Live *live;
    LiveStream *sampling;
    Stages stages;
    UnwindStream *history;
    Store *store;
    Recorder *recorder;
    Captures *captures;
    Triggers *triggers;
    Control *control;
} Manager;

/* Runs until SIGTERM or SIGINT. Logs its own errors. */
int manager_run(const ManagerOptions *options);

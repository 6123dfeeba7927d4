/* The reply to io.perfd.Status, gathered from every stage. */
#pragma once

#include "common/protocol/json.h"
#include "daemon/trigger/triggers.h"

typedef struct StatusSources {
    uint64_t started_ns;
    const char *state_directory;
    const Config *config;
    const Origin *origin;
    const Live *live;
    const Tracker *tracker;
    const UserWorkers *workers;
    const Unwinder *unwinder;
    Store *store;
    const Recorder *recorder;
    const Waits *waits;
    const Captures *captures;
    const Triggers *triggers;
    const Control *control;
} StatusSources;

json_object *status_build(const StatusSources *from);

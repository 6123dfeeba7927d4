/* What the control socket offers. */
#pragma once

#include "common/base/allowance.h"
#include "daemon/api/status.h"

/* What the methods act on. */
typedef struct Api {
    const char *state_directory;
    const Origin *origin;
    Live *live;
    Store *store;
    Recorder *recorder;
    Captures *captures;
    Triggers *triggers;
    StatusSources status;
    Allowance member_flushes; /* starts zeroed */
} Api;

/* For ControlSettings, with an Api as userdata. */
extern const Method api_methods[];

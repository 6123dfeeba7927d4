/* Owns the event loop, and wires the stages to each other. */
#pragma once

#include "daemon/config/config.h"

typedef struct ManagerOptions {
    ConfigSource config;
    const char *socket_path;
    const char *state_directory;
} ManagerOptions;

/* Runs until SIGTERM or SIGINT. Logs its own errors. */
int manager_run(const ManagerOptions *options);

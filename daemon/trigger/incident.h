/* Writes what a trigger keeps: a stretch of history and a capture, as one snapshot. */
#pragma once

#include <limits.h>

#include "common/query/window.h"
#include "daemon/capture/collection.h"

typedef struct Incident {
    char state_directory[PATH_MAX];
    char path[PATH_MAX];
    Origin origin;
    Window before;
    Collection after; /* may be zeroed */
} Incident;

/* Sets the path, in the state directory's STATE_INCIDENTS. */
int incident_name(Incident *incident, const char *trigger, uint64_t wall_ns);

/* Waits for the disk. */
int incident_save(const Incident *incident);

/* The events of off-CPU and wall-clock captures. */
#pragma once

#include "common/profile/profile.h"

/* Their columns, all in nanoseconds. The first is the sum of the others. */
enum {
    WAIT_TOTAL,
    WAIT_SLEEPING,
    WAIT_RUNNABLE, /* waiting for a CPU */
    WAIT_RUNNING,  /* only in event_type_wall */
};

extern const EventType event_type_off_cpu, event_type_wall;

/* The events of off-CPU and wall-clock captures. */
#pragma once

#define OFF_CPU_EVENT "off-cpu"
#define WALL_EVENT "wall"

/* Their columns, all in nanoseconds. The first is the sum of the others. */
enum {
    WAIT_TOTAL,
    WAIT_SLEEPING,
    WAIT_RUNNABLE, /* waiting for a CPU */
    WAIT_RUNNING,  /* only in WALL_EVENT */
};

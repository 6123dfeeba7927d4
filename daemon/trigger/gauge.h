/* Averages a counter of time that only grows, such as CPU time used or time stalled. */
#pragma once

#include "daemon/config/config_triggers.h"

#define GAUGE_INTERVAL_NS ((uint64_t)1000000000) /* between readings */
#define GAUGE_READINGS_MAX (TRIGGER_FOR_MAX_SECS + 8)

/* Works when zeroed. */
typedef struct Gauge {
    struct {
        uint64_t time_ns, total_ns;
    } readings[GAUGE_READINGS_MAX];
    uint64_t count;
} Gauge;

/* A counter that has gone back belongs to a new cgroup, and starts the gauge afresh. */
void gauge_add(Gauge *g, uint64_t time_ns, uint64_t total_ns);

/* The counter's growth over the last `span_ns`, as a percentage of that time; -1 if the readings do
 * not go back so far. */
double gauge_percent(const Gauge *g, uint64_t span_ns);

/* Reads the counter of a cgroup's directory or, with NULL, of the machine. */
int gauge_read_total(TriggerCondition condition, const char *directory, uint64_t *ret_ns);

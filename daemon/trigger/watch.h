/* Follows the pressure, CPU use or blocked threads that one trigger is about. */
#pragma once

#include "common/base/jobs.h"
#include "daemon/record/waits.h"
#include "daemon/trigger/gauge.h"

typedef struct Watch Watch;

/* `trigger`, `scope` and `waits` outlast it. A unit is looked for on the pool. */
int watch_new(JobPool *pool, const TriggerConfig *trigger, const char *scope, const Waits *waits,
              Watch **ret);
void watch_free(Watch *w);

/* Takes a reading. Call it every GAUGE_INTERVAL_NS. */
void watch_poll(Watch *w, uint64_t now_ns);

/* The average over the trigger's For, or -1 while there is none. */
double watch_percent(const Watch *w);

/* Why there are no readings, or NULL. */
const char *watch_problem(const Watch *w);

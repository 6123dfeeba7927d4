/* The parts of a capture that can block, done off the event loop: checking its targets, and
 * preparing and freeing its collectors. */
#pragma once

#include "common/base/jobs.h"
#include "daemon/capture/collector.h"
#include "daemon/capture/target.h"

typedef struct Preparation Preparation;

/* On success the callee takes the collectors out of the array. `problem` is set on failure. */
typedef void Prepared(void *userdata, int result, Collector *collectors[COLLECTORS_MAX],
                      const Problem *problem);

/* Whether the always-on samples will not do. */
bool request_needs_collectors(const CaptureRequest *request, const Config *config);

/* Copies what it needs of the host. It frees itself after calling `done`, from the event loop. */
int preparation_start(JobPool *pool, const CollectorHost *host, Prepared *done, Preparation **ret);

/* Keeps `done` from being called. */
void preparation_cancel(Preparation *p);

/* Closes a collector, and has it freed. */
void collector_dispose(JobPool *pool, Collector *collector);

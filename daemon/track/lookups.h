/* What the parts of the tracker need to ask the host something, off the event loop. */
#pragma once

#include "common/base/jobs.h"
#include "daemon/host/host.h"

typedef struct Lookups {
    Host *host;
    JobPool *pool;
    void (*progress)(void *userdata);
    void *userdata;
} Lookups;

/* Ends a job's `done`. */
static inline void lookups_answered(const Lookups *l, int result) {
    if (result != -ECANCELED)
        l->progress(l->userdata);
}

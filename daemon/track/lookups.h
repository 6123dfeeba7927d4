/* What the parts of the tracker need to ask the host something, off the event loop. */
#pragma once

#include "daemon/jobs.h"
#include "daemon/track/host.h"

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

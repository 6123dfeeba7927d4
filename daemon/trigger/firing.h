/* One firing of a trigger: sample for a while, then save the incident and say so in the log. */
#pragma once

#include "common/base/jobs.h"
#include "daemon/record/recorder.h"

/* What a firing samples with and saves to. A reload may change `config` and `origin` in place. */
typedef struct FiringSettings {
    const Config *config;
    const Origin *origin;
    const char *state_directory;
    Captures *captures;
    Recorder *recorder;
    Store *store;
    const Waits *waits;
} FiringSettings;

typedef struct Firing Firing;

/* The callbacks run from the event loop. */
typedef struct FiringOwner {
    void *userdata;
    void (*progress)(void *userdata); /* when sampling is on, and then a few times a second */
    void (*done)(void *userdata, int result); /* the firing is freed after it */
} FiringOwner;

/* `settings` must outlive it. Copies what it needs of `trigger`. `cause` is for the log. */
int firing_start(const FiringSettings *settings, JobPool *pool, const TriggerConfig *trigger,
                 const char *cause, const FiringOwner *owner, Firing **ret);

/* Gives it up, without calling the owner. */
void firing_cancel(Firing *f);

/* Where the snapshot will be. */
const char *firing_path(const Firing *f);

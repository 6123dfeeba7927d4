/* Keeps each process's resident memory in history, as common/profile/memory.h describes it. Once a
 * second it reads a bounded number of processes: those that have moved or run lately, and then the
 * next of all the others. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/source/live.h"
#include "daemon/store/store.h"
#include "daemon/track/tracker.h"

typedef struct Residents Residents;

/* All of these outlive it. A reload may change `config` in place. */
typedef struct ResidentsSettings {
    const Config *config;
    Live *live;
    Tracker *tracker;
    Store *store;
} ResidentsSettings;

int residents_new(sd_event *loop, const ResidentsSettings *settings, Residents **ret);
void residents_free(Residents *r);

/* The process was on a CPU, which it takes to grow. */
void residents_note(Residents *r, uint32_t pid, uint64_t cgroup_id);

/* Takes the tracker's records, after the tracker. */
void residents_add_record(Residents *r, const PerfRecord *record);

/* Looks now, besides its own rhythm. Not from within a sink. */
void residents_look(Residents *r);

/* For a caller that is awake about once a second: its calls then set the rhythm. Likewise. */
void residents_look_if_due(Residents *r);

/* The stages between a source of records and a profile, wired to each other. Live sampling and
 * replay both use them. */
#pragma once

#include "daemon/source/live.h"
#include "daemon/unwind/unwinder.h"

typedef struct StagesSettings {
    Host *host;
    Live *live;     /* NULL in a replay */
    bool is_scoped; /* only one cgroup is sampled */
    IndexerSettings indexer;
    UnwinderSettings unwinder;
} StagesSettings;

typedef struct Stages {
    Indexer *indexer;
    Tracker *tracker;
    UserWorkers *workers;
    Runtimes *runtimes;
    Unwinder *unwinder;

    Live *live;
    sd_event_source *retry;
} Stages;

/* `s` starts zeroed, and must not move. Call stages_done after a failure too. */
int stages_init(Stages *s, sd_event *loop, const StagesSettings *settings);

/* After the unwinder's streams have been freed. */
void stages_done(Stages *s);

/* Takes a record that is not a sample: mmap, comm, fork, exit and so on. */
void stages_add_record(Stages *s, const PerfRecord *record);

/* What the config and this machine mean for each stage. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/control/control.h"
#include "daemon/source/live.h"
#include "daemon/store/store.h"
#include "daemon/unwind/unwinder.h"

/* Fails if the cgroup to sample is not one. */
int settings_origin(const Config *c, Origin *ret, Problem *problem);

/* A group that does not exist gives nobody access. */
ControlAccess settings_access(const Config *c);

CpuSet settings_excluded_cpus(const Config *c);
StoreSettings settings_store(const Config *c);
UnwinderSettings settings_unwinder(const Config *c);
IndexerSettings settings_indexer(const Config *c, IndexCache *cache);
bool settings_indexer_differs(const Config *a, const Config *b);

/* The always-on event, without its sink. */
StreamSettings settings_sampling(const Config *c);
bool settings_sampling_differs(const Config *a, const Config *b);

/* Hears of the OOM killer's victims, from the tracepoint oom:mark_victim. That fires in the task
 * which ran out of memory, so under --cgroup a kill is seen only if that task is inside. */
#pragma once

#include "daemon/source/live.h"

typedef struct OomKills OomKills;

/* `tid` is any thread of the victim. `bytes` were resident, or are 0 if the kernel does not say. */
typedef void OomKillFound(void *userdata, uint32_t tid, uint64_t bytes, uint64_t time_ns);

int oom_kills_new(Live *live, OomKillFound *found, void *userdata, OomKills **ret,
                  Problem *problem);
void oom_kills_free(OomKills *k);

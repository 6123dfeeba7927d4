/* Lists the processes of the sampled cgroups, a few at a time, in round after round. The kernel
 * serves these files without waiting for any program. */
#pragma once

#include "common/base/buffer.h"
#include "daemon/config/config.h"

/* Works when zeroed. */
typedef struct Census {
    Buffer root, root_path; /* a directory, and the same as a path from cgroup2's root */
    Buffer waiting;         /* cgroups below the root that are still to be read, each after a NUL */
    Buffer pids;            /* the text of one cgroup.procs */
    size_t position;        /* in that */
    uint64_t cgroup_id;
} Census;

void census_done(Census *c);

/* Starts a round over `directory`, or with NULL over the machine. */
void census_start(Census *c, const char *directory);

typedef enum CensusStep {
    CENSUS_ROUND_ENDED,
    CENSUS_READ_CGROUP,
    CENSUS_FOUND_PROCESS, /* it is in the cgroup `c->cgroup_id` */
} CensusStep;

CensusStep census_step(Census *c, const TextList *excluded, uint32_t *ret_pid);

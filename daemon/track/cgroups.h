/* The cgroups that samples ran in, by the kernel's ID, with the units and containers they are. */
#pragma once

#include "common/base/map.h"
#include "daemon/track/lookups.h"

typedef struct Cgroup {
    unsigned references;
    uint64_t id;
    uint32_t version; /* grows when a name changes */
    char *path;       /* NULL while unknown */
    const char *unit; /* likewise, and in the same allocation */
    char container_id[CONTAINER_ID_LENGTH + 1];
    ContainerNames *container; /* NULL while unknown */
    Job *reading;
    Backoff backoff; /* a runtime may write a container's names after it has started it */
    uint64_t used_ns;
} Cgroup;

typedef struct Cgroups {
    const Lookups *lookups;
    Map by_id;
} Cgroups;

void cgroups_done(Cgroups *c);

/* From a CGROUP record: the only source for one that is gone before its first sample is seen. */
void cgroups_add(Cgroups *c, uint64_t id, const char *path, uint64_t time_ns);

/* A reference to the cgroup, which the host is asked about if need be; NULL without memory. */
Cgroup *cgroups_get(Cgroups *c, uint64_t id, uint32_t tid, uint64_t time_ns);
void cgroup_unref(Cgroup *cgroup);

/* Forgets those last used before that time. */
void cgroups_sweep(Cgroups *c, uint64_t before_ns);

/* The innermost systemd service or scope on the path, outside any container; "" if none. */
void cgroup_path_unit(const char *path, char *out, size_t size);

/* The ID of the innermost container on the path, as Docker, containerd, CRI-O and podman name
 * their cgroups; "" if none. */
void cgroup_path_container_id(const char *path, char out[static CONTAINER_ID_LENGTH + 1]);

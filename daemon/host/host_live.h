/* The host that perfd runs on. */
#pragma once

#include "daemon/host/host.h"

/* `cgroup_directory` limits the first scan of processes; NULL is all. There is one live host, and
 * it lasts until exit, because a hung lookup may still use it. */
Host *host_live(const char *cgroup_directory);

/* Its parts, each in a file of its own. */
bool live_has_ended(Host *h, uint32_t pid);

/* A process whose root is the host's. To sample the whole machine perfd has the machine's PIDs, but
 * may be in a container itself. */
uint32_t live_host_pid(Host *h);

int live_open_file(Host *h, const MappedFile *file, const FileStamp *known, OpenedFile *ret);
int live_open_jit_map(Host *h, uint32_t pid);
int live_open_companion(Host *h, uint32_t pid, uint64_t address, const char *suffix);
int live_read_facts(Host *h, uint32_t pid, ProcessFacts *ret);
int live_read_mappings(Host *h, uint32_t pid, HostMappingFound *found, void *userdata);
int live_read_kernel_extents(Host *h, HostExtentFound *found, void *userdata);
const char *live_find_build_id(Host *h, const char *path);

/* From the files of the runtimes and the kubelet below `root`. A user's own files count only for a
 * cgroup in that user's slice. */
int container_names_read(const char *root, const char *id, const char *cgroup, ContainerNames *ret);

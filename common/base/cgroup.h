/* Where cgroups are. A *directory* is in the file system; a *path* starts at cgroup2's root, as in
 * /proc/PID/cgroup. */
#pragma once

#include "common/base/buffer.h"

/* Each replaces the buffer's contents. */

/* Where cgroup2 is mounted; -ENOENT if it is not. */
int cgroup_mount_point(Buffer *out);

/* -EMEDIUMTYPE if the directory is not in cgroup2. */
int cgroup_path_of_directory(const char *directory, Buffer *out);

/* -ESRCH if there is no such process, and -EXDEV if it is outside the caller's cgroup namespace. */
int cgroup_path_of_pid(uint32_t pid, Buffer *out);

/* Whether the cgroups that samples report are cgroup2's. They are not where the perf_event
 * controller is bound to cgroup v1, as systemd's hybrid layout has it. */
bool cgroup_is_in_samples(void);

#define CGROUP_V1_ADVICE                                                                           \
    "the perf_event controller is not in cgroup2. Boot with systemd.unified_cgroup_hierarchy=1"

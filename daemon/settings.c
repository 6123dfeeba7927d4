#include "daemon/settings.h"

#include <grp.h>
#include <sys/utsname.h>
#include <systemd/sd-id128.h>

#include "common/base/cgroup.h"
#include "common/base/clock.h"
#include "common/base/cpus.h"
#include "common/base/pid_namespace.h"

#define ROOT_CGROUP_ID 1

static int read_scope(const char *directory, Origin *origin, Problem *problem) {
    AUTO(buffer_done) Buffer path = {0};
    int r = cgroup_path_of_directory(directory, &path);
    if (r >= 0) {
        snprintf(origin->scope, sizeof origin->scope, "%s", buffer_string(&path));
        return 0;
    }
    if (cgroup_mount_point(&path) < 0)
        return problem_set(problem, r,
                           "Cannot sample the cgroup %s: cgroup2 is not mounted, and cgroup v1 is "
                           "not supported. Mount it, or leave out --cgroup",
                           directory);
    return problem_set(problem, r, "Cannot sample the cgroup %s: %s. Name a directory below %s",
                       directory, r == -EMEDIUMTYPE ? "it is not in cgroup2" : strerror(-r),
                       buffer_string(&path));
}

static int check_machine_is_visible(Problem *problem) {
    /* The kernel would report every process outside the namespace as PID 0. */
    if (pid_namespace_own() != 0)
        return problem_set(
            problem, -ENOTSUP,
            "Cannot sample the whole machine from inside a PID namespace. Give the "
            "container the host's (--pid=host), or name its own cgroup with --cgroup");
    /* Cgroups outside the mount would have no path, and so no unit or container. */
    AUTO(buffer_done) Buffer mount = {0};
    struct stat st;
    if (cgroup_mount_point(&mount) >= 0 && stat(buffer_string(&mount), &st) == 0 &&
        st.st_ino != ROOT_CGROUP_ID)
        return problem_set(problem, -ENOTSUP,
                           "Cannot sample the whole machine: %s has only this container's cgroup. "
                           "Mount the host's there (-v /sys/fs/cgroup:/sys/fs/cgroup:ro), or name "
                           "it with --cgroup",
                           buffer_string(&mount));
    return 0;
}

int settings_origin(const Config *c, Origin *ret, Problem *problem) {
    if (c->exclude_cgroups.count && !cgroup_is_in_samples())
        return problem_set(problem, -ENOTSUP,
                           "Sampling.ExcludeCgroups cannot work here: " CGROUP_V1_ADVICE
                           ", or remove the setting");
    Origin origin = {.cpu_count = sysconf(_SC_NPROCESSORS_ONLN)};
    struct utsname system;
    uname(&system);
    snprintf(origin.host, sizeof origin.host, "%s", c->host_name ?: system.nodename);
    snprintf(origin.kernel, sizeof origin.kernel, "%s", system.release);
    snprintf(origin.machine, sizeof origin.machine, "%.15s", system.machine);
    snprintf(origin.labels, sizeof origin.labels, "%s", c->labels);
    sd_id128_t boot;
    if (sd_id128_get_boot(&boot) >= 0)
        sd_id128_to_string(boot, origin.boot_id);
    int r = c->cgroup ? read_scope(c->cgroup, &origin, problem) : check_machine_is_visible(problem);
    if (r >= 0)
        *ret = origin;
    return r;
}

static uint32_t group_id(const char *name) {
    struct group entry, *found = NULL;
    AUTO_FREE char *space = name ? malloc(MIB) : NULL;
    if (space)
        getgrnam_r(name, &entry, space, MIB, &found);
    return found ? found->gr_gid : UINT32_MAX;
}

ControlAccess settings_access(const Config *c) {
    ControlAccess access = {.group = group_id(c->group),
                            .events_group = group_id(c->events_group),
                            .cpu_percent = c->cpu_percent};
    /* The default group is missing wherever perfd is not installed, which is no mistake. */
    if (access.group == UINT32_MAX && strcmp(c->group, "perfd") != 0)
        log_warning("Access.Group: there is no group '%s', so only root has access", c->group);
    if (access.events_group == UINT32_MAX && c->events_group)
        log_warning("Access.EventsGroup: there is no group '%s'", c->events_group);
    return access;
}

CpuSet settings_excluded_cpus(const Config *c) {
    static const char *const lists[] = {"isolated", "nohz_full"};
    CpuSet excluded = c->exclude_cpus, listed;
    for (size_t i = 0; i < ARRAY_SIZE(lists) && !c->isolated_cpus; i++)
        if (cpus_read(lists[i], &listed) >= 0)
            cpus_add_all(&excluded, &listed);
    return excluded;
}

StoreSettings settings_store(const Config *c) {
    return (StoreSettings){
        .rotate_ns = c->rotate_ns,
        .rotate_bytes = c->rotate_bytes,
        .limits = {c->max_age_ns, c->max_bytes, c->keep_free_bytes, c->reserve_bytes,
                   c->incidents_bytes, c->index_cache_bytes},
        .table_bytes = c->table_bytes,
        .group = group_id(c->group),
    };
}

UnwinderSettings settings_unwinder(const Config *c) {
    return (UnwinderSettings){
        .frames_max = c->frames_max,
        .queue_bytes = c->queue_bytes,
        .join = c->join,
        .kernel_frames = c->kernel_frames,
    };
}

IndexerSettings settings_indexer(const Config *c, IndexCache *cache) {
    return (IndexerSettings){
        .cache = cache,
        .worker_memory_bytes = c->worker_memory_bytes,
        .worker_time_ns = c->worker_time_ns,
        .debug_root = "/",
    };
}

bool settings_indexer_differs(const Config *a, const Config *b) {
    return a->worker_memory_bytes != b->worker_memory_bytes ||
           a->worker_time_ns != b->worker_time_ns;
}

StreamSettings settings_sampling(const Config *c) {
    return (StreamSettings){
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .period = NS_PER_SEC / c->frequency_hz,
        .stack_bytes = c->stack_bytes,
        .live_stack_bytes = config_live_stack_bytes(c),
        .may_grow_copy = c->live_stack_bytes == CONFIG_AUTOMATIC,
        .kernel_frames = c->kernel_frames,
        .event = &event_type_cpu_clock,
    };
}

bool settings_sampling_differs(const Config *a, const Config *b) {
    return a->frequency_hz != b->frequency_hz || a->stack_bytes != b->stack_bytes ||
           a->kernel_frames != b->kernel_frames || strcmp(a->event, b->event) != 0 ||
           a->live_stack != b->live_stack || a->live_stack_bytes != b->live_stack_bytes;
}

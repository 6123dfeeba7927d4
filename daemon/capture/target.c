#include "daemon/capture/target.h"

#include <fts.h>
#include <sys/stat.h>

#include "common/base/cgroup.h"
#include "common/base/file.h"
#include "common/base/text.h"

DEFINE_AUTO(FTS, fts_close)

static const char *find_exclusion(const TextList *excluded, const char *path) {
    for (size_t i = 0; i < excluded->count; i++)
        if (path_is_within(path, excluded->items[i]))
            return excluded->items[i];
    return NULL;
}

/* A group above the watched cgroup is partly sampled; a process there is not. */
static int check_scope(const Scope *scope, const char *what, const char *path, bool is_group,
                       Problem *problem) {
    if (*scope->watched && !path_is_within(path, scope->watched) &&
        !(is_group && path_is_within(scope->watched, path)))
        return problem_set(problem, -EXDEV,
                           "%s is outside the cgroup %s, which is all that this perfd samples (it "
                           "is in %s). Move it there, or start perfd with a wider --cgroup",
                           what, scope->watched, path);
    const char *exclusion = find_exclusion(&scope->excluded, path);
    if (exclusion)
        return problem_set(problem, -EXDEV,
                           "%s is not sampled, because Sampling.ExcludeCgroups has %s. Remove that "
                           "from perfd.conf and reload",
                           what, exclusion);
    return 0;
}

static uint32_t process_of_thread(uint32_t tid) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%u/status", tid);
    AUTO(buffer_done) Buffer status = {0};
    file_read(AT_FDCWD, path, MIB, &status);
    const char *line = strstr(buffer_string(&status), "\nTgid:");
    return line ? strtoul(line + strlen("\nTgid:"), NULL, 10) : 0;
}

static int check_process(const Scope *scope, uint32_t pid, Problem *problem) {
    uint32_t process = process_of_thread(pid);
    if (!process)
        return problem_set(problem, -ESRCH,
                           "There is no process with PID %u. If it has exited, try perfctl report "
                           "--pid %u",
                           pid, pid);
    if (process != pid)
        return problem_set(problem, -ESRCH,
                           "%u is a thread of process %u. Use --pid %u, or --thread %u", pid,
                           process, process, pid);

    AUTO(buffer_done) Buffer path = {0};
    if (cgroup_path_of_pid(pid, &path) < 0)
        return 0;
    char what[32];
    snprintf(what, sizeof what, "PID %u", pid);
    return check_scope(scope, what, buffer_string(&path), false, problem);
}

static int check_cgroup(const Scope *scope, const char *path, Problem *problem) {
    AUTO(buffer_done) Buffer directory = {0}, real = {0};
    int r = cgroup_mount_point(&directory);
    buffer_puts(&directory, path);
    struct stat st;
    if (r < 0 || stat(buffer_string(&directory), &st) < 0 || !S_ISDIR(st.st_mode) ||
        cgroup_path_of_directory(buffer_string(&directory), &real) < 0 ||
        !text_equal(buffer_string(&real), path))
        return problem_set(problem, -ESRCH,
                           "There is no cgroup %s. Give its directory, or its path as in "
                           "/proc/PID/cgroup",
                           path);
    char what[256];
    snprintf(what, sizeof what, "The cgroup %s", path);
    return check_scope(scope, what, path, true, problem);
}

int target_find_unit(const Scope *scope, const char *unit, Buffer *out, NearNames *near) {
    AUTO(buffer_done) Buffer mount = {0};
    if (cgroup_mount_point(&mount) < 0)
        return -ESRCH;
    char *roots[] = {(char *)buffer_string(&mount), NULL};
    AUTO(fts_close_at)
    FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL);
    if (!walk)
        return -errno;

    int best = INT_MAX;
    for (FTSENT *entry; (entry = fts_read(walk));) {
        if (near && entry->fts_info == FTS_D && strchr(entry->fts_name, '.'))
            near_names_offer(near, entry->fts_name);
        if (entry->fts_info != FTS_D || !selector_unit_matches(unit, entry->fts_name))
            continue;
        bool sampled = check_scope(scope, unit, entry->fts_path + mount.size, true, NULL) >= 0;
        int rank = entry->fts_level + (sampled ? 0 : SHRT_MAX);
        if (rank < best) {
            best = rank;
            buffer_clear(out);
            buffer_puts(out, entry->fts_path);
        }
    }
    return best == INT_MAX ? -ESRCH : 0;
}

static int check_unit(const Scope *scope, const SelectorTerm *term, Problem *problem) {
    AUTO(buffer_done) Buffer directory = {0}, path = {0}, others = {0};
    NearNames near = {.typed = term->typed};
    const char *unit = term->value;
    if (target_find_unit(scope, term->typed, &directory, &near) < 0 ||
        cgroup_path_of_directory(buffer_string(&directory), &path) < 0) {
        near_names_describe(&near, &others);
        return problem_set(problem, -ESRCH,
                           "There is no running unit %s.%s systemctl list-units shows those that "
                           "run; for one that has stopped, try perfctl report --unit",
                           unit, buffer_string(&others));
    }
    char what[256];
    snprintf(what, sizeof what, "The unit %s", unit);
    return check_scope(scope, what, buffer_string(&path), true, problem);
}

int target_check(const Scope *scope, const SelectorTerm *term, Problem *problem) {
    bool needs_cgroups = term->key == SELECT_CGROUP || term->key == SELECT_UNIT ||
                         term->key == SELECT_CONTAINER || term->key == SELECT_POD ||
                         term->key == SELECT_NAMESPACE;
    if (needs_cgroups && !cgroup_is_in_samples())
        return problem_set(problem, -ESRCH, "Cannot select by --%s: " CGROUP_V1_ADVICE,
                           selector_key_names[term->key]);
    switch (term->key) {
    case SELECT_PID:
        return check_process(scope, strtoul(term->value, NULL, 10), problem);
    case SELECT_CGROUP:
        return check_cgroup(scope, term->value, problem);
    case SELECT_UNIT:
        return check_unit(scope, term, problem);
    default:
        return 0;
    }
}

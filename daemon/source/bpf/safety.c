#include "daemon/source/bpf/safety.h"

#include <string.h>

typedef struct Version {
    unsigned long major, minor, patch;
} Version;

static Version parse_version(const char *text) {
    Version v = {0};
    char *end;
    v.major = strtoul(text, &end, 10);
    if (*end == '.')
        v.minor = strtoul(end + 1, &end, 10);
    if (*end == '.')
        v.patch = strtoul(end + 1, &end, 10);
    return v;
}

/* Debian's release keeps a patch level of 0, and the true one is in the version. */
static Version upstream_version(const char *release, const char *version) {
    static const char mark[] = " Debian ";
    const char *debian = strstr(version, mark);
    Version v = parse_version(release);
    Version named = debian ? parse_version(debian + strlen(mark)) : v;
    return named.major == v.major && named.minor == v.minor ? named : v;
}

static bool is_before(Version a, Version b) {
    return a.major != b.major   ? a.major < b.major
           : a.minor != b.minor ? a.minor < b.minor
                                : a.patch < b.patch;
}

/* From commit 0aef499f3172, "mm/usercopy: Detect vmalloc overruns", to d319f344561d, "mm: Fix
 * copy_from_user_nofault().", a read from an interrupt could wait for a lock that the interrupted
 * code holds. A hang cannot be probed for. */
static bool can_hang(Version v) {
    return (!is_before(v, (Version){5, 19}) && is_before(v, (Version){6, 1, 36})) ||
           (!is_before(v, (Version){6, 2}) && is_before(v, (Version){6, 3, 10}));
}

int safety_check_kernel(const char *release, const char *version, Problem *problem) {
    Version v = upstream_version(release, version);
    if (is_before(v, (Version){5, 10}))
        return problem_set(problem, -EOPNOTSUPP, "The BPF program needs Linux 5.10 or later");
    if (!can_hang(v))
        return 0;
    return problem_set(problem, -EOPNOTSUPP,
                       "Linux %lu.%lu.%lu lacks the fix that makes it safe for BPF to read a "
                       "process's memory; 6.1.36, 6.3.10 and 6.4 have it",
                       v.major, v.minor, v.patch);
}

/* The kernel's settings, and the rights that perfd has or would have. */
#include "client/doctor/findings.h"

#include <linux/capability.h>

#include "common/base/file.h"
#include "common/base/text.h"

typedef struct Machine {
    json_object *findings;
    Buffer text;
} Machine;

static const struct {
    unsigned number;
    const char *name, *without;
    Severity severity;
} capabilities[] = {
    {CAP_PERFMON, "CAP_PERFMON", "it cannot open perf events", SEVERITY_PROBLEM},
    {CAP_SYS_PTRACE, "CAP_SYS_PTRACE", "it cannot read other users' mappings", SEVERITY_PROBLEM},
    {CAP_DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH", "private binaries have no names", SEVERITY_ADVICE},
    {CAP_CHECKPOINT_RESTORE, "CAP_CHECKPOINT_RESTORE", "deleted binaries have no names",
     SEVERITY_ADVICE},
    {CAP_SYSLOG, "CAP_SYSLOG", "kernel frames may have no names", SEVERITY_ADVICE},
    {CAP_IPC_LOCK, "CAP_IPC_LOCK", "its rings count against RLIMIT_MEMLOCK", SEVERITY_ADVICE},
    {CAP_BPF, "CAP_BPF", "deep stacks are cut, and interpreters have no frames", SEVERITY_ADVICE},
};

/* NULL if it cannot be read. */
static const char *read_text(Machine *m, const char *path) {
    return file_read(AT_FDCWD, path, 4 * MIB, &m->text) < 0 ? NULL : buffer_string(&m->text);
}

static long read_number(Machine *m, const char *name, long missing) {
    const char *text = read_text(m, name);
    return text ? strtol(text, NULL, 10) : missing;
}

static void check_release(Machine *m) {
    const char *release = read_text(m, "/proc/sys/kernel/osrelease");
    if (!release) {
        finding_add(m->findings, SEVERITY_PROBLEM, "kernel", "Mount it", "/proc is not mounted");
        return;
    }
    int length = (int)strcspn(release, "\n");
    if (strverscmp(release, "5.9") < 0)
        finding_add(m->findings, SEVERITY_PROBLEM, "kernel", "Upgrade to Linux 5.9 or later",
                    "Linux %.*s is too old", length, release);
    else
        finding_add(m->findings, SEVERITY_OK, "kernel", NULL, "Linux %.*s", length, release);
}

/* Returns whether only CAP_SYS_ADMIN may open events, as on Debian's and Ubuntu's kernels. */
static bool check_perf_events(Machine *m) {
    long paranoid = read_number(m, "/proc/sys/kernel/perf_event_paranoid", LONG_MAX);
    long most_hz = read_number(m, "/proc/sys/kernel/perf_event_max_sample_rate", LONG_MAX);
    if (paranoid == LONG_MAX)
        finding_add(m->findings, SEVERITY_PROBLEM, "perf events",
                    "Use a kernel with CONFIG_PERF_EVENTS", "This kernel has none");
    else
        finding_add(m->findings, SEVERITY_OK, "perf events", NULL,
                    "kernel.perf_event_paranoid is %ld, so they need %s", paranoid,
                    paranoid > 2 ? "CAP_SYS_ADMIN" : "CAP_PERFMON");
    if (most_hz < 1000)
        finding_add(m->findings, SEVERITY_ADVICE, "perf events",
                    "sysctl kernel.perf_event_max_sample_rate=10000",
                    "The kernel throttles sampling above %ld Hz", most_hz);
    return paranoid > 2 && paranoid != LONG_MAX;
}

static void check_kernel_names(Machine *m) {
    if (read_number(m, "/proc/sys/kernel/kptr_restrict", 0) >= 2)
        finding_add(m->findings, SEVERITY_ADVICE, "kernel frames", "sysctl kernel.kptr_restrict=1",
                    "kernel.kptr_restrict hides the kernel's symbols, even from root");
    if (access("/sys/kernel/btf/vmlinux", F_OK) < 0)
        finding_add(
            m->findings, SEVERITY_ADVICE, "BTF", "Use a kernel with CONFIG_DEBUG_INFO_BTF",
            "Without it stacks are copied at a fixed size, and interpreters have no frames");
}

static void check_cgroups(Machine *m) {
    const char *mounts = read_text(m, "/proc/mounts");
    if (!mounts || !strstr(mounts, " cgroup2 "))
        finding_add(m->findings, SEVERITY_ADVICE, "cgroups",
                    "Boot with systemd.unified_cgroup_hierarchy=1",
                    "cgroup2 is not mounted, so samples have no unit or container");
    else if (strstr(mounts, ",perf_event"))
        finding_add(m->findings, SEVERITY_ADVICE, "cgroups", "Boot with cgroup_no_v1=perf_event",
                    "perf_event is bound to cgroup v1, so samples have no unit or container");
    else
        finding_add(m->findings, SEVERITY_OK, "cgroups", NULL, "cgroup2 is mounted");
}

static void check_rights(Machine *m, uint32_t daemon_pid, bool needs_admin) {
    static const char key[] = "\nCapEff:";
    char name[48];
    snprintf(name, sizeof name, daemon_pid ? "/proc/%u/status" : "/proc/self/status", daemon_pid);
    const char *status = read_text(m, name), *line = status ? strstr(status, key) : NULL;
    if (!line)
        return;
    uint64_t held = strtoull(line + strlen(key), NULL, 16);
    const char *who = daemon_pid ? "perfd" : "A perfd started by this user";
    const char *remedy = daemon_pid ? "Add it to CapabilityBoundingSet, or to the container"
                                    : "Start it as root: 'sudo systemctl start perfd'";
    bool is_admin = held >> CAP_SYS_ADMIN & 1;
    size_t before = json_length(m->findings);
    if (needs_admin && !is_admin)
        finding_add(m->findings, SEVERITY_PROBLEM, "rights", remedy,
                    "%s lacks CAP_SYS_ADMIN, so it cannot open perf events", who);
    if (is_admin)
        held |= 1ULL << CAP_PERFMON | 1ULL << CAP_BPF | 1ULL << CAP_CHECKPOINT_RESTORE;
    for (size_t i = 0; i < ARRAY_SIZE(capabilities); i++) {
        if (!(held >> capabilities[i].number & 1))
            finding_add(m->findings, capabilities[i].severity, "rights", remedy,
                        "%s lacks %s, so %s", who, capabilities[i].name, capabilities[i].without);
        if (!held) /* one line says enough about an ordinary user */
            break;
    }
    if (json_length(m->findings) == before)
        finding_add(m->findings, SEVERITY_OK, "rights", NULL, "%s has all that it needs", who);
}

void doctor_check_kernel(json_object *findings, uint32_t daemon_pid) {
    Machine m = {.findings = findings};
    check_release(&m);
    bool needs_admin = check_perf_events(&m);
    check_kernel_names(&m);
    check_cgroups(&m);
    check_rights(&m, daemon_pid, needs_admin);
    buffer_done(&m.text);
}

#include "daemon/record/coverage.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"

/* Both counts are taken by sampling, so a difference must be large against their noise. */
#define DEVIATIONS 5
#define TOLERATED_SHARE 0.2

typedef struct Account {
    uint64_t busy_ns; /* the kernel's total at the last check; 0 if unknown */
    uint64_t sampled_ns;
} Account;

struct Coverage {
    char cgroup_stat[PATH_MAX]; /* or "" */
    uint64_t tick_ns;
    Buffer text;
    Account cgroup;
    size_t cpu_count;
    Account cpus[];
};

void coverage_free(Coverage *c) {
    if (c)
        buffer_done(&c->text);
    free(c);
}

void coverage_add(Coverage *c, uint32_t cpu, uint64_t weight_ns) {
    c->cgroup.sampled_ns += weight_ns;
    if (cpu < c->cpu_count)
        c->cpus[cpu].sampled_ns += weight_ns;
}

/* Returns the time that is missing, and starts the account anew. */
static uint64_t settle(Account *a, uint64_t busy_ns, uint64_t period_ns) {
    double busy = a->busy_ns ? (double)busy_ns - (double)a->busy_ns : 0;
    double missing = busy - (double)a->sampled_ns;
    *a = (Account){.busy_ns = MAX(busy_ns, 1)};
    return busy > 0 && missing > TOLERATED_SHARE * busy &&
                   missing > DEVIATIONS * sqrt(busy * (double)period_ns)
               ? (uint64_t)missing
               : 0;
}

/* From the columns of /proc/stat: user, nice, system, idle, iowait, irq and softirq. */
static uint64_t parse_busy_ticks(char *columns) {
    uint64_t busy = 0;
    for (int column = 0; column < 7; column++) {
        uint64_t ticks = strtoull(columns, &columns, 10);
        busy += column == 3 || column == 4 ? 0 : ticks;
    }
    return busy;
}

static void check_machine(Coverage *c, const CpuSet *excluded, uint64_t period_ns,
                          CoverageReport *report) {
    file_read(AT_FDCWD, "/proc/stat", 16 * MIB, &c->text);
    for (char *line = (char *)buffer_string(&c->text); (line = strstr(line, "\ncpu"));) {
        uint64_t cpu = strtoull(line + strlen("\ncpu"), &line, 10);
        if (cpu >= c->cpu_count)
            continue;
        bool is_silent = !c->cpus[cpu].sampled_ns;
        uint64_t missing_ns =
            settle(&c->cpus[cpu], parse_busy_ticks(line) * c->tick_ns, MAX(period_ns, c->tick_ns));
        if (!missing_ns || cpus_have(excluded, cpu))
            continue;
        report->unsampled_ns += missing_ns;
        if (is_silent)
            cpus_add(&report->silent_cpus, cpu);
    }
}

/* A cgroup's time is not told by CPU, so nothing can be said of it if some CPUs are excluded. And a
 * CPU without samples may just not have run it, so it is suspected only if most are missing:
 * threads that wake for microseconds lack a fifth with no event dead. */
static void check_cgroup(Coverage *c, const CpuSet *excluded, uint64_t period_ns,
                         CoverageReport *report) {
    file_read(AT_FDCWD, c->cgroup_stat, 64 * KIB, &c->text);
    const char *usage = text_after(buffer_string(&c->text), "usage_usec ") ?: "0";
    uint64_t sampled_ns = c->cgroup.sampled_ns;
    uint64_t missing_ns = settle(&c->cgroup, strtoull(usage, NULL, 10) * NS_PER_US, period_ns);
    report->unsampled_ns = cpus_count(excluded) ? 0 : missing_ns;
    for (size_t cpu = 0; cpu < c->cpu_count; cpu++) {
        if (report->unsampled_ns > sampled_ns && !c->cpus[cpu].sampled_ns)
            cpus_add(&report->silent_cpus, cpu);
        c->cpus[cpu].sampled_ns = 0;
    }
}

CoverageReport coverage_check(Coverage *c, const CpuSet *excluded_cpus, uint64_t period_ns) {
    CoverageReport report = {0};
    (*c->cgroup_stat ? check_cgroup : check_machine)(c, excluded_cpus, period_ns, &report);
    return report;
}

int coverage_new(const char *cgroup_directory, Coverage **ret) {
    size_t cpu_count = MIN(sysconf(_SC_NPROCESSORS_CONF), CPUS_MAX);
    Coverage *c = calloc(1, sizeof *c + cpu_count * sizeof *c->cpus);
    if (!c)
        return -ENOMEM;
    c->cpu_count = cpu_count;
    c->tick_ns = NS_PER_SEC / sysconf(_SC_CLK_TCK);
    if (cgroup_directory)
        snprintf(c->cgroup_stat, sizeof c->cgroup_stat, "%s/cpu.stat", cgroup_directory);
    coverage_check(c, &(CpuSet){0}, NS_PER_SEC);
    *ret = c;
    return 0;
}

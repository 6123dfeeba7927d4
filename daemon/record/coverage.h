/* Holds the samples against the kernel's own count of busy time, to notice what goes unsampled. */
#pragma once

#include "common/base/cpus.h"
#include "common/base/memory.h"

typedef struct Coverage Coverage;

/* `cgroup_directory` is NULL for the whole machine. */
int coverage_new(const char *cgroup_directory, Coverage **ret);
void coverage_free(Coverage *c);

/* Takes each sample, and each counted loss, with the time that it stands for. */
void coverage_add(Coverage *c, uint32_t cpu, uint64_t weight_ns);

typedef struct CoverageReport {
    uint64_t unsampled_ns; /* only what chance cannot explain */
    CpuSet silent_cpus;    /* those that may have had that time, and gave no sample at all */
} CoverageReport;

/* Of the time since the last call. */
CoverageReport coverage_check(Coverage *c, const CpuSet *excluded_cpus, uint64_t period_ns);

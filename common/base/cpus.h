/* Sets of CPUs, of which there may be up to CPUS_MAX. */
#pragma once

#include <sched.h>
#include <stdbool.h>

#define CPUS_MAX 8192 /* the most that Linux supports, where cpu_set_t has 1,024 */

/* Empty when zeroed. */
typedef struct CpuSet {
    cpu_set_t parts[CPUS_MAX / CPU_SETSIZE];
} CpuSet;

static inline bool cpus_have(const CpuSet *set, size_t cpu) {
    return CPU_ISSET_S(cpu, sizeof *set, set->parts);
}

static inline void cpus_add(CpuSet *set, size_t cpu) {
    CPU_SET_S(cpu, sizeof *set, set->parts);
}

static inline void cpus_remove(CpuSet *set, size_t cpu) {
    CPU_CLR_S(cpu, sizeof *set, set->parts);
}

static inline void cpus_add_all(CpuSet *set, const CpuSet *more) {
    CPU_OR_S(sizeof *set, set->parts, set->parts, more->parts);
}

static inline bool cpus_equal(const CpuSet *a, const CpuSet *b) {
    return CPU_EQUAL_S(sizeof *a, a->parts, b->parts);
}

static inline int cpus_count(const CpuSet *set) {
    return CPU_COUNT_S(sizeof *set, set->parts);
}

/* Parses a list such as "0,2-3" or "0 2-3". "" is the empty set. -EINVAL or -ERANGE. */
int cpus_parse(const char *text, CpuSet *ret);

/* Reads one of the kernel's lists: "online", "isolated", "nohz_full". */
int cpus_read(const char *list, CpuSet *ret);

/* CPU time that programs wanted and did not get, which no sample shows: what the hypervisor stole,
 * and what the quotas of the sampled cgroups held back. */
#pragma once

#include "common/profile/batch.h"

typedef struct Contention Contention;

typedef void ContentionFound(void *userdata, CounterKind kind, const char *subject, uint64_t value);

int contention_new(ContentionFound *found, void *userdata, Contention **ret);
void contention_free(Contention *c);

/* This task ran, so its cgroup and those above it are worth a look. */
void contention_note(Contention *c, const Profile *profile, TaskId task);

/* Passes on, through `found`, what has accrued since the last call. */
void contention_report(Contention *c);

/* The search for changes needs each function's course over time, and the stacks only to tell which
 * of the functions that moved is the deepest. Over days, all stacks and their ticks would not fit
 * into memory. */
#pragma once

#include "common/query/result.h"

/* The processes of one name and script in one unit, container or pod. */
typedef struct ServiceKey {
    StringId process, script, unit, container, pod;
} ServiceKey;

ServiceKey service_key(const Profile *profile, TaskId task);

/* Whether the search looks at it. */
bool sum_is_telling(const Profile *profile, const Sum *sum);

/* Takes a result with ticks, by the minute. Of each stack of CPU time it keeps the outer frames, as
 * far as that path had a fiftieth of its service in some minute. Each function further in becomes
 * a SUM_FURTHER sum. So a function's course stays exact, unless it had under 1/200 of its service
 * in every minute. Small processes lose their IDs, ticks are rounded to the millisecond, and the
 * table of tasks and the sums' counts are dropped. */
int condense(Result *result);

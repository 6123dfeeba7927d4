/* Which samples a capture or a report wants. Different keys must all match; a repeated key is any
 * of its values. Works when zeroed, and then selects everything. */
#pragma once

#include "common/base/log.h"
#include "common/profile/batch.h"

typedef enum SelectorKey {
    SELECT_PID,       /* a process with all its threads */
    SELECT_THREAD,    /* a thread's ID or name */
    SELECT_COMM,      /* a process's or a thread's name, as the kernel cuts it */
    SELECT_UNIT,      /* and what is below it; ".service" may be left out */
    SELECT_CGROUP,    /* and what is below it; a path from cgroup2's root, or a directory */
    SELECT_CONTAINER, /* a name, or a prefix of an ID */
    SELECT_POD,
    SELECT_NAMESPACE,
    SELECT_HOST,
    SELECT_LABEL,    /* key=value; different keys must all match */
    SELECT_CPU,      /* a list such as 0,2-3 */
    SELECT_BUILD_ID, /* a prefix of the build ID of any object on the stack */
    SELECTOR_KEY_COUNT,
} SelectorKey;

/* As flags, without the dashes: "pid", "build-id". */
extern const char *const selector_key_names[SELECTOR_KEY_COUNT];

typedef struct SelectorTerm {
    SelectorKey key;
    char *value; /* normalised */
} SelectorTerm;

typedef struct Selector {
    SelectorTerm *terms;
    size_t term_count, term_capacity;
    struct SelectorMemo *memo; /* verdicts by ID, for one generation of one profile */
} Selector;

void selector_done(Selector *s);
int selector_add(Selector *s, SelectorKey key, const char *value, Problem *problem);
bool selector_matches(Selector *s, const Profile *profile, const Sample *sample);

/* Which samples a capture or a report wants. Different keys must all match; a repeated key is any
 * of its values. Works when zeroed, and then selects everything. */
#pragma once

#include "common/base/cpus.h"
#include "common/base/log.h"
#include "common/profile/batch.h"

typedef enum SelectorKey {
    SELECT_PID,       /* a process with all its threads */
    SELECT_THREAD,    /* a thread's ID or name */
    SELECT_COMM,      /* a process's or a thread's name, as the kernel cuts it */
    SELECT_UNIT,      /* and what is below it: see selector_unit_matches */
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
    char *typed; /* of a unit: as it was given */
} SelectorTerm;

/* What selector_add needs to make the term again. */
static inline const char *selector_term_text(const SelectorTerm *term) {
    return term->typed ?: term->value;
}

/* A unit is given by its name, in which ".service" may be left out, or by a glob. A bare name and a
 * template also stand for the template's instances. */
bool selector_unit_matches(const char *typed, const char *unit);

/* Appends the glob that a unit selects besides its own name, if there is one. */
void selector_unit_glob(const char *typed, Buffer *out);

typedef struct Selector {
    SelectorTerm *terms;
    size_t term_count, term_capacity;
    uint32_t keys;             /* a bit for each key that has a term */
    CpuSet cpus;               /* of all SELECT_CPU terms */
    struct SelectorMemo *memo; /* matches by ID, for one generation of one profile */
} Selector;

#define SELECTOR_TERMS_MAX 1024
#define COMM_LENGTH_MAX 15 /* that the kernel keeps of a name */

void selector_done(Selector *s);

/* Frees only the memo. */
void selector_forget(Selector *s);

/* Checks the value's form only, and opens nothing that it names. A list of PIDs, "1,2", becomes
 * one term for each. */
int selector_add(Selector *s, SelectorKey key, const char *value, Problem *problem);

static inline bool selector_has(const Selector *s, SelectorKey key) {
    return s->keys & (1U << key);
}

bool selector_matches(Selector *s, const Profile *profile, const Sample *sample);

/* The three parts of selector_matches, for callers that ask once for many samples. */
bool selector_matches_task(Selector *s, const Profile *profile, TaskId task);
bool selector_matches_stack(Selector *s, const Profile *profile, StackId stack);

static inline bool selector_matches_cpu(const Selector *s, uint16_t cpu) {
    return !selector_has(s, SELECT_CPU) || cpus_have(&s->cpus, cpu);
}

/* Whether a cgroup path passes the SELECT_CGROUP and SELECT_UNIT terms. */
bool selector_matches_cgroup(const Selector *s, const char *path);

/* Whether a host with these labels passes the SELECT_HOST and SELECT_LABEL terms. */
bool selector_matches_host(const Selector *s, const char *host, const char *labels);

/* Appends the terms as flags, not escaped: "--pid 12 --comm sh". */
void selector_describe(const Selector *s, Buffer *out);

/* The value of `key` in "key=value\n" lines, which ends at a newline; NULL if it has none. */
const char *labels_find(const char *labels, const char *key, size_t key_length);

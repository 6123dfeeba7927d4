/* Whether what a capture asks for exists, and is sampled. It reads /proc and the cgroup tree, which
 * can wait for the kernel's locks, so it belongs on a job thread. */
#pragma once

#include "common/base/nearest.h"
#include "common/query/selector.h"
#include "daemon/config/config.h"

/* What perfd samples, as paths from cgroup2's root. */
typedef struct Scope {
    const char *watched; /* "" for the whole machine */
    TextList excluded;
} Scope;

/* -ESRCH: there is no such process, unit or cgroup. -EXDEV: it is not sampled. Other kinds of term
 * may come to match later, and pass. */
int target_check(const Scope *scope, const SelectorTerm *term, Problem *problem);

/* Replaces the buffer's contents with the directory of the cgroup of a unit that matches; of
 * several, the one nearest to the root, and one that is sampled before one that is not. -ESRCH if
 * there is none. `near`, unless it is NULL, is offered the other units. */
int target_find_unit(const Scope *scope, const char *unit, Buffer *out, NearNames *near);

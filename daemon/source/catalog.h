/* The events that can be sampled, by perf's names. Looking at tracepoints can block. */
#pragma once

#include "daemon/source/live.h"

typedef struct EventChoice {
    char name[128]; /* without an alias or modifiers */
    uint32_t type;
    uint64_t config;
    bool exclude_user, exclude_kernel;
} EventChoice;

/* Takes a software, hardware or cache event, a raw one such as r1a8, or a tracepoint. All but the
 * last may end in :u or :k. -EINVAL for an unknown name, with the nearest known ones. */
int catalog_find(const char *name, EventChoice *ret, Problem *problem);

/* `kind` is software, hardware, cache or tracepoint. */
typedef void CatalogVisitor(void *userdata, const char *name, const char *kind);

/* Visits the events that this machine can sample. Fails if it had to leave out the tracepoints. */
int catalog_list(CatalogVisitor *visit, void *userdata, Problem *problem);

/* Whether this machine can sample it. That can take a while to find out. */
bool event_choice_is_available(const EventChoice *choice);

/* Whether its period is CPU time, in nanoseconds. */
bool event_choice_is_clock(const EventChoice *choice);

/* The result points into `choice`. */
EventType event_choice_type(const EventChoice *choice);

/* Sets the members that say which event it is. */
void event_choice_apply(const EventChoice *choice, StreamSettings *settings);

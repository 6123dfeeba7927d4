/* What is known of a process that generates code: the names in its map, and what probes of its code
 * have found. Both are fetched in rounds, on a job thread, while its samples wait. */
#pragma once

#include "daemon/track/process.h"
#include "daemon/unwind/jit/probe.h"

typedef struct Jit Jit;

/* Lasts as long as the process; NULL without memory. */
Jit *jit_of(Process *process, const Lookups *lookups);

typedef struct JitName {
    const char *name; /* NULL if the map has none; valid until the event loop turns */
    uint64_t serial;  /* tells this naming from all others */
} JitName;

/* These two return false while the answer for that time is being fetched. */
bool jit_find_name(Jit *j, uint64_t address, uint64_t time_ns, JitName *ret);
bool jit_find_rule(Jit *j, Probe probe, uint64_t time_ns, UnwindRule *ret);

/* Starts fetching what those calls lacked. */
void jit_fetch(Jit *j);

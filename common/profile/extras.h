/* Extras: the events that history holds besides the always-on one. The recorder stores each under
 * EXTRA_PREFIX and its name. A snapshot's reader leaves their samples out, and no count includes
 * them. One that is asked for is read under its plain name, as if a capture had written it. */
#pragma once

#include "common/profile/batch.h"

#define EXTRA_PREFIX "extra/"

/* Bits. */
typedef enum Extra {
    EXTRA_WAITS = 1 << 0,      /* OFF_CPU_EVENT of waits.h */
    EXTRA_MEMORY = 1 << 1,     /* RESIDENT_EVENT and OOM_KILL_EVENT of memory.h */
    EXTRAS_AS_STORED = 1 << 2, /* all of them, and still marked: for a copy of history */
} Extra;

/* The extra that an event of this plain name belongs to, or 0. */
unsigned extra_of_name(const char *name);

/* Whether the event is marked, also if a later release made it. */
bool event_is_extra(const Profile *p, EventId event);

/* Takes the samples of marked events out of the batch. */
void batch_drop_extras(Batch *b, const Profile *p);

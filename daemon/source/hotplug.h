/* Tells the live source at once of a CPU that came online, from the kernel's uevents. */
#pragma once

#include "daemon/source/live.h"

/* The watch lasts as long as the event source. */
int hotplug_watch(sd_event *loop, Live *live, sd_event_source **ret);

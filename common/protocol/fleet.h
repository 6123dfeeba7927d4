/* What perfctl and perfd-fleet agree on. */
#pragma once

#include "common/query/window.h"
/* What a push sends of history, and what a query asks for. */
typedef enum FleetEvents {
    FLEET_ALWAYS_ON,
    FLEET_WAITS,
    FLEET_BOTH,
} FleetEvents;

/* Stores count samples by slices of this length. */
#define FLEET_SLICE_NS (15 * NS_PER_SEC)

/* The whole slices that a window touches. An open end stays open. */
static inline Window fleet_slices(Window w) {
    return (Window){w.since - w.since % FLEET_SLICE_NS,
                    w.until == WINDOW_ALL.until ? w.until : roundup(w.until, FLEET_SLICE_NS)};
}

/* What perfctl and perfd-fleet agree on. */
#pragma once

#include "common/base/clock.h"

/* Stores count samples by slices of this length. */
/* What a push sends of history, and what a query asks for. */
typedef enum FleetEvents {
    FLEET_ALWAYS_ON,
    FLEET_WAITS,
    FLEET_BOTH,
} FleetEvents;

#define FLEET_SLICE_NS (15 * NS_PER_SEC)

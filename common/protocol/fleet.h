/* What perfctl and perfd-fleet agree on. */
#pragma once

#include "common/base/clock.h"

/* Stores count samples by slices of this length. */
#define FLEET_SLICE_NS (15 * NS_PER_SEC)

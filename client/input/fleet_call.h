/* Has perfd-fleet do what needs the network. Each logs its errors. */
#pragma once

#include "client/input/input.h"

/* Adds the sums that ClickHouse gives for the side's window and selectors. */
int fleet_query(Input *in, Side *side);

/* Becomes perfd-fleet, so it returns only on failure. */
int fleet_push(const Options *o, const char *directory);

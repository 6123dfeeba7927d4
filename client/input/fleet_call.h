/* Runs perfd-fleet for the work that needs the network. Each function logs its errors. */
#pragma once

#include "client/input/input.h"

/* Adds the sums that ClickHouse gives for the side's window and selectors. */
int fleet_query(Input *in, Side *side);

/* Becomes perfd-fleet, so it returns only on failure. */
int fleet_push(const Options *o, const char *directory);

/* Asks ClickHouse for a fleet's sums, and writes them as a snapshot, so that every report and
 * format works on them. */
#pragma once

#include "common/protocol/fleet.h"
#include "common/query/selector.h"
#include "common/query/window.h"
#include "fleet/http.h"

typedef struct FleetQuery {
    Window window; /* with no start: the last hour that has data */
    Selector selector;
    unsigned detail; /* Detail */
    FleetEvents events;
} FleetQuery;

/* Logs its errors. */
int clickhouse_query(Http *http, FleetQuery *query, FILE *out);

/* Appends " AND ..." for the selector's terms; with `hosts_only`, for those about hosts. */
void clickhouse_conditions(Buffer *out, const Selector *selector, bool hosts_only);

/* Resident memory on a page: the `Levels` of client/viewer/data.js. */
#pragma once

#include "client/report/report.h"
#include "common/protocol/json.h"

/* Of the report's levels, summed by process name. Adds to the report's symbols. */
int page_add_levels(json_object *memory, Report *report);

/* What lets a page lead with the answer: the members `findings`, `culprits` and `nearness` of its
 * data, which client/viewer/data.js describes. */
#pragma once

#include "client/report/report.h"
#include "common/protocol/json.h"

/* Finds the changes in a result with CHANGES_DETAIL and in the report's levels, and keeps them as
 * the report's state, so that the result can be freed. `window` is the page's. */
int page_keep_changes(Report *report, const View *v, Window window);

/* Adds those that the data has a measure for, so its `measures` must be there. */
void page_add_changes(json_object *data, const Report *report);

/* The page's tree must be built, so that the report has all its symbols. */
int page_add_findings(json_object *data, Report *report);

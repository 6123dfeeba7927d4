/* What lets a page lead with the answer: the members `findings`, `culprits` and `nearness` of its
 * data, which client/viewer/data.js describes. */
#pragma once

#include "client/report/report.h"
#include "common/protocol/json.h"

/* Finds the changes in a view of CPU time with CHANGES_DETAIL, and keeps them as the report's
 * state, so that the view can be freed. */
int page_keep_changes(Report *report, const View *v);

/* The page's tree must be built, so that the report has all its symbols. */
int page_add_findings(json_object *data, Report *report);

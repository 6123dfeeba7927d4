/* Resident memory by process. The report's one view has the levels' result. */
#pragma once

#include "client/report/report.h"
#include "common/query/levels.h"

int format_memory_text(FILE *out, const Report *report, const Levels *levels);
int format_memory_json(FILE *out, const Report *report, const Levels *levels);

/* The parts that perfctl's JSON documents share. Each gives NULL without memory. */
#pragma once

#include "client/report/report.h"

/* An object with the members `window` and `origin`. */
json_object *scope_to_json(const Result *result);

json_object *task_to_json(const Report *report, uint32_t id);

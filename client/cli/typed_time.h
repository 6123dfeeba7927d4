/* Times as people type them, or paste them from logs and other tools. perfctl(1) lists the forms.
 * These change $TZ for a moment, so no other thread may run. */
#pragma once

#include "common/query/window.h"

/* Local time, unless it names a zone. One without a day or a year is the latest that is past. */
int parse_time(const char *text, uint64_t now_wall_ns, uint64_t *ret_wall_ns, Problem *problem);

/* Either end may be NULL, for an open one. A time of day by itself takes its day, and its zone,
 * from the other end. The window may come out empty. */
int parse_window(const char *since, const char *until, uint64_t now_wall_ns, Window *ret,
                 Problem *problem);

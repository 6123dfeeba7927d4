/* Dates and times of day as text has them, before they are placed in time. */
#pragma once

#include <time.h>

#include "common/base/memory.h"

typedef struct CivilTime {
    struct tm tm;
    uint64_t fraction_ns;
    int days_from_today; /* of "yesterday" and its like */
    bool has_day;        /* in any way: a date, a weekday or such a word */
    bool has_date, has_year, has_weekday, has_clock;
    char zone[64]; /* as $TZ would have it; "" for the local one */
} CivilTime;

/* Takes the parts in any order. -EINVAL: it is something else. -ENOENT: its zone is unknown. */
int civil_time_parse(const char *text, CivilTime *ret);

/* What it leaves open makes it the latest such time that is past. -EDOM: the calendar skips it.
 * -ERANGE: it does not fit. */
int civil_time_place(const CivilTime *c, uint64_t now_wall_ns, uint64_t *ret_wall_ns);

/* Its time of day, `days` after the day that `wall_ns` is in. */
int civil_time_place_on_day(const CivilTime *c, uint64_t wall_ns, int days, uint64_t *ret_wall_ns);

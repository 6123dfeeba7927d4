/* Spans of wall-clock time, and times as people read them. */
#pragma once

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/units.h"

/* From `since`, up to but without `until`, in nanoseconds since 1970. */
typedef struct Window {
    uint64_t since, until;
} Window;

#define WINDOW_ALL ((Window){0, UINT64_MAX})
#define WINDOW_NONE ((Window){UINT64_MAX, 0}) /* to start a hull from */

static inline uint64_t window_length_ns(Window w) {
    return w.until > w.since ? w.until - w.since : 0;
}

static inline Window window_overlap(Window a, Window b) {
    return (Window){MAX(a.since, b.since), MIN(a.until, b.until)};
}

static inline Window window_hull(Window a, Window b) {
    return (Window){MIN(a.since, b.since), MAX(a.until, b.until)};
}

static inline Window window_widen(Window w, uint64_t ns) {
    return (Window){w.since - MIN(w.since, ns), w.until + MIN(UINT64_MAX - w.until, ns)};
}

static inline bool window_meets(Window a, Window b) {
    return window_length_ns(window_overlap(a, b)) > 0;
}

/* Local time, by strftime. */
ShortText format_time_as(uint64_t wall_ns, const char *format);

ShortText format_time(uint64_t wall_ns);     /* "2026-12-25 03:12:00", local */
ShortText format_time_iso(uint64_t wall_ns); /* "2026-12-25T03:12:00.250Z" */

typedef struct WindowText {
    char text[128];
} WindowText;

/* "2026-12-25 03:12:00.250 to 03:13:00 CET", local. An open end is named as such. */
WindowText format_window(Window w);

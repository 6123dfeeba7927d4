#include "common/query/window.h"

#include "common/base/text.h"

ShortText format_time_as(uint64_t wall_ns, const char *format) {
    ShortText out;
    struct tm tm;
    localtime_r(&(time_t){wall_ns / NS_PER_SEC}, &tm);
    out.text[strftime(out.text, sizeof out.text, format, &tm)] = '\0';
    return out;
}

ShortText format_time(uint64_t wall_ns) {
    return format_time_as(wall_ns, "%F %T");
}

static unsigned milliseconds_of(uint64_t ns) {
    return ns % NS_PER_SEC / NS_PER_MS;
}

ShortText format_time_iso(uint64_t wall_ns) {
    ShortText out;
    struct tm tm;
    gmtime_r(&(time_t){wall_ns / NS_PER_SEC}, &tm);
    size_t length = strftime(out.text, sizeof out.text, "%FT%T", &tm);
    snprintf(out.text + length, sizeof out.text - length, ".%03uZ", milliseconds_of(wall_ns));
    return out;
}

static ShortText format_exact(uint64_t wall_ns, const char *format) {
    ShortText out = format_time_as(wall_ns, format);
    size_t length = strlen(out.text);
    if (milliseconds_of(wall_ns))
        snprintf(out.text + length, sizeof out.text - length, ".%03u", milliseconds_of(wall_ns));
    return out;
}

WindowText format_window(Window w) {
    WindowText out = {"all time"};
    bool has_since = w.since != WINDOW_ALL.since, has_until = w.until != WINDOW_ALL.until;
    if (has_since != has_until) {
        uint64_t end = has_since ? w.since : w.until;
        snprintf(out.text, sizeof out.text, "the time %s %s %s", has_since ? "since" : "until",
                 format_exact(end, "%F %T").text, format_time_as(end, "%Z").text);
    } else if (has_since) {
        ShortText first = format_time_as(w.since, " %Z"), last = format_time_as(w.until, " %Z");
        bool is_one_day =
            text_equal(format_time_as(w.since, "%F").text, format_time_as(w.until, "%F").text);
        snprintf(out.text, sizeof out.text, "%s%.8s to %s%.8s", format_exact(w.since, "%F %T").text,
                 text_equal(first.text, last.text) ? "" : first.text,
                 format_exact(w.until, is_one_day ? "%T" : "%F %T").text, last.text);
    }
    return out;
}

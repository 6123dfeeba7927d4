#include "common/query/window.h"

#include <ctype.h>

#include "common/base/text.h"

#define SECONDS_MAX ((time_t)(INT64_MAX / NS_PER_SEC) - 1)

/* A time of day on some date, before it is placed in a zone. */
typedef struct Civil {
    struct tm tm;
    uint64_t fraction_ns;
    bool has_date, has_year, has_zone;
    long zone_seconds; /* east of UTC */
} Civil;

static bool take_word(const char **text, const char *word) {
    size_t length = strlen(word);
    if (!length || strncasecmp(*text, word, length) != 0 || isalpha((uint8_t)(*text)[length]))
        return false;
    *text = text_skip_spaces(*text + length);
    return true;
}

/* Consumes the first of the formats that fits. Returns its index, or -1. */
static int take_format(const char **text, const char *const *formats, struct tm *tm) {
    for (int i = 0; formats[i]; i++) {
        struct tm parsed = *tm;
        const char *rest = strptime(*text, formats[i], &parsed);
        if (rest && !isdigit((uint8_t)*rest)) {
            *tm = parsed;
            *text = rest;
            return i;
        }
    }
    return -1;
}

static void move_days(struct tm *tm, int days) {
    tm->tm_mday += days;
    timegm(tm);
}

static void take_date(const char **text, Civil *c) {
    static const char *const dates[] = {
        "%b %d", /* as the journal prints it */
        "%Y-%m-%d", "%Y/%m/%d", "%a %Y-%m-%d", "%Y%m%d", NULL,
    };
    c->has_date = c->has_year = true;
    if (take_word(text, "yesterday")) {
        move_days(&c->tm, -1);
    } else if (take_word(text, "tomorrow")) {
        move_days(&c->tm, 1);
    } else if (!take_word(text, "today")) {
        /* A year has four digits. Dates that start otherwise mean different days to different
         * people. */
        size_t digits = strspn(*text, "0123456789");
        int format =
            digits == 0 || digits == 4 || digits == 8 ? take_format(text, dates, &c->tm) : -1;
        c->has_date = format >= 0;
        c->has_year = format != 0;
        if (c->has_date && **text && strchr("Tt_", **text) && isdigit((uint8_t)(*text)[1]))
            (*text)++;
    }
    *text = text_skip_spaces(*text);
}

static uint64_t take_fraction_ns(const char **text) {
    uint64_t ns = 0;
    const char *digit = *text + 1;
    for (uint64_t scale = NS_PER_SEC / 10; isdigit((uint8_t)*digit); digit++, scale /= 10)
        ns += (*digit - '0') * scale;
    *text = digit;
    return ns;
}

static bool take_clock(const char **text, Civil *c) {
    static const char *const clocks[] = {"%I:%M:%S %p", "%I:%M %p", "%I %p",
                                         "%H:%M:%S",    "%H:%M",    NULL};
    static const char *const basic[] = {"%H%M%S", "%H%M", NULL};
    size_t digits = strspn(*text, "0123456789");
    bool is_basic = c->has_date && (digits == 4 || digits == 6);
    c->tm.tm_sec = -1;
    bool found = take_format(text, is_basic ? basic : clocks, &c->tm) >= 0;
    bool has_seconds = c->tm.tm_sec >= 0;
    c->tm.tm_sec = MAX(c->tm.tm_sec, 0);
    if (has_seconds && (**text == '.' || **text == ',') && isdigit((uint8_t)(*text)[1]))
        c->fraction_ns = take_fraction_ns(text);
    *text = text_skip_spaces(*text);
    return found;
}

static void take_zone(const char **text, Civil *c) {
    struct tm zone = {0};
    if (take_word(text, "UTC") || take_word(text, "GMT")) {
        c->has_zone = true;
    } else if (take_format(text, (const char *const[]){"%z", NULL}, &zone) >= 0 ||
               take_word(text, "z")) {
        c->has_zone = true;
        c->zone_seconds = zone.tm_gmtoff;
    } else {
        for (int is_dst = 0; is_dst < 2 && c->tm.tm_isdst < 0; is_dst++)
            if (take_word(text, tzname[is_dst]))
                c->tm.tm_isdst = is_dst;
    }
    *text = text_skip_spaces(*text);
}

/* -EDOM for a day or an hour that the calendar skips. */
static int place(const Civil *c, uint64_t *ret) {
    struct tm tm = c->tm;
    time_t seconds = c->has_zone ? timegm(&tm) - c->zone_seconds : mktime(&tm);
    if (tm.tm_mday != c->tm.tm_mday || tm.tm_hour != c->tm.tm_hour)
        return -EDOM;
    if (seconds < 0 || seconds > SECONDS_MAX)
        return -ERANGE;
    *ret = seconds * NS_PER_SEC + c->fraction_ns;
    return 0;
}

static int parse_civil(const char *text, uint64_t now_ns, uint64_t *ret) {
    Civil c = {0};
    tzset();
    localtime_r(&(time_t){now_ns / NS_PER_SEC}, &c.tm);
    c.tm.tm_hour = c.tm.tm_min = c.tm.tm_sec = 0;
    take_date(&text, &c);
    bool has_clock = take_clock(&text, &c);
    c.tm.tm_isdst = -1;
    take_zone(&text, &c);
    if (*text || (!c.has_date && !has_clock))
        return -EINVAL;
    if (c.has_date && c.has_year)
        return place(&c, ret);

    /* The latest one that is past. In another zone that may be tomorrow's. */
    if (!c.has_date)
        move_days(&c.tm, 1);
    for (int tries = 0; tries < 5; tries++) {
        Civil candidate = c;
        candidate.tm.tm_isdst = -1;
        if (place(&candidate, ret) >= 0 && *ret <= now_ns)
            return 0;
        if (c.has_date)
            c.tm.tm_year--;
        else
            move_days(&c.tm, -1);
    }
    return -EDOM;
}

static int parse_relative(char *text, uint64_t now_ns, uint64_t *ret) {
    size_t length = strlen(text);
    bool is_ago = length > 3 && strcasecmp(text + length - 3, "ago") == 0;
    bool is_signed = *text == '-' || *text == '+';
    if (is_ago)
        text[length - 3] = '\0';
    /* A bare number could as well be a date, an hour or seconds since 1970. */
    if ((is_ago && is_signed) || (!is_signed && !text[strspn(text, "0123456789. ")]))
        return -EINVAL;
    uint64_t distance_ns;
    int r = parse_duration_ns(text + is_signed, &distance_ns);
    if (r < 0)
        return r;
    *ret = *text == '+' ? now_ns + distance_ns : now_ns - MIN(now_ns, distance_ns);
    return *ret > INT64_MAX ? -ERANGE : 0;
}

static int parse_trimmed(char *text, uint64_t now_ns, uint64_t *ret) {
    if (strcasecmp(text, "now") == 0) {
        *ret = now_ns;
        return 0;
    }
    if (*text == '@')
        return text[1 + strspn(text + 1, "0123456789.")] ? -EINVAL
                                                         : parse_duration_ns(text + 1, ret);
    int r = parse_civil(text, now_ns, ret);
    return r == -EINVAL ? parse_relative(text, now_ns, ret) : r;
}

int parse_time(const char *text, uint64_t now_wall_ns, uint64_t *ret_wall_ns, Problem *problem) {
    char trimmed[96];
    size_t length = snprintf(trimmed, sizeof trimmed, "%s", text_skip_spaces(text));
    while (length > 0 && length < sizeof trimmed && isspace((uint8_t)trimmed[length - 1]))
        trimmed[--length] = '\0';

    uint64_t wall_ns = 0;
    int r = length < sizeof trimmed ? parse_trimmed(trimmed, now_wall_ns, &wall_ns) : -EINVAL;
    if (r == -EDOM)
        return problem_set(problem, r, "The calendar has no '%s' in this time zone", trimmed);
    if (r == -ERANGE)
        return problem_set(problem, r, "'%s' is outside the years 1970 to 2262%s", trimmed,
                           *trimmed == '@' ? "; after @ come seconds" : "");
    if (r < 0)
        return problem_set(problem, r,
                           "'%s' is not a time; write 03:12, -10m, yesterday, "
                           "\"2026-12-25 03:12:00\" or @1766650000",
                           trimmed);
    *ret_wall_ns = wall_ns;
    return 0;
}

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

#include "client/cli/typed_time.h"

#include <ctype.h>

#include "client/cli/civil_time.h"
#include "common/base/clock.h"
#include "common/base/text.h"

/* A window that passes midnight without saying so is no longer than this. */
#define OVERNIGHT_MAX_NS (12 * NS_PER_HOUR)

typedef struct TypedTime {
    uint64_t wall_ns;
    bool is_civil;
    CivilTime civil;
} TypedTime;

static int parse_relative(char *text, uint64_t now_ns, uint64_t *ret) {
    if (strncasecmp(text, "now", 3) == 0) {
        text = (char *)text_skip_spaces(text + 3);
        if (*text && *text != '-' && *text != '+')
            return -EINVAL;
        *ret = now_ns;
        if (!*text)
            return 0;
    }
    size_t length = strlen(text), article = strcspn(text, " ");
    bool is_ago = length > 3 && strcasecmp(text + length - 3, "ago") == 0;
    bool is_signed = *text == '-' || *text == '+';
    if (is_ago)
        text[length - 3] = '\0';
    if (is_ago && article && strncasecmp(text, "an", article) == 0)
        memcpy(text, "1 ", article);
    /* A bare number could as well be a date or an hour. */
    if ((is_ago && is_signed) || (!is_signed && !text[strspn(text, "0123456789. ")]))
        return -EINVAL;

    uint64_t distance_ns;
    int r = parse_age_ns(text + is_signed, &distance_ns);
    if (r < 0)
        return r;
    *ret = *text == '+' ? now_ns + distance_ns : now_ns - MIN(now_ns, distance_ns);
    return *ret > INT64_MAX ? -ERANGE : 0;
}

/* Seconds since 1970 after an @. Without one, their ten digits from 2001 to 2033 tell them, and
 * tell milliseconds, microseconds and nanoseconds too. */
static int parse_epoch(const char *text, uint64_t *ret) {
    bool is_marked = *text == '@';
    text += is_marked;
    size_t digits = strspn(text, "0123456789");
    if (text[strspn(text, "0123456789.")])
        return -EINVAL;
    if (is_marked || (*text == '1' && digits == 10))
        return parse_duration_ns(text, ret);
    if (*text != '1' || digits < 13 || digits % 3 != 1 || parse_uint(text, INT64_MAX, ret) < 0)
        return -EINVAL;
    for (; digits < 19; digits++)
        *ret *= 10;
    return 0;
}

static int parse_trimmed(char *text, uint64_t now_ns, TypedTime *t) {
    int r = parse_epoch(text, &t->wall_ns);
    if (r != -EINVAL)
        return r;
    r = civil_time_parse(text, &t->civil);
    t->is_civil = r >= 0;
    if (r == -EINVAL)
        return parse_relative(text, now_ns, &t->wall_ns);
    return r < 0 ? r : civil_time_place(&t->civil, now_ns, &t->wall_ns);
}

static int parse_typed(const char *text, uint64_t now_ns, TypedTime *t, Problem *problem) {
    char trimmed[128];
    text = text_skip_spaces(text);
    int length = strlen(text);
    while (length > 0 && isspace((uint8_t)text[length - 1]))
        length--;
    length = snprintf(trimmed, sizeof trimmed, "%.*s", length, text);

    int r = length < (int)sizeof trimmed ? parse_trimmed(trimmed, now_ns, t) : -EINVAL;
    length = MIN(length, (int)sizeof trimmed);
    if (r == -EDOM)
        return problem_set(problem, r, "The calendar has no '%.*s' in this time zone", length,
                           text);
    if (r == -ENOENT)
        return problem_set(problem, r,
                           "The time zone in '%.*s' is unknown, or stands for several; write one "
                           "such as Europe/Berlin, UTC or +05:30",
                           length, text);
    if (r == -ERANGE)
        return problem_set(problem, r, "'%.*s' is outside the years 1970 to 2262%s", length, text,
                           *text == '@' ? "; after @ come seconds" : "");
    if (r < 0)
        return problem_set(problem, r,
                           "'%.*s' is not a time; write 03:12, -10m, yesterday, "
                           "\"2026-12-25 03:12:00\" or @1766650000",
                           length, text);
    return 0;
}

int parse_time(const char *text, uint64_t now_wall_ns, uint64_t *ret_wall_ns, Problem *problem) {
    TypedTime t = {0};
    int r = parse_typed(text, now_wall_ns, &t, problem);
    if (r >= 0)
        *ret_wall_ns = t.wall_ns;
    return r;
}

static bool is_bare(const TypedTime *t) {
    return t->is_civil && !t->civil.has_day;
}

/* Puts a bare time on the other end's day. `direction` is 1 if it must come later, else -1. */
static void follow(TypedTime *bare, const TypedTime *other, int direction) {
    CivilTime civil = bare->civil;
    uint64_t by_itself_ns = bare->wall_ns;
    if (other->is_civil && !*civil.zone)
        memcpy(civil.zone, other->civil.zone, sizeof civil.zone);
    for (int days = 0; days < 2; days++) {
        uint64_t wall_ns;
        if (civil_time_place_on_day(&civil, other->wall_ns, direction * days, &wall_ns) < 0)
            return;
        int64_t length_ns = direction * (int64_t)(wall_ns - other->wall_ns);
        if (days == 0 || length_ns <= (int64_t)OVERNIGHT_MAX_NS || wall_ns == by_itself_ns)
            bare->wall_ns = wall_ns;
        if (length_ns >= 0)
            return;
    }
}

int parse_window(const char *since, const char *until, uint64_t now_wall_ns, Window *ret,
                 Problem *problem) {
    TypedTime first = {WINDOW_ALL.since}, last = {WINDOW_ALL.until};
    int r = since ? parse_typed(since, now_wall_ns, &first, problem) : 0;
    if (r >= 0 && until)
        r = parse_typed(until, now_wall_ns, &last, problem);
    if (r < 0)
        return r;

    if (is_bare(&first) && last.is_civil && !*first.civil.zone && *last.civil.zone) {
        memcpy(first.civil.zone, last.civil.zone, sizeof first.civil.zone);
        civil_time_place(&first.civil, now_wall_ns, &first.wall_ns);
    }
    /* An end such as "-1h" or "now" names no day, so it moves the other only to make a window. */
    bool is_empty = first.wall_ns >= last.wall_ns;
    if (since && is_bare(&last) && (first.is_civil || *since == '@' || is_empty))
        follow(&last, &first, 1);
    else if (until && is_bare(&first) && (last.is_civil || *until == '@' || is_empty))
        follow(&first, &last, -1);
    *ret = (Window){first.wall_ns, last.wall_ns};
    return 0;
}

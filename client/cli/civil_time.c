#include "client/cli/civil_time.h"

#include <ctype.h>
#include <limits.h>

#include "common/base/clock.h"
#include "common/base/text.h"

#define SECONDS_MAX ((time_t)(INT64_MAX / NS_PER_SEC) - 1)
#define DIGITS "0123456789"
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

static bool take_word(const char **text, const char *word) {
    size_t length = strlen(word);
    if (!length || strncasecmp(*text, word, length) != 0 || isalpha((uint8_t)(*text)[length]))
        return false;
    *text += length;
    return true;
}

/* Consumes the first of the formats that fits, and returns it. */
static const char *take_format(const char **text, const char *const *formats, struct tm *tm) {
    for (; *formats; formats++) {
        struct tm parsed = *tm;
        const char *rest = strptime(*text, *formats, &parsed);
        if (rest && !isdigit((uint8_t)*rest) &&
            !(isalpha((uint8_t)*rest) && isalpha((uint8_t)rest[-1]))) {
            *tm = parsed;
            *text = rest;
            break;
        }
    }
    return *formats;
}

#define FORMATS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A year has four digits. 01/02/2026 is left out, since it means two days to different people. */
static bool take_date(const char **text, CivilTime *c) {
    size_t digits = strspn(*text, DIGITS);
    const char *format =
        take_format(text,
                    digits == 4 || digits == 8
                        ? FORMATS("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%b-%d", "%Y%m%d")
                    : digits ? FORMATS("%d/%b/%Y", "%d-%b-%Y", "%d.%m.%Y", "%d %b", "%d. %b")
                             : FORMATS("%b %dst", "%b %dnd", "%b %drd", "%b %dth", "%b %d", "I%m%d",
                                       "W%m%d", "E%m%d"),
                    &c->tm);
    if (!format)
        return false;
    c->has_date = true;
    c->has_year = strchr(format, 'Y');
    if (**text && strchr("Tt_:-", **text) && isdigit((uint8_t)(*text)[1]))
        (*text)++;
    return true;
}

static bool take_day(const char **text, CivilTime *c) {
    static const char *const words[] = {"yesterday", "today", "tomorrow"};
    for (int i = 0; i < 3 && !c->has_day; i++) {
        if (take_word(text, words[i])) {
            c->days_from_today = i - 1;
            return true;
        }
    }
    if (!c->has_day && take_format(text, FORMATS("%a"), &c->tm))
        return c->has_weekday = true;
    return (!c->has_day || c->has_weekday) && !c->has_date && take_date(text, c);
}

static bool take_year(const char **text, CivilTime *c) {
    return c->has_date && !c->has_year && strspn(*text, DIGITS) == 4 &&
           (c->has_year = take_format(text, FORMATS("%Y"), &c->tm));
}

static bool take_clock(const char **text, CivilTime *c) {
    bool is_noon = take_word(text, "noon");
    c->tm.tm_hour = is_noon ? 12 : 0;
    if (is_noon || take_word(text, "midnight"))
        return true;
    size_t digits = strspn(*text, DIGITS);
    bool is_basic = c->has_day && (digits == 4 || digits == 6);
    const char *format =
        take_format(text,
                    is_basic ? FORMATS("%H%M%S", "%H%M")
                             : FORMATS("%I:%M:%S %p", "%I:%M %p", "%I %p", "%H:%M:%S", "%H:%M"),
                    &c->tm);
    if (format && text_ends_with(format, "%S") && **text && strchr(".,", **text) &&
        isdigit((uint8_t)(*text)[1]))
        for (uint64_t scale = NS_PER_SEC / 10; isdigit((uint8_t) * ++*text); scale /= 10)
            c->fraction_ns += (**text - '0') * scale;
    return format;
}

static void set_offset(CivilTime *c, int minutes_east) {
    snprintf(c->zone, sizeof c->zone, "UTC%c%d:%02d", minutes_east > 0 ? '-' : '+',
             abs(minutes_east) / 60, abs(minutes_east) % 60);
}

/* +01:00, -0800, +03, and after UTC or GMT also +2. */
static bool take_offset(const char **text, CivilTime *c) {
    const char *s = *text;
    struct tm tm = {0};
    if ((*s != '+' && *s != '-') || !c->has_clock)
        return false;
    if (strspn(s + 1, DIGITS) == 1) {
        tm.tm_gmtoff = strtol(s, (char **)text, 10) * 3600;
    } else if (!take_format(text, FORMATS("%z"), &tm)) {
        return false;
    }
    set_offset(c, tm.tm_gmtoff / 60);
    return true;
}

/* Those that have one meaning, unlike CST, IST or BST. The local zone's own come first. */
static bool take_abbreviation(const char **text, CivilTime *c) {
    static const struct {
        const char *name;
        int hours_east;
    } known[] = {{"UTC", 0},   {"GMT", 0},   {"UT", 0},    {"Z", 0},    {"WET", 0},   {"WEST", 1},
                 {"CET", 1},   {"CEST", 2},  {"EET", 2},   {"EEST", 3}, {"SAST", 2},  {"MSK", 3},
                 {"HKT", 8},   {"SGT", 8},   {"AWST", 8},  {"JST", 9},  {"KST", 9},   {"AEST", 10},
                 {"AEDT", 11}, {"NZST", 12}, {"NZDT", 13}, {"EDT", -4}, {"EST", -5},  {"CDT", -5},
                 {"MDT", -6},  {"MST", -7},  {"PDT", -7},  {"PST", -8}, {"AKDT", -8}, {"AKST", -9},
                 {"HST", -10}};
    tzset();
    for (int is_dst = 0; is_dst < 2; is_dst++) {
        if (!text_equal(tzname[is_dst], "UTC") && !text_equal(tzname[is_dst], "GMT") &&
            take_word(text, tzname[is_dst])) {
            c->tm.tm_isdst = is_dst;
            return true;
        }
    }
    for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
        if (take_word(text, known[i].name)) {
            set_offset(c, 60 * known[i].hours_east);
            return true;
        }
    }
    return false;
}

/* Returns 1 if it took one. A name after an offset only repeats it. */
static int take_zone(const char **text, CivilTime *c) {
    if (take_offset(text, c) || (!*c->zone && take_abbreviation(text, c)))
        return 1;
    int letters = strspn(*text, LETTERS);
    bool is_path = letters && (*text)[letters] == '/';
    int length = is_path ? (int)strspn(*text, LETTERS DIGITS "/_+-") : letters;
    if (!length || (!c->has_clock && !c->has_day))
        return 0;
    if (!*c->zone) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%.*s", getenv("TZDIR") ?: "/usr/share/zoneinfo", length,
                 *text);
        if (!is_path || access(path, R_OK) < 0 || length >= (int)sizeof c->zone)
            return is_path || isupper((uint8_t)(*text)[length - 1]) ? -ENOENT : 0;
        snprintf(c->zone, sizeof c->zone, "%.*s", length, *text);
    } else if (!is_path && !isupper((uint8_t)(*text)[length - 1])) {
        return 0;
    }
    *text += length;
    return 1;
}

/* Punctuation, the "at" and "@" between a date and a time, and remarks such as JavaScript's
 * "(Central European Time)" and Go's "m=+0.1". */
static const char *skip_filler(const char *text) {
    const char *before;
    do {
        before = text;
        text += strspn(text, " \t,@[]\"'");
        take_word(&text, "at");
        if (text_after(text, "\u202f") || text_after(text, "\u00a0"))
            text += *text == '\xe2' ? 3 : 2;
        if ((*text == '(' && text_ends_with(text, ")")) || text_after(text, "m=+"))
            text += strlen(text);
    } while (text != before);
    return text;
}

int civil_time_parse(const char *text, CivilTime *ret) {
    CivilTime c = {.tm.tm_isdst = -1};
    while (*(text = skip_filler(text))) {
        int r = 1;
        if (take_day(&text, &c) || take_year(&text, &c))
            c.has_day = true;
        else if (!c.has_clock && take_clock(&text, &c))
            c.has_clock = true;
        else
            r = take_zone(&text, &c);
        if (r <= 0)
            return r ?: -EINVAL;
    }
    *ret = c;
    return c.has_day || c.has_clock ? 0 : -EINVAL;
}

typedef struct SavedZone {
    bool is_changed;
    char *value;
} SavedZone;

static SavedZone enter_zone(const char *zone) {
    const char *current = getenv("TZ");
    SavedZone saved = {*zone, *zone && current ? strdup(current) : NULL};
    if (*zone)
        setenv("TZ", zone, true);
    tzset();
    return saved;
}

static void leave_zone(SavedZone *saved) {
    if (saved->value)
        setenv("TZ", saved->value, true);
    else if (saved->is_changed)
        unsetenv("TZ");
    free(saved->value);
    tzset();
}

/* Where daylight saving skips midnight, the day starts an hour later. */
static int place_on(const CivilTime *c, struct tm day, uint64_t *ret) {
    for (int hour = c->tm.tm_hour; hour <= c->tm.tm_hour + !c->has_clock; hour++) {
        struct tm tm = {c->tm.tm_sec,
                        c->tm.tm_min,
                        hour,
                        day.tm_mday,
                        day.tm_mon,
                        day.tm_year,
                        .tm_isdst = c->tm.tm_isdst};
        time_t seconds = mktime(&tm);
        if (tm.tm_mday != day.tm_mday || tm.tm_hour != hour)
            continue;
        if (seconds < 0 || seconds > SECONDS_MAX)
            return -ERANGE;
        *ret = seconds * NS_PER_SEC + c->fraction_ns;
        return 0;
    }
    return -EDOM;
}

static struct tm day_after(uint64_t wall_ns, int days) {
    struct tm day;
    localtime_r(&(time_t){wall_ns / NS_PER_SEC}, &day);
    day.tm_mday += days;
    timegm(&day);
    return day;
}

int civil_time_place_on_day(const CivilTime *c, uint64_t wall_ns, int days, uint64_t *ret_wall_ns) {
    AUTO(leave_zone) __attribute__((unused)) SavedZone saved = enter_zone(c->zone);
    return place_on(c, day_after(wall_ns, days), ret_wall_ns);
}

int civil_time_place(const CivilTime *c, uint64_t now_wall_ns, uint64_t *ret_wall_ns) {
    AUTO(leave_zone) __attribute__((unused)) SavedZone saved = enter_zone(c->zone);
    if (c->has_year)
        return place_on(c, c->tm, ret_wall_ns);
    if (c->has_day && !c->has_date && !c->has_weekday)
        return place_on(c, day_after(now_wall_ns, c->days_from_today), ret_wall_ns);

    /* Back by days, or for a date by years. Today's date is today, also at a later hour. */
    struct tm today = day_after(now_wall_ns, 0);
    if (c->has_date && c->tm.tm_mon == today.tm_mon && c->tm.tm_mday == today.tm_mday)
        return place_on(c, today, ret_wall_ns);
    for (int back = 0; back <= 8; back++) {
        struct tm day = day_after(now_wall_ns, c->has_date ? 0 : -back);
        if (c->has_date)
            day = (struct tm){
                .tm_mday = c->tm.tm_mday, .tm_mon = c->tm.tm_mon, .tm_year = day.tm_year - back};
        else if (c->has_weekday && day.tm_wday != c->tm.tm_wday)
            continue;
        if (place_on(c, day, ret_wall_ns) >= 0 && *ret_wall_ns <= now_wall_ns)
            return 0;
    }
    return -EDOM;
}

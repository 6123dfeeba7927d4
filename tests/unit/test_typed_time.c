/* Times and windows as people type and paste them. */
#include "client/cli/typed_time.h"
#include "common/base/clock.h"
#include "tests/unit/unit.h"

/* Thursday 2026-01-15 12:00:00 in Berlin. */
#define NOON 1768474800
#define HOUR 3600
#define DAY (24 * HOUR)
#define MONTH 2629800 /* as systemd has it */

static int set_zone(void **state) {
    (void)state;
    return setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
}

static void every_spelling_gives_its_time(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t seconds, ms;
    } cases[] = {
        {"now", NOON, 0},
        {"@1766650000.250", 1766650000, 250},
        {"-10m", NOON - 600, 0},
        {"-1h 30min", NOON - 5400, 0},
        {"+90", NOON + 90, 0},
        {"10 min ago", NOON - 600, 0},
        {" 2 Hours AGO\r\n", NOON - 2 * HOUR, 0},
        {"10m", NOON - 600, 0},
        {"03:12", NOON - 9 * HOUR + 720, 0},
        {"3:12:05.5", NOON - 9 * HOUR + 725, 500},
        {"12:00", NOON, 0},
        {"12:01", NOON - DAY + 60, 0},
        {"11:30 pm", NOON - HOUR * 25 / 2, 0},
        {"10:00 UTC", NOON - HOUR, 0},
        {"today", NOON - 12 * HOUR, 0},
        {"Yesterday", NOON - 36 * HOUR, 0},
        {"yesterday 23:00", NOON - 13 * HOUR, 0},
        {"2026-01-15", NOON - 12 * HOUR, 0},
        {"2026-01-15 12:00", NOON, 0},
        {"2026/1/15 12:00:00", NOON, 0},
        {"2026-01-15T12:00:00,125", NOON, 125},
        {"2026-01-15T11:00:00Z", NOON, 0},
        {"2026-01-15t11:00:00.001z", NOON, 1},
        {"2026-01-15T16:30:00+05:30", NOON, 0},
        {"2026-01-15T03:00-0800", NOON, 0},
        {"20260115T110000Z", NOON, 0},
        {"Thu 2026-01-15 12:00:00 CET", NOON, 0},
        {"Jan 15 12:00:00", NOON, 0},
        {"Jan 16 12:00:00", NOON - 364 * DAY, 0},
        {"2025-10-26 02:30 CEST", 1761438600, 0},
        {"2025-10-26 02:30 CET", 1761438600 + HOUR, 0},
        {"Thu Jan 15 12:00:00 CET 2026", NOON, 0},
        {"Thu Jan 15 11:00:00 AM UTC 2026", NOON, 0},
        {"Thu 15 Jan 2026 12:00:00 PM CET", NOON, 0},
        {"Thu, 15 Jan 2026 06:00:00 -0500", NOON, 0},
        {"Thu, 15 Jan 2026 11:00:00 GMT", NOON, 0},
        {"Thu Jan 15 12:00:00 2026 +0100", NOON, 0},
        {"[15/Jan/2026:11:00:00 +0000]", NOON, 0},
        {"2026-01-15 11:00:00.123 UTC", NOON, 123},
        {"2026-01-15 11:00:00+00", NOON, 0},
        {"2026-01-15 12:00:00.5 +0100 CET m=+0.1", NOON, 500},
        {"Thu Jan 15 2026 12:00:00 GMT+0100 (Central European Standard Time)", NOON, 0},
        {"Jan 15, 2026 @ 12:00:00.000", NOON, 0},
        {"I0115 12:00:00.250000", NOON, 250},
        {"15.01.2026 12:00", NOON, 0},
        {"2026-01-15 06:00 America/New_York", NOON, 0},
        {"12:00 Europe/Berlin", NOON, 0},
        {"03:00 PST", NOON, 0},
        {"2025-09-07 America/Santiago", 1757217600, 0},
        {"yesterday noon", NOON - DAY, 0},
        {"now-1h", NOON - HOUR, 0},
        {"an hour ago", NOON - HOUR, 0},
        {"1 month ago", NOON - MONTH, 0},
        {"-3M", NOON - 3 * MONTH, 0},
        {"1 year ago", NOON - 12 * MONTH, 0},
        {"1766650000", 1766650000, 0},
        {"1766650000250", 1766650000, 250},
        {"1766650000250000000", 1766650000, 250},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        uint64_t ns = 0;
        if (parse_time(cases[i].text, NOON * NS_PER_SEC, &ns, NULL) < 0 ||
            ns != cases[i].seconds * NS_PER_SEC + cases[i].ms * NS_PER_MS)
            fail_msg("'%s' gave %s", cases[i].text, format_time_iso(ns).text);
    }
}

static void doubtful_times_are_refused(void **state) {
    (void)state;
    static const char *const texts[] = {
        "",
        "ago",
        "12",
        "@",
        "@-1",
        "@1766650000000",
        "24:00",
        "12:60",
        "01/02/2026",
        "26-01-15",
        "2026-02-30",
        "2026-03-29 02:30",
        "1969-12-30",
        "9999-01-01",
        "-10m ago",
        "12:00 CST",
        "12:00 Europe/Nowhere",
        "17666500002",
        "2026-01-15 12",
    };
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        uint64_t ns;
        if (parse_time(texts[i], NOON * NS_PER_SEC, &ns, NULL) >= 0)
            fail_msg("'%s' gave %s", texts[i], format_time_iso(ns).text);
    }
}

static void a_bare_time_belongs_with_the_other_end(void **state) {
    (void)state;
    static const struct {
        const char *since, *until;
        int64_t start, minutes;
    } cases[] = {
        {"11:55", "12:05", NOON - 300, 10},
        {"Jan 15 11:55", "Jan 15 12:05", NOON - 300, 10},
        {"03:10", "03:15", NOON - 9 * HOUR + 600, 5},
        {"13:00", "14:00", NOON - 23 * HOUR, 60},
        {"23:50", "00:10", NOON - 12 * HOUR - 600, 20},
        {"2026-01-10 03:10", "03:15", NOON - 5 * DAY - 9 * HOUR + 600, 5},
        {"03:10", "2026-01-10 03:15", NOON - 5 * DAY - 9 * HOUR + 600, 5},
        {"2026-01-10 23:50", "00:10", NOON - 4 * DAY - 12 * HOUR - 600, 20},
        {"2026-01-10 11:00 UTC", "11:30", NOON - 5 * DAY, 30},
        {"yesterday 09:00", "10:00", NOON - 27 * HOUR, 60},
        {"-10min", "12:05", NOON - 600, 15},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        Window w;
        assert_ok(parse_window(cases[i].since, cases[i].until, NOON * NS_PER_SEC, &w, NULL));
        if (w.since != cases[i].start * NS_PER_SEC ||
            w.until != w.since + cases[i].minutes * NS_PER_MIN)
            fail_msg("%s to %s gave %s", cases[i].since, cases[i].until, format_window(w).text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_gives_its_time),
        cmocka_unit_test(doubtful_times_are_refused),
        cmocka_unit_test(a_bare_time_belongs_with_the_other_end),
    };
    return cmocka_run_group_tests(tests, set_zone, NULL);
}

#include "common/base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"

#define NS_PER_MONTH (2629800 * NS_PER_SEC) /* a twelfth of 365.25 days */

typedef struct Unit {
    const char *spellings; /* each between spaces; two spaces stand for no unit */
    uint64_t factor;
} Unit;

static const Unit time_units[] = {
    {" ns nsec ", 1},
    {" us usec ", NS_PER_US},
    {" ms msec millisecond milliseconds ", NS_PER_MS},
    {"  s sec secs second seconds ", NS_PER_SEC},
    {" m min mins minute minutes ", NS_PER_MIN},
    {" h hr hrs hour hours ", NS_PER_HOUR},
    {" d day days ", NS_PER_DAY},
    {" w week weeks ", 7 * NS_PER_DAY},
    {" mo month months ", NS_PER_MONTH},
    {" y yr year years ", 12 * NS_PER_MONTH},
    {NULL, 0},
};

static const Unit size_units[] = {
    {"  b byte bytes ", 1}, {" k kb kib ", KIB},        {" m mb mib ", MIB},
    {" g gb gib ", GIB},    {" t tb tib ", 1024 * GIB}, {NULL, 0},
};

/* Consumes a word, which may be empty, and finds it among the units. */
static const Unit *take_unit(const char **text, const Unit *units) {
    const char *word = text_skip_spaces(*text);
    int length = 0;
    while (isalpha((uint8_t)word[length]) && length < 16)
        length++;
    *text = text_skip_spaces(word + length);

    char padded[20];
    snprintf(padded, sizeof padded, " %.*s ", length, word);
    for (; units->spellings; units++)
        if (strcasestr(units->spellings, padded))
            return units;
    return NULL;
}

/* Consumes a decimal number and its unit, in integers, so that "0.1s" is exact. */
static int take_quantity(const char **text, const Unit *units, uint64_t *ret) {
    const char *p = text_skip_spaces(*text);
    __uint128_t digits = 0, divisor = 1;
    size_t count = 0;
    for (bool fraction = false; isdigit((uint8_t)*p) || (*p == '.' && !fraction); p++) {
        if (*p == '.') {
            fraction = true;
            continue;
        }
        if (++count > 22)
            return -ERANGE;
        digits = digits * 10 + (*p - '0');
        divisor *= fraction ? 10 : 1;
    }
    const Unit *unit = take_unit(&p, units);
    if (!count || !unit)
        return -EINVAL;
    __uint128_t value = digits * unit->factor / divisor;
    if (value > INT64_MAX)
        return -ERANGE;
    *text = p;
    *ret = value;
    return 0;
}

int parse_uint(const char *text, uint64_t max, uint64_t *ret) {
    text = text_skip_spaces(text);
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((uint8_t)*text) || *text_skip_spaces(end))
        return -EINVAL;
    if (errno || value > max)
        return -ERANGE;
    *ret = value;
    return 0;
}

int parse_bool(const char *text, bool *ret) {
    static const Unit words[] = {{" yes y true on ", 1}, {" no n false off ", 0}, {NULL, 0}};
    uint64_t value;
    if (parse_uint(text, 1, &value) < 0) {
        const Unit *word = take_unit(&text, words);
        if (!word || *text)
            return -EINVAL;
        value = word->factor;
    }
    *ret = value;
    return 0;
}

static bool counts_in_capital_m(const char *quantity) {
    const char *unit = quantity + strspn(quantity, "0123456789. \t");
    return unit[0] == 'M' && !isalpha((uint8_t)unit[1]);
}

static int parse_time_span(const char *text, bool has_months, uint64_t *ret) {
    static const Unit months[] = {{" m ", NS_PER_MONTH}, {NULL, 0}};
    uint64_t total = 0;
    do {
        uint64_t part;
        const char *start = text;
        int r = take_quantity(&text, has_months && counts_in_capital_m(text) ? months : time_units,
                              &part);
        if (r < 0)
            return r;
        /* Only the last part may go without a unit: "1 2" and "1.2.3" are mistakes. */
        if (*text && strspn(start, "0123456789. \t") >= (size_t)(text - start))
            return -EINVAL;
        has_months &= part >= 12 * NS_PER_MONTH;
        total += part;
        if (total > INT64_MAX)
            return -ERANGE;
    } while (*text);
    *ret = total;
    return 0;
}

int parse_duration_ns(const char *text, uint64_t *ret) {
    return parse_time_span(text, false, ret);
}

int parse_age_ns(const char *text, uint64_t *ret) {
    return parse_time_span(text, true, ret);
}

int parse_size(const char *text, uint64_t *ret) {
    uint64_t value;
    int r = take_quantity(&text, size_units, &value);
    if (r < 0)
        return r;
    if (*text)
        return -EINVAL;
    *ret = value;
    return 0;
}

ShortText format_size(uint64_t bytes) {
    ShortText out;
    double value = (double)bytes;
    const char *suffix = "BKMGTPE";
    for (; value >= 1024; suffix++)
        value /= 1024;
    snprintf(out.text, sizeof out.text, "%.*f%c", *suffix != 'B', value, *suffix);
    return out;
}

ShortText format_duration(uint64_t ns) {
    static const Unit steps[] = {{"d", NS_PER_DAY}, {"h", NS_PER_HOUR}, {"min", NS_PER_MIN},
                                 {"s", NS_PER_SEC}, {"ms", NS_PER_MS},  {"us", NS_PER_US},
                                 {"ns", 1}};
    ShortText out = {"0s"};
    if (!ns)
        return out;
    const Unit *unit = steps;
    while (ns < unit->factor)
        unit++;

    if (unit->factor <= NS_PER_SEC) {
        snprintf(out.text, sizeof out.text, "%.4g%s", (double)ns / (double)unit->factor,
                 unit->spellings);
        return out;
    }
    int length =
        snprintf(out.text, sizeof out.text, "%" PRIu64 "%s", ns / unit->factor, unit->spellings);
    uint64_t rest = ns % unit->factor / unit[1].factor;
    if (rest)
        snprintf(out.text + length, sizeof out.text - length, " %" PRIu64 "%s", rest,
                 unit[1].spellings);
    return out;
}

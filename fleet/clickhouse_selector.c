/* The selectors of common/query/selector.c, in SQL. */
#include <inttypes.h>

#include "common/base/text.h"
#include "fleet/clickhouse.h"
#include "fleet/clickhouse_query.h"

static void put_equal(Buffer *out, const char *column, const char *value) {
    buffer_printf(out, " OR %s = ", column);
    clickhouse_quote(out, "", value, "");
}

static void put_call(Buffer *out, const char *start, const char *before, const char *value,
                     const char *after, const char *end) {
    buffer_printf(out, " OR %s, ", start);
    clickhouse_quote(out, before, value, after);
    buffer_puts(out, end);
}

static void put_number(Buffer *out, const char *column, const char *value) {
    uint64_t number;
    if (parse_uint(value, INT32_MAX, &number) >= 0)
        buffer_printf(out, " OR %s = %" PRIu64, column, number);
}

static void put_comm(Buffer *out, const char *column, const char *value) {
    char cut[COMM_LENGTH_MAX + 1];
    snprintf(cut, sizeof cut, "%s", value);
    put_equal(out, column, value);
    put_equal(out, column, cut);
}

/* A glob, as an expression for one component of a path. */
static void put_unit_glob(Buffer *out, const char *typed) {
    AUTO(buffer_done) Buffer glob = {0}, regex = {0};
    selector_unit_glob(typed, &glob);
    for (const char *c = buffer_string(&glob); *c; c++) {
        const char *end = *c == '[' && c[1] ? strchr(c + 2, ']') : NULL;
        if (end) {
            buffer_puts(&regex, c[1] == '!' || c[1] == '^' ? "[^/" : "[");
            for (c += 1 + (c[1] == '!' || c[1] == '^'); c < end; c++)
                buffer_printf(&regex, *c == '-' ? "%c" : "\\x%02x", (uint8_t)*c);
            buffer_puts(&regex, "]");
        } else {
            buffer_printf(&regex,
                          *c == '*'   ? "[^/]*"
                          : *c == '?' ? "[^/]"
                                      : "\\x%02x",
                          (uint8_t)*c);
        }
    }
    if (regex.size)
        put_call(out, "match(concat(cgroup, '/', unit, '/')", "/", buffer_string(&regex), "/", ")");
}

static void put_term(Buffer *out, const SelectorTerm *term) {
    SelectorKey key = term->key;
    const char *value = term->value;
    switch (key) {
    case SELECT_PID:
        put_number(out, "pid", value);
        break;
    case SELECT_THREAD:
        put_number(out, "tid", value);
        put_comm(out, "thread", value);
        break;
    case SELECT_COMM:
        put_comm(out, "process", value);
        put_comm(out, "thread", value);
        break;
    case SELECT_UNIT:
        put_equal(out, "unit", value);
        put_unit_glob(out, term->typed);
        put_call(out, "position(concat(cgroup, '/')", "/", value, "/", ") > 0");
        break;
    case SELECT_CGROUP:
        put_call(out, "position(concat(cgroup, '/')", "", text_equal(value, "/") ? "" : value, "/",
                 ") = 1");
        break;
    case SELECT_CONTAINER:
        put_equal(out, "container", value);
        put_call(out, "position(container_id", "", value, "", ") = 1");
        break;
    case SELECT_HOST:
        buffer_puts(out, " OR lower(host) = lower(");
        clickhouse_quote(out, "", value, "");
        buffer_puts(out, ")");
        break;
    case SELECT_LABEL:
        put_call(out, "has(labels", "", value, "", ")");
        break;
    default:
        put_equal(out, selector_key_names[key], value);
    }
}

/* Any of the values of one key, or of one label, will do. */
static bool are_alternatives(const SelectorTerm *a, const SelectorTerm *b) {
    return a->key == b->key &&
           (a->key != SELECT_LABEL || strncmp(a->value, b->value, strcspn(a->value, "=") + 1) == 0);
}

void clickhouse_conditions(Buffer *out, const Selector *selector, bool hosts_only) {
    const SelectorTerm *terms = selector->terms;
    for (size_t i = 0; i < selector->term_count; i++) {
        SelectorKey key = terms[i].key;
        size_t first = 0;
        while (!are_alternatives(&terms[first], &terms[i]))
            first++;
        /* A build ID is matched afterwards, against the stacks that come back. */
        if (first < i || key == SELECT_BUILD_ID ||
            (hosts_only && key != SELECT_HOST && key != SELECT_LABEL))
            continue;
        buffer_puts(out, " AND (0");
        for (size_t j = i; j < selector->term_count; j++)
            if (are_alternatives(&terms[i], &terms[j]))
                put_term(out, &terms[j]);
        buffer_puts(out, ")");
    }
}

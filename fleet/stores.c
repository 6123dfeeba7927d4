#include "fleet/stores.h"

#include <malloc.h>

#include "common/base/text.h"
#include "fleet/clickhouse_query.h"
#include "fleet/push.h"

#define CREDENTIAL_NAME "perfd-push.credentials"

static const char *value_of(const char *word, const char *name) {
    const char *rest = text_after(word, name);
    return rest && *rest == '=' ? rest + 1 : NULL;
}

static const char *find_text(char **words, const char *name) {
    for (; *words; words++)
        if (value_of(*words, name))
            return value_of(*words, name);
    return NULL;
}

static uint64_t find_number(char **words, const char *name, uint64_t standard) {
    parse_uint(find_text(words, name) ?: "", UINT64_MAX, &standard);
    return standard;
}

static int connect_to_store(Http *http, char **words, uint64_t timeout_ns, uint64_t tries) {
    static char credential[PATH_MAX];
    HttpSettings settings = {
        .url = find_text(words, "url") ?: "",
        .credentials = find_text(words, "credentials"),
        .ca_file = find_text(words, "ca-file"),
        .tenant = find_text(words, "tenant"),
        .timeout_ns = find_number(words, "timeout", timeout_ns),
        .retries = find_number(words, "tries", tries) - 1,
    };
    const char *directory = getenv("CREDENTIALS_DIRECTORY");
    if (!settings.credentials && directory) {
        snprintf(credential, sizeof credential, "%s/" CREDENTIAL_NAME, directory);
        settings.credentials = access(credential, F_OK) == 0 ? credential : NULL;
        settings.may_lack_credentials = true;
    }
    return http_open(http, &settings);
}

static int push(char **words, const char *store, int (*sink_new)(Http *, Sink **)) {
    const char *cursor_path = find_text(words, "cursor"), *how = find_text(words, "anonymize");
    AUTO(http_done) Http http = {0};
    AUTO(push_cursor_done) PushCursor cursor = {.fd = -1};
    Anonymizer anonymizer;
    Sink *sink = NULL;
    /* A cursor that has passed over the CPU samples is not one for sending them. */
    FleetEvents events = find_number(words, "events", FLEET_ALWAYS_ON);
    char purpose[32];
    snprintf(purpose, sizeof purpose, "%s%s", store, events == FLEET_WAITS ? "-off-cpu" : "");
    int r = connect_to_store(&http, words, 30 * NS_PER_SEC, 5);
    if (r >= 0 && how)
        r = anonymizer_init(&anonymizer, how);
    if (r >= 0)
        r = push_cursor_open(&cursor, cursor_path, purpose);
    if (r >= 0)
        r = sink_new(&http, &sink);
    if (r < 0)
        return r;

    sink->cursor = &cursor;
    sink->series_limit = find_number(words, "series", 0);
    /* Else the heap keeps each smaller copy of a table that has grown. */
    mallopt(M_MMAP_THRESHOLD, MIB);
    if (!cursor_path)
        log_warning("Without --cursor FILE, the next push will send all of this again.");
    if (how && (!*how || text_equal(how, "keyed")))
        log_warning(
            "Each push will hash names differently. --anonymize=key:FILE keeps them alike.");
    r = push_run(find_text(words, "directory") ?: "", events, sink, &cursor,
                 how ? &anonymizer : NULL);
    sink->free(sink);
    return r;
}

int fleet_push_to_clickhouse(int argc, char **argv) {
    (void)argc;
    return push(argv, "clickhouse", clickhouse_sink_new);
}

int fleet_push_to_pyroscope(int argc, char **argv) {
    (void)argc;
    return push(argv, "pyroscope", pyroscope_sink_new);
}

int fleet_query_clickhouse(int argc, char **argv) {
    (void)argc;
    char **words = argv + 1;
    AUTO(http_done) Http http = {0};
    FleetQuery query = {
        .window = {find_number(words, "since", 0), find_number(words, "until", UINT64_MAX)},
        .detail = find_number(words, "detail", 0),
        .events = find_number(words, "events", FLEET_ALWAYS_ON),
    };
    int r = connect_to_store(&http, words, 5 * NS_PER_MIN, 1);
    for (char **word = words; *word; word++) {
        for (SelectorKey key = 0; r >= 0 && key < SELECTOR_KEY_COUNT; key++) {
            const char *value = value_of(*word, selector_key_names[key]);
            Problem problem;
            if (value && selector_add(&query.selector, key, value, &problem) < 0)
                r = usage_error("%s", problem.text);
        }
    }
    if (r >= 0)
        r = clickhouse_query(&http, &query, stdout);
    selector_done(&query.selector);
    return r;
}

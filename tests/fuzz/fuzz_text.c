/* Reads the input as each thing that a person types: a time, a quantity, a selector and a name. */
#include "client/cli/typed_time.h"
#include "common/base/text.h"
#include "common/query/selector.h"

#define NOW_WALL_NS (1766650000 * NS_PER_SEC)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_as_time(const char *text) {
    uint64_t time_ns, again_ns;
    Problem problem;
    if (parse_time(text, NOW_WALL_NS, &time_ns, &problem) < 0)
        return;
    format_window((Window){time_ns, NOW_WALL_NS});
    if (parse_time(format_time_iso(time_ns).text, NOW_WALL_NS, &again_ns, &problem) >= 0 &&
        again_ns / NS_PER_MS != time_ns / NS_PER_MS)
        abort();
}

static void read_as_quantity(const char *text) {
    uint64_t value;
    parse_uint(text, UINT64_MAX, &value);
    if (parse_duration_ns(text, &value) >= 0)
        format_duration(value);
    if (parse_size(text, &value) >= 0)
        format_size(value);
}

static void read_as_selector(const char *text) {
    AUTO(selector_done) Selector selector = {0};
    AUTO(buffer_done) Buffer description = {0};
    for (SelectorKey key = 0; key < SELECTOR_KEY_COUNT; key++)
        selector_add(&selector, key, text, &(Problem){0});
    selector_describe(&selector, &description);
    selector_matches_cgroup(&selector, text);
    selector_matches_host(&selector, text, "role=web\n");
}

static void read_as_name(const char *name) {
    AUTO(buffer_done) Buffer escaped = {0}, restored = {0};
    text_escape(&escaped, name, ";");
    text_unescape(&restored, buffer_string(&escaped));
    if (!text_equal(buffer_string(&restored), name) || strpbrk(buffer_string(&escaped), ";\n\033"))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FREE char *text = strndup((const char *)data, size);
    if (!text)
        return 0;
    read_as_time(text);
    read_as_quantity(text);
    read_as_selector(text);
    read_as_name(text);
    return 0;
}

#include "common/protocol/capture_request.h"

#include "common/base/clock.h"
#include "common/base/text.h"

#define SELECTORS_MAX 256
#define SECS_MAX 1e9

void capture_request_done(CaptureRequest *request) {
    selector_done(&request->selector);
    *request = (CaptureRequest){0};
}

json_object *capture_request_to_json(const CaptureRequest *request) {
    AUTO_JSON json_object *json = json_object_new_object();
    json_object *select = json_set(json, "select", json_object_new_array());
    for (size_t i = 0; i < request->selector.term_count; i++) {
        const SelectorTerm *term = &request->selector.terms[i];
        json_object *item = json_append(select, json_object_new_object());
        if (!item)
            return NULL;
        json_set_name(item, "key", selector_key_names[term->key]);
        json_set_name(item, "value", selector_term_text(term));
    }
    if (request->duration_ns)
        json_set(json, "secs", json_object_new_double((double)request->duration_ns / NS_PER_SEC));
    if (request->follow_pid)
        json_set_uint(json, "follow", request->follow_pid);
    if (request->frequency_hz)
        json_set_uint(json, "frequency", request->frequency_hz);
    if (request->period)
        json_set_uint(json, "period", request->period);
    if (request->event[0])
        json_set_name(json, "event", request->event);
    if (request->from_looks)
        json_set(json, "from_looks", json_object_new_boolean(true));
    if (request->threads)
        json_set(json, "threads", json_object_new_boolean(true));
    if (request->off_cpu)
        json_set(json, "off_cpu", json_object_new_boolean(true));
    if (request->keep_failed)
        json_set(json, "keep_failed", json_object_new_boolean(true));
    if (request->wall)
        json_set(json, "wall", json_object_new_boolean(true));
    return TAKE(json);
}

static int add_term(Selector *selector, const char *key, const char *value, Problem *problem) {
    for (SelectorKey k = 0; k < SELECTOR_KEY_COUNT; k++)
        if (text_equal(selector_key_names[k], key))
            return selector_add(selector, k, value, problem) < 0 ? -EINVAL : 0;
    return problem_set(problem, -EINVAL,
                       "There is no selector '%s'. The interface's description lists them", key);
}

static int read_selector(json_object *json, Selector *selector, Problem *problem) {
    static const char *const short_forms[] = {"unit", "cgroup", "comm"};
    AUTO(buffer_done) Buffer scratch = {0};
    json_object *select = json_get(json, "select");
    if (json_length(select) > SELECTORS_MAX)
        return problem_set(problem, -EINVAL, "A capture takes at most %d selectors", SELECTORS_MAX);

    int r = 0;
    if (json_get(json, "pid"))
        r = add_term(selector, "pid", json_text(json_get(json, "pid")), problem);
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(short_forms); i++) {
        const char *key = short_forms[i];
        if (json_get(json, key))
            r = add_term(selector, key, json_get_name(json, key, &scratch), problem);
    }
    for (size_t i = 0; r >= 0 && i < json_length(select); i++) {
        json_object *item = json_object_array_get_idx(select, i);
        r = add_term(selector, json_get_string(item, "key"), json_get_name(item, "value", &scratch),
                     problem);
    }
    return r;
}

static int check_numbers(json_object *json, Problem *problem) {
    static const struct {
        const char *key;
        double min, max;
    } ranges[] = {
        {"secs", 1e-3, SECS_MAX},
        {"follow", 1, INT32_MAX},
        {"frequency", 1, INT32_MAX},
        {"period", 1, 1e15},
    };
    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
        json_object *member = json_get(json, ranges[i].key);
        double value = json_get_double(json, ranges[i].key);
        if (member && !(value >= ranges[i].min && value <= ranges[i].max))
            return problem_set(problem, -EINVAL, "%s must be from %.16g to %.16g, not %s",
                               ranges[i].key, ranges[i].min, ranges[i].max, json_text(member));
    }
    return 0;
}

int capture_request_from_json(json_object *json, CaptureRequest *ret, Problem *problem) {
    int r = check_numbers(json, problem);
    if (r < 0)
        return r;
    AUTO(capture_request_done)
    CaptureRequest request = {
        .duration_ns = (uint64_t)(json_get_double(json, "secs") * 1e6 + 0.5) * NS_PER_US,
        .follow_pid = json_get_uint(json, "follow"),
        .frequency_hz = json_get_uint(json, "frequency"),
        .period = json_get_uint(json, "period"),
        .from_looks = json_get_bool(json, "from_looks"),
        .threads = json_get_bool(json, "threads"),
        .off_cpu = json_get_bool(json, "off_cpu"),
        .keep_failed = json_get_bool(json, "keep_failed"),
        .wall = json_get_bool(json, "wall"),
    };
    snprintf(request.event, sizeof request.event, "%s", json_get_string(json, "event"));
    if (request.frequency_hz && request.period)
        return problem_set(problem, -EINVAL, "Give a frequency or a period, not both");
    bool opens_event =
        request.event[0] || request.period || request.frequency_hz || request.keep_failed;
    if (request.from_looks && (opens_event || !(request.off_cpu || request.wall)))
        return problem_set(problem, -EINVAL,
                           "from_looks needs off_cpu or wall, at the always-on rate");
    if (request.threads && (opens_event || request.off_cpu || request.wall))
        return problem_set(problem, -EINVAL, "threads goes with no other event or rate");
    if ((request.off_cpu || request.wall) && (request.event[0] || request.period))
        return problem_set(problem, -EINVAL, "An off-CPU capture takes no event and no period");

    r = read_selector(json, &request.selector, problem);
    if (r < 0)
        return r;
    *ret = request;
    request = (CaptureRequest){0};
    return 0;
}

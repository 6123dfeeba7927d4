#include "common/perf/events.h"

#include <inttypes.h>

#include "common/perf/facts.h"
#include "common/perf/layout.h"

void perf_events_done(PerfEvents *e) {
    for (size_t i = 0; i < e->count; i++) {
        buffer_done(&e->items[i]->attr_bytes);
        buffer_done(&e->items[i]->ids);
        free(e->items[i]);
    }
    free(e->items);
    map_done(&e->by_id);
    *e = (PerfEvents){0};
}

int perf_events_add(PerfEvents *e, Cursor attr, Cursor ids) {
    if (e->count == PERF_EVENTS_MAX)
        return -E2BIG;
    if (ARRAY_RESERVE(e->items, e->capacity, e->count + 1) < 0)
        return -ENOMEM;
    PerfEvent *event = calloc(1, sizeof(*event));
    if (!event)
        return -ENOMEM;
    event->index = e->count;
    e->items[e->count++] = event;

    buffer_append(&event->attr_bytes, attr.data, attr.size);
    buffer_append(&event->ids, ids.data, ids.size);
    cursor_read(&attr, &event->attr, MIN(attr.size, sizeof(event->attr)));
    while (cursor_left(&ids) >= sizeof(uint64_t))
        if (map_put(&e->by_id, cursor_u64(&ids), event) < 0)
            return -ENOMEM;
    return event->attr_bytes.failed || event->ids.failed ? -ENOMEM : 0;
}

static int learn(void *userdata, PerfFact what, const PerfFacts *facts) {
    PerfEvents *e = userdata;
    const FieldValue *attr = &facts->of[FACT_ATTR], *ids = &facts->of[FACT_DATA];
    uint64_t index = facts->of[FACT_INDEX].number;

    if (attr->node)
        return perf_events_add(e, cursor_make(attr->data, attr->size),
                               cursor_make(ids->data, ids->size));
    if (what == FACT_ROW && index < e->count)
        return map_put(&e->by_id, facts->of[FACT_ID].number, e->items[index]);
    return 0;
}

int perf_events_learn(PerfEvents *e, uint32_t type, Cursor body) {
    if (type != RECORD_ATTR && type != RECORD_EVENT_ID)
        return 0;
    return perf_facts_read(perf_record_layout(type)->fields, body, 0, learn, e);
}

/* Every event of a recording keeps the ID in the same place, so the first one tells where. */
static uint64_t read_id(const struct perf_event_attr *attr, Cursor record) {
    uint64_t fields = attr->sample_type;
    uint32_t type = cursor_u32(&record);
    size_t skipped = 0;

    if (!(fields & (PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER)))
        return 0;
    if (type == PERF_RECORD_SAMPLE) {
        if (!(fields & PERF_SAMPLE_IDENTIFIER))
            skipped = __builtin_popcountll(
                fields & (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR));
        cursor_seek(&record, sizeof(uint64_t) * (1 + skipped));
    } else if (perf_sample_id_size(attr, type) > 0) {
        if (!(fields & PERF_SAMPLE_IDENTIFIER))
            skipped = __builtin_popcountll(fields & (PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU));
        cursor_seek(&record, record.size - sizeof(uint64_t) * (1 + skipped));
    } else
        return 0;
    return cursor_u64(&record);
}

PerfEvent *perf_events_find(const PerfEvents *e, Cursor record, bool *ret_known) {
    *ret_known = e->count > 0;
    if (e->count <= 1)
        return e->count ? e->items[0] : NULL;

    uint64_t id = read_id(&e->items[0]->attr, record);
    PerfEvent *event = id ? map_get(&e->by_id, id) : e->items[0];
    *ret_known = event;
    return event ?: e->items[0];
}

static const char *const hardware_names[] = {
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
};

static const char *const software_names[] = {
    "cpu-clock",        "task-clock",   "page-faults",  "context-switches",
    "cpu-migrations",   "minor-faults", "major-faults", "alignment-faults",
    "emulation-faults", "dummy",        "bpf-output",   "cgroup-switches",
};

void perf_event_default_name(const struct perf_event_attr *attr, char out[PERF_EVENT_NAME_MAX]) {
    uint32_t hardware = attr->config; /* a hybrid CPU's PMU is in the high half */

    if (attr->type == PERF_TYPE_HARDWARE && hardware < ARRAY_SIZE(hardware_names))
        snprintf(out, PERF_EVENT_NAME_MAX, "%s", hardware_names[hardware]);
    else if (attr->type == PERF_TYPE_SOFTWARE && attr->config < ARRAY_SIZE(software_names))
        snprintf(out, PERF_EVENT_NAME_MAX, "%s", software_names[attr->config]);
    else if (attr->type == PERF_TYPE_RAW)
        snprintf(out, PERF_EVENT_NAME_MAX, "r%" PRIx64, (uint64_t)attr->config);
    else
        snprintf(out, PERF_EVENT_NAME_MAX, "%u/config=0x%" PRIx64 "/", attr->type,
                 (uint64_t)attr->config);
}

static bool find_name(const char *const *names, size_t count, uint32_t type, const char *name,
                      struct perf_event_attr *attr) {
    size_t length = strcspn(name, ":");

    for (size_t i = 0; i < count; i++)
        if (strlen(names[i]) == length && strncmp(names[i], name, length) == 0) {
            attr->type = type;
            attr->config = i;
            return true;
        }
    return false;
}

bool perf_event_from_name(const char *name, struct perf_event_attr *attr) {
    return find_name(hardware_names, ARRAY_SIZE(hardware_names), PERF_TYPE_HARDWARE, name, attr) ||
           find_name(software_names, ARRAY_SIZE(software_names), PERF_TYPE_SOFTWARE, name, attr);
}

#include "common/profile/batch.h"

const char *const counter_kind_names[COUNTER_KIND_COUNT] = {
    [COUNTER_LOST_RING] = "lost_ring",       [COUNTER_LOST_MEMORY] = "lost_memory",
    [COUNTER_LOST_STORE] = "lost_store",     [COUNTER_LOST_CLIENT] = "lost_client",
    [COUNTER_LOST_RECORDS] = "lost_records", [COUNTER_THROTTLES] = "throttles",
    [COUNTER_RATE_LOWERED] = "rate_lowered", [COUNTER_STEAL_NS] = "steal_ns",
    [COUNTER_THROTTLED_NS] = "throttled_ns", [COUNTER_UNSAMPLED_NS] = "unsampled_ns",
};

#define ORIGIN_TEXT(member)                                                                        \
    { #member, offsetof(Origin, member), sizeof(((Origin *)0)->member) }

const OriginText origin_texts[ORIGIN_TEXT_COUNT] = {
    ORIGIN_TEXT(host),    ORIGIN_TEXT(boot_id), ORIGIN_TEXT(kernel),
    ORIGIN_TEXT(machine), ORIGIN_TEXT(scope),   ORIGIN_TEXT(labels),
};

void batch_done(Batch *b) {
    free(b->samples);
    free(b->counters);
    *b = (Batch){0};
}

int batch_count(Batch *b, CounterKind kind, StringId subject, uint64_t value) {
    if (!value)
        return 0;
    for (size_t i = 0; i < b->counter_count; i++) {
        if (b->counters[i].kind == kind && b->counters[i].subject == subject) {
            b->counters[i].value += value;
            return 0;
        }
    }
    if (ARRAY_RESERVE(b->counters, b->counter_capacity, b->counter_count + 1) < 0)
        return -ENOMEM;
    b->counters[b->counter_count++] = (Counter){kind, subject, value};
    return 0;
}

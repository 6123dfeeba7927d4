#include "daemon/capture/probe.h"

bool probe_wants_process(const ProbeHost *host, uint32_t pid) {
    const Selector *s = &host->request->selector;
    for (size_t i = 0; i < s->term_count; i++)
        if (s->terms[i].key == SELECT_PID && strtoul(s->terms[i].value, NULL, 10) == pid)
            return true;
    return !selector_has(s, SELECT_PID);
}

void probe_count_record(const ProbeHost *host, const PerfRecord *record) {
    if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES)
        host->count(host->userdata, COUNTER_LOST_RING, record->lost.count);
    else if (record->type == PERF_RECORD_THROTTLE)
        host->count(host->userdata, COUNTER_THROTTLES, 1);
}

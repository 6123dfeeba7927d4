#include "common/profile/extras.h"

#include "common/base/text.h"
#include "common/profile/memory.h"
#include "common/profile/waits.h"

unsigned extra_of_name(const char *name) {
    if (text_equal(name, OFF_CPU_EVENT))
        return EXTRA_WAITS;
    return text_equal(name, RESIDENT_EVENT) || text_equal(name, OOM_KILL_EVENT) ? EXTRA_MEMORY : 0;
}

bool event_is_extra(const Profile *p, EventId event) {
    return text_after(profile_string(p, profile_event(p, event)->name), EXTRA_PREFIX);
}

void batch_drop_extras(Batch *b, const Profile *p) {
    size_t kept = 0;
    for (size_t start = 0, end = 0; start < b->sample_count; start = end) {
        EventId event = b->samples[start].event;
        while (end < b->sample_count && b->samples[end].event == event)
            end++;
        if (event_is_extra(p, event))
            continue;
        if (kept < start)
            memmove(b->samples + kept, b->samples + start, (end - start) * sizeof *b->samples);
        kept += end - start;
    }
    b->sample_count = kept;
}

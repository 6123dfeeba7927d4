#include "daemon/replay/replay_kmem.h"

#include "common/base/text.h"
#include "common/perf/tracing.h"

#define ZERO_SIZE_POINTER 16

typedef struct KnownLayout {
    bool is_slab;
    SlabLayout layout;
} KnownLayout;

static void on_unwound(void *userdata, const Sample *sample, uint64_t lineage) {
    slab_ledger_unwound(&((ReplayKmem *)userdata)->ledger, sample, lineage);
}

static void on_lost(void *userdata) {
    const ReplayKmem *k = userdata;
    k->sink.lost(k->sink.userdata);
}

int replay_kmem_init(ReplayKmem *k, Recording *recording, Unwinder *unwinder,
                     const UnwindSink *sink) {
    *k = (ReplayKmem){
        .recording = recording,
        .sink = *sink,
        .ledger = {.userdata = sink->userdata, .settled = sink->sample},
    };
    UnwindSink own = {
        .profile = sink->profile, .userdata = k, .sample = on_unwound, .lost = on_lost};
    return unwinder_stream_new(unwinder, &own, &k->stream);
}

void replay_kmem_done(ReplayKmem *k) {
    size_t position = 0;
    for (KnownLayout *known; (known = map_next(&k->layouts, &position));)
        free(known);
    map_done(&k->layouts);
    slab_ledger_done(&k->ledger);
    unwinder_stream_free(k->stream);
    *k = (ReplayKmem){0};
}

static const KnownLayout *find_layout(ReplayKmem *k, uint64_t id) {
    if (map_get(&k->layouts, id))
        return map_get(&k->layouts, id);
    KnownLayout *known = map_ensure(&k->layouts, id, sizeof *known);
    if (!known)
        return NULL;
    TracepointFormat format;
    known->is_slab =
        tracing_data_find(&recording_lock_info(k->recording)->tracing_data, id, &format) &&
        text_equal(format.system, "kmem") &&
        slab_layout_parse(format.text, format.size, &known->layout) >= 0;
    recording_unlock_info(k->recording);
    return known;
}

static int allocate(ReplayKmem *k, const SlabLayout *layout, Cursor *payload, RawSample sample) {
    uint64_t pointer = slab_layout_read(layout, payload, SLAB_POINTER);
    uint64_t hits = MAX(sample.values[0], 1);
    SlabAllocation allocation = {
        .key = pointer > ZERO_SIZE_POINTER ? pointer : 0,
        .call_site = slab_layout_read(layout, payload, SLAB_CALL_SITE),
        .hits = hits,
        .requested = hits * slab_layout_read(layout, payload, SLAB_REQUESTED),
        .allocated = hits * slab_layout_read(layout, payload, SLAB_ALLOCATED),
    };
    if (payload->failed)
        return 0;
    int r = slab_ledger_allocate(&k->ledger, &allocation, &sample);
    if (r >= 0)
        unwinder_add(k->stream, &sample);
    return r;
}

int replay_kmem_add(ReplayKmem *k, const RawSample *sample, const PerfRecord *record) {
    const struct perf_event_attr *attr = &((const RecordedEvent *)sample->event)->perf->attr;
    if (attr->type != PERF_TYPE_TRACEPOINT || !record->sample.raw)
        return 0;
    const KnownLayout *known = find_layout(k, attr->config);
    if (!known)
        return -ENOMEM;
    if (!known->is_slab)
        return 0;
    Cursor payload = cursor_make(record->sample.raw, record->sample.raw_size);
    if (known->layout.allocates)
        return allocate(k, &known->layout, &payload, *sample);
    slab_ledger_release(&k->ledger, slab_layout_read(&known->layout, &payload, SLAB_POINTER),
                        sample->cpu);
    return 0;
}

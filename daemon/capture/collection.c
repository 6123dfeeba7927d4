#include "daemon/capture/collection.h"

int collection_init(Collection *c, size_t bytes_max) {
    *c = (Collection){.bytes_max = bytes_max};
    return profile_new(&c->profile);
}

void collection_done(Collection *c) {
    for (size_t i = 0; i < FEED_COUNT; i++)
        copier_done(&c->copiers[i]);
    batch_done(&c->batch);
    profile_free(c->profile);
    *c = (Collection){0};
}

void collection_count(Collection *c, CounterKind kind, const char *subject, uint64_t value) {
    StringId id = 0;
    if (counter_is_lost_samples(kind))
        c->lost_count += value;
    if (profile_intern_string(c->profile, subject, &id) >= 0)
        batch_count(&c->batch, kind, id, value);
}

void collection_add(Collection *c, Feed feed, const Profile *from, const Sample *sample) {
    if (profile_bytes(c->profile) + c->batch.sample_count * sizeof(Sample) >= c->bytes_max) {
        collection_count(c, COUNTER_LOST_CLIENT, NULL, sample->count);
        return;
    }
    Sample copy;
    copier_bind(&c->copiers[feed], from, c->profile);
    if (copier_sample(&c->copiers[feed], sample, &copy) < 0 || batch_add(&c->batch, &copy) < 0)
        collection_count(c, COUNTER_LOST_MEMORY, NULL, sample->count);
}

void collection_next_batch(Collection *c) {
    batch_clear(&c->batch);
    c->batch.start_ns = c->batch.end_ns;
    if (profile_bytes(c->profile) > c->bytes_max / 2)
        profile_clear(c->profile);
}

#include "daemon/capture/collection.h"

int collection_init(Collection *c, size_t bytes_max) {
    *c = (Collection){.bytes_max = bytes_max};
    return profile_new(&c->profile);
}

void collection_done(Collection *c) {
    for (size_t i = 0; i < COLLECTION_FEEDS_MAX; i++)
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

void collection_add(Collection *c, const Profile *from, const Sample *sample) {
    if (profile_bytes(c->profile) + c->batch.sample_count * sizeof(Sample) >= c->bytes_max) {
        collection_count(c, COUNTER_LOST_CLIENT, NULL, sample->count);
        return;
    }
    Copier *copier = c->copiers;
    while (copier->from && copier->from != from && copier < &c->copiers[COLLECTION_FEEDS_MAX - 1])
        copier++;
    copier_bind(copier, from, c->profile);
    Sample copy;
    if (copier_sample(copier, sample, &copy) < 0 || batch_add(&c->batch, &copy) < 0)
        collection_count(c, COUNTER_LOST_MEMORY, NULL, sample->count);
}

void collection_next_batch(Collection *c) {
    batch_clear(&c->batch);
    c->batch.start_ns = c->batch.end_ns;
    if (profile_bytes(c->profile) > c->bytes_max / 2)
        profile_clear(c->profile);
}

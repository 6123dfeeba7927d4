/* A capture's own table, and the samples that its owner has not taken yet. It keeps to a byte
 * budget: what does not fit is dropped and counted. */
#pragma once

#include "common/profile/copier.h"

#define COLLECTION_FEEDS_MAX 2 /* profiles that samples come from */

typedef struct Collection {
    size_t bytes_max;
    Profile *profile;
    Batch batch;
    Copier copiers[COLLECTION_FEEDS_MAX];
    uint64_t lost_count; /* samples, since the start */
} Collection;

int collection_init(Collection *c, size_t bytes_max);
void collection_done(Collection *c);

void collection_add(Collection *c, const Profile *from, const Sample *sample);
void collection_count(Collection *c, CounterKind kind, const char *subject, uint64_t value);

/* Empties the batch, which the owner has dealt with, and clears a table that has grown large. */
void collection_next_batch(Collection *c);

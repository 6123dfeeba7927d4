/* Seeded, made-up samples, and a digest that compares samples whatever IDs their rows have. */
#pragma once

#include "common/profile/snapshot.h"

uint64_t synthetic_random(uint64_t *seed);

/* Uses every kind of row. Fails only for lack of memory. */
int synthetic_sample(Profile *p, uint64_t *seed, uint64_t time_ns, Sample *ret);

/* Of all that a snapshot must keep. Digests are summed, so order does not matter. */
uint64_t sample_digest(const Profile *p, const Sample *s, int64_t wall_offset_ns);

typedef struct Contents {
    uint64_t chunks, samples, digest;
    uint64_t counters[COUNTER_KIND_COUNT];
} Contents;

/* Adds what a snapshot holds, up to the error that it returns. */
int contents_add(Contents *c, int fd);

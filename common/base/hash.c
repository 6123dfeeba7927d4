#include "common/base/hash.h"

#include <sys/random.h>
#include <xxhash.h>

uint64_t hash_seed;

__attribute__((constructor)) static void choose_seed(void) {
    /* Early in boot the pool may not be ready, and any seed works. */
    if (getrandom(&hash_seed, sizeof hash_seed, GRND_NONBLOCK) < 0)
        hash_seed = (uintptr_t)&hash_seed;
}

uint64_t hash_bytes(const void *data, size_t size) {
    return XXH3_64bits_withSeed(data, size, hash_seed);
}

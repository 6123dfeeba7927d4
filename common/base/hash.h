/* Hashes for in-memory tables. They are seeded per process, because other users choose many of
 * the keys, so they must never be stored or decide an output's order. */
#pragma once

#include <stddef.h>
#include <stdint.h>

extern uint64_t hash_seed;

static inline uint64_t hash_u64(uint64_t value) {
    __uint128_t product = (__uint128_t)(value ^ hash_seed) * 0x9e3779b97f4a7c15ULL;
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

static inline uint64_t hash_pair(uint64_t a, uint64_t b) {
    return hash_u64(hash_u64(a) + b);
}

uint64_t hash_bytes(const void *data, size_t size);

/* Binary search in an array of structs that is sorted by a uint64_t member. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline size_t sorted_count_up_to(const void *items, size_t count, size_t item_size,
                                        size_t key_offset, uint64_t key) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const void *member = (const char *)items + middle * item_size + key_offset;
        if (*(const uint64_t *)member <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* How many items have a `member` of at most `key`: the index of the first one past it. */
#define SORTED_COUNT_UP_TO(items, count, member, key)                                              \
    sorted_count_up_to((items), (count), sizeof *(items),                                          \
                       _Generic((items)->member, uint64_t                                          \
                                : offsetof(__typeof__(*(items)), member)),                         \
                       (key))

/* How many have one below `key`: the index of the first one at or past it. */
#define SORTED_COUNT_BELOW(items, count, member, key)                                              \
    ((key) ? SORTED_COUNT_UP_TO(items, count, member, (key)-1) : 0)

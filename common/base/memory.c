#include "common/base/memory.h"

int array_grow(void *array, size_t *capacity, size_t needed, size_t item_size) {
    size_t count = MAX(needed, MAX(*capacity * 2, 4));
    void *grown = reallocarray(*(void **)array, count, item_size);
    if (!grown)
        return -ENOMEM;
    *(void **)array = grown;
    *capacity = count;
    return 0;
}

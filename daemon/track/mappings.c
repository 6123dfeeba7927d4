#include "daemon/track/mappings.h"

#include "common/base/sorted.h"

#define MAPPINGS_MAX 65536 /* the kernel's own default limit, for all of a process's mappings */

Mappings *mappings_new(Mappings *below) {
    Mappings *set = malloc(sizeof *set);
    if (set)
        *set = (Mappings){.references = 1, .below = below};
    else
        mappings_unref(below);
    return set;
}

Mappings *mappings_ref(Mappings *set) {
    if (set)
        set->references++;
    return set;
}

void mappings_unref(Mappings *set) {
    while (set && --set->references == 0) {
        Mappings *below = set->below;
        for (size_t i = 0; i < set->count; i++)
            mapping_done(&set->items[i]);
        free(set->storage);
        free(set);
        set = below;
    }
}

/* The first mapping that ends after the address. */
static size_t lower_bound(const Mappings *set, uint64_t address) {
    return SORTED_COUNT_UP_TO(set->items, set->count, end, address);
}

Mapping *mappings_find(const Mappings *set, uint64_t address) {
    for (; set; set = set->below) {
        size_t i = lower_bound(set, address);
        if (i < set->count && set->items[i].start <= address)
            return &set->items[i];
    }
    return NULL;
}

bool mappings_are_pending(const Mappings *set) {
    for (; set; set = set->below)
        if (set->is_pending)
            return true;
    return false;
}

/* Moves the items to the middle of a storage that has room for as many again. */
static int make_room(Mappings *set) {
    size_t capacity = 2 * set->count + 8;
    Mapping *storage = calloc(capacity, sizeof *storage);
    if (!storage)
        return -ENOMEM;
    Mapping *items = storage + (capacity - set->count) / 2;
    if (set->items)
        memcpy(items, set->items, set->count * sizeof *items);
    free(set->storage);
    set->storage = storage;
    set->items = items;
    set->capacity = capacity;
    return 0;
}

static int insert_at(Mappings *set, size_t i, const Mapping *mapping) {
    if (set->count >= MAPPINGS_MAX)
        return -E2BIG;
    bool moves_front = i < set->count / 2;
    if ((!set->items || (moves_front ? set->items == set->storage
                                     : set->items + set->count == set->storage + set->capacity)) &&
        make_room(set) < 0)
        return -ENOMEM;
    if (moves_front) {
        set->items--;
        memmove(set->items, set->items + 1, i * sizeof *mapping);
    } else {
        memmove(&set->items[i + 1], &set->items[i], (set->count - i) * sizeof *mapping);
    }
    set->count++;
    set->items[i] = mapping_copy(mapping);
    return 0;
}

static void trim_front(Mapping *m, uint64_t start) {
    m->offset += start - m->start;
    m->start = start;
}

int mappings_remove(Mappings *set, uint64_t start, uint64_t end) {
    size_t first = lower_bound(set, start);
    if (first < set->count && set->items[first].start < start) {
        Mapping rest = set->items[first];
        set->items[first++].end = start;
        if (rest.end > end) {
            trim_front(&rest, end);
            return insert_at(set, first, &rest);
        }
    }
    size_t last = first;
    while (last < set->count && set->items[last].end <= end)
        mapping_done(&set->items[last++]);
    if (last < set->count && set->items[last].start < end)
        trim_front(&set->items[last], end);
    if (last > first)
        memmove(&set->items[first], &set->items[last], (set->count - last) * sizeof *set->items);
    set->count -= last - first;
    return 0;
}

int mappings_insert(Mappings *set, const Mapping *mapping) {
    if (mapping->start >= mapping->end)
        return 0;
    int r = mappings_remove(set, mapping->start, mapping->end);
    if (r < 0)
        return r;
    size_t i = lower_bound(set, mapping->start);
    /* A JIT maps its code a page at a time. */
    Mapping *before = i > 0 ? &set->items[i - 1] : NULL;
    if (!mapping->binary && before && !before->binary && before->end == mapping->start) {
        before->end = mapping->end;
        return 0;
    }
    return insert_at(set, i, mapping);
}

static Mappings *copy_of(const Mappings *set) {
    Mappings *copy = mappings_new(set ? mappings_ref(set->below) : NULL);
    for (size_t i = 0; copy && set && i < set->count; i++) {
        if (insert_at(copy, i, &set->items[i]) < 0) {
            mappings_unref(copy);
            return NULL;
        }
    }
    return copy;
}

int mappings_add(Mappings **set, const Mapping *mapping) {
    const Mapping *known = mappings_find(*set, mapping->start);
    if (!mapping->binary && known && !known->binary && known->end >= mapping->end)
        return 0;
    if (!*set || (*set)->references > 1) {
        Mappings *copy = copy_of(*set);
        if (!copy)
            return -ENOMEM;
        mappings_unref(*set);
        *set = copy;
    }
    return mappings_insert(*set, mapping);
}

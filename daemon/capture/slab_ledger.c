#include "daemon/capture/slab_ledger.h"

#include "common/profile/kmem.h"

const EventType event_type_kmem = {
    KMEM_EVENT,
    {
        [KMEM_ALLOCATED] = {"allocated", UNIT_BYTES},
        [KMEM_REQUESTED] = {"requested", UNIT_BYTES},
        [KMEM_HITS] = {"hits", UNIT_COUNT},
        [KMEM_REMOTE_FREES] = {"remote_frees", UNIT_COUNT},
        [KMEM_NOT_FREED] = {"not_freed", UNIT_BYTES},
    },
};

/* The column that carries an entry's serial number through the unwinder. */
#define SERIAL KMEM_NOT_FREED

typedef struct Entry {
    uint64_t serial;
    uint32_t cpu;
    bool is_unwound, is_living, was_freed_remotely;
    Sample sample;
    uint64_t lineage;
} Entry;

void slab_ledger_done(SlabLedger *l) {
    size_t position = 0;
    for (Entry *entry; (entry = map_next(&l->entries, &position));)
        free(entry);
    map_done(&l->entries);
    map_done(&l->living);
}

static void settle(SlabLedger *l, Entry *entry) {
    uint64_t *values = entry->sample.values;
    values[KMEM_REMOTE_FREES] = entry->was_freed_remotely ? values[KMEM_HITS] : 0;
    values[KMEM_NOT_FREED] = entry->is_living ? values[KMEM_ALLOCATED] : 0;
    l->settled(l->userdata, &entry->sample, entry->lineage);
}

static void settle_if_known(SlabLedger *l, Entry *entry) {
    if (!entry->is_unwound || entry->is_living)
        return;
    settle(l, entry);
    free(map_remove(&l->entries, entry->serial));
}

/* The frames within the allocator say nothing. Where the chain lacks the call site, the frames
 * between it and the user's are unknown, so it stands alone. */
static void start_at_call_site(RawSample *sample, const uint64_t *call_site) {
    CallChain *chain = &sample->kernel_chain;
    for (; chain->count > 0; chain->addresses++, chain->count--)
        if (*chain->addresses == *call_site - sample->chains_point_at_calls ||
            *chain->addresses == *call_site)
            return;
    *chain = (CallChain){call_site, 1};
    sample->user_chain = (CallChain){0};
    sample->registers.arch = ARCH_UNKNOWN;
    sample->stack = (StackCopy){0};
    sample->is_kernel_thread = false;
}

int slab_ledger_allocate(SlabLedger *l, const SlabAllocation *allocation, RawSample *sample) {
    Entry *entry = malloc(sizeof *entry);
    if (!entry || map_put(&l->entries, ++l->last_serial, entry) < 0) {
        free(entry);
        return -ENOMEM;
    }
    *entry = (Entry){.serial = l->last_serial, .cpu = sample->cpu};
    /* An address that is given out again was freed, though we did not see it. */
    slab_ledger_release(l, allocation->key, UINT32_MAX);
    entry->is_living = allocation->key && map_put(&l->living, allocation->key, entry) >= 0;

    sample->event = &event_type_kmem;
    sample->values[KMEM_ALLOCATED] = allocation->allocated;
    sample->values[KMEM_REQUESTED] = allocation->requested;
    sample->values[KMEM_HITS] = allocation->hits;
    sample->values[SERIAL] = entry->serial;
    start_at_call_site(sample, &allocation->call_site);
    return 0;
}

void slab_ledger_unwound(SlabLedger *l, const Sample *sample, uint64_t lineage) {
    Entry *entry = map_get(&l->entries, sample->values[SERIAL]);
    entry->is_unwound = true;
    entry->sample = *sample;
    entry->lineage = lineage;
    settle_if_known(l, entry);
}

void slab_ledger_release(SlabLedger *l, uint64_t key, uint32_t cpu) {
    Entry *entry = map_remove(&l->living, key);
    if (!entry)
        return;
    entry->is_living = false;
    entry->was_freed_remotely = cpu != entry->cpu && MAX(cpu, entry->cpu) != UINT32_MAX;
    settle_if_known(l, entry);
}

/* In the order of allocation, so that the same recording always gives the same bytes. */
void slab_ledger_finish(SlabLedger *l) {
    for (uint64_t serial = 1; serial <= l->last_serial && l->entries.count > 0; serial++) {
        AUTO_FREE Entry *entry = map_remove(&l->entries, serial);
        if (entry && entry->is_unwound)
            settle(l, entry);
    }
    map_done(&l->living);
}

/* Follows slab allocations until they are freed, for live captures and for recordings. Each becomes
 * one sample, whose innermost frame is its call site. Works when zeroed. */
#pragma once

#include "common/base/map.h"
#include "daemon/source/source.h"

extern const EventType event_type_kmem;

/* It can stand for several allocations at its call site. Only the last of them is followed. */
typedef struct SlabAllocation {
    uint64_t key; /* by which it will be freed; 0 if it cannot be followed */
    uint64_t call_site;
    uint64_t hits, requested, allocated;
} SlabAllocation;

typedef struct SlabLedger {
    void *userdata;
    /* Takes an allocation whose fate is known. */
    void (*settled)(void *userdata, const Sample *sample, uint64_t lineage);

    Map entries; /* by serial number */
    Map living;  /* by key */
    uint64_t last_serial;
} SlabLedger;

void slab_ledger_done(SlabLedger *l);

/* Readies a raw sample for the unwinder. It then points into `allocation`. */
int slab_ledger_allocate(SlabLedger *l, const SlabAllocation *allocation, RawSample *sample);

/* Takes what the unwinder made of it. The profile must not be cleared while it holds any. */
void slab_ledger_unwound(SlabLedger *l, const Sample *sample, uint64_t lineage);

/* An unknown key is ignored. `cpu` may be UINT32_MAX. */
void slab_ledger_release(SlabLedger *l, uint64_t key, uint32_t cpu);

/* Settles all that is left, as not freed. */
void slab_ledger_finish(SlabLedger *l);

/* Makes the kmem event of a recording that has the slab tracepoints. Works when zeroed. */
#pragma once

#include "daemon/capture/slab_layout.h"
#include "daemon/capture/slab_ledger.h"
#include "daemon/source/recording.h"
#include "daemon/unwind/unwinder.h"

typedef struct ReplayKmem {
    Recording *recording;
    UnwindSink sink;
    UnwindStream *stream;
    SlabLedger ledger;
    Map layouts; /* by tracepoint ID */
} ReplayKmem;

/* `sink` gets each allocation when it has been freed. Its profile must not be cleared while
 * replay_kmem_holds_samples. */
int replay_kmem_init(ReplayKmem *k, Recording *recording, Unwinder *unwinder,
                     const UnwindSink *sink);
void replay_kmem_done(ReplayKmem *k);

/* Takes every sample of the recording. */
int replay_kmem_add(ReplayKmem *k, const RawSample *sample, const PerfRecord *record);

/* Gives the sink the allocations that were never freed. */
static inline void replay_kmem_finish(ReplayKmem *k) {
    slab_ledger_finish(&k->ledger);
}

static inline bool replay_kmem_holds_samples(const ReplayKmem *k) {
    return k->ledger.entries.count > 0;
}

/* Puts a sample together from the payloads of the BPF program's records. */
#pragma once

#include "common/base/buffer.h"
#include "common/bpf/format.h"
#include "daemon/source/source.h"

/* Works when zeroed. */
typedef struct Assembly {
    Buffer stack, items;
    uint64_t period, count; /* of the event, at the sample that was finished last */
    uint32_t next_index;
    bool is_broken;
} Assembly;

void assembly_done(Assembly *a);

/* Takes a record that is not its sample's last. A first piece drops what is left of a sample that
 * never ended, which the kernel has counted as lost. */
void assembly_add(Assembly *a, const void *payload, size_t size);

/* Takes the last record, and sets the sample's stack and items. They point into the
 * payload or the assembly. -EBADMSG if a piece is missing or makes no sense. */
int assembly_finish(Assembly *a, const void *payload, size_t size, RawSample *sample);

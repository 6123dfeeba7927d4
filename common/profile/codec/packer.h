/* Turns chunks into the bytes of one snapshot after another. Each call appends to `out`. Works
 * when zeroed. */
#pragma once

#include <zstd.h>

#include "common/profile/codec/envelope.h"

typedef struct Packer {
    ZSTD_CCtx *zstd;
    uint8_t id[SNAPSHOT_ID_SIZE];
    SnapshotSummary summary;
} Packer;

void packer_done(Packer *p);

int packer_begin(Packer *p, const Origin *origin, Buffer *out);

/* Takes the whole list. After a failure the file must get no more chunks. */
int packer_add(Packer *p, const EncodedChunk *chunks, Buffer *out);

int packer_end(Packer *p, Buffer *out);

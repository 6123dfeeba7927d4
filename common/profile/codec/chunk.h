/* A chunk before compression: a batch in columns, and the rows that it is the first to use. */
#pragma once

#include "common/profile/codec/row_decoder.h"
#include "common/profile/codec/row_encoder.h"

typedef struct ChunkHeader {
    bool starts_segment;
    uint64_t start_ns, end_ns;
    int64_t wall_offset_ns;
    uint64_t sample_count, extra_count;   /* all samples, and those of them that are extras' */
    uint64_t first_wall_ms, last_wall_ms; /* of its samples */
} ChunkHeader;

/* Owns its bytes, so another thread can compress it. */
typedef struct EncodedChunk {
    struct EncodedChunk *next;
    ChunkHeader header;
    Buffer rows, samples;
} EncodedChunk;

/* Frees the whole list. */
void chunk_free(EncodedChunk *c);
DEFINE_AUTO(EncodedChunk, chunk_free)

/* Works when zeroed. */
typedef struct ChunkEncoder {
    RowEncoder rows;
    uint64_t generation;
} ChunkEncoder;

/* The next chunk starts a segment, and so depends on no earlier one. */
void chunk_encoder_done(ChunkEncoder *e);

/* Gives a list of one or more chunks. After a failure the next one starts a segment. */
int chunk_encode(ChunkEncoder *e, const Profile *profile, const Batch *batch, EncodedChunk **ret);

/* Replaces the batch's contents. `rows` has read the segment up to and including this chunk. */
int chunk_decode(const RowDecoder *rows, const ChunkHeader *header, const Buffer *samples,
                 Batch *out);

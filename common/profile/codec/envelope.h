/* The skippable zstd frames of a snapshot: its header, each chunk's header, and its summary. Each
 * ends with a checksum. A chunk's is seeded with its number, so that a missing one shows. */
#pragma once

#include "common/profile/codec/chunk.h"
#include "common/profile/snapshot.h"

#define SNAPSHOT_VERSION 1
#define SNAPSHOT_ID_SIZE 16

#define FILE_HEADER_MAX (16 * KIB)
#define CHUNK_HEADER_MAX 256
#define SUMMARY_SIZE 44

/* A chunk's header, with the compressed sizes of the two frames that follow it. */
typedef struct ChunkEnvelope {
    ChunkHeader header;
    uint64_t rows_size, samples_size;
} ChunkEnvelope;

void envelope_put_file(Buffer *out, const uint8_t id[SNAPSHOT_ID_SIZE], const Origin *origin);
void envelope_put_chunk(Buffer *out, uint64_t number, const ChunkEnvelope *chunk);
void envelope_put_summary(Buffer *out, const SnapshotSummary *summary);

/* Each moves the cursor past the frame. -ENOMSG: a frame of another kind. -ENODATA: the bytes end
 * within it. -EBADMSG: it is damaged. */
int envelope_get_file(Cursor *c, uint8_t id[SNAPSHOT_ID_SIZE], Origin *origin);
int envelope_get_chunk(Cursor *c, uint64_t number, ChunkEnvelope *ret);
int envelope_get_summary(Cursor *c, SnapshotSummary *ret);

/* Whether one of these frames may start with these 4 bytes. */
bool envelope_is_magic(const uint8_t *bytes);

/* Fills in the times and the sample count. */
ChunkInfo chunk_info_of(const ChunkHeader *header);

void summary_add(SnapshotSummary *summary, const ChunkHeader *header);

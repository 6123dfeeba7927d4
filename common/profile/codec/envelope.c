#include "common/profile/codec/envelope.h"

#include <xxhash.h>
#include <zstd.h>

#include "common/base/clock.h"

#define MAGIC_FILE (ZSTD_MAGIC_SKIPPABLE_START + 0xd)
#define MAGIC_CHUNK (ZSTD_MAGIC_SKIPPABLE_START + 0xc)
#define MAGIC_SUMMARY (ZSTD_MAGIC_SKIPPABLE_START + 0xb)
#define SIGNATURE "perfd"
#define FLAG_STARTS_SEGMENT 1

static size_t begin_frame(Buffer *out, uint32_t magic) {
    size_t start = out->size;
    buffer_uint(out, magic, 8);
    return start;
}

static void end_frame(Buffer *out, size_t start, uint32_t seed) {
    if (out->failed)
        return;
    uint32_t size = out->size - start - 8 + 4;
    memcpy(out->data + start + 4, &size, sizeof size);
    buffer_uint(out, XXH32(out->data + start, out->size - start, seed), 4);
}

static int open_frame(Cursor *c, uint32_t magic, size_t limit, uint32_t seed, Cursor *ret) {
    Cursor whole = *c;
    size_t present = MIN(cursor_left(c), sizeof magic);
    if (cursor_uint(c, present) != (magic & ((1ULL << 8 * present) - 1)))
        return -ENOMSG;
    uint32_t size = cursor_u32(c);
    if (!c->failed && (size < 4 || size > limit - 8))
        return -EBADMSG;
    Cursor payload = cursor_slice(c, size - 4);
    uint32_t checksum = cursor_u32(c);
    if (c->failed)
        return -ENODATA;
    if (checksum != XXH32(cursor_take(&whole, 4 + size), 4 + size, seed))
        return -EBADMSG;
    *ret = payload;
    return 0;
}

void envelope_put_file(Buffer *out, const uint8_t id[SNAPSHOT_ID_SIZE], const Origin *origin) {
    size_t start = begin_frame(out, MAGIC_FILE);
    buffer_append(out, SIGNATURE, sizeof SIGNATURE);
    buffer_varint(out, SNAPSHOT_VERSION);
    buffer_append(out, id, SNAPSHOT_ID_SIZE);
    buffer_varint(out, origin->cpu_count);
    for (size_t i = 0; i < ORIGIN_TEXT_COUNT; i++) {
        const char *text = (const char *)origin + origin_texts[i].offset;
        buffer_append(out, text, strnlen(text, origin_texts[i].size - 1));
        buffer_uint(out, 0, 1);
    }
    end_frame(out, start, 0);
}

int envelope_get_file(Cursor *c, uint8_t id[SNAPSHOT_ID_SIZE], Origin *origin) {
    Cursor in;
    int r = open_frame(c, MAGIC_FILE, FILE_HEADER_MAX, 0, &in);
    if (r < 0)
        return r;
    if (strcmp(cursor_string(&in), SIGNATURE) != 0)
        return -ENOMSG;
    if (cursor_varint(&in) > SNAPSHOT_VERSION)
        return -EPROTONOSUPPORT;
    cursor_read(&in, id, SNAPSHOT_ID_SIZE);
    *origin = (Origin){.cpu_count = cursor_varint(&in)};
    for (size_t i = 0; i < ORIGIN_TEXT_COUNT; i++)
        snprintf((char *)origin + origin_texts[i].offset, origin_texts[i].size, "%s",
                 cursor_string(&in));
    return in.failed ? -EBADMSG : 0;
}

static uint64_t start_wall_ms(const ChunkHeader *h) {
    return (h->start_ns + h->wall_offset_ns) / NS_PER_MS;
}

void envelope_put_chunk(Buffer *out, uint64_t number, const ChunkEnvelope *chunk) {
    const ChunkHeader *h = &chunk->header;
    size_t start = begin_frame(out, MAGIC_CHUNK);
    buffer_varint(out, h->starts_segment ? FLAG_STARTS_SEGMENT : 0);
    buffer_varint(out, chunk->rows_size);
    buffer_varint(out, chunk->samples_size);
    buffer_varint(out, h->start_ns);
    buffer_varint(out, h->end_ns - h->start_ns);
    buffer_uint(out, h->wall_offset_ns, 8);
    buffer_varint(out, h->sample_count);
    if (h->sample_count) {
        buffer_varint(out, zigzag_fold(h->first_wall_ms - start_wall_ms(h)));
        buffer_varint(out, h->last_wall_ms - h->first_wall_ms);
    }
    if (h->extra_count)
        buffer_varint(out, h->extra_count);
    end_frame(out, start, number);
}

int envelope_get_chunk(Cursor *c, uint64_t number, ChunkEnvelope *ret) {
    Cursor in;
    int r = open_frame(c, MAGIC_CHUNK, CHUNK_HEADER_MAX, number, &in);
    if (r < 0)
        return r;
    ChunkEnvelope chunk = {0};
    ChunkHeader *h = &chunk.header;
    h->starts_segment = cursor_varint(&in) & FLAG_STARTS_SEGMENT;
    chunk.rows_size = cursor_varint(&in);
    chunk.samples_size = cursor_varint(&in);
    h->start_ns = cursor_varint(&in);
    h->end_ns = h->start_ns + cursor_varint(&in);
    h->wall_offset_ns = (int64_t)cursor_u64(&in);
    h->sample_count = cursor_varint(&in);
    h->first_wall_ms = h->last_wall_ms = start_wall_ms(h);
    if (h->sample_count) {
        h->first_wall_ms += zigzag_unfold(cursor_varint(&in));
        h->last_wall_ms = h->first_wall_ms + cursor_varint(&in);
        h->extra_count = cursor_left(&in) ? cursor_varint(&in) : 0;
    }
    if (in.failed || h->extra_count > h->sample_count || h->end_ns < h->start_ns ||
        h->sample_count > CHUNK_SAMPLES_MAX || h->last_wall_ms < h->first_wall_ms ||
        h->last_wall_ms > UINT64_MAX / NS_PER_MS ||
        MAX(chunk.rows_size, chunk.samples_size) > SEGMENT_BYTES_MAX ||
        (number == 0 && !h->starts_segment))
        return -EBADMSG;
    *ret = chunk;
    return 0;
}

void envelope_put_summary(Buffer *out, const SnapshotSummary *summary) {
    size_t start = begin_frame(out, MAGIC_SUMMARY);
    buffer_uint(out, summary->first_wall_ns, 8);
    buffer_uint(out, summary->last_wall_ns, 8);
    buffer_uint(out, summary->chunk_count, 8);
    buffer_uint(out, summary->sample_count, 8);
    end_frame(out, start, 0);
}

int envelope_get_summary(Cursor *c, SnapshotSummary *ret) {
    Cursor in;
    int r = open_frame(c, MAGIC_SUMMARY, SUMMARY_SIZE, 0, &in);
    if (r < 0)
        return r;
    SnapshotSummary summary = {.finished = true};
    summary.first_wall_ns = cursor_u64(&in);
    summary.last_wall_ns = cursor_u64(&in);
    summary.chunk_count = cursor_u64(&in);
    summary.sample_count = cursor_u64(&in);
    if (in.failed)
        return -EBADMSG;
    *ret = summary;
    return 0;
}

bool envelope_is_magic(const uint8_t *bytes) {
    uint32_t magic;
    memcpy(&magic, bytes, sizeof magic);
    return magic >= MAGIC_SUMMARY && magic <= MAGIC_FILE;
}

ChunkInfo chunk_info_of(const ChunkHeader *header) {
    uint64_t start = header->start_ns + header->wall_offset_ns;
    return (ChunkInfo){
        .start_wall_ns = start,
        .end_wall_ns = header->end_ns + header->wall_offset_ns,
        .first_wall_ns = header->sample_count ? header->first_wall_ms * NS_PER_MS : start,
        .last_wall_ns = header->sample_count ? header->last_wall_ms * NS_PER_MS : start,
        .sample_count = header->sample_count - header->extra_count,
        .extra_count = header->extra_count,
    };
}

void summary_add(SnapshotSummary *summary, const ChunkHeader *header) {
    ChunkInfo info = chunk_info_of(header);
    uint64_t first = MIN(info.start_wall_ns, info.first_wall_ns);
    summary->first_wall_ns = summary->chunk_count ? MIN(summary->first_wall_ns, first) : first;
    summary->last_wall_ns = MAX(summary->last_wall_ns, MAX(info.end_wall_ns, info.last_wall_ns));
    summary->chunk_count++;
    summary->sample_count += info.sample_count;
}

#include "common/profile/codec/packer.h"

#include <sys/random.h>

/* A shorter column shares a block with the next, since a block's own code table would cost more
 * than it saves. */
#define BLOCK_BYTES_MIN 96

void packer_done(Packer *p) {
    ZSTD_freeCCtx(p->zstd);
    *p = (Packer){0};
}

static ZSTD_CCtx *compressor_new(void) {
    /* Columns are short and repeat little, so small tables lose nothing. */
    static const struct {
        ZSTD_cParameter name;
        int value;
    } parameters[] = {
        {ZSTD_c_checksumFlag, 1}, {ZSTD_c_compressionLevel, 7}, {ZSTD_c_windowLog, 16},
        {ZSTD_c_hashLog, 13},     {ZSTD_c_chainLog, 13},        {ZSTD_c_minMatch, 5},
    };
    ZSTD_CCtx *zstd = ZSTD_createCCtx();
    for (size_t i = 0; zstd && i < ARRAY_SIZE(parameters); i++)
        ZSTD_CCtx_setParameter(zstd, parameters[i].name, parameters[i].value);
    return zstd;
}

static int compress_block(ZSTD_CCtx *zstd, const uint8_t *data, size_t size, bool is_last,
                          Buffer *out) {
    size_t room = ZSTD_compressBound(size) + 64;
    ZSTD_inBuffer input = {data, size, 0};
    for (size_t left = 1; left > 0;) {
        ZSTD_outBuffer output = {buffer_extend(out, room), room, 0};
        if (!output.dst)
            return -ENOMEM;
        left = ZSTD_compressStream2(zstd, &output, &input, is_last ? ZSTD_e_end : ZSTD_e_flush);
        out->size -= room - output.pos;
        if (ZSTD_isError(left))
            return -ENOMEM;
    }
    return 0;
}

/* One frame, with a block for each column. No columns need no frame. */
static int compress_columns(Packer *p, const Buffer *columns, Buffer *out) {
    if (!columns->size)
        return 0;
    if (!p->zstd)
        p->zstd = compressor_new();
    if (!p->zstd)
        return -ENOMEM;
    ZSTD_CCtx_reset(p->zstd, ZSTD_reset_session_only);
    ZSTD_CCtx_setPledgedSrcSize(p->zstd, columns->size);

    Cursor c = cursor_make(columns->data, columns->size);
    for (size_t start = 0; cursor_left(&c); start = c.position) {
        while (cursor_left(&c) && c.position - start < BLOCK_BYTES_MIN)
            cursor_take(&c, cursor_varint(&c));
        int r = compress_block(p->zstd, columns->data + start, c.position - start, !cursor_left(&c),
                               out);
        if (r < 0)
            return r;
    }
    return 0;
}

int packer_begin(Packer *p, const Origin *origin, Buffer *out) {
    if (getrandom(p->id, sizeof p->id, 0) < 0)
        return -errno;
    p->summary = (SnapshotSummary){0};
    envelope_put_file(out, p->id, origin);
    return out->failed ? -ENOMEM : 0;
}

int packer_add(Packer *p, const EncodedChunk *chunks, Buffer *out) {
    for (const EncodedChunk *chunk = chunks; chunk; chunk = chunk->next) {
        AUTO(buffer_done) Buffer frames = {0};
        int r = compress_columns(p, &chunk->rows, &frames);
        size_t rows_size = frames.size;
        if (r >= 0)
            r = compress_columns(p, &chunk->samples, &frames);
        if (r < 0)
            return r;
        ChunkEnvelope envelope = {chunk->header, rows_size, frames.size - rows_size};
        envelope_put_chunk(out, p->summary.chunk_count, &envelope);
        buffer_append(out, frames.data, frames.size);
        summary_add(&p->summary, &chunk->header);
    }
    return out->failed ? -ENOMEM : 0;
}

int packer_end(Packer *p, Buffer *out) {
    envelope_put_summary(out, &p->summary);
    return out->failed ? -ENOMEM : 0;
}

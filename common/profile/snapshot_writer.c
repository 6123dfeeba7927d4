#include "common/profile/codec/packer.h"

struct SnapshotWriter {
    FILE *stream;
    ChunkEncoder encoder;
    Packer packer;
    Buffer bytes;
    int error; /* stays set: later chunks would depend on the one that is missing */
};

/* Writes out what a step of the packer, with this result, has made. */
static int emit(SnapshotWriter *w, int result) {
    if (!w->error)
        w->error = result;
    errno = 0;
    if (!w->error && fwrite(w->bytes.data, 1, w->bytes.size, w->stream) != w->bytes.size)
        w->error = errno ? -errno : -EIO;
    buffer_clear(&w->bytes);
    return w->error;
}

int snapshot_writer_new(FILE *stream, const Origin *origin, SnapshotWriter **ret) {
    AUTO(snapshot_writer_free_at) SnapshotWriter *w = calloc(1, sizeof *w);
    if (!w)
        return -ENOMEM;
    w->stream = stream;
    int r = emit(w, packer_begin(&w->packer, origin, &w->bytes));
    if (r < 0)
        return r;
    *ret = TAKE(w);
    return 0;
}

void snapshot_writer_free(SnapshotWriter *w) {
    if (!w)
        return;
    chunk_encoder_done(&w->encoder);
    packer_done(&w->packer);
    buffer_done(&w->bytes);
    free(w);
}

int snapshot_writer_add(SnapshotWriter *w, const Profile *profile, const Batch *batch) {
    AUTO(chunk_free_at) EncodedChunk *chunks = NULL;
    int r = chunk_encode(&w->encoder, profile, batch, &chunks);
    return r < 0 ? r : emit(w, packer_add(&w->packer, chunks, &w->bytes));
}

int snapshot_writer_finish(SnapshotWriter *w) {
    return emit(w, packer_end(&w->packer, &w->bytes));
}

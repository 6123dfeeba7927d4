/* Reads the input as a file, and as a chunk's columns, which checksums would otherwise hide. */
#include <sys/mman.h>

#include "common/base/file.h"
#include "common/profile/codec/envelope.h"
#include "common/profile/copier.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Copying follows every ID, and the tables assert that each is valid. */
static void follow_ids(const Profile *profile, const Batch *batch) {
    AUTO(profile_free_at) Profile *copy = NULL;
    AUTO(copier_done) Copier copier = {0};
    if (profile_new(&copy) < 0)
        return;
    copier_bind(&copier, profile, copy);
    for (size_t i = 0; i < batch->sample_count; i++)
        if (copier_sample(&copier, &batch->samples[i], &(Sample){0}) < 0)
            abort();
    for (size_t i = 0; i < batch->counter_count; i++)
        copier_string(&copier, batch->counters[i].subject, &(StringId){0});
}

static void read_as_file(const uint8_t *data, size_t size) {
    AUTO_CLOSE int fd = memfd_create("snapshot", MFD_CLOEXEC);
    AUTO(snapshot_reader_free_at) SnapshotReader *reader = NULL;
    if (file_write_all(fd, data, size) < 0 || snapshot_reader_new(fd, &reader, NULL) < 0)
        return;
    snapshot_reader_summary(reader);
    const Profile *profile;
    const Batch *batch;
    while (snapshot_reader_next(reader, &(ChunkInfo){0}, NULL) > 0)
        if (snapshot_reader_load(reader, &profile, &batch, NULL) >= 0)
            follow_ids(profile, batch);
}

/* The number of samples, the size of the rows, the rows, and the samples. */
static void read_as_columns(Cursor c) {
    ChunkHeader header = {.sample_count = cursor_u8(&c), .last_wall_ms = 10000};
    Cursor rows = cursor_slice(&c, cursor_u16(&c));
    AUTO(buffer_done) Buffer row_bytes = {0}, sample_bytes = {0};
    buffer_append(&row_bytes, rows.data, rows.size);
    size_t left = cursor_left(&c);
    buffer_append(&sample_bytes, cursor_take(&c, left), left);

    AUTO(row_decoder_done) RowDecoder decoder = {0};
    AUTO(batch_done) Batch batch = {0};
    if (row_decoder_start_segment(&decoder, &(Origin){0}) >= 0 &&
        row_decoder_add(&decoder, &row_bytes) >= 0 &&
        chunk_decode(&decoder, &header, &sample_bytes, &batch) >= 0)
        follow_ids(decoder.profile, &batch);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_as_file(data, size);
    read_as_columns(cursor_make(data, size));
    return 0;
}

/* Reads the input as a file, and as the columns of a chunk and of sums, which checksums would
 * otherwise hide. */
#include <sys/mman.h>

#include "common/base/file.h"
#include "common/profile/codec/envelope.h"
#include "common/profile/copier.h"
#include "common/query/merge.h"
#include "common/query/result_codec.h"
#include "tests/fuzz/columns.h"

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
    if (file_write_all(fd, data, size) < 0 || snapshot_reader_new(fd, 0, &reader, NULL) < 0)
        return;
    snapshot_reader_summary(reader, true);
    const Profile *profile;
    const Batch *batch;
    while (snapshot_reader_next(reader, &(ChunkInfo){0}, NULL) > 0)
        if (snapshot_reader_load(reader, &profile, &batch, NULL) >= 0)
            follow_ids(profile, batch);
}

static void read_as_columns(Cursor c) {
    AUTO(row_decoder_done) RowDecoder decoder = {0};
    AUTO(batch_done) Batch batch = {0};
    if (decode_columns(c, &(ChunkHeader){.last_wall_ms = 10000}, &decoder, &batch) >= 0)
        follow_ids(decoder.profile, &batch);
}

static void read_as_sums(const uint8_t *data, size_t size) {
    AUTO(result_done) Result part = {0};
    AUTO(result_done) Result all = {0};
    if (result_decode(&(Buffer){(uint8_t *)data, size}, &part) >= 0 &&
        result_init_like(&all, &part) >= 0)
        result_merge(&all, &part);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_as_sums(data, size);
    read_as_file(data, size);
    read_as_columns(cursor_make(data, size));
    return 0;
}

/* Makes a snapshot of the input, and reports on it. Valid files can still hold any times, counts
 * and values, which the snapshot fuzzer only decodes. */
#include <sys/mman.h>

#include "client/verbs/verbs.h"
#include "common/base/text.h"
#include "common/profile/codec/envelope.h"
#include "common/profile/snapshot.h"
#include "tests/fuzz/columns.h"

#define COUNT_MAX 1000 /* perf.data gets a record for each */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *const variants[] = {
    "--format=text",         "--format=folded",  "--format=json",
    "--format=html",         "--format=svg",     "--format=pprof",
    "--format=speedscope",   "--format=firefox", "--format=snapshot",
    "--format=perf",         "--samples",        "--tree",
    "--tree=callers",        "--peak=1s",        "--anonymize=md5",
    "--sort=label,cpu,line", "--kernel",         "--vs",
};

static int write_snapshot(Cursor c, ChunkHeader header, FILE *out) {
    AUTO(row_decoder_done) RowDecoder decoder = {0};
    AUTO(batch_done) Batch batch = {0};
    AUTO(snapshot_writer_free_at) SnapshotWriter *writer = NULL;
    int r = decode_columns(c, &header, &decoder, &batch)
                ?: snapshot_writer_new(out, &(Origin){.host = "fuzz", .cpu_count = 2}, &writer);
    for (size_t i = 0; r >= 0 && i < batch.sample_count; i++)
        batch.samples[i].count %= COUNT_MAX;
    return r ?: snapshot_writer_add(writer, decoder.profile, &batch)
             ?: snapshot_writer_finish(writer) ?: fflush(out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Cursor c = cursor_make(data, size);
    const char *variant = variants[cursor_u8(&c) % ARRAY_SIZE(variants)];
    ChunkHeader header = {.start_ns = cursor_u64(&c)};
    header.end_ns = header.start_ns + cursor_u64(&c);
    header.first_wall_ms = cursor_u64(&c);
    header.last_wall_ms = header.first_wall_ms + 10000;
    AUTO_FCLOSE FILE *file = fdopen(memfd_create("snapshot", MFD_CLOEXEC), "w");
    if (!file || write_snapshot(c, header, file) < 0)
        return 0;

    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    const char *verb = text_equal(variant, "--vs") ? "diff" : "report";
    const char *words[] = {"perfctl", verb, "--output=/dev/null", path, variant, NULL};
    AUTO(options_done) Options options = {0};
    if (options_parse(&options, verbs, ARRAY_SIZE(words) - 1, (char **)words) < 0)
        abort();
    options.verb->run(&options);
    return 0;
}

#include <sys/mman.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/profile/codec/packer.h"
#include "tests/unit/synthetic.h"
#include "tests/unit/unit.h"

#define WALL_OFFSET_NS ((int64_t)1766650000123456789)
#define CHUNKS_MAX 8

static const Origin origin = {.host = "web1", .labels = "role=web\n", .cpu_count = 3};

/* A snapshot in memory, with what it must hold after each batch. */
typedef struct Fixture {
    FILE *stream;
    int fd;
    SnapshotWriter *writer;
    Profile *profile;
    Batch batch;
    uint64_t seed;
    size_t count;
    uint64_t ends[CHUNKS_MAX + 1], digests[CHUNKS_MAX + 1];
} Fixture;

static int set_up(void **state) {
    Fixture *f = calloc(1, sizeof *f);
    *state = f;
    f->fd = memfd_create("snapshot", 0);
    f->stream = fdopen(f->fd, "w");
    setbuf(f->stream, NULL);
    assert_ok(profile_new(&f->profile));
    assert_ok(snapshot_writer_new(f->stream, &origin, &f->writer));
    f->ends[0] = ftell(f->stream);
    return 0;
}

static int tear_down(void **state) {
    Fixture *f = *state;
    snapshot_writer_free(f->writer);
    fclose(f->stream);
    profile_free(f->profile);
    batch_done(&f->batch);
    free(f);
    return 0;
}

static void fill_batch(Fixture *f, size_t count) {
    batch_clear(&f->batch);
    f->batch.start_ns = (f->count + 1) * 5 * NS_PER_SEC;
    f->batch.end_ns = f->batch.start_ns + 5 * NS_PER_SEC;
    f->batch.wall_offset_ns = WALL_OFFSET_NS;
    for (size_t i = 0; i < count; i++) {
        uint64_t time_ns = f->batch.end_ns - synthetic_random(&f->seed) % (6 * NS_PER_SEC);
        Sample s;
        assert_ok(synthetic_sample(f->profile, &f->seed, time_ns, &s));
        assert_ok(batch_add(&f->batch, &s));
    }
}

static void write_batch(Fixture *f) {
    assert_ok(snapshot_writer_add(f->writer, f->profile, &f->batch));
    f->count++;
    f->ends[f->count] = ftell(f->stream);
    f->digests[f->count] = f->digests[f->count - 1];
    for (size_t i = 0; i < f->batch.sample_count; i++)
        f->digests[f->count] += sample_digest(f->profile, &f->batch.samples[i], WALL_OFFSET_NS);
}

static void add_chunk(Fixture *f, size_t count) {
    fill_batch(f, count);
    write_batch(f);
}

static Contents assert_reads_back(const Fixture *f) {
    Contents c = {0};
    assert_int_equal(contents_add(&c, f->fd), 0);
    assert_int_equal(c.digest, f->digests[f->count]);
    return c;
}

static void samples_come_back_across_chunks_and_segments(void **state) {
    Fixture *f = *state;
    add_chunk(f, 3000);
    add_chunk(f, 0);
    add_chunk(f, 3000);
    assert_ok(profile_clear(f->profile));
    add_chunk(f, 1);
    add_chunk(f, CHUNK_SAMPLES_MAX + 1);
    assert_ok(snapshot_writer_finish(f->writer));
    Contents c = assert_reads_back(f);
    assert_int_equal(c.chunks, 6);
    assert_int_equal(c.samples, 6002 + CHUNK_SAMPLES_MAX);
    assert_in_range(f->ends[2] - f->ends[1], 1, 40);
}

static void one_chunk_loads_without_the_samples_before_it(void **state) {
    Fixture *f = *state;
    add_chunk(f, 50);
    fill_batch(f, 50);
    StringId subject;
    assert_ok(profile_intern_string(f->profile, "/a.slice", &subject));
    assert_ok(batch_count(&f->batch, COUNTER_THROTTLED_NS, subject, 99));
    assert_ok(batch_count(&f->batch, COUNTER_KIND_COUNT + 5, 0, 1));
    write_batch(f);
    assert_int_equal(pwrite(f->fd, "junk", 4, f->ends[1] - 4), 4);

    AUTO(snapshot_reader_free_at) SnapshotReader *reader = NULL;
    ChunkInfo info;
    const Profile *p;
    const Batch *b;
    assert_ok(snapshot_reader_new(f->fd, 0, &reader, NULL));
    assert_memory_equal(snapshot_reader_origin(reader), &origin, sizeof origin);
    assert_int_equal(snapshot_reader_next(reader, &info, NULL), 1);
    assert_int_equal(snapshot_reader_next(reader, &info, NULL), 1);
    assert_int_equal(info.start_wall_ns, WALL_OFFSET_NS + 10 * NS_PER_SEC);
    assert_int_equal(info.offset + info.size, f->ends[2]);
    assert_ok(snapshot_reader_load(reader, &p, &b, NULL));
    uint64_t digest = f->digests[1];
    for (const Sample *s = b->samples; s < b->samples + b->sample_count; s++) {
        digest += sample_digest(p, s, b->wall_offset_ns);
        assert_in_range(s->time_ns + b->wall_offset_ns, info.first_wall_ns, info.last_wall_ns);
        assert_string_equal(profile_task_text(p, s->task, TASK_HOST), "web1");
        assert_string_equal(profile_task_text(p, s->task, TASK_LABELS), "role=web\n");
    }
    assert_int_equal(digest, f->digests[2]);
    assert_int_equal(b->counter_count, 1);
    assert_string_equal(profile_string(p, b->counters[0].subject), "/a.slice");
    assert_int_equal(b->counters[0].value, 99);
}

static void the_summary_is_the_same_with_or_without_its_frame(void **state) {
    Fixture *f = *state;
    add_chunk(f, 20);
    add_chunk(f, 30);
    AUTO(snapshot_reader_free_at) SnapshotReader *reader = NULL;
    assert_ok(snapshot_reader_new(f->fd, 0, &reader, NULL));
    SnapshotSummary open = snapshot_reader_summary(reader, true);
    assert_ok(snapshot_writer_finish(f->writer));
    SnapshotSummary closed = snapshot_reader_summary(reader, true);
    assert_true(closed.finished && !open.finished);
    assert_memory_equal(&open, &closed, offsetof(SnapshotSummary, finished));
    assert_int_equal(closed.sample_count, 50);
    assert_int_equal(closed.last_wall_ns, WALL_OFFSET_NS + 15 * NS_PER_SEC);
}

static void a_cut_anywhere_gives_the_whole_chunks(void **state) {
    Fixture *f = *state;
    for (size_t i = 0; i < 3; i++)
        add_chunk(f, 10);
    assert_ok(snapshot_writer_finish(f->writer));
    size_t whole = f->count;
    for (uint64_t size = ftell(f->stream); size-- > 0;) {
        assert_ok(ftruncate(f->fd, size));
        whole -= whole > 0 && size < f->ends[whole];
        Contents c = {0};
        assert_int_equal(contents_add(&c, f->fd), size == f->ends[whole] ? 0 : -ENODATA);
        assert_int_equal(c.digest, f->digests[whole]);
    }
}

static void a_flipped_bit_never_changes_what_is_read(void **state) {
    Fixture *f = *state;
    add_chunk(f, 10);
    add_chunk(f, 10);
    assert_ok(snapshot_writer_finish(f->writer));
    for (long at = 0; at < ftell(f->stream); at++) {
        uint8_t byte;
        assert_int_equal(pread(f->fd, &byte, 1, at), 1);
        assert_int_equal(pwrite(f->fd, &(uint8_t){byte ^ 1 << at % 8}, 1, at), 1);
        Contents c = {0};
        /* A zstd frame has a few bits that mean nothing. */
        assert_true(contents_add(&c, f->fd) < 0 || c.chunks == 2);
        assert_int_equal(c.digest, f->digests[c.chunks]);
        assert_int_equal(pwrite(f->fd, &byte, 1, at), 1);
    }
}

/* Reads a file of this one chunk, whose checksums are right whatever it holds. */
static int read_packed(const EncodedChunk *chunk, Contents *c) {
    AUTO(packer_done) Packer packer = {0};
    AUTO(buffer_done) Buffer bytes = {0};
    AUTO_CLOSE int fd = memfd_create("snapshot", 0);
    assert_ok(packer_begin(&packer, &origin, &bytes));
    assert_ok(packer_add(&packer, chunk, &bytes));
    assert_ok(file_write_all(fd, bytes.data, bytes.size));
    return contents_add(c, fd);
}

static EncodedChunk *encode(const Fixture *f) {
    AUTO(chunk_encoder_done) ChunkEncoder encoder = {0};
    EncodedChunk *chunk = NULL;
    assert_ok(chunk_encode(&encoder, f->profile, &f->batch, &chunk));
    return chunk;
}

static void wrong_columns_give_an_error_or_valid_ids(void **state) {
    Fixture *f = *state;
    fill_batch(f, 30);
    AUTO(chunk_free_at) EncodedChunk *chunk = encode(f);
    size_t refused = 0;
    for (size_t i = 0; i < 3000; i++) {
        Buffer *columns = i % 3 ? &chunk->rows : &chunk->samples;
        uint8_t *byte = &columns->data[synthetic_random(&f->seed) % columns->size], saved = *byte;
        *byte = i % 2 ? synthetic_random(&f->seed) : saved + 1U;
        int r = read_packed(chunk, &(Contents){0});
        assert_true(r == 0 || r == -EBADMSG);
        refused += r < 0;
        *byte = saved;
    }
    assert_in_range(refused, 300, 2900);
}

static void columns_of_a_later_release_are_ignored(void **state) {
    Fixture *f = *state;
    add_chunk(f, 30);
    AUTO(chunk_free_at) EncodedChunk *chunk = encode(f);
    buffer_puts(&chunk->rows, "\003new");
    buffer_puts(&chunk->samples, "\003new");
    Contents c = {0};
    assert_int_equal(read_packed(chunk, &c), 0);
    assert_int_equal(c.digest, f->digests[1]);
}

static void a_bomb_is_refused(void **state) {
    (void)state;
    /* Two million tasks, each five zero bytes, would take more memory than a segment may. */
    Buffer columns[2] = {0};
    buffer_uint(&columns[ROWS_COUNTS], 0, 2);
    buffer_varint(&columns[ROWS_COUNTS], 2000000);
    buffer_varint(&columns[ROWS_COUNTS], 0);
    memset(buffer_extend(&columns[ROWS_OTHER], 10000000), 0, 10000000);
    EncodedChunk chunk = {.header.starts_segment = true};
    columns_join(columns, ARRAY_SIZE(columns), &chunk.rows);
    assert_int_equal(read_packed(&chunk, &(Contents){0}), -EBADMSG);
    buffer_done(&chunk.rows);
}

static void depth_is_limited(void **state) {
    Fixture *f = *state;
    fill_batch(f, 20);
    StackId *stack = &f->batch.samples[0].stack;
    *stack = STACK_COMPLETE;
    for (size_t i = 0; i < PROFILE_DEPTH_MAX; i++)
        assert_ok(profile_intern_node(f->profile, *stack, 0, stack));
    write_batch(f);
    assert_ok(profile_intern_node(f->profile, *stack, 0, stack));
    assert_int_equal(snapshot_writer_add(f->writer, f->profile, &f->batch), -E2BIG);
    add_chunk(f, 20);
    assert_reads_back(f);
}

static void a_profile_too_big_for_one_segment_takes_several(void **state) {
    Fixture *f = *state;
    fill_batch(f, 5000);
    char name[PROFILE_STRING_MAX + 1];
    for (size_t i = 0; i < f->batch.sample_count; i++) {
        ProfileTask task = {0};
        snprintf(name, sizeof name, "%*zu", PROFILE_STRING_MAX, i);
        assert_ok(profile_intern_string(f->profile, name, &task.text[TASK_COMMAND_LINE]));
        assert_ok(profile_intern_task(f->profile, &task, &f->batch.samples[i].task));
    }
    write_batch(f);
    assert_in_range(assert_reads_back(f).chunks, 2, 4);
}

static size_t count_read(const Fixture *f, unsigned extras, const char *name) {
    AUTO(snapshot_reader_free_at) SnapshotReader *reader = NULL;
    assert_ok(snapshot_reader_new(f->fd, 0, &reader, NULL));
    snapshot_reader_include(reader, extras);
    ChunkInfo info;
    assert_int_equal(snapshot_reader_next(reader, &info, NULL), 1);
    assert_int_equal(info.sample_count, 70);
    assert_int_equal(snapshot_reader_summary(reader, false).sample_count, 70);
    const Profile *p;
    const Batch *b;
    assert_ok(snapshot_reader_load(reader, &p, &b, NULL));
    size_t count = 0;
    for (const Sample *s = b->samples; s < b->samples + b->sample_count; s++)
        count += !name || !strcmp(profile_string(p, profile_event(p, s->event)->name), name);
    return count;
}

static void extras_are_read_only_when_asked_for(void **state) {
    Fixture *f = *state;
    EventId waits, resident;
    EventType type = {EXTRA_PREFIX "off-cpu", {{"value", UNIT_COUNT}}};
    assert_ok(profile_intern_event_type(f->profile, &type, &waits));
    type.name = EXTRA_PREFIX "resident";
    assert_ok(profile_intern_event_type(f->profile, &type, &resident));
    fill_batch(f, 100);
    for (size_t i = 0; i < 30; i++) {
        f->batch.samples[i].event = i < 10 ? waits : resident;
        f->batch.samples[i].count = 1; /* a wait of several threads is read as several */
    }
    write_batch(f);
    assert_ok(snapshot_writer_finish(f->writer));

    assert_int_equal(count_read(f, 0, NULL), 70);
    assert_int_equal(count_read(f, EXTRA_WAITS, NULL), 80);
    assert_int_equal(count_read(f, EXTRA_WAITS, "off-cpu"), 10);
    assert_int_equal(count_read(f, EXTRA_MEMORY, "resident"), 20);
    assert_int_equal(count_read(f, EXTRAS_AS_STORED, EXTRA_PREFIX "resident"), 20);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(samples_come_back_across_chunks_and_segments),
        TEST(one_chunk_loads_without_the_samples_before_it),
        TEST(the_summary_is_the_same_with_or_without_its_frame),
        TEST(a_cut_anywhere_gives_the_whole_chunks),
        TEST(a_flipped_bit_never_changes_what_is_read),
        TEST(wrong_columns_give_an_error_or_valid_ids),
        TEST(columns_of_a_later_release_are_ignored),
        TEST(extras_are_read_only_when_asked_for),
        TEST(a_bomb_is_refused),
        TEST(depth_is_limited),
        TEST(a_profile_too_big_for_one_segment_takes_several),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

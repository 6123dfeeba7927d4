#include <inttypes.h>
#include <sys/stat.h>
#include <zstd.h>

#include "common/base/text.h"
#include "common/profile/codec/chunk_finder.h"
#include "common/profile/waits.h"

typedef struct Extent {
    uint64_t offset, size;
} Extent;

struct SnapshotReader {
    int fd;
    Origin origin;
    char id[2 * SNAPSHOT_ID_SIZE + 1];
    ChunkFinder first, next;
    ChunkEnvelope current;
    Extent samples;

    Extent *unread_rows; /* of this segment */
    size_t unread_count, unread_capacity;
    bool segment_is_new;
    int segment_error;

    ZSTD_DCtx *zstd;
    Buffer compressed, columns;
    RowDecoder rows;
    FunctionNamer *namer; /* or NULL */
    Batch batch;
};

int snapshot_reader_new(int fd, uint64_t offset, SnapshotReader **ret, Problem *problem) {
    AUTO_FREE SnapshotReader *reader = calloc(1, sizeof *reader);
    uint8_t space[FILE_HEADER_MAX], id[SNAPSHOT_ID_SIZE];
    Cursor c;
    int r = reader ? read_at(fd, offset, space, sizeof space, &c) : -ENOMEM;
    if (r >= 0)
        r = envelope_get_file(&c, id, &reader->origin);
    if (r == -ENOMSG)
        return problem_set(problem, -EBADMSG, "not a perfd snapshot");
    if (r == -EBADMSG)
        return problem_set(problem, r, "damaged in its header");
    if (r == -ENODATA)
        return problem_set(problem, r, c.size ? "cut short within its header" : "an empty file");
    if (r == -EPROTONOSUPPORT)
        return problem_set(problem, r, "written in a later format; read it with a newer perfctl");
    if (r < 0)
        return problem_set(problem, r, "%s", strerror(-r));

    reader->fd = fd;
    offset += c.position;
    reader->first = reader->next = (ChunkFinder){fd, offset, .checked_offset = offset};
    text_hex(reader->id, id, sizeof id);
    *ret = TAKE(reader);
    return 0;
}

void snapshot_reader_free(SnapshotReader *r) {
    if (!r)
        return;
    free(r->unread_rows);
    ZSTD_freeDCtx(r->zstd);
    buffer_done(&r->compressed);
    buffer_done(&r->columns);
    row_decoder_done(&r->rows);
    batch_done(&r->batch);
    free(r);
}

void snapshot_reader_include(SnapshotReader *r, unsigned extras) {
    r->rows.extras = extras;
}

void snapshot_reader_name_with(SnapshotReader *r, FunctionNamer *namer) {
    r->namer = namer && namer->name ? namer : NULL;
}

const Origin *snapshot_reader_origin(const SnapshotReader *r) {
    return &r->origin;
}

const char *snapshot_reader_id(const SnapshotReader *r) {
    return r->id;
}

/* The summary at the end of the file, if it starts when the first chunk does. */
static bool read_last_summary(const SnapshotReader *r, SnapshotSummary *ret) {
    ChunkFinder finder = r->first;
    uint8_t space[SUMMARY_SIZE];
    Cursor c;
    return chunk_finder_next(&finder, &(ChunkEnvelope){0}) > 0 &&
           read_at(r->fd, finder.file_size - SUMMARY_SIZE, space, sizeof space, &c) >= 0 &&
           envelope_get_summary(&c, ret) >= 0 && ret->first_wall_ns == finder.summary.first_wall_ns;
}

SnapshotSummary snapshot_reader_summary(const SnapshotReader *r, bool thorough) {
    SnapshotSummary summary;
    if (!thorough && read_last_summary(r, &summary))
        return summary;
    ChunkFinder finder = r->first;
    for (int result = 1; result > 0 || result == -EBADMSG;)
        result = chunk_finder_next(&finder, &(ChunkEnvelope){0});
    return finder.summary;
}

static int explain(Problem *problem, int error, uint64_t number) {
    if (error == -ENODATA)
        return problem_set(problem, error, "cut short after %" PRIu64 " whole chunk%s", number,
                           number == 1 ? "" : "s");
    if (error == -EBADMSG || error == -E2BIG)
        return problem_set(problem, -EBADMSG, "damaged at chunk %" PRIu64 "%s", number + 1,
                           error == -E2BIG ? ": it is larger than the format allows" : "");
    return problem_set(problem, error, "cannot read chunk %" PRIu64 ": %s", number + 1,
                       strerror(-error));
}

/* Where the first chunk has lost only its header, its rows still serve the others. Any later chunk
 * may have started a segment, which only its header would tell. */
static void rescue_first_rows(SnapshotReader *r, Extent chunk) {
    Cursor c;
    buffer_clear(&r->compressed);
    if (chunk.size > SEGMENT_BYTES_MAX || !buffer_extend(&r->compressed, chunk.size) ||
        read_at(r->fd, chunk.offset, r->compressed.data, chunk.size, &c) < 0)
        return;
    for (size_t start = 0; start < MIN(c.size, CHUNK_HEADER_MAX); start++) {
        size_t rows_size = ZSTD_findFrameCompressedSize(c.data + start, c.size - start);
        size_t end = start + rows_size;
        if (ZSTD_isError(rows_size) || envelope_is_magic(c.data + start) ||
            ZSTD_findFrameCompressedSize(c.data + end, c.size - end) != c.size - end)
            continue;
        r->unread_rows[r->unread_count++] = (Extent){chunk.offset + start, rows_size};
        r->segment_is_new = true;
        r->segment_error = 0;
        return;
    }
}

int snapshot_reader_next(SnapshotReader *r, ChunkInfo *ret, Problem *problem) {
    ChunkFinder at = r->next;
    ChunkEnvelope chunk = {0};
    int result = ARRAY_RESERVE(r->unread_rows, r->unread_capacity, r->unread_count + 1);
    if (result >= 0)
        result = chunk_finder_next(&r->next, &chunk);
    if (result == -EBADMSG) { /* the rows of what was skipped are missing */
        r->segment_is_new = false;
        r->segment_error = result;
        if (at.number == 0 && r->next.number == 1 && !r->next.has_ended)
            rescue_first_rows(r, (Extent){at.offset, r->next.offset - at.offset});
    }
    if (result <= 0)
        return result < 0 ? explain(problem, result, at.number) : 0;

    r->current = chunk;
    r->samples = (Extent){r->next.offset - chunk.samples_size, chunk.samples_size};
    if (chunk.header.starts_segment) {
        r->segment_is_new = true;
        r->segment_error = 0;
        r->unread_count = 0;
    }
    if (chunk.rows_size)
        r->unread_rows[r->unread_count++] =
            (Extent){r->samples.offset - chunk.rows_size, chunk.rows_size};

    *ret = chunk_info_of(&chunk.header);
    ret->number = at.number;
    ret->offset = at.offset;
    ret->size = r->next.offset - at.offset;
    return 1;
}

/* Fills r->columns. The frame must state its size, so a bomb is refused before it unpacks. */
static int decompress(SnapshotReader *r, Extent frame) {
    buffer_clear(&r->compressed);
    buffer_clear(&r->columns);
    if (!frame.size)
        return 0;
    if (!r->zstd)
        r->zstd = ZSTD_createDCtx();
    if (!r->zstd || !buffer_extend(&r->compressed, frame.size))
        return -ENOMEM;
    Cursor c;
    int result = read_at(r->fd, frame.offset, r->compressed.data, frame.size, &c);
    if (result < 0 || c.size < frame.size)
        return result < 0 ? result : -ENODATA;

    unsigned long long size = ZSTD_getFrameContentSize(c.data, c.size);
    if (size > SEGMENT_BYTES_MAX)
        return size >= ZSTD_CONTENTSIZE_ERROR ? -EBADMSG : -E2BIG;
    if (!buffer_extend(&r->columns, size))
        return -ENOMEM;
    return ZSTD_decompressDCtx(r->zstd, r->columns.data, size, c.data, c.size) == size ? 0
                                                                                       : -EBADMSG;
}

int profile_name_functions(Profile *p, FunctionNamer *namer, FunctionId first) {
    int count = 0;
    for (FunctionId id = first; id < p->functions.count; id++) {
        ProfileFunction *f = table_row(&p->functions, id);
        if (f->name || f->kind != FRAME_NATIVE || !profile_object(p, f->object)->build_id)
            continue;
        const char *name = namer->name(namer, p, f);
        if (name && profile_intern_string(p, name, &f->name) < 0)
            return -ENOMEM;
        count += name != NULL;
    }
    return count;
}

static int catch_up_on_rows(SnapshotReader *r) {
    int result = r->segment_error;
    if (r->segment_is_new)
        result = row_decoder_start_segment(&r->rows, &r->origin);
    for (size_t i = 0; result >= 0 && i < r->unread_count; i++) {
        FunctionId first_new = r->rows.profile->functions.count;
        result = decompress(r, r->unread_rows[i]);
        if (result >= 0)
            result = row_decoder_add(&r->rows, &r->columns);
        if (result >= 0 && r->namer)
            result = profile_name_functions(r->rows.profile, r->namer, first_new) < 0 ? -ENOMEM : 0;
    }
    r->segment_is_new = false;
    r->unread_count = 0;
    r->segment_error = result;
    return result;
}

int snapshot_reader_load(SnapshotReader *r, const Profile **ret_profile, const Batch **ret_batch,
                         Problem *problem) {
    assert(r->next.number > 0);
    int result = catch_up_on_rows(r);
    if (result >= 0)
        result = decompress(r, r->samples);
    if (result >= 0)
        result = chunk_decode(&r->rows, &r->current.header, &r->columns, &r->batch);
    if (result < 0)
        return explain(problem, result, r->next.number - 1);
    if (r->current.header.extra_count && !(r->rows.extras & EXTRAS_AS_STORED))
        batch_drop_extras(&r->batch, r->rows.profile);
    if (r->current.header.extra_count && (r->rows.extras & EXTRA_WAITS))
        batch_place_waits(&r->batch, r->rows.profile);
    *ret_profile = r->rows.profile;
    *ret_batch = &r->batch;
    return 0;
}

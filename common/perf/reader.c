#include "common/perf/reader.h"

#include <fcntl.h>
#include <inttypes.h>
#include <zstd.h>

#include "common/base/text.h"

#define HEADER_SIZE sizeof(struct perf_event_header)

/* Of a record, or a payload, that must be held in memory. */
#define HELD_BYTES_MAX GIB

/* How much of a mapped file is read before its pages are given back. */
#define RESIDENT_BYTES_MAX (4 * MIB)

#define damaged(problem, entry, format, ...)                                                       \
    problem_set(problem, -EBADMSG, "damaged at offset %" PRIu64 ": " format, (entry)->offset,      \
                ##__VA_ARGS__)

struct PerfReader {
    int own_fd;
    PerfInput input;
    PerfHeader header;
    PerfEvents events;
    uint64_t position;
    size_t touched;
    Buffer aligned;

    /* Compressed records are one zstd stream, in which records run on from one to the next. */
    ZSTD_DStream *zstd;
    ZSTD_inBuffer compressed;
    bool zstd_has_more;
    uint64_t compressed_offset;
    Buffer inflated;
    size_t inflated_used;

    Buffer pieces;
    size_t piece_size;
};

int perf_reader_new(int fd, PerfReader **ret, Problem *problem) {
    AUTO(perf_reader_free_at) PerfReader *reader = calloc(1, sizeof(*reader));
    if (!reader)
        return problem_set(problem, -ENOMEM, "out of memory");
    reader->own_fd = -1;

    int r = perf_input_open(&reader->input, fd);
    if (r == -EISDIR)
        return problem_set(
            problem, r,
            "it is a directory; of one from perf record --kcore, name the file \"data\" in it");
    if (r < 0)
        return problem_set(problem, r, "%s", strerror(-r));
    r = perf_header_read(&reader->input, &reader->header, &reader->events, problem);
    if (r < 0)
        return r;
    reader->position = reader->header.data_offset;
    *ret = TAKE(reader);
    return 0;
}

int perf_reader_open(const char *path, PerfReader **ret, Problem *problem) {
    if (text_equal(path, "-"))
        return perf_reader_new(STDIN_FILENO, ret, problem);

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return problem_set(problem, -errno, "%m");
    int r = perf_reader_new(fd, ret, problem);
    if (r >= 0)
        (*ret)->own_fd = take_fd(&fd);
    return r;
}

void perf_reader_free(PerfReader *r) {
    if (!r)
        return;
    perf_input_done(&r->input);
    perf_events_done(&r->events);
    buffer_done(&r->aligned);
    buffer_done(&r->inflated);
    buffer_done(&r->pieces);
    ZSTD_freeDStream(r->zstd);
    close_at(&r->own_fd);
    free(r);
}

const PerfHeader *perf_reader_header(const PerfReader *r) {
    return &r->header;
}

PerfEvents *perf_reader_events(PerfReader *r) {
    return &r->events;
}

uint64_t perf_reader_modified_wall_ns(const PerfReader *r) {
    return r->input.modified_wall_ns;
}

const char *perf_reader_warning(const PerfReader *r) {
    return r->header.warning.text[0] ? r->header.warning.text : NULL;
}

int perf_reader_keep(PerfReader *r) {
    return perf_input_spool(&r->input);
}

void perf_reader_rewind(PerfReader *r) {
    if (r->header.is_pipe)
        perf_events_done(&r->events);
    ZSTD_freeDStream(TAKE(r->zstd));
    r->compressed = (ZSTD_inBuffer){0};
    r->zstd_has_more = false;
    r->inflated.size = r->inflated_used = r->pieces.size = r->piece_size = 0;
    r->position = r->header.data_offset;
}

void perf_reader_touch(PerfReader *r, size_t size) {
    r->touched += size;
    if (r->touched > RESIDENT_BYTES_MAX) {
        perf_input_release(&r->input);
        r->touched = 0;
    }
}

/* Reads a header into the entry, and returns the record's size. */
static uint64_t read_header(Cursor c, PerfEntry *e) {
    e->type = cursor_u32(&c);
    e->misc = cursor_u16(&c);
    uint64_t size = cursor_u16(&c);
    if (e->type > RECORD_SIMPLEPERF) {
        size |= (uint64_t)e->misc << 16;
        e->misc = 0;
    }
    return size;
}

uint64_t perf_payload_size(uint32_t type, Cursor record) {
    cursor_seek(&record, HEADER_SIZE);
    if (type == RECORD_AUXTRACE)
        return cursor_u64(&record);
    if (type != RECORD_TRACING_DATA)
        return 0;
    /* perf's record has at most a word of padding after the size; simpleperf's has the data. */
    uint64_t size = cursor_u32(&record);
    return cursor_left(&record) <= sizeof(uint32_t) ? roundup(size, sizeof(uint64_t)) : 0;
}

static int note_cut(PerfReader *r, uint64_t offset) {
    if (!perf_reader_warning(r))
        problem_format(&r->header.warning,
                       "cut short within the record at offset %" PRIu64
                       ": the records before it were read",
                       offset);
    return 0;
}

/* Takes the `size` bytes at the reader's position. Returns 0 if the input ends before. */
static int take_input(PerfReader *r, const PerfEntry *e, uint64_t size, Cursor *ret,
                      Problem *problem) {
    if (size > r->header.data_end - r->position || (r->input.fd >= 0 && size > HELD_BYTES_MAX))
        return damaged(problem, e, "a record of %" PRIu64 " bytes runs past the end of the data",
                       size);
    *ret = perf_input_get(&r->input, r->position, size);
    if (r->input.error)
        return problem_set(problem, r->input.error, "%s", strerror(-r->input.error));
    if (ret->size == size)
        return 1;
    return ret->size > 0 ? note_cut(r, e->offset) : 0;
}

static int next_in_file(PerfReader *r, PerfEntry *e, Problem *problem) {
    Cursor c;

    e->offset = r->position;
    if (r->position == r->header.data_end)
        return 0;
    int result = take_input(r, e, HEADER_SIZE, &c, problem);
    if (result <= 0)
        return result;
    if (perf_header_note_second(&r->header, c, e->offset))
        return 0;
    uint64_t size = read_header(c, e);
    /* A crash can leave the end of a file filled with zeros. */
    if (size == 0 && e->type == 0 && perf_reader_warning(r) && r->header.data_end == UINT64_MAX)
        return 0;
    if (size < HEADER_SIZE)
        return damaged(problem, e, "no record has the size %" PRIu64, size);
    result = take_input(r, e, size, &c, problem);
    if (result <= 0)
        return result;

    uint64_t payload = MIN(perf_payload_size(e->type, c), UINT64_MAX - size);
    if (payload > 0 && (result = take_input(r, e, size + payload, &c, problem)) <= 0)
        return result;
    e->bytes = cursor_slice(&c, size);
    e->payload = cursor_slice(&c, payload);
    e->is_mapped = r->input.fd < 0;
    r->position += size + payload;
    perf_reader_touch(r, size + payload);
    return 1;
}

static int start_inflating(PerfReader *r, const PerfEntry *e, Problem *problem) {
    Cursor c = e->bytes;

    cursor_seek(&c, HEADER_SIZE);
    uint64_t size = e->type == RECORD_COMPRESSED2 ? cursor_u64(&c) : cursor_left(&c);
    r->compressed = (ZSTD_inBuffer){.src = cursor_take(&c, size), .size = size};
    if (c.failed)
        return damaged(problem, e, "compressed data runs past the end of its record");
    if (!r->zstd && !(r->zstd = ZSTD_createDStream()))
        return problem_set(problem, -ENOMEM, "out of memory");
    r->compressed_offset = e->offset;
    r->zstd_has_more = true;
    return 0;
}

static int inflate_more(PerfReader *r, const PerfEntry *e, Problem *problem) {
    Buffer *b = &r->inflated;
    ZSTD_outBuffer out = {.size = ZSTD_DStreamOutSize()};

    if (r->inflated_used > 0)
        memmove(b->data, b->data + r->inflated_used, b->size - r->inflated_used);
    b->size -= r->inflated_used;
    r->inflated_used = 0;
    out.dst = buffer_extend(b, out.size);
    if (!out.dst)
        return problem_set(problem, -ENOMEM, "out of memory");

    size_t result = ZSTD_decompressStream(r->zstd, &out, &r->compressed);
    b->size -= out.size - out.pos;
    if (ZSTD_isError(result))
        return damaged(problem, e, "bad compressed data: %s", ZSTD_getErrorName(result));
    r->zstd_has_more = r->compressed.pos < r->compressed.size || out.pos == out.size;
    return 0;
}

/* Returns 0 when the compressed records so far hold no further whole record. */
static int next_inflated(PerfReader *r, PerfEntry *e, Problem *problem) {
    for (e->offset = r->compressed_offset;;) {
        Cursor c = cursor_make(r->inflated.data, r->inflated.size);
        cursor_seek(&c, r->inflated_used);
        if (cursor_left(&c) >= HEADER_SIZE) {
            uint64_t size = read_header(c, e);
            if (size < HEADER_SIZE || size > UINT16_MAX || e->type == RECORD_COMPRESSED ||
                e->type == RECORD_COMPRESSED2)
                return damaged(problem, e, "the compressed data holds no valid record");
            e->bytes = cursor_slice(&c, size);
            if (!c.failed) {
                r->inflated_used += size;
                return 1;
            }
        }
        int result = r->zstd_has_more ? inflate_more(r, e, problem) : 1;
        if (result != 0)
            return MIN(result, 0);
    }
}

static int add_piece(PerfReader *r, const PerfEntry *e, Problem *problem) {
    Cursor c = e->bytes;
    size_t size = c.size - HEADER_SIZE;

    if (r->piece_size == 0) {
        buffer_clear(&r->pieces);
        r->piece_size = size;
    }
    cursor_seek(&c, HEADER_SIZE);
    if (r->pieces.size + size > HELD_BYTES_MAX)
        return damaged(problem, e, "a split record is larger than 1 GiB");
    buffer_append(&r->pieces, cursor_take(&c, size), size);
    return r->pieces.failed ? problem_set(problem, -ENOMEM, "out of memory") : 0;
}

static int join_pieces(PerfReader *r, PerfEntry *e, Problem *problem) {
    e->bytes = cursor_make(r->pieces.data, r->piece_size ? r->pieces.size : 0);
    e->split_size = r->piece_size;
    e->is_mapped = false;
    r->piece_size = 0;
    if (e->bytes.size < HEADER_SIZE || read_header(e->bytes, e) != e->bytes.size)
        return damaged(problem, e, "the pieces of a split record do not add up to its size");
    return 1;
}

static int next_opened(PerfReader *r, PerfEntry *e, Problem *problem) {
    for (;;) {
        e->payload = (Cursor){0};
        e->is_mapped = false;
        e->split_size = 0;
        int result = r->zstd ? next_inflated(r, e, problem) : 0;
        if (result == 0)
            result = next_in_file(r, e, problem);
        if (result == 0 && (r->piece_size > 0 || r->inflated_used < r->inflated.size))
            return note_cut(r, e->offset);
        if (result <= 0)
            return result;

        if (e->type == RECORD_COMPRESSED || e->type == RECORD_COMPRESSED2)
            result = start_inflating(r, e, problem);
        else if (e->type == RECORD_SPLIT)
            result = add_piece(r, e, problem);
        else
            return e->type == RECORD_SPLIT_END ? join_pieces(r, e, problem) : 1;
        if (result < 0)
            return result;
    }
}

static int align_bytes(PerfReader *r, PerfEntry *e) {
    if ((uintptr_t)e->bytes.data % sizeof(uint64_t) == 0)
        return 0;
    buffer_clear(&r->aligned);
    buffer_append(&r->aligned, e->bytes.data, e->bytes.size);
    e->bytes = cursor_make(r->aligned.data, r->aligned.size);
    e->is_mapped = false;
    return r->aligned.failed ? -ENOMEM : 0;
}

static int check_feature(PerfEntry *e, Problem *problem) {
    e->feature = cursor_u64(&e->body);
    e->body = cursor_slice(&e->body, cursor_left(&e->body));
    if (e->body.failed)
        return damaged(problem, e, "a FEATURE record has no feature");

    PerfSection section = {
        .type = MIN(e->feature, UINT32_MAX),
        .offset = e->offset,
        .bytes = e->body,
    };
    int r = perf_section_check(&section, problem);
    e->layout = section.layout;
    return r;
}

static int check_fields(PerfEntry *e, Problem *problem) {
    const struct perf_event_attr *attr = &e->event->attr;
    int decoded = perf_record_decode(attr, e->bytes.data, e->bytes.size, &e->record);

    if (e->type == RECORD_FEATURE)
        return check_feature(e, problem);
    if (decoded >= 0 && e->type < RECORD_ATTR)
        return 0;
    const Field *bad = fields_read(e->layout->fields, e->body, perf_slots(attr, e->misc), NULL);
    if (bad && e->layout->varies)
        e->layout = &perf_opaque_layout;
    else if (bad && bad->name)
        return damaged(problem, e, "field \"%s\" runs past the end of its %s record of %zu bytes",
                       bad->name, e->layout->name, e->bytes.size);
    else if (decoded < 0)
        return damaged(problem, e, "a %s record has an impossible size in it", e->layout->name);
    return 0;
}

int perf_reader_next(PerfReader *r, PerfEntry *ret, Problem *problem) {
    static const PerfEvent blank;

    int result = next_opened(r, ret, problem);
    if (result <= 0)
        return result;
    if (align_bytes(r, ret) < 0)
        return problem_set(problem, -ENOMEM, "out of memory");
    if (perf_payload_size(ret->type, ret->bytes) != ret->payload.size)
        return damaged(problem, ret, "a compressed or split record cannot have a payload");
    ret->event = perf_events_find(&r->events, ret->bytes, &ret->is_event_known) ?: &blank;
    if (ret->type == PERF_RECORD_SAMPLE && ret->event == &blank)
        return damaged(problem, ret, "a sample comes before any event's attribute");

    Cursor c = ret->bytes;
    ret->layout = perf_record_layout(ret->type);
    size_t id_size =
        ret->layout == &perf_opaque_layout ? 0 : perf_sample_id_size(&ret->event->attr, ret->type);
    cursor_seek(&c, HEADER_SIZE);
    ret->body = cursor_slice(&c, cursor_left(&c) - id_size);
    ret->sample_id = cursor_slice(&c, id_size);
    result = check_fields(ret, problem);
    if (result < 0)
        return result;

    result = perf_events_learn(&r->events, ret->type, ret->body);
    if (result < 0)
        return problem_set(problem, result, "too many events at offset %" PRIu64, ret->offset);
    return 1;
}

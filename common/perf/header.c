#include "common/perf/header.h"

#include <inttypes.h>

#define MAGIC_SIZE 8
#define ATTR_SIZE_MAX 4096

/* No recording has more in its feature sections, so an end further past the file's is no cut. */
#define FEATURE_BYTES_MAX (4 * (uint64_t)GIB)

#define damaged(problem, position, format, ...)                                                    \
    problem_set(problem, -EBADMSG, "damaged at offset %" PRIu64 ": " format, (uint64_t)(position), \
                ##__VA_ARGS__)

static bool has_magic(const void *data, const char *current, const char *first) {
    return memcmp(data, current, MAGIC_SIZE) == 0 || memcmp(data, first, MAGIC_SIZE) == 0;
}

static bool is_native(const void *magic) {
    return has_magic(magic, PERF_MAGIC, "PERFFILE");
}

/* Of either byte order. */
static bool is_perf_data(const void *data, size_t size) {
    return size >= MAGIC_SIZE && (is_native(data) || has_magic(data, "2ELIFREP", "ELIFFREP"));
}

bool perf_header_note_second(PerfHeader *header, Cursor bytes, uint64_t offset) {
    if (!is_perf_data(bytes.data, bytes.size))
        return false;
    problem_format(&header->warning,
                   "a second recording starts at offset %" PRIu64
                   ", and is left out; name each as a file of its own",
                   offset);
    return true;
}

static Cursor span_bytes(const PerfInput *in, PerfSpan span) {
    Cursor file = cursor_make(in->map, in->map_size);
    cursor_seek(&file, span.size ? span.offset : 0);
    return cursor_slice(&file, span.size);
}

static int read_events(const PerfInput *in, const PerfFileHeader *h, PerfEvents *events,
                       Problem *problem) {
    Cursor attrs = span_bytes(in, h->attrs);
    uint64_t id_bytes = 0;

    if (h->attr_size < PERF_ATTR_SIZE_VER0 + sizeof(PerfSpan) || h->attr_size > ATTR_SIZE_MAX ||
        h->attr_size % sizeof(uint64_t) != 0)
        return damaged(problem, offsetof(PerfFileHeader, attr_size),
                       "no attribute has the size %" PRIu64, h->attr_size);
    if (attrs.failed || attrs.size % h->attr_size != 0)
        return damaged(problem, offsetof(PerfFileHeader, attrs),
                       "the file has no whole attributes in %" PRIu64 " bytes at offset %" PRIu64,
                       h->attrs.size, h->attrs.offset);
    while (cursor_left(&attrs) > 0) {
        Cursor attr = cursor_slice(&attrs, h->attr_size - sizeof(PerfSpan));
        uint64_t position = h->attrs.offset + attrs.position;
        PerfSpan span;
        cursor_read(&attrs, &span, sizeof(span));
        Cursor ids = span_bytes(in, span);
        id_bytes += ids.size;
        if (ids.failed || ids.size % sizeof(uint64_t) != 0 || id_bytes > in->map_size)
            return damaged(problem, position,
                           "the file has no event IDs in %" PRIu64 " bytes at offset %" PRIu64,
                           span.size, span.offset);
        int r = perf_events_add(events, attr, ids);
        if (r < 0)
            return problem_set(problem, r, "too many events at offset %" PRIu64, position);
    }
    return 0;
}

int perf_section_check(PerfSection *section, Problem *problem) {
    const PerfLayout *layout = perf_section_layout(section->type);
    const Field *bad = fields_read(layout->fields, section->bytes, (FieldSlots){0}, NULL);

    /* perf leaves a section empty when it finds nothing to put there. */
    if (bad && !layout->varies && section->bytes.size > 0)
        return damaged(problem, section->offset, "field \"%s\" runs past the end of section %s",
                       bad->name, layout->name);
    section->layout = bad ? &perf_opaque_layout : layout;
    return 0;
}

static int add_section(PerfHeader *header, uint32_t type, uint64_t offset, Cursor bytes,
                       Problem *problem) {
    PerfSection *section = &header->sections[header->section_count++];
    *section = (PerfSection){.type = type, .offset = offset, .bytes = bytes};
    /* Version 0 is a directory whose records are all in this file. */
    if (type == SECTION_DIR_FORMAT && cursor_u64(&bytes) > 0)
        return problem_set(problem, -EPROTONOSUPPORT,
                           "its samples are in other files, as perf record --threads writes them; "
                           "record without that option");
    return perf_section_check(section, problem);
}

static int read_sections(const PerfInput *in, const PerfFileHeader *h, PerfHeader *header,
                         Problem *problem) {
    Cursor table = cursor_make(in->map, in->map_size);
    uint64_t limit = in->map_size + FEATURE_BYTES_MAX, first_missing = 0, end = 0;

    cursor_seek(&table, header->data_end);
    for (uint32_t type = 0; type < PERF_FEATURES; type++) {
        if (!(h->features[type / 8] >> (type % 8) & 1))
            continue;
        uint64_t position = table.position;
        PerfSpan span;
        cursor_read(&table, &span, sizeof(span));
        Cursor bytes = span_bytes(in, span);
        bool is_missing = table.failed || bytes.failed;

        if (is_missing && !first_missing)
            first_missing = position;
        /* A cut takes the sections at the end, so one that is missing before the last is damage. */
        bool ends_file = !is_missing && span.size > 0 && span.offset + span.size == in->map_size;
        if ((is_missing && (span.offset > limit || span.size > limit)) ||
            (first_missing && ends_file && type < SECTION_FILE))
            return damaged(problem, first_missing, "a feature section lies outside the file");
        end = is_missing ? end : MAX(end, bytes.size ? span.offset + span.size : 0);
        int r = is_missing ? 0 : add_section(header, type, span.offset, bytes, problem);
        if (r < 0)
            return r;
    }
    /* perf may pad the last section. */
    end = MAX(end, table.position);
    const uint8_t *second = memmem(in->map + end, in->map_size - end, PERF_MAGIC, MAGIC_SIZE);
    if (second)
        perf_header_note_second(header, cursor_make(second, MAGIC_SIZE), second - in->map);
    if (first_missing)
        problem_format(&header->warning,
                       "cut short at offset %zu: all records are there, but some feature sections "
                       "are missing",
                       in->map_size);
    return 0;
}

/* perf fills in the size of the data when it ends. Without records, the table of sections starts
 * here, and an offset in the file never looks like a record's header. */
static bool is_unfinished(PerfInput *in, const PerfFileHeader *h) {
    Cursor first = perf_input_get(in, h->data.offset, sizeof(uint64_t));
    static const uint8_t none[sizeof(h->features)];

    if (h->data.size > 0)
        return false;
    if (first.size == 0)
        return memcmp(h->features, none, sizeof(none)) != 0;
    uint64_t word = cursor_u64(&first);
    return word == 0 || word > in->map_size;
}

static int read_file_mode(PerfInput *in, PerfFileHeader *h, PerfHeader *header, PerfEvents *events,
                          Problem *problem) {
    int r = perf_input_spool(in);
    if (r < 0)
        return problem_set(problem, r, "cannot copy it to a temporary file: %s", strerror(-r));
    if (h->size != sizeof(*h) && h->size != offsetof(PerfFileHeader, features))
        return damaged(problem, offsetof(PerfFileHeader, size), "no header has the size %" PRIu64,
                       h->size);
    Cursor bytes = perf_input_get(in, 0, h->size);
    cursor_read(&bytes, h, h->size);
    if (bytes.failed)
        return problem_set(problem, -ENODATA, "cut short at offset %zu, within its header",
                           in->map_size);

    r = read_events(in, h, events, problem);
    if (r < 0)
        return r;
    header->data_offset = h->data.offset;
    if (h->data.offset < h->size || h->data.offset > in->map_size ||
        __builtin_add_overflow(h->data.offset, h->data.size, &header->data_end))
        return damaged(problem, offsetof(PerfFileHeader, data),
                       "the file has no records at offset %" PRIu64, h->data.offset);

    if (is_unfinished(in, h)) {
        header->data_end = UINT64_MAX;
        problem_format(&header->warning, "unfinished, as when perf record is killed: its whole "
                                         "records were read, but it has no build IDs");
    } else if (header->data_end > in->map_size) {
        problem_format(&header->warning,
                       "cut short at offset %zu of %" PRIu64 ": its whole records were read",
                       in->map_size, header->data_end);
        header->data_end = UINT64_MAX;
    } else
        r = read_sections(in, h, header, problem);

    Cursor types = span_bytes(in, h->event_types);
    if (r >= 0 && types.failed)
        return damaged(problem, offsetof(PerfFileHeader, event_types),
                       "the event types lie outside the file");
    if (r >= 0 && types.size > 0)
        r = add_section(header, SECTION_EVENT_TYPES, h->event_types.offset, types, problem);
    return r;
}

int perf_header_read(PerfInput *in, PerfHeader *header, PerfEvents *events, Problem *problem) {
    Cursor start = perf_input_get(in, 0, PERF_PIPE_HEADER_SIZE);
    PerfFileHeader h = {0};

    if (in->error)
        return problem_set(problem, in->error, "%s", strerror(-in->error));
    if (start.size == 0)
        return problem_set(problem, -ENODATA, "it is empty");
    if (!is_perf_data(start.data, start.size))
        return problem_set(problem, -EBADMSG,
                           "not a perf.data file: it does not have " PERF_MAGIC " at offset 0");
    cursor_read(&start, &h, PERF_PIPE_HEADER_SIZE);
    if (start.failed)
        return problem_set(problem, -ENODATA, "cut short at offset %zu, within its header",
                           start.size);
    if (!is_native(h.magic) || __builtin_bswap64(h.size) == sizeof(h))
        return problem_set(problem, -EPROTONOSUPPORT,
                           "it is in big-endian byte order, and perfd reads only little-endian "
                           "recordings; use perf script on it");
    if (h.size != PERF_PIPE_HEADER_SIZE)
        return read_file_mode(in, &h, header, events, problem);

    header->is_pipe = true;
    header->data_offset = PERF_PIPE_HEADER_SIZE;
    header->data_end = UINT64_MAX;
    return 0;
}

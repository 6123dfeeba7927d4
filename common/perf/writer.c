#include "common/perf/writer.h"

#include <fcntl.h>

#include "common/base/text.h"

struct PerfWriter {
    FILE *destination;
    FILE *temporary;
    FILE *stream; /* one of the two */
    bool is_pipe, has_records;
    uint64_t position;
    PerfFileHeader header;
    PerfEvents events;
    Buffer sections[SECTION_LIMIT];
    bool has_section[SECTION_LIMIT];
    Buffer auxtrace_index;
    Buffer record;
};

static int put(PerfWriter *w, const void *data, size_t size) {
    w->position += size;
    return size == 0 || fwrite_unlocked(data, size, 1, w->stream) == 1 ? 0 : -errno;
}

static bool can_go_back(FILE *stream) {
    return ftello(stream) == 0 && fseeko(stream, 0, SEEK_SET) == 0 &&
           (fileno(stream) < 0 || !(fcntl(fileno(stream), F_GETFL) & O_APPEND));
}

int perf_writer_new(FILE *stream, bool is_pipe, PerfWriter **ret) {
    AUTO(perf_writer_free_at) PerfWriter *w = calloc(1, sizeof(*w));
    if (!w)
        return -ENOMEM;
    if (!is_pipe && !can_go_back(stream) && !(w->temporary = tmpfile()))
        return -errno;
    w->destination = stream;
    w->stream = w->temporary ?: stream;
    w->is_pipe = is_pipe;
    memcpy(w->header.magic, PERF_MAGIC, sizeof(w->header.magic));
    w->header.size = is_pipe ? PERF_PIPE_HEADER_SIZE : sizeof(w->header);

    int r = put(w, &w->header, w->header.size);
    if (r >= 0)
        *ret = TAKE(w);
    return r;
}

void perf_writer_free(PerfWriter *w) {
    if (!w)
        return;
    for (size_t i = 0; i < SECTION_LIMIT; i++)
        buffer_done(&w->sections[i]);
    buffer_done(&w->auxtrace_index);
    buffer_done(&w->record);
    perf_events_done(&w->events);
    fclose_at(&w->temporary);
    free(w);
}

const PerfEvents *perf_writer_events(const PerfWriter *w) {
    return &w->events;
}

Buffer *perf_writer_section(PerfWriter *w, uint32_t section) {
    w->has_section[section] = true;
    return &w->sections[section];
}

int perf_writer_add_event_bytes(PerfWriter *w, Cursor attr, Cursor ids) {
    if (w->has_records || w->is_pipe)
        return -EBUSY;
    if (w->events.count > 0 && attr.size != w->events.items[0]->attr_bytes.size)
        return -EINVAL;
    return perf_events_add(&w->events, attr, ids);
}

/* What a file has in its header, a pipe has as records. */
static int put_as_record(PerfWriter *w, uint32_t type, Cursor first, Cursor second) {
    buffer_clear(&w->record);
    buffer_uint(&w->record, 0, sizeof(struct perf_event_header));
    buffer_append(&w->record, first.data, first.size);
    buffer_append(&w->record, second.data, second.size);
    return perf_record_finish(&w->record, 0, type, 0)
               ?: perf_writer_add_bytes(w, type, cursor_make(w->record.data, w->record.size));
}

int perf_writer_add_event(PerfWriter *w, const struct perf_event_attr *attr, uint64_t id,
                          const char *name) {
    struct perf_event_attr sized = *attr;
    PerfFacts facts = {{
        [FACT_ATTR] = {.data = (const uint8_t *)&sized, .size = PERF_ATTR_SIZE_VER5},
        [FACT_DATA] = {.data = (const uint8_t *)&id, .size = sizeof(id), .count = 1},
        [FACT_NAME] = field_text(name),
    }};

    /* An old perf refuses an attribute that is larger than its own. */
    sized.size = PERF_ATTR_SIZE_VER5;
    Cursor attr_bytes = cursor_make(&sized, sized.size), ids = cursor_make(&id, sizeof(id));
    if (w->is_pipe)
        return put_as_record(w, RECORD_ATTR, attr_bytes, ids);
    int r = perf_writer_add_event_bytes(w, attr_bytes, ids);
    if (r < 0)
        return r;

    Buffer *descriptions = perf_writer_section(w, SECTION_EVENT_DESC);
    uint32_t head[] = {w->events.count, sized.size};
    if (descriptions->size == 0)
        buffer_append(descriptions, head, sizeof(head));
    else
        memcpy(descriptions->data, head, sizeof(head));
    return perf_facts_write(perf_event_desc_fields, &facts,
                            (FieldSlots){.value[SLOT_VARIANT] = sized.size}, descriptions);
}

static int put_events(PerfWriter *w) {
    PerfSpan ids = {.offset = w->position};
    int r = 0;

    for (size_t i = 0; r >= 0 && i < w->events.count; i++)
        r = put(w, w->events.items[i]->ids.data, w->events.items[i]->ids.size);
    w->header.attrs.offset = w->position;
    w->header.attr_size = PERF_ATTR_SIZE_VER5 + sizeof(ids);
    for (size_t i = 0; r >= 0 && i < w->events.count; i++) {
        const PerfEvent *event = w->events.items[i];
        ids = (PerfSpan){ids.offset + ids.size, event->ids.size};
        w->header.attr_size = event->attr_bytes.size + sizeof(ids);
        r = put(w, event->attr_bytes.data, event->attr_bytes.size) ?: put(w, &ids, sizeof(ids));
    }
    w->header.attrs.size = w->position - w->header.attrs.offset;
    w->header.data.offset = w->position;
    w->has_records = true;
    return r;
}

int perf_writer_add_bytes(PerfWriter *w, uint32_t type, Cursor bytes) {
    Cursor body = bytes;

    int r = w->has_records || w->is_pipe ? 0 : put_events(w);
    if (r < 0)
        return r;
    if (type == RECORD_AUXTRACE)
        buffer_append(&w->auxtrace_index, &(PerfSpan){w->position, bytes.size}, sizeof(PerfSpan));
    cursor_seek(&body, sizeof(struct perf_event_header));
    r = perf_events_learn(&w->events, type, cursor_slice(&body, cursor_left(&body)));
    return r < 0 ? r : put(w, bytes.data, bytes.size);
}

int perf_writer_add_record(PerfWriter *w, size_t event, const PerfRecord *record) {
    buffer_clear(&w->record);
    int r = perf_record_encode(&w->events.items[event]->attr, record, &w->record);
    return r < 0 ? r
                 : perf_writer_add_bytes(w, record->type,
                                         cursor_make(w->record.data, w->record.size));
}

int perf_writer_end_round(PerfWriter *w) {
    return perf_writer_add_record(w, 0, &(PerfRecord){.type = RECORD_FINISHED_ROUND});
}

bool perf_build_id_parse(const char *hex, PerfMmap *mmap) {
    size_t size = strlen(hex) / 2;

    if (size == 0 || size > sizeof(mmap->build_id) || !text_unhex(mmap->build_id, hex, size))
        return false;
    mmap->build_id_size = size;
    return true;
}

int perf_writer_add_build_id(PerfWriter *w, const char *path, const char *build_id,
                             bool is_kernel) {
    PerfMmap parsed = {0};
    if (!perf_build_id_parse(build_id, &parsed))
        return 0;

    PerfFacts facts = {{
        [FACT_ID] = {.number = UINT32_MAX},
        [FACT_DATA] = {.data = parsed.build_id, .size = sizeof(parsed.build_id)},
        [FACT_SIZE] = {.number = parsed.build_id_size},
        [FACT_PATH] = field_text(path),
    }};
    Buffer *out = perf_writer_section(w, SECTION_BUILD_ID);
    size_t start = out->size;
    buffer_uint(out, 0, sizeof(struct perf_event_header));
    return perf_facts_write(perf_build_id_fields, &facts, (FieldSlots){0}, out)
               ?: perf_record_finish(out, start, 0,
                                     PERF_MISC_BUILD_ID_SIZE | (is_kernel ? PERF_RECORD_MISC_KERNEL
                                                                          : PERF_RECORD_MISC_USER));
}

int perf_writer_set_facts(PerfWriter *w, uint32_t section, const PerfFacts *facts) {
    Buffer *out = perf_writer_section(w, section);

    buffer_clear(out);
    int r = perf_facts_write(perf_section_layout(section)->fields, facts, (FieldSlots){0}, out);
    if (r < 0 || !w->is_pipe)
        return r;
    return put_as_record(w, RECORD_FEATURE, cursor_make(&(uint64_t){section}, sizeof(uint64_t)),
                         cursor_make(out->data, out->size));
}

int perf_writer_set_text(PerfWriter *w, uint32_t section, const char *text) {
    return perf_writer_set_facts(w, section, &(PerfFacts){.of[FACT_TEXT] = field_text(text)});
}

/* The section lists where the AUXTRACE records are, which may have moved. perf puts their number
 * first, and simpleperf does not. */
static void renew_auxtrace_index(PerfWriter *w) {
    Buffer *section = &w->sections[SECTION_AUXTRACE];
    bool is_counted = section->size % sizeof(PerfSpan) != 0;

    if (section->size <= sizeof(uint64_t))
        return;
    buffer_clear(section);
    if (is_counted)
        buffer_uint(section, w->auxtrace_index.size / sizeof(PerfSpan), sizeof(uint64_t));
    buffer_append(section, w->auxtrace_index.data, w->auxtrace_index.size);
    section->failed |= w->auxtrace_index.failed;
}

static int put_sections(PerfWriter *w) {
    PerfSpan span = {.offset = w->position};
    int r = 0;

    renew_auxtrace_index(w);
    for (size_t i = 0; i < PERF_FEATURES; i++)
        span.offset += w->has_section[i] ? sizeof(span) : 0;
    for (size_t i = 0; r >= 0 && i < PERF_FEATURES; i++)
        if (w->has_section[i]) {
            w->header.features[i / 8] |= 1 << (i % 8);
            span = (PerfSpan){span.offset + span.size, w->sections[i].size};
            r = w->sections[i].failed ? -ENOMEM : put(w, &span, sizeof(span));
        }
    for (size_t i = 0; r >= 0 && i < PERF_FEATURES; i++)
        r = put(w, w->sections[i].data, w->sections[i].size);
    return r;
}

static int copy_out(PerfWriter *w) {
    char block[64 * KIB];

    if (fseeko(w->temporary, 0, SEEK_SET) < 0)
        return -errno;
    for (size_t size; (size = fread(block, 1, sizeof(block), w->temporary)) > 0;)
        if (fwrite(block, size, 1, w->destination) != 1)
            return -errno;
    return ferror(w->temporary) ? -EIO : 0;
}

int perf_writer_finish(PerfWriter *w) {
    if (w->is_pipe)
        return 0;
    int r = w->has_records ? 0 : put_events(w);
    w->header.data.size = w->position - w->header.data.offset;
    if (r >= 0)
        r = put_sections(w);

    const Buffer *types = &w->sections[SECTION_EVENT_TYPES];
    if (r >= 0 && types->size > 0) {
        w->header.event_types = (PerfSpan){w->position, types->size};
        r = put(w, types->data, types->size);
    }
    if (r < 0)
        return r;
    if (fseeko(w->stream, 0, SEEK_SET) < 0 ||
        fwrite(&w->header, sizeof(w->header), 1, w->stream) != 1 ||
        fseeko(w->stream, (off_t)w->position, SEEK_SET) < 0)
        return -errno;
    return w->temporary ? copy_out(w) : 0;
}

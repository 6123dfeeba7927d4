/* Between a record's bytes and PerfRecord, by the `member`s of its field table. */
#include "common/perf/layout.h"
#include "common/perf/sample.h"

FieldSlots perf_slots(const struct perf_event_attr *attr, uint16_t misc) {
    return (FieldSlots){{
        [SLOT_SAMPLE_TYPE] = attr->sample_type,
        [SLOT_READ_FORMAT] = attr->read_format,
        [SLOT_BRANCH_TYPE] = attr->branch_sample_type,
        [SLOT_USER_REGS] = attr->sample_regs_user,
        [SLOT_INTERRUPT_REGS] = attr->sample_regs_intr,
        [SLOT_MISC] = misc,
    }};
}

size_t perf_sample_id_size(const struct perf_event_attr *attr, uint32_t type) {
    uint64_t words = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |
                     PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;

    if (!attr->sample_id_all || type == PERF_RECORD_SAMPLE || type >= RECORD_ATTR)
        return 0;
    return sizeof(uint64_t) * __builtin_popcountll(attr->sample_type & words);
}

typedef struct Decoder {
    FieldVisitor visitor;
    PerfRecord *record;
} Decoder;

static void store_member(FieldVisitor *v, const Field *f, const FieldValue *value) {
    if (!f->member)
        return;
    uint8_t *member = (uint8_t *)((Decoder *)v)->record + f->member - 1;
    if (f->kind == FIELD_STRING)
        memcpy(member, &value->data, sizeof(value->data));
    else
        memcpy(member, f->kind == FIELD_NUMBER ? (const void *)&value->number : value->data,
               f->size);
}

static int decode_by_table(const struct perf_event_attr *attr, Cursor *c, PerfRecord *record) {
    const PerfLayout *layout = perf_record_layout(record->type);
    Decoder d = {.visitor.value = store_member, .record = record};
    FieldSlots slots = perf_slots(attr, record->misc);
    size_t id_size = perf_sample_id_size(attr, record->type);

    if (layout == &perf_opaque_layout && id_size > cursor_left(c))
        return 0;
    Cursor body = cursor_slice(c, cursor_left(c) - id_size);
    /* The body comes second: it says whom the record is about, the sample ID who was running. */
    if (c->failed || (id_size > 0 && fields_read(perf_sample_id_fields, cursor_slice(c, id_size),
                                                 slots, &d.visitor)))
        return -EBADMSG;
    if (fields_read(layout->fields, body, slots, &d.visitor))
        return -EBADMSG;
    if (record->type == PERF_RECORD_MMAP2 && record->mmap.build_id_size > PERF_BUILD_ID_MAX)
        return -EBADMSG;
    return 0;
}

int perf_record_decode(const struct perf_event_attr *attr, const void *data, size_t size,
                       PerfRecord *ret) {
    Cursor c = cursor_make(data, size);

    memset(ret, 0, sizeof(*ret));
    ret->pid = ret->tid = ret->cpu = UINT32_MAX;
    ret->type = cursor_u32(&c);
    ret->misc = cursor_u16(&c);
    cursor_u16(&c);
    if (ret->type == PERF_RECORD_SAMPLE)
        perf_sample_decode(attr, &c, ret);
    else if (!c.failed && ret->type < RECORD_ATTR)
        return decode_by_table(attr, &c, ret);
    return c.failed ? -EBADMSG : 0;
}

typedef struct Encoder {
    FieldSource source;
    const PerfRecord *record;
    uint64_t register_count;
} Encoder;

static void load_array(const Encoder *e, const Field *f, const uint8_t *member, FieldValue *ret) {
    uint64_t length = e->register_count;

    memcpy(&ret->data, member, sizeof(ret->data));
    if (f->count_member)
        memcpy(&length, (const uint8_t *)e->record + f->count_member - 1, sizeof(length));
    ret->count = length;
    ret->size = f->kind == FIELD_LIST ? length * sizeof(uint64_t) : length;
}

static int load_member(FieldSource *s, const FieldValue *parent, size_t index, const Field *f,
                       FieldValue *ret, Problem *problem) {
    static const uint8_t zeros[UINT8_MAX];
    const Encoder *e = (Encoder *)s;
    const uint8_t *member = f->member ? (const uint8_t *)e->record + f->member - 1 : zeros;

    (void)parent, (void)index, (void)problem;
    if (f->kind == FIELD_NUMBER)
        memcpy(&ret->number, member, f->size);
    else if (f->kind == FIELD_STRING) {
        memcpy(&ret->data, member, sizeof(ret->data));
        ret->size = ret->data ? strlen((const char *)ret->data) : 0;
    } else if (f->extent == EXTENT_FIXED)
        *ret = (FieldValue){.data = member, .size = f->size};
    else if (f->member)
        load_array(e, f, member, ret);
    return !(f->flags & FIELD_OPTIONAL);
}

int perf_record_finish(Buffer *out, size_t start, uint32_t type, uint16_t misc) {
    size_t size = out->size - start;
    struct perf_event_header header = {.type = type, .misc = misc, .size = size};

    if (out->failed)
        return -ENOMEM;
    if (size > (type > RECORD_SIMPLEPERF ? UINT32_MAX : UINT16_MAX))
        return -E2BIG;
    if (type > RECORD_SIMPLEPERF)
        header.misc = size >> 16;
    memcpy(out->data + start, &header, sizeof(header));
    return 0;
}

int perf_record_encode(const struct perf_event_attr *attr, const PerfRecord *record, Buffer *out) {
    Encoder e = {
        .source.get = load_member,
        .record = record,
        .register_count = __builtin_popcountll(attr->sample_regs_user),
    };
    FieldSlots slots = perf_slots(attr, record->misc);
    FieldValue root = {0};
    size_t start = out->size;

    buffer_uint(out, 0, sizeof(struct perf_event_header));
    int r =
        fields_write(perf_record_layout(record->type)->fields, &root, slots, &e.source, out, NULL);
    if (r >= 0 && perf_sample_id_size(attr, record->type) > 0)
        r = fields_write(perf_sample_id_fields, &root, slots, &e.source, out, NULL);
    if (r >= 0)
        r = perf_record_finish(out, start, record->type, record->misc);
    if (r < 0)
        out->size = start;
    return r;
}

#include "client/perfdata/dump.h"

#include "client/perfdata/printer.h"
#include "client/perfdata/scrubber.h"
#include "common/perf/facts.h"

const Field dump_event_fields[] = {
    {.name = "attr", .kind = FIELD_GROUP, .extent = EXTENT_REST, .fields = perf_attr_fields},
    {.name = "ids",
     .kind = FIELD_LIST,
     .extent = EXTENT_REST,
     .fields = (const Field[]){{.name = "", .size = sizeof(uint64_t)}}},
};
const Field dump_misc_field = {.name = "misc", .size = sizeof(uint16_t)};
const Field dump_split_field = {.name = "split", .size = sizeof(uint32_t), .flags = FIELD_OPTIONAL};
const Field dump_payload_field = {
    .name = "payload",
    .kind = FIELD_BYTES,
    .extent = EXTENT_REST,
    .flags = FIELD_OPTIONAL,
};
const Field dump_sample_id_field = {
    .name = "sample_id",
    .kind = FIELD_GROUP,
    .fields = perf_sample_id_fields,
};

typedef struct Dump {
    FieldPrinter printer;
    Scrubber scrubber;
    FieldVisitor *visitor; /* one of the two */
    bool anonymous;
    int64_t dropped;
} Dump;

static void dump_done(Dump *d) {
    field_printer_done(&d->printer);
    scrubber_done(&d->scrubber);
}

static void print_number(Dump *d, const Field *f, uint64_t number) {
    d->printer.visitor.value(&d->printer.visitor, f, &(FieldValue){.number = number});
}

static void print_word(Dump *d, const char *name, const char *word) {
    FieldValue value = field_text(word);
    d->printer.visitor.value(&d->printer.visitor, &(Field){.name = name, .kind = FIELD_STRING},
                             &value);
}

static void print_field(Dump *d, const Field *f, Cursor bytes, FieldSlots slots) {
    fields_read((const Field[]){*f, {0}}, bytes, slots, d->visitor);
}

static void print_section_type(Dump *d, uint64_t type) {
    const PerfLayout *layout = perf_section_layout(type);

    if (layout == &perf_opaque_layout)
        print_number(d, &(Field){.name = "section"}, type);
    else
        print_word(d, "section", layout->name);
}

static bool must_drop(Dump *d, const PerfLayout *layout, Cursor bytes) {
    bool drop = d->anonymous && !layout->is_cleanable && bytes.size > 0;
    d->dropped += drop;
    return drop;
}

static int dump_header(Dump *d, PerfReader *reader) {
    const PerfHeader *header = perf_reader_header(reader);
    const PerfEvents *events = perf_reader_events(reader);

    field_printer_begin(&d->printer, 0, "HEADER", 0);
    print_word(d, "mode", header->is_pipe ? "pipe" : "file");
    int r = field_printer_end(&d->printer);

    for (size_t i = 0; r >= 0 && i < events->count; i++) {
        const Buffer *attr = &events->items[i]->attr_bytes, *ids = &events->items[i]->ids;
        field_printer_begin(&d->printer, 0, "EVENT", 0);
        print_field(d, &dump_event_fields[0], cursor_make(attr->data, attr->size), (FieldSlots){0});
        print_field(d, &dump_event_fields[1], cursor_make(ids->data, ids->size), (FieldSlots){0});
        r = field_printer_end(&d->printer);
    }
    for (size_t i = 0; r >= 0 && i < header->section_count; i++) {
        const PerfSection *section = &header->sections[i];
        if (must_drop(d, section->layout, section->bytes))
            continue;
        field_printer_begin(&d->printer, section->offset, "SECTION", 0);
        print_section_type(d, section->type);
        fields_read(section->layout->fields, section->bytes, (FieldSlots){0}, d->visitor);
        r = field_printer_end(&d->printer);
    }
    return r;
}

static int dump_entry(Dump *d, const PerfEntry *e) {
    const PerfLayout *own = perf_record_layout(e->type);
    FieldSlots slots = perf_slots(&e->event->attr, e->misc);

    if (must_drop(d, e->layout, e->body))
        return 0;
    d->scrubber.entry = e;
    field_printer_begin(&d->printer, e->offset, own == &perf_opaque_layout ? NULL : own->name,
                        e->type);
    if (e->type <= RECORD_SIMPLEPERF)
        print_number(d, &dump_misc_field, e->misc);
    if (e->split_size > 0)
        print_number(d, &dump_split_field, e->split_size);
    if (e->type == RECORD_FEATURE)
        print_section_type(d, e->feature);

    fields_read(e->layout->fields, e->body, slots, d->visitor);
    if (e->sample_id.size > 0)
        print_field(d, &dump_sample_id_field, e->sample_id, slots);
    print_field(d, &dump_payload_field, e->payload, slots);
    return field_printer_end(&d->printer);
}

int64_t perf_dump(PerfReader *reader, const DumpSettings *settings, FILE *out, Problem *problem) {
    AUTO(dump_done) Dump d = {.anonymous = settings->anonymizer};
    PerfEntry entry;
    int r = 0;

    problem->text[0] = 0;
    field_printer_init(&d.printer, out, settings->json);
    d.visitor = &d.printer.visitor;
    if (d.anonymous) {
        d.scrubber = (Scrubber){.next = d.visitor, .anonymizer = *settings->anonymizer};
        d.visitor = &d.scrubber.visitor;
        r = scrubber_survey(&d.scrubber, reader, problem);
    }
    if (r >= 0)
        r = dump_header(&d, reader);
    while (r >= 0 && (r = perf_reader_next(reader, &entry, problem)) > 0)
        r = dump_entry(&d, &entry);
    return r < 0 ? r : d.dropped;
}

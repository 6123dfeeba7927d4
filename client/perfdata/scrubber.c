#include "client/perfdata/scrubber.h"

#include "common/base/sorted.h"
#include "common/base/text.h"
#include "common/perf/info.h"

#define PAGE ((uint64_t)4096)
#define NEW_USER_START ((uint64_t)0x10000)
#define NEW_KERNEL_START ((uint64_t)0xffff800000000000)
#define KERNEL_HALF ((uint64_t)1 << 63)

/* Stands for every address in no mapping. */
#define NEW_UNMAPPED ((uint64_t)0x1000)

static bool is_mapping(const PerfEntry *e) {
    return e && (e->type == PERF_RECORD_MMAP || e->type == PERF_RECORD_MMAP2);
}

static AddressRange range_of(uint64_t start, uint64_t size) {
    return (AddressRange){.start = start, .last = start + MIN(size - !!size, UINT64_MAX - start)};
}

/* Some recorders map the kernel from address 0, where an offset would be the address itself. */
static bool is_vague(const PerfMmap *m) {
    return text_after(m->path, PERF_KERNEL_PATH) && (m->start == 0 || m->size >= KERNEL_HALF);
}

static AddressRange mapped_range(const Scrubber *s, const PerfMmap *m) {
    AddressRange whole = range_of(m->start, m->size);

    if (!is_vague(m))
        return whole;
    uint64_t start = m->offset > m->start ? m->offset : s->kernel_lowest & ~(PAGE - 1);
    return (AddressRange){.start = start, .last = MAX(start, MIN(whole.last, s->kernel_highest))};
}

static void note_kernel_address(Scrubber *s, uint64_t address) {
    if (address == 0 || address >= (uint64_t)PERF_CONTEXT_MAX)
        return;
    s->kernel_lowest = MIN(s->kernel_lowest ?: address, address);
    s->kernel_highest = MAX(s->kernel_highest, address);
}

static void note_sample(Scrubber *s, const PerfRecord *record) {
    bool in_kernel = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;

    if (in_kernel)
        note_kernel_address(s, record->sample.ip);
    for (size_t i = 0; i < record->sample.callchain_count; i++) {
        uint64_t address = record->sample.callchain[i];
        if (address >= (uint64_t)PERF_CONTEXT_MAX)
            in_kernel = address == (uint64_t)PERF_CONTEXT_KERNEL;
        else if (in_kernel)
            note_kernel_address(s, address);
    }
}

static int add_range(Scrubber *s, AddressRange range) {
    return table_intern(&s->ranges, &range, &(uint32_t){0});
}

static int compare_ranges(const void *a, const void *b) {
    const AddressRange *x = a, *y = b;
    return (x->start > y->start) - (x->start < y->start);
}

static void place_ranges(Scrubber *s) {
    AddressRange *ranges = (AddressRange *)s->ranges.rows;
    uint64_t next = NEW_USER_START;
    uint32_t count = 0;

    if (s->ranges.count == 0)
        return;
    qsort(ranges, s->ranges.count, sizeof(*ranges), compare_ranges);
    for (uint32_t i = 0; i < s->ranges.count; i++)
        if (count > 0 && ranges[i].start <= ranges[count - 1].last)
            ranges[count - 1].last = MAX(ranges[count - 1].last, ranges[i].last);
        else
            ranges[count++] = ranges[i];
    s->ranges.count = count;

    for (AddressRange *r = ranges; r < ranges + count; r++) {
        if (r->start >= KERNEL_HALF)
            next = MAX(next, NEW_KERNEL_START);
        r->new_start = next + r->start % PAGE;
        next = roundup(r->new_start + (r->last - r->start) + 1, PAGE);
    }
}

static uint64_t remap(const Scrubber *s, uint64_t address) {
    const AddressRange *ranges = (const AddressRange *)s->ranges.rows;

    if (address == 0 || address >= (uint64_t)PERF_CONTEXT_MAX)
        return address;
    size_t before = SORTED_COUNT_UP_TO(ranges, s->ranges.count, start, address);
    const AddressRange *r = before ? &ranges[before - 1] : NULL;
    return r && address <= r->last ? r->new_start + (address - r->start) : NEW_UNMAPPED;
}

/* Where nothing is a file, the kernel gives an address as the offset. */
static uint64_t scrub_mapping(const Scrubber *s, const Field *f, uint64_t number) {
    const PerfMmap *m = &s->entry->record.mmap;
    AddressRange range = mapped_range(s, m);
    bool is_file = m->path[0] == '/' && m->path[1] != '/' && m->offset != m->start;

    if (text_equal(f->name, "start"))
        return remap(s, range.start);
    if (text_equal(f->name, "len") && is_vague(m))
        return range.last - range.start + 1;
    if (!text_equal(f->name, "pgoff") || is_file || number == 0)
        return number;
    return text_after(m->path, PERF_KERNEL_PATH) ? remap(s, number) : 0;
}

static void scrub_string(Scrubber *s, const Field *f, FieldValue *value) {
    buffer_clear(&s->text);
    (f->role == ROLE_PUBLIC ? anonymize_event
     : f->role == ROLE_PATH
         ? anonymize_path
         : anonymize_name)(&s->anonymizer, (const char *)value->data, value->size, &s->text);
    *value = (FieldValue){.data = s->text.data, .size = s->text.size};
}

/* What depended on something that is now empty goes away with it. */
static bool is_dropped(const Field *f) {
    return f == field_extra ||
           (f->role == ROLE_SECRET &&
            (f->when == SLOT_LENGTH || f->when == SLOT_VARIANT || (f->flags & FIELD_RESERVED)));
}

static void scrub_value(FieldVisitor *v, const Field *f, const FieldValue *original) {
    static const uint8_t zeros[sizeof(uint32_t)];
    Scrubber *s = (Scrubber *)v;
    FieldValue value = *original;

    if (s->hidden_depth > 0 || is_dropped(f))
        return;
    if (f->kind == FIELD_STRING)
        scrub_string(s, f, &value);
    else if (f->kind == FIELD_BYTES && f->role != ROLE_PUBLIC)
        /* After a 32-bit length, four bytes keep the next field aligned. */
        value = (FieldValue){.data = zeros, .size = f->size == sizeof(zeros) ? sizeof(zeros) : 0};
    else if (f->role == ROLE_SECRET)
        value.number = 0;
    else if (is_mapping(s->entry))
        value.number = scrub_mapping(s, f, value.number);
    else if (f->role == ROLE_ADDRESS)
        value.number = remap(s, value.number);
    s->next->value(s->next, f, &value);
}

static void scrub_open(FieldVisitor *v, const Field *f) {
    Scrubber *s = (Scrubber *)v;

    if (s->hidden_depth > 0 || is_dropped(f))
        s->hidden_depth++;
    else
        s->next->open(s->next, f);
}

static void scrub_close(FieldVisitor *v, const Field *f, const FieldValue *value) {
    Scrubber *s = (Scrubber *)v;

    if (s->hidden_depth > 0)
        s->hidden_depth--;
    else
        s->next->close(s->next, f, value);
}

int scrubber_survey(Scrubber *s, PerfReader *reader, Problem *problem) {
    PerfMmap vague = {0};
    PerfEntry e;

    s->visitor = (FieldVisitor){.value = scrub_value, .open = scrub_open, .close = scrub_close};
    s->ranges = TABLE_OF(AddressRange);
    int r = perf_reader_keep(reader), added = 0;
    if (r < 0)
        return problem_set(problem, r, "cannot copy it to a temporary file: %s", strerror(-r));

    while (added >= 0 && (r = perf_reader_next(reader, &e, problem)) > 0) {
        const PerfMmap *m = &e.record.mmap;
        if (e.type == PERF_RECORD_SAMPLE)
            note_sample(s, &e.record);
        else if (e.type == PERF_RECORD_KSYMBOL)
            added = add_range(s, range_of(e.record.ksymbol.address, e.record.ksymbol.size));
        else if (is_mapping(&e) && !is_vague(m))
            added = add_range(s, mapped_range(s, m));
        else if (is_mapping(&e)) {
            vague = *m;
            vague.path = PERF_KERNEL_PATH;
        }
    }
    if (added < 0 || (vague.path && add_range(s, mapped_range(s, &vague)) < 0))
        return problem_set(problem, -ENOMEM, "out of memory");
    place_ranges(s);
    perf_reader_rewind(reader);
    return r;
}

void scrubber_done(Scrubber *s) {
    buffer_done(&s->text);
    table_done(&s->ranges);
}

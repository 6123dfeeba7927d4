/* Records are built here word by word, after perf_event_open(2), and not by the field tables. */
#include <sys/mman.h>

#include "client/perfdata/dump.h"
#include "common/base/file.h"
#include "common/perf/sample.h"
#include "common/perf/writer.h"
#include "daemon/source/recording_queue.h"
#include "daemon/source/source.h"
#include "tests/unit/unit.h"

#define SAMPLE_BITS 25
#define ALL_FIELDS ((1U << SAMPLE_BITS) - 1)

/* The fields whose size depends on their contents or on the attribute. */
#define SHAPED_FIELDS                                                                              \
    (PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW | PERF_SAMPLE_BRANCH_STACK |       \
     PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER | PERF_SAMPLE_REGS_INTR | PERF_SAMPLE_AUX)

typedef struct Case {
    uint64_t seed;
    struct perf_event_attr attr;
    Buffer bytes;
    PerfRecord expected;
    size_t chain_at, regs_at, stack_at;
} Case;

static uint64_t next_random(Case *c) {
    c->seed = c->seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return c->seed ^ c->seed >> 29;
}

static uint64_t below(Case *c, uint64_t limit) {
    return (next_random(c) >> 20) % limit;
}

static uint64_t put(Case *c, uint64_t word) {
    buffer_uint(&c->bytes, word, sizeof(word));
    return word;
}

static void put_random(Case *c, uint64_t count) {
    while (count-- > 0)
        put(c, next_random(c));
}

static bool has(const Case *c, uint64_t field) {
    return c->attr.sample_type & field;
}

static uint64_t put_if(Case *c, uint64_t field, uint64_t otherwise) {
    return has(c, field) ? put(c, next_random(c)) : otherwise;
}

static void put_read(Case *c) {
    uint64_t format = c->attr.read_format;
    uint64_t times = !!(format & 1) + !!(format & 2), each = 1 + !!(format & 4) + !!(format & 16);

    c->expected.sample.counter_count = format & PERF_FORMAT_GROUP ? put(c, below(c, 4)) : 1;
    put_random(c, times + each * c->expected.sample.counter_count);
}

static void put_branches(Case *c) {
    uint64_t type = c->attr.branch_sample_type, count = put(c, below(c, 3));
    put_random(c, !!(type & PERF_SAMPLE_BRANCH_HW_INDEX) +
                      count * (type & PERF_BRANCH_TYPE_COUNTERS ? 4 : 3));
}

static size_t put_registers(Case *c, uint64_t mask) {
    if (put(c, below(c, 3)) == PERF_SAMPLE_REGS_ABI_NONE)
        return 0;
    size_t at = c->bytes.size;
    put_random(c, __builtin_popcountll(mask));
    return at;
}

static void put_middle(Case *c) {
    PerfSample *s = &c->expected.sample;

    if (has(c, PERF_SAMPLE_READ))
        put_read(c);
    if (has(c, PERF_SAMPLE_CALLCHAIN)) {
        s->callchain_count = put(c, below(c, 5));
        c->chain_at = c->bytes.size;
        put_random(c, s->callchain_count);
    }
    if (has(c, PERF_SAMPLE_RAW)) {
        s->raw_size = 4 + 8 * below(c, 3);
        put(c, s->raw_size | next_random(c) << 32);
        put_random(c, s->raw_size / 8);
    }
    if (has(c, PERF_SAMPLE_BRANCH_STACK))
        put_branches(c);
    if (has(c, PERF_SAMPLE_REGS_USER))
        c->regs_at = put_registers(c, c->attr.sample_regs_user);
    if (has(c, PERF_SAMPLE_STACK_USER) && (s->stack_capacity = put(c, 8 * below(c, 5))) > 0) {
        c->stack_at = c->bytes.size;
        put_random(c, s->stack_capacity / 8);
        s->stack_size = put(c, below(c, s->stack_capacity + 1));
    }
}

static void build_sample(Case *c, uint64_t fields) {
    PerfRecord *r = &c->expected;

    c->attr = (struct perf_event_attr){
        .sample_type = fields,
        .sample_period = 77,
        .read_format = below(c, 32),
        .branch_sample_type = below(c, 8) << 17,
        .sample_regs_user = below(c, 256) << 1 | 1,
        .sample_regs_intr = below(c, 16) << 40 | 1,
    };
    *r = (PerfRecord){0};
    c->chain_at = c->regs_at = c->stack_at = 0;
    buffer_clear(&c->bytes);

    put(c, 0);
    r->id = has(c, PERF_SAMPLE_IDENTIFIER) ? put(c, 42) : 0;
    r->sample.ip = put_if(c, PERF_SAMPLE_IP, 0);
    uint64_t task = put_if(c, PERF_SAMPLE_TID, UINT64_MAX);
    r->pid = task;
    r->tid = task >> 32;
    r->time_ns = put_if(c, PERF_SAMPLE_TIME, 0);
    put_if(c, PERF_SAMPLE_ADDR, 0);
    r->id = has(c, PERF_SAMPLE_ID) ? put(c, 42) : r->id;
    put_if(c, PERF_SAMPLE_STREAM_ID, 0);
    r->cpu = put_if(c, PERF_SAMPLE_CPU, UINT32_MAX);
    r->sample.period = put_if(c, PERF_SAMPLE_PERIOD, 77);
    put_middle(c);
    put_if(c, PERF_SAMPLE_WEIGHT, 0);
    put_if(c, PERF_SAMPLE_WEIGHT_STRUCT, 0);
    put_if(c, PERF_SAMPLE_DATA_SRC, 0);
    put_if(c, PERF_SAMPLE_TRANSACTION, 0);
    if (has(c, PERF_SAMPLE_REGS_INTR))
        put_registers(c, c->attr.sample_regs_intr);
    put_if(c, PERF_SAMPLE_PHYS_ADDR, 0);
    r->sample.cgroup_id = put_if(c, PERF_SAMPLE_CGROUP, 0);
    put_if(c, PERF_SAMPLE_DATA_PAGE_SIZE, 0);
    put_if(c, PERF_SAMPLE_CODE_PAGE_SIZE, 0);
    if (has(c, PERF_SAMPLE_AUX))
        put_random(c, put(c, 8 * below(c, 3)) / 8);
    assert_ok(perf_record_finish(&c->bytes, 0, PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER));
}

static void assert_same_sample(const PerfRecord *a, const PerfRecord *b) {
    assert_true(a->id == b->id && a->pid == b->pid && a->tid == b->tid && a->cpu == b->cpu &&
                a->time_ns == b->time_ns && a->sample.ip == b->sample.ip &&
                a->sample.period == b->sample.period && a->sample.raw_size == b->sample.raw_size &&
                a->sample.callchain_count == b->sample.callchain_count &&
                a->sample.stack_size == b->sample.stack_size &&
                a->sample.cgroup_id == b->sample.cgroup_id);
}

static void refuse_extra(FieldVisitor *v, const Field *f, const FieldValue *value) {
    (void)v, (void)value;
    assert_ptr_not_equal(f, field_extra);
}

static const Field *read_by_table(const Case *c, size_t size) {
    return fields_read(perf_record_layout(PERF_RECORD_SAMPLE)->fields,
                       cursor_make(c->bytes.data + 8, size - 8), perf_slots(&c->attr, 0),
                       &(FieldVisitor){.value = refuse_extra});
}

static size_t offset_of(const Case *c, const void *pointer) {
    return pointer ? (const uint8_t *)pointer - c->bytes.data : 0;
}

static void check_decoders(Case *c, uint64_t fields) {
    PerfRecord r;

    build_sample(c, fields);
    assert_ok(perf_record_decode(&c->attr, c->bytes.data, c->bytes.size, &r));
    assert_same_sample(&r, &c->expected);
    assert_int_equal(r.sample.counter_count, c->expected.sample.counter_count);
    assert_int_equal(offset_of(c, r.sample.callchain), c->chain_at);
    assert_int_equal(offset_of(c, r.sample.regs), c->regs_at);
    assert_int_equal(offset_of(c, r.sample.stack), c->stack_at);
    assert_null(read_by_table(c, c->bytes.size));
    if (fields == 0)
        return;

    size_t cut = 8 + below(c, c->bytes.size - 8);
    assert_int_equal(perf_record_decode(&c->attr, c->bytes.data, cut, &r), -EBADMSG);
    assert_non_null(read_by_table(c, cut));
}

/* Every subset of `varied`, each with random other fields. */
static void for_each_subset(uint64_t varied, uint64_t seed, void (*check)(Case *, uint64_t)) {
    Case c = {.seed = seed};
    uint64_t subset = 0;

    do
        check(&c, subset | (next_random(&c) >> 8 & ALL_FIELDS & ~varied));
    while ((subset = (subset - varied) & varied) != 0);
    buffer_done(&c.bytes);
}

/* PERFD_EXHAUSTIVE=1 tries all 2^25 combinations, which takes about a minute. */
static void both_decoders_read_every_combination(void **state) {
    (void)state;
    for_each_subset(getenv("PERFD_EXHAUSTIVE") ? ALL_FIELDS : ALL_FIELDS & ~SHAPED_FIELDS, 1,
                    check_decoders);
    for (uint64_t seed = 2; seed < 66; seed++)
        for_each_subset(SHAPED_FIELDS, seed, check_decoders);
}

static void check_encoder(Case *c, uint64_t fields) {
    AUTO(buffer_done) Buffer encoded = {0};
    PerfRecord first, second;

    build_sample(c, fields);
    assert_ok(perf_record_decode(&c->attr, c->bytes.data, c->bytes.size, &first));
    assert_ok(perf_record_encode(&c->attr, &first, &encoded));
    assert_ok(perf_record_decode(&c->attr, encoded.data, encoded.size, &second));
    assert_same_sample(&second, &c->expected);
    if (c->stack_at)
        assert_memory_equal(second.sample.stack, first.sample.stack, first.sample.stack_capacity);
    if (c->regs_at)
        assert_int_equal(second.sample.regs[0], first.sample.regs[0]);
}

static void what_is_encoded_decodes_the_same(void **state) {
    (void)state;
    for (uint64_t seed = 100; seed < 116; seed++)
        for_each_subset(SHAPED_FIELDS, seed, check_encoder);
}

static FILE *new_file(void) {
    FILE *file = fdopen(memfd_create("test", MFD_CLOEXEC), "w+");
    assert_non_null(file);
    return file;
}

static void read_whole(FILE *file, Buffer *out) {
    assert_int_equal(lseek(fileno(file), 0, SEEK_SET), 0);
    assert_ok(file_read_fd(fileno(file), MIB, out));
}

static void check_round_trip(Case *c, uint64_t fields) {
    AUTO_FCLOSE FILE *original = new_file(), *json = new_file(), *packed = new_file();
    AUTO(perf_writer_free_at) PerfWriter *writer = NULL;
    AUTO(perf_reader_free_at) PerfReader *reader = NULL;
    AUTO(buffer_done) Buffer before = {0}, after = {0};
    Problem problem;

    build_sample(c, fields);
    assert_ok(perf_writer_new(original, false, &writer));
    assert_ok(perf_writer_add_event(writer, &c->attr, 42, "event"));
    assert_ok(perf_writer_add_bytes(writer, PERF_RECORD_SAMPLE,
                                    cursor_make(c->bytes.data, c->bytes.size)));
    assert_ok(perf_writer_finish(writer));
    rewind(original);

    assert_ok(perf_reader_new(fileno(original), &reader, &problem));
    assert_ok(perf_dump(reader, &(DumpSettings){.json = true}, json, &problem));
    rewind(json);
    if (perf_pack(json, packed, &problem) < 0)
        fail_msg("%s", problem.text);
    rewind(packed);

    read_whole(original, &before);
    read_whole(packed, &after);
    assert_true(before.size > c->bytes.size);
    assert_int_equal(before.size, after.size);
    assert_memory_equal(before.data, after.data, before.size);
}

static void dump_and_pack_give_the_same_bytes(void **state) {
    (void)state;
    for (uint64_t seed = 200; seed < 208; seed++)
        for_each_subset(SHAPED_FIELDS, seed, check_round_trip);
}

static void check_queued_copy(Case *c, uint64_t fields) {
    AUTO(record_queue_done) RecordQueue queue = {0};
    PerfEvent event = {0};
    PerfEntry entry = {.type = PERF_RECORD_SAMPLE, .event = &event};
    PerfRecord copy;

    build_sample(c, fields);
    entry.bytes = cursor_make(c->bytes.data, c->bytes.size);
    assert_ok(perf_record_decode(&c->attr, c->bytes.data, c->bytes.size, &entry.record));
    assert_ok(record_queue_add(&queue, &entry));
    assert_ok(perf_record_decode(&c->attr, queue.heap->data, queue.heap->size, &copy));
    assert_same_sample(&copy, &c->expected);
    assert_true(copy.sample.stack_capacity <= copy.sample.stack_size + 8);
    if (c->stack_at)
        assert_memory_equal(copy.sample.stack, entry.record.sample.stack, copy.sample.stack_size);
}

static void a_queued_sample_loses_only_its_unused_stack(void **state) {
    (void)state;
    for_each_subset(SHAPED_FIELDS, 300, check_queued_copy);
}

static void sample_ids_of_every_shape_are_read(void **state) {
    static const uint64_t bits[] = {PERF_SAMPLE_TID, PERF_SAMPLE_TIME,
                                    PERF_SAMPLE_ID,  PERF_SAMPLE_STREAM_ID,
                                    PERF_SAMPLE_CPU, PERF_SAMPLE_IDENTIFIER};
    Case c = {.attr.sample_id_all = 1};
    PerfRecord r;

    (void)state;
    for (unsigned subset = 0; subset < 1 << ARRAY_SIZE(bits); subset++) {
        c.attr.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_PERIOD;
        buffer_clear(&c.bytes);
        put(&c, 0);
        put(&c, 8ULL << 32 | 7);
        buffer_append(&c.bytes, "name\0\0\0", 8);
        for (size_t i = 0; i < ARRAY_SIZE(bits); i++)
            if (subset >> i & 1)
                c.attr.sample_type |= put(&c, bits[i]);
        assert_ok(perf_record_finish(&c.bytes, 0, PERF_RECORD_COMM, 0));

        assert_ok(perf_record_decode(&c.attr, c.bytes.data, c.bytes.size, &r));
        assert_true(r.pid == 7 && r.tid == 8);
        assert_string_equal(r.comm.name, "name");
        assert_int_equal(r.time_ns, c.attr.sample_type & PERF_SAMPLE_TIME);
        assert_int_equal(r.cpu, has(&c, PERF_SAMPLE_CPU) ? PERF_SAMPLE_CPU : UINT32_MAX);
        assert_int_equal(perf_record_decode(&c.attr, c.bytes.data, c.bytes.size - 8, &r), -EBADMSG);
    }
    buffer_done(&c.bytes);
}

static void registers_get_their_dwarf_numbers(void **state) {
    uint64_t values[33];
    Registers r;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(values); i++)
        values[i] = 1ULL << 40 | i;
    /* Without the flags and the segments, r8 is the tenth value. */
    registers_from_perf(ARCH_X86_64, PERF_SAMPLE_REGS_ABI_64, registers_perf_mask(ARCH_X86_64),
                        values, &r);
    assert_true(r.arch == ARCH_X86_64 && r.pc == values[8] && r.known == 0xffff);
    assert_true(r.value[3] == values[1] && r.value[1] == values[3] && r.value[8] == values[9]);

    registers_from_perf(ARCH_X86_64, PERF_SAMPLE_REGS_ABI_32, 0xff0fff, values, &r);
    assert_true(r.arch == ARCH_I386 && r.pc == 8 && r.value[4] == 7 && r.value[5] == 6);

    registers_from_perf(ARCH_ARM64, PERF_SAMPLE_REGS_ABI_64, registers_perf_mask(ARCH_ARM64),
                        values, &r);
    assert_true(r.arch == ARCH_ARM64 && r.pc == values[32] && r.value[31] == values[31]);
    registers_from_perf(ARCH_ARM64, PERF_SAMPLE_REGS_ABI_32, 0x1ffffffff, values, &r);
    assert_int_equal(r.arch, ARCH_UNKNOWN);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_decoders_read_every_combination),
        cmocka_unit_test(what_is_encoded_decodes_the_same),
        cmocka_unit_test(dump_and_pack_give_the_same_bytes),
        cmocka_unit_test(a_queued_sample_loses_only_its_unused_stack),
        cmocka_unit_test(sample_ids_of_every_shape_are_read),
        cmocka_unit_test(registers_get_their_dwarf_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

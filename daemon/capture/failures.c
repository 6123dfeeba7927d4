#include "daemon/capture/failures.h"

#include <sys/mman.h>
#include <sys/utsname.h>

#include "common/base/text.h"
#include "common/perf/writer.h"
#include "daemon/index/module.h"
#include "daemon/source/saved_runtime.h"

#define UNSENT_BYTES_MAX (2 * MIB)
#define STACK_BYTES_MAX (63 * KIB) /* a record ends at 64 KiB */
#define MAPPING_SETS_MAX 16

enum {
    EVENT_SAMPLES,
    EVENT_RUNTIME
};

struct Failures {
    FILE *stream; /* into `unsent` */
    PerfWriter *writer;
    Buffer unsent;
    uint64_t written, left_out;
    uint64_t time_ns; /* of the last record: samples arrive out of order, and readers sort */
    struct {
        Process *process;
        Mappings *mappings;
    } described; /* by the last COMM and MMAP2 records */
};

static ssize_t on_write(void *userdata, const char *data, size_t size) {
    Failures *f = userdata;
    buffer_append(&f->unsent, data, size);
    f->written += size;
    return f->unsent.failed ? -1 : (ssize_t)size;
}

void failures_free(Failures *f) {
    if (!f)
        return;
    perf_writer_free(f->writer);
    fclose_at(&f->stream);
    buffer_done(&f->unsent);
    process_unref(f->described.process);
    mappings_unref(f->described.mappings);
    free(f);
}
DEFINE_AUTO(Failures, failures_free)

int failures_new(Failures **ret) {
    AUTO(failures_free_at) Failures *f = calloc(1, sizeof *f);
    if (!f || !(f->stream = fopencookie(f, "w", (cookie_io_functions_t){.write = on_write})))
        return -ENOMEM;
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE,
        .size = sizeof attr,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = 1,
        .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
                       PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD | PERF_SAMPLE_REGS_USER |
                       PERF_SAMPLE_STACK_USER,
        .sample_regs_user = registers_perf_mask(ARCH_NATIVE),
        .sample_stack_user = STACK_BYTES_MAX,
        .sample_id_all = 1,
        .mmap = 1,
        .mmap2 = 1,
        .comm = 1,
        .comm_exec = 1,
    };
    struct utsname system;
    uname(&system);
    int r = perf_writer_new(f->stream, true, &f->writer);
    if (r >= 0)
        r = perf_writer_add_event(f->writer, &attr, EVENT_SAMPLES + 1, event_type_cpu_clock.name);
    attr.config = PERF_COUNT_SW_DUMMY;
    attr.config1 = SAVED_RUNTIME_MAGIC;
    attr.sample_type ^= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER | PERF_SAMPLE_RAW;
    attr.sample_regs_user = attr.sample_stack_user = 0;
    if (r >= 0)
        r = perf_writer_add_event(f->writer, &attr, EVENT_RUNTIME + 1, "dummy");
    if (r >= 0)
        r = perf_writer_set_text(f->writer, SECTION_ARCH, system.machine);
    if (r < 0)
        return r;
    *ret = TAKE(f);
    return 0;
}

static void write_record(Failures *f, const RawSample *sample, PerfRecord record) {
    record.pid = sample->pid;
    record.tid = record.type == PERF_RECORD_SAMPLE ? sample->tid : sample->pid;
    record.time_ns = f->time_ns = MAX(f->time_ns + 1, sample->time_ns);
    record.misc |= PERF_RECORD_MISC_USER;
    size_t event =
        record.type == PERF_RECORD_SAMPLE && record.sample.raw ? EVENT_RUNTIME : EVENT_SAMPLES;
    record.id = event + 1;
    perf_writer_add_record(f->writer, event, &record);
}

static void write_runtime(Failures *f, const RawSample *sample) {
    AUTO(buffer_done) Buffer bytes = {0};
    saved_runtime_encode(sample, &bytes);
    for (Cursor c = cursor_make(bytes.data, bytes.size); cursor_left(&c);) {
        Cursor piece = cursor_slice(&c, MIN(cursor_left(&c), SAVED_RUNTIME_PIECE_BYTES));
        write_record(f, sample,
                     (PerfRecord){.type = PERF_RECORD_SAMPLE,
                                  .sample = {.raw = piece.data, .raw_size = piece.size}});
    }
}

static void write_mapping(Failures *f, const RawSample *sample, Mapping *m) {
    PerfRecord record = {.type = PERF_RECORD_MMAP2, .mmap.path = "//anon"};
    if (m->binary)
        record.mmap = m->binary->identity;
    record.mmap.start = m->start;
    record.mmap.size = m->end - m->start;
    record.mmap.offset = m->offset;
    record.mmap.prot = PROT_READ | PROT_EXEC;
    if (mapping_recall_file(m) && mapping_index(m) &&
        perf_build_id_parse(index_info(mapping_index(m))->build_id, &record.mmap))
        record.misc = PERF_RECORD_MISC_MMAP_BUILD_ID;
    write_record(f, sample, record);
}

static void describe_process(Failures *f, const RawSample *sample, const SampleContext *context) {
    if (f->described.process == context->process && f->described.mappings == context->mappings)
        return;
    process_unref(f->described.process);
    mappings_unref(f->described.mappings);
    f->described.process = process_ref(context->process);
    f->described.mappings = mappings_ref(context->mappings);

    write_record(f, sample,
                 (PerfRecord){.type = PERF_RECORD_COMM,
                              .misc = PERF_RECORD_MISC_COMM_EXEC,
                              .comm.name = context->process->name});
    const Mappings *sets[MAPPING_SETS_MAX];
    size_t count = 0;
    for (const Mappings *set = context->mappings; set && count < ARRAY_SIZE(sets); set = set->below)
        sets[count++] = set;
    while (count-- > 0)
        for (size_t i = 0; i < sets[count]->count; i++)
            write_mapping(f, sample, &sets[count]->items[i]);
}

void failures_add(Failures *f, const RawSample *sample, const SampleContext *context) {
    if (sample->registers.arch == ARCH_UNKNOWN || context->is_in_exec)
        return;
    if (f->written >= FAILURES_BYTES_MAX || f->unsent.size >= UNSENT_BYTES_MAX) {
        f->left_out++;
        return;
    }
    describe_process(f, sample, context);
    write_runtime(f, sample);
    uint64_t values[REGISTERS_MAX + 1];
    /* perf's copy starts exactly at the stack pointer. */
    uint64_t sp = sample->registers.value[arch_info(sample->registers.arch)->sp];
    Cursor stack = cursor_make(sample->stack.data, sample->stack.size);
    cursor_seek(&stack, sp - sample->stack.address);
    size_t stack_size = MIN(cursor_left(&stack), STACK_BYTES_MAX) & ~(sizeof(uint64_t) - 1);
    PerfSample raw = {
        .ip = sample->registers.pc,
        .period = sample->values[0],
        .regs_abi = registers_to_perf(&sample->registers, values),
        .regs_mask = registers_perf_mask(ARCH_NATIVE),
        .regs = values,
        .stack = cursor_take(&stack, stack_size),
        .stack_size = stack_size,
        .stack_capacity = stack_size,
    };
    write_record(f, sample, (PerfRecord){.type = PERF_RECORD_SAMPLE, .sample = raw});
}

void failures_take_hex(Failures *f, Buffer *out) {
    if (f->left_out)
        write_record(f, &(RawSample){0},
                     (PerfRecord){.type = PERF_RECORD_LOST, .lost.count = f->left_out});
    f->left_out = 0;
    fflush(f->stream);
    char *hex = buffer_extend(out, 2 * f->unsent.size);
    if (hex)
        text_hex(hex, f->unsent.data, f->unsent.size);
    out->failed |= f->unsent.failed;
    buffer_clear(&f->unsent);
}

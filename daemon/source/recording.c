#include "daemon/source/recording.h"

#include <inttypes.h>
#include <pthread.h>
#include <sys/mman.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "daemon/source/recording_queue.h"
#include "daemon/source/saved_runtime.h"

typedef struct CounterValue {
    uint64_t id;
    uint64_t value;
} CounterValue;

struct Recording {
    Buffer saved_runtime; /* for the next sample */
    PerfReader *reader;
    PerfEvents *perf_events;
    pthread_mutex_t lock;
    PerfInfo info;
    bool is_info_whole, is_at_end, has_sample;
    RecordQueue queue;
    RecordedEvent **events;
    size_t event_count, event_capacity;
    Table counters;
    Arch arch;
    uint64_t written_wall_ns, first_sample_ns;
    uint64_t strays, late_records, delivered_ns;
    uint64_t chain[UINT16_MAX / sizeof(uint64_t)];
};

void recording_free(Recording *r) {
    if (!r)
        return;
    for (size_t i = 0; i < r->event_count; i++)
        free(r->events[i]);
    free(r->events);
    record_queue_done(&r->queue);
    table_done(&r->counters);
    buffer_done(&r->saved_runtime);
    perf_info_done(&r->info);
    perf_reader_free(r->reader);
    free(r);
}

PerfInfo *recording_lock_info(Recording *r) {
    pthread_mutex_lock(&r->lock);
    return &r->info;
}

void recording_unlock_info(Recording *r) {
    pthread_mutex_unlock(&r->lock);
}

const RecordedEvent *recording_event(const Recording *r, size_t index) {
    return index < r->event_count ? r->events[index] : NULL;
}

uint64_t recording_written_wall_ns(const Recording *r) {
    return r->written_wall_ns;
}

int64_t recording_wall_offset_ns(const Recording *r) {
    if (r->info.wall_ns > 0)
        return (int64_t)(r->info.wall_ns - r->info.clock_ns);
    return (int64_t)((r->info.end_wall_ns ?: r->written_wall_ns) -
                     (r->info.last_sample_ns ?: r->first_sample_ns));
}

bool recording_was_running(Recording *r, uint64_t wall_ns) {
    const PerfInfo *info = recording_lock_info(r);
    uint64_t time_ns = wall_ns - recording_wall_offset_ns(r);
    bool was = time_ns >= info->first_sample_ns && time_ns < info->last_sample_ns;

    recording_unlock_info(r);
    return was;
}

void recording_warn(const Recording *r, const char *name) {
    if (perf_reader_warning(r->reader))
        log_warning("%s is %s", name, perf_reader_warning(r->reader));
    if (r->strays > 0)
        log_warning("%s has %" PRIu64 " samples of events that it does not describe; they are left "
                    "out",
                    name, r->strays);
    if (r->late_records > 0)
        log_warning("%s has %" PRIu64 " records of processes and mappings too far out of order; "
                    "some frames may lack names",
                    name, r->late_records);
}

static int declare_events(Recording *r) {
    while (r->event_count < r->perf_events->count) {
        PerfEvent *perf = r->perf_events->items[r->event_count];
        if (ARRAY_RESERVE(r->events, r->event_capacity, r->event_count + 1) < 0)
            return -ENOMEM;
        RecordedEvent *event = calloc(1, sizeof(*event));
        if (!event)
            return -ENOMEM;

        perf_info_name_event(&r->info, perf);
        event->perf = perf;
        event->type = perf_event_is_clock(&perf->attr)
                          ? event_type_cpu_clock
                          : (EventType){.columns = {{perf->name, UNIT_COUNT}}};
        event->type.name = perf->name;
        r->events[r->event_count++] = event;
    }
    return 0;
}

static int learn(Recording *r, const PerfEntry *entry) {
    if (entry->type == PERF_RECORD_SAMPLE || r->is_info_whole)
        return 0;
    int result = perf_info_add_entry(recording_lock_info(r), r->perf_events, entry);
    recording_unlock_info(r);
    return result;
}

static int enqueue(Recording *r, const PerfEntry *entry) {
    if (entry->type == RECORD_FINISHED_ROUND)
        record_queue_end_round(&r->queue);
    if (entry->type >= RECORD_ATTR || r->perf_events->count == 0)
        return 0;
    if (entry->type == PERF_RECORD_SAMPLE && !entry->is_event_known) {
        r->strays++;
        return 0;
    }
    if (entry->type == PERF_RECORD_SAMPLE && !r->has_sample) {
        r->has_sample = true;
        r->first_sample_ns = entry->record.time_ns;
    }
    return record_queue_add(&r->queue, entry);
}

static int read_one(Recording *r, Problem *problem) {
    PerfEntry entry;

    int result = perf_reader_next(r->reader, &entry, problem);
    r->is_at_end = result == 0;
    if (result > 0 && (learn(r, &entry) < 0 || enqueue(r, &entry) < 0))
        return problem_set(problem, -ENOMEM, "out of memory");
    return result;
}

/* simpleperf may put its symbols after the samples. */
static int learn_ahead(Recording *r, Problem *problem) {
    PerfEntry entry;
    int result;

    while ((result = perf_reader_next(r->reader, &entry, problem)) > 0) {
        if (learn(r, &entry) < 0)
            return problem_set(problem, -ENOMEM, "out of memory");
        if (entry.type == PERF_RECORD_SAMPLE)
            r->info.last_sample_ns = MAX(r->info.last_sample_ns, entry.record.time_ns);
    }
    perf_reader_rewind(r->reader);
    r->is_info_whole = true;
    return result;
}

static Arch arch_of(const char *machine) {
    if (!machine[0])
        return ARCH_NATIVE;
    if (text_equal(machine, "x86_64"))
        return ARCH_X86_64;
    if (machine[0] == 'i' && text_ends_with(machine, "86"))
        return ARCH_I386;
    return text_equal(machine, "aarch64") || text_equal(machine, "arm64") ? ARCH_ARM64
                                                                          : ARCH_UNKNOWN;
}

int recording_open(const char *path, Recording **ret, Problem *problem) {
    AUTO(recording_free_at) Recording *r = calloc(1, sizeof(*r));
    if (!r)
        return problem_set(problem, -ENOMEM, "out of memory");
    pthread_mutex_init(&r->lock, NULL);
    r->counters = TABLE_KEYED(CounterValue, value);

    int result = perf_reader_open(path, &r->reader, problem);
    if (result < 0)
        return result;
    r->perf_events = perf_reader_events(r->reader);
    r->written_wall_ns = perf_reader_modified_wall_ns(r->reader) ?: clock_wall_ns();
    if (perf_info_add_header(&r->info, r->perf_events, perf_reader_header(r->reader)) < 0)
        return problem_set(problem, -ENOMEM, "out of memory");
    if (r->info.is_simpleperf)
        result = learn_ahead(r, problem);
    while (result >= 0 && !r->is_at_end && !r->has_sample && !record_queue_is_ready(&r->queue))
        result = read_one(r, problem);
    if (result < 0)
        return result;
    if (declare_events(r) < 0)
        return problem_set(problem, -ENOMEM, "out of memory");
    r->arch = arch_of(r->info.machine);
    *ret = TAKE(r);
    return 0;
}

/* Makes a mapping look as it would in today's MMAP2 record. */
static void modernize_mapping(Recording *r, PerfRecord *record) {
    PerfMmap *m = &record->mmap;

    if (r->info.is_simpleperf && (m->prot & PROT_JIT_SYMBOLS))
        m->offset = m->start;
    /* simpleperf also has frames in the bytecode that Android interprets. */
    if (!(record->misc & PERF_RECORD_MISC_MMAP_DATA) &&
        (record->type == PERF_RECORD_MMAP || r->info.is_simpleperf))
        m->prot = PROT_READ | PROT_EXEC;

    const char *anchor = text_after(m->path, PERF_KERNEL_PATH);
    if (anchor && *anchor && m->offset - m->start < m->size) {
        m->size -= m->offset - m->start;
        m->start = m->offset;
    }
}

static void drop_null_addresses(Recording *r, PerfSample *s) {
    size_t count = 0;

    for (size_t i = 0; i < s->callchain_count; i++)
        if (s->callchain[i] != 0)
            r->chain[count++] = s->callchain[i];
    s->callchain = r->chain;
    s->callchain_count = count;
}

/* Each counter's period is what it gained since it was last read. */
static int deliver_counters(Recording *r, const PerfRecord *record, const RawSample *common,
                            const SourceSink *sink) {
    const PerfSample *s = &record->sample;

    for (uint64_t i = 0; i < s->counter_count; i++) {
        const uint64_t *words = s->counters + i * s->counter_words;
        const PerfEvent *event = map_get(&r->perf_events->by_id, words[s->counter_id_word]);
        RawSample sample = *common;
        uint32_t row;

        if (table_intern(&r->counters, &(CounterValue){.id = words[s->counter_id_word]}, &row) < 0)
            return -ENOMEM;
        CounterValue *last = table_row(&r->counters, row);
        sample.values[0] = words[0] - (words[0] >= last->value ? last->value : 0);
        last->value = words[0];
        if (event)
            sample.event = &r->events[event->index]->type;
        if (!event && s->counter_count > 1)
            r->strays++;
        else if (sample.values[0] > 0)
            sink->sample(sink->userdata, &sample, record);
    }
    return 0;
}

static int deliver_sample(Recording *r, const RecordedEvent *event, PerfRecord *record,
                          const SourceSink *sink) {
    RawSample sample;

    const struct perf_event_attr *attr = &event->perf->attr;
    if (attr->type == PERF_TYPE_SOFTWARE && attr->config1 == SAVED_RUNTIME_MAGIC) {
        if (r->saved_runtime.size < SAVED_RUNTIME_BYTES_MAX)
            buffer_append(&r->saved_runtime, record->sample.raw, record->sample.raw_size);
        return 0;
    }

    drop_null_addresses(r, &record->sample);
    raw_sample_from_perf(record, r->arch, &sample);
    sample.event = &event->type;
    saved_runtime_decode(cursor_make(r->saved_runtime.data, r->saved_runtime.size), &sample);
    buffer_clear(&r->saved_runtime);
    /* The queue's copy of a record has lost the unused part of its stack. */
    if (sample.stack_capacity)
        sample.stack_capacity = MAX(sample.stack_capacity, event->perf->attr.sample_stack_user);
    sample.chains_point_at_calls = r->info.chains_point_at_calls;
    /* Having unwound a stack itself, simpleperf leaves the fields for its copy empty. */
    if (r->info.is_simpleperf && record->pid != 0)
        sample.is_kernel_thread = false;
    if (sample.stack.size == 0 && sample.user_chain.count > 1)
        sample.registers.arch = ARCH_UNKNOWN;

    if (record->sample.counter_id_word > 0 && record->sample.counter_count > 0)
        return deliver_counters(r, record, &sample, sink);
    sink->sample(sink->userdata, &sample, record);
    return 0;
}

static bool changes_processes(uint32_t type) {
    return type == PERF_RECORD_MMAP || type == PERF_RECORD_MMAP2 || type == PERF_RECORD_COMM ||
           type == PERF_RECORD_FORK;
}

static int deliver(Recording *r, const QueuedRecord *queued, const SourceSink *sink) {
    const RecordedEvent *event = r->events[queued->event];
    PerfRecord record;

    int result = perf_record_decode(&event->perf->attr, queued->data, queued->size, &record);
    if (result < 0)
        return result;
    record.time_ns = queued->time_ns;
    if (record.time_ns > 0 && record.time_ns < r->delivered_ns && changes_processes(record.type))
        r->late_records++;
    r->delivered_ns = MAX(r->delivered_ns, record.time_ns);
    if (!queued->is_copy)
        perf_reader_touch(r->reader, queued->size);

    if (record.type == PERF_RECORD_SAMPLE)
        return deliver_sample(r, event, &record, sink);
    if (record.type == PERF_RECORD_MMAP || record.type == PERF_RECORD_MMAP2)
        modernize_mapping(r, &record);
    sink->record(sink->userdata, &record);
    return 0;
}

int recording_step(Recording *r, const SourceSink *sink, Problem *problem) {
    while (!r->is_at_end && !record_queue_is_ready(&r->queue)) {
        int result = read_one(r, problem);
        if (result < 0)
            return result;
    }
    if (declare_events(r) < 0)
        return problem_set(problem, -ENOMEM, "out of memory");
    if (r->queue.count == 0)
        return 0;

    QueuedRecord queued = record_queue_take(&r->queue);
    int result = deliver(r, &queued, sink);
    if (queued.is_copy)
        free((void *)queued.data);
    return result < 0 ? problem_set(problem, result, "%s", strerror(-result)) : 1;
}

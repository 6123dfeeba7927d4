/* perf.data with call chains. A profile has no addresses, so each object gets a made-up range that
 * is the same in every process, and a frame's address is its file offset within that. */
#include "client/formats/formats.h"

#include <sys/mman.h>

#include "common/base/text.h"
#include "common/perf/facts.h"
#include "common/perf/info.h"
#include "common/perf/writer.h"

#define PAGE ((uint64_t)4096)
#define USER_START ((uint64_t)0x7e0000000000)
#define KERNEL_START ((uint64_t)0xffffffff81000000)
#define MODULES_START ((uint64_t)0xffffffffc0000000)
#define UNMAPPED_ADDRESS PAGE
#define UNMAPPED_KERNEL_ADDRESS (KERNEL_START - PAGE)

/* The largest value that is taken for a file offset. */
#define OBJECT_BYTES_MAX ((uint64_t)1 << 36)
#define SAMPLES_PER_ROUND 4096

typedef struct Placement {
    uint64_t start, size;
    bool is_kernel;
} Placement;

/* What the file has said so far: a thread's name, or that a process maps an object. */
typedef struct ThreadName {
    uint32_t pid, tid;
    StringId name;
} ThreadName;

typedef struct Mapping {
    uint32_t pid;
    ObjectId object;
} Mapping;

typedef struct Export {
    const Result *result;
    const Profile *profile;
    PerfWriter *writer;
    Placement *placements; /* by ObjectId */
    uint32_t cpu_limit;    /* above every sample's CPU; 0 if none has one */
    Table names, mappings;
    Stack stack;
    uint64_t chain[2 * PROFILE_DEPTH_MAX];
} Export;

static void export_free(Export *x) {
    perf_writer_free(x->writer);
    free(x->placements);
    table_done(&x->names);
    table_done(&x->mappings);
    free(x);
}
DEFINE_AUTO(Export, export_free)

static uint64_t event_id(EventId event) {
    return (uint64_t)event + 1;
}

/* A tracepoint would need its format, so to perf every event that it cannot know is a raw one. */
static int add_event(Export *x, EventId id, const char *name) {
    struct perf_event_attr attr = {
        .type = PERF_TYPE_RAW,
        .config = id,
        .sample_period = 1,
        .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
                       PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN,
        .sample_id_all = 1,
        .mmap = id == 0,
        .mmap2 = id == 0,
        .comm = id == 0,
        .use_clockid = 1,
        .clockid = CLOCK_REALTIME,
    };

    if (x->cpu_limit > 0)
        attr.sample_type |= PERF_SAMPLE_CPU;
    perf_event_from_name(name, &attr);
    return perf_writer_add_event(x->writer, &attr, event_id(id), name);
}

static int add_events(Export *x) {
    int r = x->profile->events.count > 0 ? 0 : add_event(x, 0, event_type_cpu_clock.name);

    for (EventId id = 0; r >= 0 && id < x->profile->events.count; id++)
        r = add_event(x, id, profile_string(x->profile, profile_event(x->profile, id)->name));
    return r;
}

static int add_machine(Export *x) {
    const Origin *origin = &x->result->origin;
    uint64_t start_ns = x->result->sums.count > 0 ? result_sum(x->result, 0)->wall_ns : 0;
    PerfFacts clock = {{
        [FACT_KIND].number = 1, /* the section's version */
        [FACT_WALL_TIME].number = start_ns,
        [FACT_TIME].number = start_ns,
    }};
    PerfFacts cpus = {{
        [FACT_INDEX].number = MAX(origin->cpu_count, x->cpu_limit),
        [FACT_SIZE].number = origin->cpu_count,
    }};

    int r = perf_writer_set_text(x->writer, SECTION_VERSION, PERF_VERSION_PERFD PERFD_VERSION);
    if (r >= 0 && origin->host[0])
        r = perf_writer_set_text(x->writer, SECTION_HOSTNAME, origin->host);
    if (r >= 0 && origin->kernel[0])
        r = perf_writer_set_text(x->writer, SECTION_OSRELEASE, origin->kernel);
    if (r >= 0 && origin->machine[0])
        r = perf_writer_set_text(x->writer, SECTION_ARCH, origin->machine);
    if (r >= 0 && origin->cpu_count > 0)
        r = perf_writer_set_facts(x->writer, SECTION_NRCPUS, &cpus);
    return r < 0 ? r : perf_writer_set_facts(x->writer, SECTION_CLOCK_DATA, &clock);
}

static bool is_kernel_image(const Export *x, ObjectId id) {
    return text_equal(profile_string(x->profile, profile_object(x->profile, id)->path), "[kernel]");
}

static int add_mapping(Export *x, uint32_t pid, ObjectId id, uint64_t time_ns) {
    const ProfileObject *object = profile_object(x->profile, id);
    const Placement *place = &x->placements[id];
    const char *build_id = profile_string(x->profile, object->build_id);
    PerfRecord record = {
        .type = PERF_RECORD_MMAP2,
        .misc = place->is_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER,
        .pid = pid,
        .tid = place->is_kernel ? 0 : pid,
        .time_ns = time_ns,
        .id = event_id(0),
        .mmap = {.start = place->start,
                 .size = place->size,
                 .inode = id, /* perf tells two files of one path apart by this */
                 .prot = PROT_READ | PROT_EXEC,
                 .flags = MAP_PRIVATE,
                 .path = profile_string(x->profile, object->path)},
    };

    /* The table of build IDs has room for one a path, and a file may have been replaced. */
    if (!place->is_kernel && perf_build_id_parse(build_id, &record.mmap))
        record.misc |= PERF_RECORD_MISC_MMAP_BUILD_ID;
    if (is_kernel_image(x, id)) {
        record.mmap.path = PERF_KERNEL_PATH "_text";
        record.mmap.offset = place->start;
    }
    return perf_writer_add_record(x->writer, 0, &record);
}

static void measure_objects(Export *x) {
    for (FrameId id = 0; id < x->profile->frames.count; id++) {
        const ProfileFrame *frame = profile_frame(x->profile, id);
        const ProfileFunction *function = profile_function(x->profile, frame->function);
        Placement *place = &x->placements[function->object];

        if (function->object == 0 || function->kind == FRAME_INTERPRETED)
            continue;
        place->size = MAX(place->size, roundup(frame->offset % OBJECT_BYTES_MAX + 1, PAGE));
        place->is_kernel |= function->kind == FRAME_KERNEL;
    }
}

static int place_objects(Export *x) {
    uint64_t next_user = USER_START, next_module = MODULES_START;
    bool has_image = false;
    int r = 0;

    measure_objects(x);
    for (ObjectId id = 1; r >= 0 && id < x->profile->objects.count; id++) {
        const ProfileObject *object = profile_object(x->profile, id);
        Placement *place = &x->placements[id];
        uint64_t *next = place->is_kernel ? &next_module : &next_user;
        bool is_image = is_kernel_image(x, id);

        /* perf knows of one kernel. Frames of another must not take its names. */
        if (is_image && has_image)
            place->size = 0;
        if (place->size == 0)
            continue;
        has_image |= is_image;
        place->start = is_image ? KERNEL_START : *next;
        *next += is_image ? 0 : place->size + PAGE;
        r = perf_writer_add_build_id(
            x->writer, is_image ? PERF_KERNEL_PATH : profile_string(x->profile, object->path),
            profile_string(x->profile, object->build_id), place->is_kernel);
        if (r >= 0 && place->is_kernel)
            r = add_mapping(x, UINT32_MAX, id, 0);
    }
    return r;
}

static int name_thread(Export *x, const PerfRecord *sample, uint32_t tid, StringId name) {
    ThreadName *known = table_ensure(&x->names, &(ThreadName){.pid = sample->pid, .tid = tid});
    if (!known)
        return -ENOMEM;
    if (known->name == name || name == 0)
        return 0;
    known->name = name;
    return perf_writer_add_record(x->writer, 0,
                                  &(PerfRecord){.type = PERF_RECORD_COMM,
                                                .pid = sample->pid,
                                                .tid = tid,
                                                .time_ns = sample->time_ns,
                                                .id = event_id(0),
                                                .comm.name = profile_string(x->profile, name)});
}

static int frame_address(Export *x, const PerfRecord *sample, const ProfileFrame *frame,
                         uint64_t *ret) {
    const ProfileFunction *function = profile_function(x->profile, frame->function);
    const Placement *place = &x->placements[function->object];
    uint32_t row;

    if (place->size == 0) {
        *ret = function->kind == FRAME_KERNEL ? UNMAPPED_KERNEL_ADDRESS : UNMAPPED_ADDRESS;
        return 0;
    }
    *ret = place->start + frame->offset % OBJECT_BYTES_MAX;
    int r = place->is_kernel
                ? 0
                : table_intern(&x->mappings, &(Mapping){sample->pid, function->object}, &row);
    return r > 0 ? add_mapping(x, sample->pid, function->object, sample->time_ns) : r;
}

/* Interpreted and inlined frames have no address of their own. */
static int build_chain(Export *x, StackId stack, PerfRecord *record) {
    PerfSample *s = &record->sample;
    uint64_t context = 0;

    s->callchain = x->chain;
    profile_stack(x->profile, stack, &x->stack);
    for (uint32_t i = 0; i < x->stack.depth; i++) {
        const ProfileFrame *frame = profile_frame(x->profile, x->stack.frames[i]);
        FrameKind kind = profile_function(x->profile, frame->function)->kind;
        uint64_t wanted = kind == FRAME_KERNEL ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER;

        if (kind == FRAME_INTERPRETED || kind == FRAME_INLINED)
            continue;
        if (context != wanted)
            x->chain[s->callchain_count++] = context = wanted;
        int r = frame_address(x, record, frame, &x->chain[s->callchain_count++]);
        if (r < 0)
            return r;
    }
    s->ip = s->callchain_count > 0 ? x->chain[1] : 0;
    record->misc = s->ip && x->chain[0] == (uint64_t)PERF_CONTEXT_KERNEL ? PERF_RECORD_MISC_KERNEL
                                                                         : PERF_RECORD_MISC_USER;
    return 0;
}

static int add_samples(Export *x, const Sum *sum) {
    const ProfileTask *task = profile_task(x->profile, sum->task);
    PerfRecord record = {
        .type = PERF_RECORD_SAMPLE,
        .pid = task->pid,
        .tid = task->tid,
        .cpu = sum->cpu == SAMPLE_NO_CPU ? UINT32_MAX : sum->cpu,
        .time_ns = sum->wall_ns,
        .id = event_id(sum->event),
    };

    int r = name_thread(x, &record, task->pid, task->text[TASK_PROCESS]);
    if (r >= 0 && task->tid != task->pid)
        r = name_thread(x, &record, task->tid, task->text[TASK_THREAD]);
    if (r >= 0)
        r = build_chain(x, sum->stack, &record);
    for (uint64_t i = 0; r >= 0 && i < sum->count; i++) {
        record.sample.period = sum->values[0] / sum->count + (i < sum->values[0] % sum->count);
        r = perf_writer_add_record(x->writer, sum->event, &record);
    }
    return r;
}

static int add_records(Export *x) {
    PerfRecord lost = {
        .type = PERF_RECORD_LOST,
        .id = event_id(0),
        .lost.count = result_lost_samples(x->result),
    };
    int r = 0;

    for (uint32_t i = 0; r >= 0 && i < x->result->sums.count; i++) {
        r = add_samples(x, result_sum(x->result, i));
        lost.time_ns = result_sum(x->result, i)->wall_ns;
        if (r >= 0 && i % SAMPLES_PER_ROUND == SAMPLES_PER_ROUND - 1)
            r = perf_writer_end_round(x->writer);
    }
    if (r >= 0 && lost.lost.count > 0)
        r = perf_writer_add_record(x->writer, 0, &lost);
    return r < 0 ? r : perf_writer_end_round(x->writer);
}

int format_perf(FILE *out, Report *report) {
    AUTO(export_free_at) Export *x = calloc(1, sizeof(*x));
    if (!x)
        return -ENOMEM;
    x->result = report->views[SIDE_AFTER].result;
    x->profile = x->result->profile;
    x->names = TABLE_KEYED(ThreadName, name);
    x->mappings = TABLE_OF(Mapping);
    x->placements = calloc(x->profile->objects.count, sizeof(*x->placements));
    for (uint32_t i = 0; i < x->result->sums.count; i++)
        if (result_sum(x->result, i)->cpu != SAMPLE_NO_CPU)
            x->cpu_limit = MAX(x->cpu_limit, result_sum(x->result, i)->cpu + 1);

    int r = x->placements ? perf_writer_new(out, false, &x->writer) : -ENOMEM;
    if (r >= 0)
        r = add_events(x);
    if (r >= 0)
        r = add_machine(x);
    if (r >= 0)
        r = place_objects(x);
    if (r >= 0)
        r = add_records(x);
    return r < 0 ? r : perf_writer_finish(x->writer);
}

#include "daemon/replay/replay.h"

#include <inttypes.h>

#include <sys/statvfs.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/profile/snapshot.h"
#include "daemon/host/host_recording.h"
#include "daemon/replay/replay_kmem.h"
#include "daemon/settings.h"
#include "daemon/stages.h"

#define BATCH_SAMPLES_MAX (32 * KIB)
#define BATCH_NS (5 * NS_PER_SEC)

#define WAITING_BYTES_MAX (8 * MIB)
#define SAMPLES_PER_POLL 64
#define TROUBLES_SHOWN 5
#define MISC_FILTERED_ON_PURPOSE (1 << 15) /* of LOST_SAMPLES: by perf record --filter */

typedef struct Replay {
    const ReplayOptions *options;
    const char *name; /* of the input */
    Recording *recording;
    sd_event *loop;
    Stages stages;
    UnwindStream *stream;
    ReplayKmem kmem;
    Profile *profile;
    Batch batch;
    uint64_t sample_count;
    /* perf ends a recording with sums of its losses, which have no time. They include those that
     * LOST records told of, and the last ones, which no record followed. */
    uint64_t lost_by_records, lost_by_sums;
    AtomicFile file;
    SnapshotWriter *writer;
    int error; /* the first within a callback */
} Replay;

/* A job that hangs in a file is never waited for, so the host and its recording stay until the
 * process ends. */
static RecordingHost host;

static void replay_done(Replay *r) {
    replay_kmem_done(&r->kmem);
    if (r->stream)
        unwinder_stream_free(r->stream);
    stages_done(&r->stages);
    sd_event_unref(r->loop);
    snapshot_writer_free(r->writer);
    atomic_file_done(&r->file);
    batch_done(&r->batch);
    profile_free(r->profile);
    if (host.recording != r->recording)
        recording_free(r->recording);
}

static void note_error(Replay *r, int result) {
    if (result < 0 && r->error == 0)
        r->error = result;
}

/* An event that has no samples is part of the result too; perf's dummy only carries records. */
static int intern_events(Replay *r) {
    const RecordedEvent *event;
    EventId id;
    int result = 0;

    for (size_t i = 0; result >= 0 && (event = recording_event(r->recording, i)); i++)
        if (event->perf->attr.type != PERF_TYPE_SOFTWARE ||
            event->perf->attr.config != PERF_COUNT_SW_DUMMY)
            result = profile_intern_event_type(r->profile, &event->type, &id);
    return result;
}

static int write_batch(Replay *r) {
    int result = snapshot_writer_add(r->writer, r->profile, &r->batch);

    batch_clear(&r->batch);
    r->batch.start_ns = r->batch.end_ns;
    if (result < 0 || replay_kmem_holds_samples(&r->kmem) ||
        profile_bytes(r->profile) < r->options->config->table_bytes)
        return result;
    result = profile_clear(r->profile);
    return result < 0 ? result : intern_events(r);
}

static void on_unwound(void *userdata, const Sample *sample, uint64_t lineage) {
    Replay *r = userdata;
    Batch *b = &r->batch;

    (void)lineage;
    b->end_ns = MAX(b->end_ns, sample->time_ns + 1);
    note_error(r, batch_add(b, sample));
    if (b->sample_count >= BATCH_SAMPLES_MAX || b->end_ns - b->start_ns >= BATCH_NS)
        note_error(r, write_batch(r));
}

static void on_lost(void *userdata) {
    note_error(userdata, -ENOMEM);
}

static void wait_for_samples(Replay *r, uint64_t bytes_left) {
    while (r->error == 0 && unwinder_stats(r->stages.unwinder).waiting_bytes > bytes_left)
        note_error(r, sd_event_run(r->loop, UINT64_MAX));
}

/* A sample of CPU time stands for the period before it. */
static uint64_t sampling_start_ns(const RawSample *first) {
    bool is_time = first->event->columns[0].unit == UNIT_NANOSECONDS;
    return first->time_ns - (is_time ? MIN(MIN(first->values[0], NS_PER_SEC), first->time_ns) : 0);
}

/* Replay reads on while a call chain waits for an index. A stack copy comes out before the next
 * sample goes in, or which stacks are joined would depend on timing. */
static void on_sample(void *userdata, RawSample *sample, const PerfRecord *record) {
    Replay *r = userdata;

    if (r->sample_count == 0)
        r->batch.start_ns = r->batch.end_ns = sampling_start_ns(sample);
    unwinder_add(r->stream, sample);
    note_error(r, replay_kmem_add(&r->kmem, sample, record));
    if (++r->sample_count % SAMPLES_PER_POLL == 0 && unwinder_stats(r->stages.unwinder).waiting > 0)
        note_error(r, sd_event_run(r->loop, 0));
    wait_for_samples(r, sample->registers.arch == ARCH_UNKNOWN ? WAITING_BYTES_MAX : 0);
}

static void on_record(void *userdata, const PerfRecord *record) {
    Replay *r = userdata;

    switch (record->type) {
    case PERF_RECORD_LOST_SAMPLES:
        if (record->misc & MISC_FILTERED_ON_PURPOSE)
            break;
        if (record->time_ns > 0)
            note_error(r, batch_count(&r->batch, COUNTER_LOST_RING, 0, record->lost.count));
        else
            r->lost_by_sums += record->lost.count;
        break;
    case PERF_RECORD_LOST:
        r->lost_by_records += record->lost.count;
        note_error(r, batch_count(&r->batch, COUNTER_LOST_RING, 0, record->lost.count));
        break;
    case PERF_RECORD_THROTTLE:
        note_error(r, batch_count(&r->batch, COUNTER_THROTTLES, 0, 1));
        break;
    default:
        /* A waiting sample keeps its mappings, but not its process's name or kernel symbols. */
        if (record->type == PERF_RECORD_KSYMBOL ||
            (record->type == PERF_RECORD_COMM && !(record->misc & PERF_RECORD_MISC_COMM_EXEC) &&
             record->pid == record->tid))
            wait_for_samples(r, 0);
        stages_add_record(&r->stages, record);
        tracker_advance(r->stages.tracker, record->time_ns);
    }
}

/* Indexes are kept with the user's other caches, if there is a place for those. */
static IndexCache *open_cache(uint64_t bytes_max) {
    AUTO(buffer_done) Buffer path = {0};
    if (getenv("XDG_CACHE_HOME"))
        buffer_printf(&path, "%s/perfd", getenv("XDG_CACHE_HOME"));
    else if (getenv("HOME"))
        buffer_printf(&path, "%s/.cache/perfd", getenv("HOME"));
    const char *directory = buffer_string(&path);
    IndexCache *cache;
    struct statvfs fs;
    if (directory[0] != '/' || directory_create(directory, 0700) < 0 ||
        access(directory, W_OK) < 0 || statvfs(directory, &fs) < 0 ||
        index_cache_open(directory, &cache) < 0)
        return NULL;
    /* An index is not worth the last of a disk. */
    index_cache_limit(cache,
                      MIN(bytes_max, (index_cache_bytes(cache) + fs.f_bavail * fs.f_frsize) / 2));
    return cache;
}

static int start_stages(Replay *r) {
    const Config *config = r->options->config;
    AUTO(index_cache_unref_at) IndexCache *cache = open_cache(config->index_cache_bytes);
    StagesSettings stages = {
        .host = &host.host,
        .indexer = settings_indexer(config, cache),
        .unwinder = settings_unwinder(config),
    };
    stages.indexer.debug_root = r->options->symfs ?: "/";
    stages.unwinder.queue_bytes = 2 * WAITING_BYTES_MAX;

    int result = profile_new(&r->profile);
    UnwindSink sink = {.profile = r->profile, .userdata = r, .sample = on_unwound, .lost = on_lost};
    if (result >= 0)
        result = intern_events(r);
    if (result >= 0)
        result = sd_event_new(&r->loop);
    if (result >= 0)
        result = stages_init(&r->stages, r->loop, &stages);
    if (result >= 0)
        result = replay_kmem_init(&r->kmem, r->recording, r->stages.unwinder, &sink);
    return result < 0 ? result : unwinder_stream_new(r->stages.unwinder, &sink, &r->stream);
}

static int open_output(Replay *r) {
    const PerfInfo *info = recording_lock_info(r->recording);
    Origin origin = {.cpu_count = info->cpu_count};

    snprintf(origin.host, sizeof(origin.host), "%s", info->host);
    snprintf(origin.kernel, sizeof(origin.kernel), "%s", info->release);
    snprintf(origin.machine, sizeof(origin.machine), "%s", info->machine);
    recording_unlock_info(r->recording);
    r->batch.wall_offset_ns = recording_wall_offset_ns(r->recording);

    int result =
        text_equal(r->options->output, "-") ? 0 : atomic_file_open(&r->file, r->options->output);
    return result < 0 ? result : snapshot_writer_new(r->file.stream ?: stdout, &origin, &r->writer);
}

static int close_output(Replay *r) {
    wait_for_samples(r, 0);
    replay_kmem_finish(&r->kmem);
    if (r->lost_by_sums > r->lost_by_records)
        note_error(
            r, batch_count(&r->batch, COUNTER_LOST_RING, 0, r->lost_by_sums - r->lost_by_records));
    int result = r->error;

    /* A recording without samples has no time of its own. */
    if (r->sample_count == 0) {
        r->batch.wall_offset_ns = (int64_t)recording_written_wall_ns(r->recording);
        r->batch.end_ns = 1;
    }
    if (result >= 0)
        result = write_batch(r);
    if (result >= 0)
        result = snapshot_writer_finish(r->writer);
    if (result < 0)
        return result;
    if (r->file.stream)
        return atomic_file_commit(&r->file);
    return fflush(stdout) == 0 ? 0 : -errno;
}

static void warn_of_binaries(const Replay *r) {
    StreamStats stats = unwinder_stream_stats(r->stream);
    size_t count = 0;

    for (size_t i = 0; i < stats.binary_count; i++) {
        const BinaryTrouble *b = &stats.binaries[i];
        if (b->problem[0] && (b->nameless > 0 || b->cut[STACK_NO_BINARY] > 0) &&
            count++ < TROUBLES_SHOWN)
            log_warning("No names from %s: %s", b->path, b->problem);
    }
    if (count > TROUBLES_SHOWN)
        log_warning("No names from %zu more binaries", count - TROUBLES_SHOWN);
    if (count > 0 && !r->options->symfs)
        log_warning("If you have the recorded machine's files, pass their root with --symfs");
}

int replay_run(const ReplayOptions *options) {
    AUTO(replay_done) Replay r = {
        .options = options,
        .name = text_equal(options->input, "-") ? "standard input" : options->input,
    };
    SourceSink sink = {.userdata = &r, .sample = on_sample, .record = on_record};
    Problem problem;

    int result = recording_open(options->input, &r.recording, &problem);
    if (result < 0)
        return log_error(result, "Cannot read %s: %s", r.name, problem.text);
    result = recording_host_init(&host, r.recording, options->symfs);
    if (result < 0)
        return log_errno(result, "Cannot open the directory %s", options->symfs ?: "/");
    result = open_output(&r);
    if (result < 0)
        return log_errno(result, "Cannot write %s", options->output);
    result = start_stages(&r);
    if (result < 0)
        return log_errno(result, "Cannot start to replay %s", r.name);

    while (r.error == 0 && (result = recording_step(r.recording, &sink, &problem)) > 0)
        continue;
    if (result < 0)
        return log_error(result, "Cannot read %s: %s", r.name, problem.text);
    result = close_output(&r);
    if (result < 0)
        return log_errno(result, "Cannot write %s", options->output);
    recording_warn(r.recording, r.name);
    warn_of_binaries(&r);
    return 0;
}

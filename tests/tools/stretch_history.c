/* stretch_history [--changing] SEED DIRECTORY SINCE SECONDS CPUS [HOSTS BUSY_PERCENT]
 *
 * Writes the history of a machine whose CPUs are always busy, as perfd would at 99 Hz, by drawing
 * at random from the samples of the snapshot SEED. Whenever the seed's length has passed, its
 * processes get new IDs, except those that ran through all of it. SINCE is seconds since 1970.
 * With HOSTS, it writes that of so many machines, whose CPUs are only partly busy.
 *
 * With --changing, the stacks keep changing, as a real week's do. One sample in ten has a stack
 * that is spliced from two, and so is mostly new. One in 500 ends in a function that no other file
 * has. Each binary gets a new build once a day. And twice a day, for 20 minutes from 05:20 and
 * 17:20 UTC, a fifth of all samples end in a new function, `burst_N`. */
#include <inttypes.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/profile/copier.h"
#include "common/query/history.h"

#define PERIOD_NS (NS_PER_SEC / 99)
#define CHUNK_NS (5 * NS_PER_SEC)
#define FILE_NS (10 * NS_PER_MIN)
#define PID_MAX 4194304
#define SPLICE_DEPTH_MAX 8
#define SHORT_LIVED_FUNCTIONS 200 /* in a file */

typedef struct Seed {
    Profile *profile;
    Copier copier;
    Batch samples;
    Window span;
    Window *lives; /* by task */
    size_t task_count;
    uint64_t host, busy_percent; /* of the file that is being written */
    bool is_changing;
    Profile *own; /* the file's, if it is changing */
} Seed;

static void must(int result) {
    if (result < 0)
        exit(log_errno(result, "Cannot write the history") < 0);
}

static int keep_chunk(void *userdata, const Chunk *chunk) {
    Seed *seed = userdata;
    copier_bind(&seed->copier, chunk->profile, seed->profile);
    for (size_t i = 0; i < chunk->batch->sample_count; i++) {
        Sample sample;
        must(copier_sample(&seed->copier, &chunk->batch->samples[i], &sample));
        ProfileTask task = *profile_task(seed->profile, sample.task);
        task.text[TASK_HOST] = 0;
        must(profile_intern_task(seed->profile, &task, &sample.task));
        must(batch_add(&seed->samples, &sample));
    }
    return 0;
}

static void read_seed(Seed *seed, const char *path) {
    AUTO(history_done) History history = {0};
    must(profile_new(&seed->profile));
    must(history_add_file(&history, path));
    must(history_read(&history, WINDOW_ALL, NULL, keep_chunk, seed));
    seed->task_count = seed->profile->tasks.count;
    seed->lives = calloc(seed->task_count + 1, sizeof *seed->lives);
    if (!seed->lives || !seed->samples.sample_count)
        exit(log_error(EXIT_FAILURE, "%s has no samples", path));
    seed->span = WINDOW_NONE;
    for (size_t i = 0; i < seed->samples.sample_count; i++) {
        const Sample *sample = &seed->samples.samples[i];
        Window moment = {sample->time_ns, sample->time_ns + 1}, *life = &seed->lives[sample->task];
        *life = life->until ? window_hull(*life, moment) : moment;
        seed->span = window_hull(seed->span, moment);
    }
}

static TaskId reborn(Seed *seed, TaskId id, uint64_t time_ns) {
    uint64_t length_ns = MAX(window_length_ns(seed->span), 1);
    if (window_length_ns(seed->lives[id]) > length_ns / 10 * 9)
        return id;
    ProfileTask task = *profile_task(seed->profile, id);
    task.pid = task.tid = (task.pid + time_ns / length_ns * seed->task_count * 4) % PID_MAX;
    must(profile_intern_task(seed->profile, &task, &id));
    return id;
}

static void deploy(Seed *seed, uint64_t time_ns) {
    for (ObjectId id = 1; id < seed->profile->objects.count; id++) {
        ProfileObject *object = table_row(&seed->profile->objects, id);
        char build_id[48];
        snprintf(build_id, sizeof build_id, "%032x%08" PRIx64, id,
                 (uint64_t)((time_ns + NS_PER_HOUR * id) / NS_PER_DAY));
        if (object->build_id)
            must(profile_intern_string(seed->profile, build_id, &object->build_id));
    }
    must(profile_clear(seed->own));
    copier_bind(&seed->copier, seed->profile, seed->own);
}

static void push_function(Profile *p, const char *name, StackId *stack) {
    ProfileFunction function = {.kind = FRAME_NATIVE};
    ProfileFrame frame = {0};
    FrameId id;
    must(profile_intern_string(p, name, &function.name));
    must(profile_intern_function(p, &function, &frame.function));
    must(profile_intern_frame(p, &frame, &id));
    must(profile_intern_node(p, *stack, id, stack));
}

/* Adds the innermost frames of another stack of the same program. */
static void splice_stack(Seed *seed, StringId process, StackId *stack) {
    const Sample *other;
    do
        other = &seed->samples.samples[random() % seed->samples.sample_count];
    while (profile_task(seed->profile, other->task)->text[TASK_PROCESS] != process);
    Stack from;
    profile_stack(seed->profile, other->stack, &from);
    for (uint32_t i = MIN(from.depth / 2, 1 + random() % SPLICE_DEPTH_MAX); i-- > 0;) {
        FrameId frame;
        must(copier_frame(&seed->copier, from.frames[i], &frame));
        must(profile_intern_node(seed->own, *stack, frame, stack));
    }
}

/* Moves the sample to the file's own profile. */
static void change(Seed *seed, Sample *sample) {
    StringId process = profile_task(seed->profile, sample->task)->text[TASK_PROCESS];
    must(copier_sample(&seed->copier, sample, sample));
    long draw = random() % 1000;
    uint64_t minute = sample->time_ns % (NS_PER_DAY / 2) / NS_PER_MIN;
    char name[64];
    if (draw < 100) {
        splice_stack(seed, process, &sample->stack);
    } else if (draw < 102) {
        snprintf(name, sizeof name, "generated_%" PRIu64 "_%ld",
                 (uint64_t)(sample->time_ns / FILE_NS), random() % SHORT_LIVED_FUNCTIONS);
        push_function(seed->own, name, &sample->stack);
    } else if (draw < 302 && minute >= 320 && minute < 340) {
        snprintf(name, sizeof name, "burst_%" PRIu64,
                 (uint64_t)(sample->time_ns / (NS_PER_DAY / 2)));
        push_function(seed->own, name, &sample->stack);
    }
}

static void fill_chunk(Seed *seed, Batch *batch, unsigned cpu_count) {
    batch_clear(batch);
    uint64_t first_ns = (batch->start_ns / PERIOD_NS + 1) * PERIOD_NS;
    for (uint64_t time_ns = first_ns; time_ns <= batch->end_ns; time_ns += PERIOD_NS) {
        for (unsigned cpu = 0; cpu < cpu_count; cpu++) {
            if ((uint64_t)random() % 100 >= seed->busy_percent)
                continue;
            Sample sample = seed->samples.samples[random() % seed->samples.sample_count];
            sample.task = reborn(seed, sample.task, time_ns);
            sample.time_ns = time_ns - 1;
            sample.cpu = cpu;
            sample.values[0] = PERIOD_NS;
            if (seed->is_changing)
                change(seed, &sample);
            must(batch_add(batch, &sample));
        }
    }
}

static void write_file(Seed *seed, const char *directory, Window span, unsigned cpu_count) {
    char path[PATH_MAX], date[32];
    strftime(date, sizeof date, "%Y%m%dT%H%M%S", gmtime(&(time_t){span.since / NS_PER_SEC}));
    snprintf(path, sizeof path, "%s/%s.000Z-%" PRIu64 SNAPSHOT_SUFFIX, directory, date, seed->host);
    if (seed->is_changing)
        deploy(seed, span.since);
    Origin origin = {.cpu_count = cpu_count};
    snprintf(origin.host, sizeof origin.host, "generated%" PRIu64, seed->host);
    AUTO_FCLOSE FILE *stream = fopen(path, "we");
    AUTO(snapshot_writer_free_at) SnapshotWriter *writer = NULL;
    AUTO(batch_done) Batch batch = {.end_ns = span.since};
    must(stream ? 0 : -errno);
    must(snapshot_writer_new(stream, &origin, &writer));
    while (batch.end_ns < span.until) {
        batch.start_ns = batch.end_ns;
        batch.end_ns = MIN(batch.start_ns + CHUNK_NS, span.until);
        fill_chunk(seed, &batch, cpu_count);
        must(snapshot_writer_add(writer, seed->is_changing ? seed->own : seed->profile, &batch));
    }
    must(snapshot_writer_finish(writer));
}

int main(int argc, char **argv) {
    static Seed seed;
    seed.is_changing = argc > 1 && text_equal(argv[1], "--changing");
    argc -= seed.is_changing;
    argv += seed.is_changing;
    uint64_t since_ns, length_ns, cpu_count, host_count = 1, busy_percent = 100;
    bool is_fleet = argc == 8 && parse_uint(argv[6], UINT32_MAX, &host_count) >= 0 &&
                    parse_uint(argv[7], 100, &busy_percent) >= 0;
    if ((argc != 6 && !is_fleet) || parse_duration_ns(argv[3], &since_ns) < 0 ||
        parse_duration_ns(argv[4], &length_ns) < 0 || parse_uint(argv[5], 1024, &cpu_count) < 0)
        return log_error(
            2,
            "Usage: stretch_history [--changing] SEED DIRECTORY SINCE SECONDS CPUS [HOSTS BUSY]");
    must(profile_new(&seed.own));
    read_seed(&seed, argv[1]);
    must(directory_create(argv[2], 0755));
    uint64_t until_ns = since_ns + length_ns;
    srandom(since_ns / NS_PER_SEC);
    seed.busy_percent = busy_percent;
    for (; seed.host < host_count; seed.host++)
        for (uint64_t ns = since_ns; ns < until_ns; ns += FILE_NS)
            write_file(&seed, argv[2], (Window){ns, MIN(ns + FILE_NS, until_ns)}, cpu_count);
    return 0;
}

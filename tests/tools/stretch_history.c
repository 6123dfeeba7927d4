/* stretch_history SEED DIRECTORY SINCE SECONDS CPUS [HOSTS BUSY_PERCENT]
 *
 * Writes the history of a machine whose CPUs are always busy, as perfd would at 99 Hz, by drawing
 * at random from the samples of the snapshot SEED. Whenever the seed's length has passed, its
 * processes get new IDs, except those that ran through all of it. SINCE is seconds since 1970.
 * With HOSTS, it writes that of so many machines, whose CPUs are only partly busy. */
#include <inttypes.h>

#include "common/base/file.h"
#include "common/profile/copier.h"
#include "common/query/history.h"

#define PERIOD_NS (NS_PER_SEC / 99)
#define CHUNK_NS (5 * NS_PER_SEC)
#define FILE_NS (10 * NS_PER_MIN)
#define PID_MAX 4194304

typedef struct Seed {
    Profile *profile;
    Copier copier;
    Batch samples;
    Window span;
    Window *lives; /* by task */
    size_t task_count;
    uint64_t host, busy_percent; /* of the file that is being written */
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
            must(batch_add(batch, &sample));
        }
    }
}

static void write_file(Seed *seed, const char *directory, Window span, unsigned cpu_count) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%" PRIu64 "-%" PRIu64 SNAPSHOT_SUFFIX, directory,
             span.since / NS_PER_SEC, seed->host);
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
        must(snapshot_writer_add(writer, seed->profile, &batch));
    }
    must(snapshot_writer_finish(writer));
}

int main(int argc, char **argv) {
    uint64_t since_ns, length_ns, cpu_count, host_count = 1, busy_percent = 100;
    bool is_fleet = argc == 8 && parse_uint(argv[6], UINT32_MAX, &host_count) >= 0 &&
                    parse_uint(argv[7], 100, &busy_percent) >= 0;
    if ((argc != 6 && !is_fleet) || parse_duration_ns(argv[3], &since_ns) < 0 ||
        parse_duration_ns(argv[4], &length_ns) < 0 || parse_uint(argv[5], 1024, &cpu_count) < 0)
        return log_error(2,
                         "Usage: stretch_history SEED DIRECTORY SINCE SECONDS CPUS [HOSTS BUSY]");
    static Seed seed;
    read_seed(&seed, argv[1]);
    must(directory_create(argv[2], 0755));
    uint64_t until_ns = since_ns + length_ns;
    seed.busy_percent = busy_percent;
    for (; seed.host < host_count; seed.host++)
        for (uint64_t ns = since_ns; ns < until_ns; ns += FILE_NS)
            write_file(&seed, argv[2], (Window){ns, MIN(ns + FILE_NS, until_ns)}, cpu_count);
    return 0;
}

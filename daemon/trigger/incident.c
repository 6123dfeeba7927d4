#include "daemon/trigger/incident.h"

#include <sys/stat.h>

#include "common/base/file.h"
#include "common/profile/waits.h"
#include "common/query/history.h"

int incident_name(Incident *incident, const char *trigger, uint64_t wall_ns) {
    time_t seconds = wall_ns / NS_PER_SEC;
    struct tm utc;
    char stamp[32];
    strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%S", gmtime_r(&seconds, &utc));
    int length = snprintf(
        incident->path, sizeof incident->path, "%s/" STATE_INCIDENTS "/%s.%03uZ-%s" SNAPSHOT_SUFFIX,
        incident->state_directory, stamp, (unsigned)(wall_ns % NS_PER_SEC / NS_PER_MS), trigger);
    return length < (int)sizeof incident->path ? 0 : -ENAMETOOLONG;
}

typedef struct Copying {
    SnapshotWriter *writer;
    Window before;
    uint64_t last_ns; /* of the incident. Its extras come from history up to there */
} Copying;

/* A wait that ends after the incident is cut there. */
static bool fit_sample(const Copying *c, const Chunk *chunk, Sample *sample) {
    const Profile *p = chunk->profile;
    uint64_t wall_ns = sample->time_ns + chunk->batch->wall_offset_ns;
    if (wall_ns < c->before.until || !event_is_extra(p, sample->event))
        return wall_ns >= c->before.since && wall_ns < c->before.until;
    if (wall_ns <= c->last_ns)
        return true;
    uint64_t excess_ns = (wall_ns - c->last_ns) * sample->count;
    if (!event_is_stored_waits(p, sample->event) || excess_ns >= sample->values[WAIT_TOTAL])
        return false;
    sample->time_ns -= wall_ns - c->last_ns;
    for (size_t i = WAIT_TOTAL; i <= WAIT_RUNNABLE; i++)
        sample->values[i] -= MIN(sample->values[i], excess_ns);
    return true;
}

static int copy_chunk(void *userdata, const Chunk *chunk) {
    const Copying *c = userdata;
    const Batch *whole = chunk->batch;
    int64_t offset_ns = whole->wall_offset_ns;
    Window span = window_overlap(batch_window(whole), c->before);
    bool is_after = span.since >= c->before.until;
    if (is_after)
        span.since = MIN(batch_window(whole).until, c->last_ns);
    AUTO(batch_done)
    Batch part = {
        .start_ns = span.since - offset_ns,
        .end_ns = MAX(span.since, span.until) - offset_ns,
        .wall_offset_ns = offset_ns,
    };
    int r = 0;
    for (size_t i = 0; r >= 0 && i < whole->sample_count; i++) {
        Sample sample = whole->samples[i];
        if (fit_sample(c, chunk, &sample))
            r = batch_add(&part, &sample);
    }
    for (size_t i = 0; r >= 0 && !is_after && i < whole->counter_count; i++) {
        const Counter *counter = &whole->counters[i];
        r = batch_count(&part, counter->kind, counter->subject, counter->value);
    }
    if (r < 0 || (is_after && !part.sample_count))
        return r;
    return snapshot_writer_add(c->writer, chunk->profile, &part);
}

static int copy_history(const Incident *incident, SnapshotWriter *writer) {
    AUTO(history_done) History history = {.extras = EXTRAS_AS_STORED};
    if (history_add_directory(&history, incident->state_directory) < 0)
        return 0; /* it has said why, and the rest is still worth keeping */
    uint64_t end_ns = MAX(incident->before.until, batch_window(&incident->after.batch).until);
    Copying copying = {writer, incident->before, (end_ns - 1) / NS_PER_MS * NS_PER_MS};
    return history_read(&history, (Window){incident->before.since, end_ns + WAIT_SPAN_MAX_NS}, NULL,
                        copy_chunk, &copying);
}

static int write_snapshot(const Incident *incident, const struct stat *state) {
    AUTO(atomic_file_done) AtomicFile file = {0};
    AUTO(snapshot_writer_free_at) SnapshotWriter *writer = NULL;
    int r = atomic_file_open(&file, incident->path);
    if (r < 0)
        return r;
    int fd = fileno(file.stream);
    if (fchown(fd, -1, state->st_gid) < 0 || fchmod(fd, state->st_mode & 0640) < 0)
        return -errno;
    r = snapshot_writer_new(file.stream, &incident->origin, &writer);
    if (r >= 0)
        r = copy_history(incident, writer);
    if (r >= 0 && incident->after.profile)
        r = snapshot_writer_add(writer, incident->after.profile, &incident->after.batch);
    if (r >= 0)
        r = snapshot_writer_finish(writer);
    if (r >= 0 && (fflush(file.stream) != 0 || fsync(fd) < 0))
        r = -errno;
    return r < 0 ? r : atomic_file_commit(&file);
}

/* Those who may read the history may read the incidents. */
int incident_save(const Incident *incident) {
    struct stat state;
    AUTO_CLOSE int parent = open(incident->state_directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0 || fstat(parent, &state) < 0 ||
        (mkdirat(parent, STATE_INCIDENTS, 0700) < 0 && errno != EEXIST))
        return -errno;
    AUTO_CLOSE int fd =
        openat(parent, STATE_INCIDENTS, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fchown(fd, -1, state.st_gid) < 0 || fchmod(fd, state.st_mode & 0750) < 0)
        return -errno;
    int r = write_snapshot(incident, &state);
    if (r < 0)
        return r;
    return fsync(fd) < 0 ? -errno : 0;
}

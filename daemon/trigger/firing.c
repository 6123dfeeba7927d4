#include "daemon/trigger/firing.h"

#include <systemd/sd-journal.h>

#include "common/base/text.h"
#include "daemon/capture/capture.h"
#include "daemon/trigger/incident.h"

#define INCIDENT_MESSAGE_ID "7c1d0b6f5a3e4d2c9b8a41f0e6d35c27"

typedef struct SaveJob SaveJob;

struct Firing {
    const FiringSettings *settings;
    JobPool *pool;
    FiringOwner owner;
    char name[TRIGGER_NAME_MAX + 1];
    char cause[512];
    uint64_t before_ns;
    Capture *capture;
    bool has_begun;
    unsigned flushes; /* that are under way */
    Incident incident;
    SaveJob *saving;
};

static void announce(const Firing *f) {
    const char *path = f->incident.path;
    char message[2 * PATH_MAX];
    snprintf(message, sizeof message, "Trigger %s fired: %s. Open it with: perfctl report %s",
             f->name, f->cause, path);
    if (!log_goes_to_journal() ||
        sd_journal_send("MESSAGE=%s", message, "MESSAGE_ID=" INCIDENT_MESSAGE_ID, "PRIORITY=%d",
                        LOG_NOTICE, "PERFD_TRIGGER=%s", f->name, "PERFD_CAUSE=%s", f->cause,
                        "PERFD_SNAPSHOT=%s", path, "PERFD_COMMAND=perfctl report %s", path,
                        NULL) < 0)
        log_message(LOG_NOTICE, 0, "%s", message);
}

static void firing_free(Firing *f) {
    collection_done(&f->incident.after);
    free(f);
}

static void finish(Firing *f, int result) {
    if (result < 0)
        log_warning_errno(result, "Trigger %s fired (%s), but %s cannot be written", f->name,
                          f->cause, f->incident.path);
    else
        announce(f);
    f->owner.done(f->owner.userdata, result);
    firing_free(f);
}

static void on_tidied(void *userdata, int result, const char *path) {
    (void)result, (void)path;
    finish(userdata, 0);
}

/* It has the incident, since its thread may outlast the firing. */
struct SaveJob {
    Job job;
    Firing *firing; /* NULL once that is cancelled */
    Incident incident;
    int result;
};

static void save(Job *job) {
    SaveJob *s = (SaveJob *)job;
    s->result = incident_save(&s->incident);
}

static void on_saved(Job *job, int result) {
    const SaveJob *s = (SaveJob *)job;
    Firing *f = s->firing;
    if (!f)
        return;
    f->saving = NULL;
    int r = result < 0 ? result : s->result;
    if (r < 0 || store_tidy(f->settings->store, false, on_tidied, f) < 0)
        finish(f, r);
}

static void release(Job *job) {
    collection_done(&((SaveJob *)job)->incident.after);
    free(job);
}

static void save_if_ready(Firing *f) {
    if (f->capture || f->flushes)
        return;
    f->incident.origin = *f->settings->origin;
    SaveJob *s = malloc(sizeof *s);
    if (s)
        *s = (SaveJob){{.run = save, .done = on_saved, .release = release}, f, f->incident};
    int r = s ? job_pool_submit(f->pool, &s->job) : -ENOMEM;
    if (r < 0) {
        free(s);
        finish(f, r);
        return;
    }
    f->incident.after = (Collection){0};
    f->saving = s;
}

static void on_flushed(void *userdata, int result, const char *path) {
    Firing *f = userdata;
    (void)result, (void)path;
    f->flushes--;
    save_if_ready(f);
}

static void flush(Firing *f) {
    f->flushes += recorder_flush(f->settings->recorder, FLUSH_ONLY, on_flushed, f) >= 0;
}

/* History keeps milliseconds, so it is cut at a whole one. */
static void begin(Firing *f, uint64_t wall_ns) {
    uint64_t joint_ns = wall_ns / NS_PER_MS * NS_PER_MS;
    f->has_begun = true;
    f->incident.before = (Window){joint_ns - MIN(joint_ns, f->before_ns), joint_ns};
    flush(f);
}

static void on_capture_failed(void *userdata, int error, const Problem *problem) {
    Firing *f = userdata;
    (void)error;
    log_warning("Trigger %s keeps only the time before. %s", f->name, problem->text);
    capture_free(TAKE(f->capture));
    begin(f, clock_wall_ns());
    save_if_ready(f);
}

static void on_capture_progress(void *userdata) {
    Firing *f = userdata;
    const Batch *batch = capture_batch(f->capture);
    if (!f->has_begun)
        begin(f, batch->start_ns + batch->wall_offset_ns);
    f->owner.progress(f->owner.userdata);

    size_t bytes =
        profile_bytes(capture_profile(f->capture)) + batch->sample_count * sizeof(Sample);
    if (bytes > f->settings->config->capture_memory_bytes / 8 * 7)
        capture_stop(f->capture, "size");
    if (!capture_ended(f->capture))
        return;
    /* For the waits since the firing. A shutdown has its own flush. */
    if (!text_equal(capture_ended(f->capture), "shutdown"))
        flush(f);
    capture_take_collection(f->capture, &f->incident.after);
    capture_free(TAKE(f->capture));
    save_if_ready(f);
}

static int start_capture(Firing *f, const TriggerConfig *trigger) {
    AUTO(capture_request_done)
    CaptureRequest request = {
        .duration_ns = MAX(trigger->after_ns, NS_PER_MS),
        .frequency_hz = trigger->frequency_hz,
    };
    CaptureOwner owner = {
        .is_trigger = true,
        .is_root = true,
        .may_open_events = true,
        .userdata = f,
        .failed = on_capture_failed,
        .progress = on_capture_progress,
    };
    return capture_start(f->settings->captures, &request, &owner, &f->capture, NULL);
}

int firing_start(const FiringSettings *settings, JobPool *pool, const TriggerConfig *trigger,
                 const char *cause, const FiringOwner *owner, Firing **ret) {
    AUTO_FREE Firing *f = malloc(sizeof *f);
    if (!f)
        return -ENOMEM;
    *f = (Firing){
        .settings = settings,
        .pool = pool,
        .owner = *owner,
        .before_ns = trigger->before_ns,
    };
    snprintf(f->name, sizeof f->name, "%s", trigger->name);
    snprintf(f->cause, sizeof f->cause, "%s", cause);
    snprintf(f->incident.state_directory, PATH_MAX, "%s", settings->state_directory);
    int r = incident_name(&f->incident, trigger->name, clock_wall_ns());
    if (r >= 0)
        r = start_capture(f, trigger);
    if (r < 0)
        return r;
    *ret = TAKE(f);
    return 0;
}

void firing_cancel(Firing *f) {
    if (f->saving)
        f->saving->firing = NULL;
    recorder_cancel_flush(f->settings->recorder, f);
    capture_free(f->capture);
    firing_free(f);
}

const char *firing_path(const Firing *f) {
    return f->incident.path;
}

#include "daemon/stages.h"

static void on_file_opened(void *userdata, BinaryFile *file) {
    const Stages *s = userdata;
    unwinder_file_opened(s->unwinder, file);
}

static int on_retry(sd_event_source *source, void *userdata) {
    (void)source;
    const Stages *s = userdata;
    live_drain(s->live);
    unwinder_retry(s->unwinder);
    return 0;
}

/* Live answers come in runs, so the waiting samples are tried once, after the last. */
static void on_host_answered(void *userdata) {
    const Stages *s = userdata;
    if (s->live)
        sd_event_source_set_enabled(s->retry, SD_EVENT_ONESHOT);
    else if (s->unwinder)
        unwinder_retry(s->unwinder);
}

int stages_init(Stages *s, sd_event *loop, const StagesSettings *settings) {
    TrackerSettings tracker = {
        .host = settings->host,
        .is_scoped = settings->is_scoped,
        .userdata = s,
        .file_opened = on_file_opened,
        .progress = on_host_answered,
    };
    s->live = settings->live;
    int r = s->live ? sd_event_add_defer(loop, &s->retry, on_retry, s) : 0;
    if (r >= 0)
        r = indexer_new(loop, &settings->indexer, &s->indexer);
    if (r >= 0)
        r = tracker_new(loop, &tracker, &s->tracker);
    if (r >= 0)
        r = user_workers_new(loop, &s->workers);
    if (r >= 0)
        r = runtimes_new(loop, s->live, s->tracker, s->workers, on_host_answered, s, &s->runtimes);
    if (r >= 0)
        r = unwinder_new(loop, s->tracker, s->indexer, s->workers, s->runtimes, &settings->unwinder,
                         &s->unwinder);
    return r;
}

void stages_done(Stages *s) {
    unwinder_free(TAKE(s->unwinder));
    runtimes_close(s->runtimes);
    user_workers_free(s->workers);
    indexer_free(s->indexer);
    tracker_free(s->tracker);
    runtimes_free(s->runtimes);
    sd_event_source_disable_unref(s->retry);
}

void stages_add_record(Stages *s, const PerfRecord *record) {
    tracker_add(s->tracker, record);
    runtimes_add_record(s->runtimes, record);
}

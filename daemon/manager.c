#include "daemon/manager.h"

#include <signal.h>
#include <systemd/sd-daemon.h>

#include "common/base/cgroup.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/profile/snapshot.h"
#include "daemon/api/methods.h"
#include "daemon/capture/captures.h"
#include "daemon/host/host_live.h"
#include "daemon/record/recorder.h"
#include "daemon/settings.h"
#include "daemon/source/hotplug.h"
#include "daemon/stages.h"
#include "daemon/trigger/triggers.h"

#define CLIENT_PATIENCE_NS (5 * NS_PER_SEC)

typedef struct Manager {
    ManagerOptions options;
    Config config;
    Origin origin;
    char *state_directory; /* absolute */
    CpuSet excluded_cpus;
    bool is_stopping;
    uint64_t started_ns;

    sd_event *loop;
    sd_event_source *hotplug;
    Live *live;
    Looker *looker;
    Stages stages;
    Store *store;
    Waits *waits;
    Recorder *recorder;
    Captures *captures;
    Triggers *triggers;
    Api api;
    Control *control;
} Manager;

static void on_tracking_record(void *userdata, const PerfRecord *record) {
    Manager *m = userdata;
    stages_add_record(&m->stages, record);
    if (m->recorder)
        recorder_add_record(m->recorder, record);
}

static void on_drained(void *userdata, uint64_t time_ns) {
    const Manager *m = userdata;
    tracker_prefetch(m->stages.tracker, time_ns);
    tracker_advance(m->stages.tracker, time_ns);
}

static void on_looked(void *userdata) {
    recorder_note_look(((const Manager *)userdata)->recorder);
}

static void apply_config(Manager *m) {
    const Config *c = &m->config;
    UnwinderSettings unwinder = settings_unwinder(c);
    unwinder_configure(m->stages.unwinder, &unwinder);
    runtimes_enable(m->stages.runtimes, c->interpreters);
    tracker_configure(m->stages.tracker, c->command_lines, c->exclude_cgroups.items,
                      c->exclude_cgroups.count);
    m->excluded_cpus = settings_excluded_cpus(c);
    live_update_cpus(m->live, &m->excluded_cpus);
    sd_notifyf(false, "STATUS=Sampling %s at %ju Hz", c->cgroup ? "one cgroup" : "the machine",
               (uintmax_t)c->frequency_hz);
}

static int reload(Manager *m, Problem *problem) {
    AUTO(config_done) Config config = {0};
    Origin origin;
    int r = config_load(&m->options.config, &config, problem);
    if (r >= 0)
        r = settings_origin(&config, &origin, problem);
    if (r >= 0 && !text_equal(origin.scope, m->origin.scope))
        r = problem_set(problem, -EINVAL, "Sampling.Cgroup changes only with a restart");
    if (r >= 0 && settings_sampling_differs(&config, &m->config))
        r = recorder_open_event(m->recorder, &config, problem);
    if (r < 0)
        return r;

    if (settings_indexer_differs(&config, &m->config))
        log_warning("WorkerMemory and WorkerTime change only with a restart");

    live_drain(m->live);
    Config earlier = m->config;
    m->config = config;
    config = earlier;
    m->origin = origin;
    apply_config(m);
    StoreSettings store = settings_store(&m->config);
    store_configure(m->store, &m->origin, &store);
    ControlAccess access = settings_access(&m->config);
    control_configure(m->control, &access);
    waits_configure(m->waits);
    triggers_configure(m->triggers);
    return 0;
}

static int on_reload(sd_event_source *source, const struct signalfd_siginfo *info, void *userdata) {
    (void)source, (void)info;
    Manager *m = userdata;
    if (m->is_stopping)
        return 0;
    sd_notify(false, "RELOADING=1");
    Problem problem;
    if (reload(m, &problem) < 0)
        log_warning("Not reloaded, so the old settings stay: %s", problem.text);
    else
        log_info("Reloaded the settings");
    sd_notify(false, "READY=1");
    return 0;
}

static void on_clients_gone(void *userdata) {
    const Manager *m = userdata;
    sd_event_exit(m->loop, store_stats(m->store).is_displaced ? -ESTALE : 0);
}

static void on_incidents_saved(void *userdata) {
    Manager *m = userdata;
    if (control_shutdown(m->control, CLIENT_PATIENCE_NS, on_clients_gone, m) < 0)
        on_clients_gone(m);
}

static void on_last_flush(void *userdata, int result, const char *path) {
    (void)path;
    Manager *m = userdata;
    if (result < 0)
        log_warning_errno(result, "The last samples could not be written");
    triggers_shutdown(m->triggers, on_incidents_saved, m);
}

static int on_stop(sd_event_source *source, const struct signalfd_siginfo *info, void *userdata) {
    (void)source, (void)info;
    Manager *m = userdata;
    if (m->is_stopping)
        return 0;
    m->is_stopping = true;
    sd_notify(false, "STOPPING=1");
    recorder_stop(m->recorder);
    triggers_stop(m->triggers);
    captures_shutdown(m->captures);
    int r = recorder_flush(m->recorder, FLUSH_ROTATE, on_last_flush, m);
    if (r < 0)
        on_last_flush(m, r, NULL);
    return 0;
}

static int start_loop(Manager *m) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    int r = sd_event_new(&m->loop);
    if (r >= 0)
        r = sd_event_add_signal(m->loop, NULL, SIGTERM, on_stop, m);
    if (r >= 0)
        r = sd_event_add_signal(m->loop, NULL, SIGINT, on_stop, m);
    if (r >= 0)
        r = sd_event_add_signal(m->loop, NULL, SIGHUP, on_reload, m);
    return r < 0 ? r : sd_event_set_watchdog(m->loop, true);
}

static int start_source(Manager *m, Problem *problem) {
    m->excluded_cpus = settings_excluded_cpus(&m->config);
    LiveSettings settings = {
        .cgroup_directory = m->config.cgroup,
        .excluded_cpus = &m->excluded_cpus,
        .userdata = m,
        .record = on_tracking_record,
        .drained = on_drained,
    };
    int r = live_new(m->loop, &settings, &m->live, problem);
    if (r < 0)
        return r;
    r = hotplug_watch(m->loop, m->live, &m->hotplug);
    if (r < 0)
        log_warning_errno(r, "A CPU that is offline only briefly will stay unsampled: no uevents");
    return 0;
}

/* The stages between the source and the store. */
static int start_stages(Manager *m) {
    m->state_directory = realpath(m->options.state_directory, NULL);
    if (!m->state_directory)
        return -errno;
    StagesSettings stages = {
        .host = host_live(m->config.cgroup),
        .live = m->live,
        .is_scoped = m->config.cgroup,
        .indexer = settings_indexer(&m->config, store_index_cache(m->store)),
        .unwinder = settings_unwinder(&m->config),
    };
    stages.indexer.has_quota = true;
    int r = stages_init(&m->stages, m->loop, &stages);
    if (r >= 0)
        r = looker_new(m->loop, m->live, m->config.cgroup, &m->excluded_cpus, &m->looker);
    if (r < 0)
        return r;
    apply_config(m);
    WaitsSettings waits = {
        &m->config, m->looker, tracker_kernel(m->stages.tracker), m->stages.unwinder, m->store,
        on_looked,  m};
    r = waits_new(m->loop, &waits, &m->waits);
    if (r < 0)
        return r;
    CapturesSettings captures = {&m->config,
                                 &m->origin,
                                 m->live,
                                 m->stages.tracker,
                                 m->stages.unwinder,
                                 m->looker,
                                 waits_as_source(m->waits)};
    return captures_new(m->loop, &captures, &m->captures);
}

static int start_recording(Manager *m, Problem *problem) {
    RecorderSettings recorder = {
        .config = &m->config,
        .excluded_cpus = &m->excluded_cpus,
        .state_directory = m->state_directory,
        .live = m->live,
        .index_quota = indexer_quota(m->stages.indexer),
        .runtimes = m->stages.runtimes,
        .tracker = m->stages.tracker,
        .workers = m->stages.workers,
        .unwinder = m->stages.unwinder,
        .store = m->store,
        .waits = m->waits,
        .captures = m->captures,
    };
    int r = recorder_new(m->loop, &recorder, &m->recorder, problem);
    if (r < 0)
        return r;
    FiringSettings firing = {&m->config, &m->origin, m->state_directory, m->captures, m->recorder,
                             m->store,   m->waits};
    r = triggers_new(m->loop, &firing, &m->triggers);
    return r < 0 ? problem_set(problem, r, "Cannot set up the triggers: %s", strerror(-r)) : 0;
}

static StatusSources status_sources(const Manager *m) {
    return (StatusSources){
        .started_ns = m->started_ns,
        .state_directory = m->state_directory,
        .config = &m->config,
        .origin = &m->origin,
        .live = m->live,
        .tracker = m->stages.tracker,
        .workers = m->stages.workers,
        .unwinder = m->stages.unwinder,
        .store = m->store,
        .waits = m->waits,
        .recorder = m->recorder,
        .captures = m->captures,
        .triggers = m->triggers,
        .control = m->control,
    };
}

static int start_api(Manager *m, Problem *problem) {
    ControlSettings control = {
        .socket_path = m->options.socket_path,
        .access = settings_access(&m->config),
        .methods = api_methods,
        .userdata = &m->api,
    };
    int r = control_new(m->loop, &control, &m->control, problem);
    m->api = (Api){
        .state_directory = m->state_directory,
        .origin = &m->origin,
        .live = m->live,
        .store = m->store,
        .recorder = m->recorder,
        .captures = m->captures,
        .triggers = m->triggers,
        .status = status_sources(m),
    };
    return r;
}

static int start(Manager *m, Problem *problem) {
    int r = config_load(&m->options.config, &m->config, problem);
    if (r >= 0)
        r = settings_origin(&m->config, &m->origin, problem);
    if (r < 0)
        return r;
    r = start_loop(m);
    if (r < 0)
        return problem_set(problem, r, "Cannot set up the event loop: %s", strerror(-r));

    StoreSettings store = settings_store(&m->config);
    r = start_source(m, problem);
    if (r >= 0)
        r = store_new(m->loop, m->options.state_directory, &m->origin, &store, m->started_ns,
                      &m->store, problem);
    if (r < 0)
        return r;
    r = start_stages(m);
    if (r < 0)
        return problem_set(problem, r, "Cannot set up unwinding: %s", strerror(-r));
    r = start_recording(m, problem);
    return r < 0 ? r : start_api(m, problem);
}

static void manager_done(Manager *m) {
    control_free(m->control);
    triggers_free(m->triggers);
    captures_free(m->captures);
    recorder_free(m->recorder);
    waits_free(m->waits);
    looker_free(m->looker);
    stages_done(&m->stages);
    store_free(m->store);
    sd_event_source_disable_unref(m->hotplug);
    live_free(m->live);
    sd_event_unref(m->loop);
    config_done(&m->config);
    free(m->state_directory);
}

/* It outlasts perfd. Where it cannot be made, perfctl knows the default. */
static void link_state_directory(const Manager *m) {
    char link[PATH_MAX];
    snprintf(link, sizeof link, "%s" STATE_LINK_SUFFIX, m->options.socket_path);
    if (readlink(link, (char[1]){0}, 1) > 0)
        unlink(link);
    if (symlink(m->state_directory, link) < 0)
        log_debug("Cannot make the link %s: %m", link);
}

int manager_run(const ManagerOptions *options) {
    AUTO(manager_done) Manager m = {.options = *options, .started_ns = clock_now_ns()};
    Problem problem;
    int r = start(&m, &problem);
    if (r < 0)
        return log_error(r, "%s", problem.text);
    log_info("Sampling %s on %u CPUs at %ju Hz, into %s",
             m.config.cgroup ? m.config.cgroup : "the whole machine", live_stats(m.live).cpus,
             (uintmax_t)m.config.frequency_hz, m.state_directory);
    if (!cgroup_is_in_samples())
        log_warning("Samples will have no cgroup, unit or container: " CGROUP_V1_ADVICE);
    link_state_directory(&m);
    sd_notify(false, "READY=1");
    r = sd_event_loop(m.loop);
    return r < 0 && r != -ESTALE ? log_errno(r, "The event loop failed") : r;
}

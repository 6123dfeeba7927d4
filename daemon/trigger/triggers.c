#include "daemon/trigger/triggers.h"

#include <sys/queue.h>

#include "common/base/clock.h"
#include "common/base/nearest.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "daemon/trigger/watch.h"

#define POLL_SLACK_NS (100 * NS_PER_MS)

/* It outlives its section, so that a reload cuts short no firing and no cool-down. */
typedef struct Trigger {
    SLIST_ENTRY(Trigger) link;
    Triggers *all;
    char name[TRIGGER_NAME_MAX + 1];
    const TriggerConfig *config; /* NULL once it has left the config */
    Watch *watch;                /* NULL if it is manual or refused */
    uint64_t fired_ns, fired_count;
    Firing *firing;
    Call *call; /* that fired it, and waits */
} Trigger;

struct Triggers {
    FiringSettings settings;
    JobPool *jobs;
    SLIST_HEAD(, Trigger) list;
    bool is_stopping;
    sd_event_source *poll;
    void (*shutdown_done)(void *userdata);
    void *shutdown_userdata;
};

static Trigger *find(const Triggers *all, const char *name) {
    Trigger *t = SLIST_FIRST(&all->list);
    while (t && !text_equal(t->name, name))
        t = SLIST_NEXT(t, link);
    return t;
}

static uint64_t cooldown_left_ns(const Trigger *t, uint64_t now_ns) {
    uint64_t until_ns = t->fired_count ? t->fired_ns + t->config->cooldown_ns : 0;
    return until_ns - MIN(until_ns, now_ns);
}

static void finish_shutdown(Triggers *all) {
    for (const Trigger *t = SLIST_FIRST(&all->list); t; t = SLIST_NEXT(t, link))
        if (t->firing)
            return;
    if (all->shutdown_done)
        TAKE(all->shutdown_done)(all->shutdown_userdata);
}

static void reply(Trigger *t, bool is_saved) {
    bool continues = !is_saved && call_wants_more(t->call);
    AUTO_JSON json_object *json = json_object_new_object();
    json_set_name(json, "path", firing_path(t->firing));
    json_set(json, "saved", json_object_new_boolean(is_saved));
    call_reply_text(t->call, json_text(json) ?: "{}", continues);
    if (!continues)
        t->call = NULL;
}

static void on_progress(void *userdata) {
    Trigger *t = userdata;
    if (t->call && !call_is_congested(t->call))
        reply(t, false);
}

static void on_done(void *userdata, int result) {
    Trigger *t = userdata;
    if (t->call && result < 0)
        call_fail(TAKE(t->call), -EIO, "Cannot write %s: %s", firing_path(t->firing),
                  strerror(-result));
    else if (t->call)
        reply(t, true);
    t->firing = NULL;
    finish_shutdown(t->all);
}

static int fire(Trigger *t, const char *cause) {
    t->fired_ns = clock_now_ns();
    t->fired_count++;
    return firing_start(&t->all->settings, t->all->jobs, t->config, cause,
                        &(FiringOwner){t, on_progress, on_done}, &t->firing);
}

static const char *target_of(const TriggerConfig *config) {
    return config->unit ? config->unit : config->cgroup ? config->cgroup : "the machine";
}

static void check(Trigger *t, uint64_t now_ns) {
    const TriggerConfig *config = t->config;
    watch_poll(t->watch, now_ns);
    double percent = watch_percent(t->watch);
    if (percent <= (double)config->above_percent || t->firing || cooldown_left_ns(t, now_ns))
        return;
    Problem cause;
    if (config->condition == TRIGGER_BLOCKED)
        problem_format(&cause, "%.0f threads of %s were blocked (%s) for %s", percent / 100,
                       target_of(config), wait_kind_names[config->wait_kind],
                       format_duration(config->for_ns).text);
    else
        problem_format(&cause, "%s of %s was %.0f%% for %s",
                       trigger_condition_names[config->condition], target_of(config), percent,
                       format_duration(config->for_ns).text);
    int r = fire(t, cause.text);
    if (r < 0)
        log_warning_errno(r, "Trigger %s cannot fire, though %s", t->name, cause.text);
}

static int on_poll(sd_event_source *source, uint64_t time_us, void *userdata) {
    Triggers *all = userdata;
    uint64_t now_ns = clock_now_ns();
    bool has_watches = false;
    if (all->is_stopping)
        return 0;
    for (Trigger *t = SLIST_FIRST(&all->list); t; t = SLIST_NEXT(t, link)) {
        if (t->watch)
            check(t, now_ns);
        has_watches |= t->watch != NULL;
    }
    uint64_t since_ns = MAX(time_us * NS_PER_US, now_ns - POLL_SLACK_NS);
    sd_event_source_set_time(source, (since_ns + GAUGE_INTERVAL_NS) / NS_PER_US);
    return sd_event_source_set_enabled(source, has_watches ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
}

static int adopt(Triggers *all, const TriggerConfig *config) {
    Trigger *t = find(all, config->name);
    if (!t) {
        t = malloc(sizeof *t);
        if (!t)
            return -ENOMEM;
        *t = (Trigger){.all = all};
        memcpy(t->name, config->name, sizeof t->name);
        SLIST_INSERT_HEAD(&all->list, t, link);
    }
    t->config = config;
    if (config->refusal.text[0])
        log_warning("Trigger %s is refused: %s", config->name, config->refusal.text);
    else if (config->condition != TRIGGER_MANUAL)
        return watch_new(all->jobs, config, all->settings.origin->scope, all->settings.waits,
                         &t->watch);
    return 0;
}

void triggers_configure(Triggers *all) {
    for (Trigger *t = SLIST_FIRST(&all->list); t; t = SLIST_NEXT(t, link)) {
        watch_free(TAKE(t->watch));
        t->config = NULL;
    }
    const TriggerList *list = &all->settings.config->triggers;
    for (size_t i = 0; i < list->count; i++) {
        int r = adopt(all, &list->items[i]);
        if (r < 0)
            log_warning_errno(r, "Trigger %s cannot watch %s", list->items[i].name,
                              target_of(&list->items[i]));
    }
    sd_event_source_set_time(all->poll, 0);
    sd_event_source_set_enabled(all->poll, SD_EVENT_ONESHOT);
}

DEFINE_AUTO(Triggers, triggers_free)

int triggers_new(sd_event *loop, const FiringSettings *settings, Triggers **ret) {
    static const JobPoolSettings pool = {
        .name = "perfd-incident",
        .threads_max = 4,
        .patience_ns = 10 * NS_PER_SEC,
        .deadline_ns = 10 * NS_PER_MIN,
        .queue_max = 256,
    };
    AUTO(triggers_free_at) Triggers *all = calloc(1, sizeof *all);
    if (!all)
        return -ENOMEM;
    all->settings = *settings;
    int r = job_pool_new(loop, &pool, &all->jobs);
    if (r >= 0)
        r = sd_event_add_time(loop, &all->poll, CLOCK_MONOTONIC, 0, POLL_SLACK_NS / NS_PER_US,
                              on_poll, all);
    if (r < 0)
        return r;
    triggers_configure(all);
    *ret = TAKE(all);
    return 0;
}

void triggers_free(Triggers *all) {
    if (!all)
        return;
    while (!SLIST_EMPTY(&all->list)) {
        AUTO_FREE Trigger *t = SLIST_FIRST(&all->list);
        SLIST_REMOVE_HEAD(&all->list, link);
        if (t->firing)
            firing_cancel(t->firing);
        watch_free(t->watch);
    }
    job_pool_free(all->jobs);
    sd_event_source_disable_unref(all->poll);
    free(all);
}

void triggers_stop(Triggers *all) {
    all->is_stopping = true;
}

void triggers_shutdown(Triggers *all, void (*done)(void *userdata), void *userdata) {
    all->shutdown_done = done;
    all->shutdown_userdata = userdata;
    finish_shutdown(all);
}

static void describe(const Trigger *t, json_object *json) {
    const TriggerConfig *config = t->config;
    json_set_name(json, "name", t->name);
    json_set_name(json, "when", trigger_condition_names[config->condition]);
    json_set_uint(json, "fired", t->fired_count);
    json_set(json, "firing", json_object_new_boolean(t->firing != NULL));
    json_set_uint(json, "cooldown_ns", cooldown_left_ns(t, clock_now_ns()));
    json_set_name(json, "refused", config->refusal.text[0] ? config->refusal.text : NULL);
    if (!t->watch)
        return;
    json_set_name(json, "target", target_of(config));
    json_set_uint(json, "above_percent", config->above_percent);
    if (watch_percent(t->watch) >= 0)
        json_set(json, "percent", json_object_new_double(watch_percent(t->watch)));
    json_set_name(json, "problem", watch_problem(t->watch));
}

json_object *triggers_status(const Triggers *all) {
    const TriggerList *list = &all->settings.config->triggers;
    json_object *json = json_object_new_array();
    for (size_t i = 0; i < list->count; i++) {
        const Trigger *t = find(all, list->items[i].name);
        if (t)
            describe(t, json_append(json, json_object_new_object()));
    }
    return json;
}

static int explain_unknown(const Triggers *all, const char *name, Problem *problem) {
    Nearest nearest = {.typed = name};
    for (const Trigger *t = SLIST_FIRST(&all->list); t; t = SLIST_NEXT(t, link))
        if (t->config)
            nearest_offer(&nearest, t->name);
    if (nearest.best)
        return problem_set(problem, -ESRCH, "There is no trigger '%s'. Did you mean %s?", name,
                           nearest.best);
    return problem_set(problem, -ESRCH,
                       "There is no trigger '%s'. Add [Trigger %s] to perfd.conf and reload", name,
                       name);
}

static int fire_by_hand(Triggers *all, const char *name, uint32_t uid, Problem *problem) {
    Trigger *t = find(all, name);
    if (!t || !t->config)
        return explain_unknown(all, name, problem);
    if (t->config->refusal.text[0])
        return problem_set(problem, -EINVAL, "Trigger %s is refused: %s", name,
                           t->config->refusal.text);
    if (all->is_stopping)
        return problem_set(problem, -ESHUTDOWN, "perfd is shutting down");
    if (t->firing)
        return problem_set(problem, -EBUSY, "Trigger %s is firing already, into %s", name,
                           firing_path(t->firing));
    uint64_t left_ns = cooldown_left_ns(t, clock_now_ns());
    if (left_ns)
        return problem_set(problem, -EBUSY,
                           "Trigger %s is in its cool-down for another %s. perfctl list shows what "
                           "it kept, and perfctl capture --before works at any time",
                           name, format_duration(left_ns).text);
    char cause[32];
    snprintf(cause, sizeof cause, "UID %u asked", uid);
    int r = fire(t, cause);
    return r < 0 ? problem_set(problem, r, "Trigger %s cannot fire: %s", name, strerror(-r)) : 0;
}

static void on_call_cancelled(void *userdata) {
    ((Trigger *)userdata)->call = NULL;
}

void triggers_run_call(Triggers *all, Call *call, const char *name) {
    Problem problem;
    int r = fire_by_hand(all, name, call_peer(call)->uid, &problem);
    if (r < 0) {
        call_fail(call, r, "%s", problem.text);
        return;
    }
    Trigger *t = find(all, name);
    t->call = call;
    call_watch(call, &(CallWatch){.userdata = t, .cancelled = on_call_cancelled});
}

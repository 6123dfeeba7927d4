#include "daemon/trigger/watch.h"

#include "common/base/cgroup.h"
#include "common/base/clock.h"
#include "daemon/capture/target.h"

/* Searching walks all cgroups, so it waits this many times as long as it took. */
#define SEARCH_PAUSE_FACTOR 10000
#define SEARCH_PAUSE_MAX_NS (5 * NS_PER_MIN)

/* A wait counts for so much longer than For. So one deadlock fires a trigger once. */
#define NEW_WAIT_NS NS_PER_MIN

typedef struct Search {
    Job job;
    Watch *watch; /* NULL once that is gone */
    char unit[NAME_MAX + 1];
    char scope[sizeof((Origin *)0)->scope];
    Buffer directory;
    uint64_t cost_ns;
} Search;

struct Watch {
    JobPool *pool;
    const TriggerConfig *trigger;
    const char *scope;
    Selector target; /* one term, in its usual form; or none for the machine */
    Buffer directory;
    const Waits *waits;
    uint64_t blocked_ns, counted_ns; /* the sum over the threads, and up to when */
    Gauge gauge;
    Problem problem;
    Search *search;
    uint64_t next_search_ns;
};

static void search_run(Job *job) {
    Search *s = (Search *)job;
    uint64_t before_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    target_find_unit(&(Scope){.watched = s->scope}, s->unit, &s->directory, NULL);
    s->cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns;
}

static void search_done(Job *job, int result) {
    Search *s = (Search *)job;
    Watch *w = s->watch;
    if (!w)
        return;
    w->search = NULL;
    uint64_t pause_ns = result < 0 ? SEARCH_PAUSE_MAX_NS : s->cost_ns * SEARCH_PAUSE_FACTOR;
    w->next_search_ns = clock_now_ns() + MIN(pause_ns, SEARCH_PAUSE_MAX_NS);
    if (result >= 0 && s->directory.size) {
        buffer_clear(&w->directory);
        buffer_puts(&w->directory, buffer_string(&s->directory));
    }
}

static void search_release(Job *job) {
    buffer_done(&((Search *)job)->directory);
    free(job);
}

static void search_for_unit(Watch *w) {
    AUTO_FREE Search *s = malloc(sizeof *s);
    if (!s)
        return;
    *s = (Search){{.run = search_run, .done = search_done, .release = search_release}, .watch = w};
    snprintf(s->unit, sizeof s->unit, "%s", w->target.terms[0].typed);
    snprintf(s->scope, sizeof s->scope, "%s", w->scope);
    if (job_pool_submit(w->pool, &s->job) >= 0)
        w->search = TAKE(s);
}

DEFINE_AUTO(Watch, watch_free)

int watch_new(JobPool *pool, const TriggerConfig *trigger, const char *scope, const Waits *waits,
              Watch **ret) {
    AUTO(watch_free_at) Watch *w = calloc(1, sizeof *w);
    if (!w)
        return -ENOMEM;
    w->pool = pool;
    w->trigger = trigger;
    w->scope = scope;
    w->waits = waits;
    if (trigger->unit || trigger->cgroup) {
        int r = selector_add(&w->target, trigger->unit ? SELECT_UNIT : SELECT_CGROUP,
                             trigger->unit ? trigger->unit : trigger->cgroup, NULL);
        if (r >= 0)
            r = cgroup_mount_point(&w->directory);
        if (r < 0)
            return r;
        /* Where most units are. The others are searched for. */
        buffer_puts(&w->directory, trigger->unit ? "/system.slice/" : "");
        buffer_puts(&w->directory, w->target.terms[0].value);
    }
    *ret = TAKE(w);
    return 0;
}

void watch_free(Watch *w) {
    if (!w)
        return;
    if (w->search)
        w->search->watch = NULL;
    selector_done(&w->target);
    buffer_done(&w->directory);
    free(w);
}

static void explain(Watch *w, const char *directory, int error) {
    if (directory && access(directory, F_OK) < 0) {
        problem_format(&w->problem, "waiting for %s to appear", w->target.terms[0].value);
        return;
    }
    Problem problem;
    problem_format(&problem, "cannot read %s: %s%s", trigger_condition_names[w->trigger->condition],
                   strerror(-error),
                   w->trigger->condition == TRIGGER_CPU_USE
                       ? ""
                       : ". The kernel needs CONFIG_PSI, and maybe psi=1 on its command line");
    if (strcmp(problem.text, w->problem.text) != 0)
        log_warning("Trigger %s %s", w->trigger->name, problem.text);
    w->problem = problem;
}

static void count_blocked(Watch *w, uint64_t now_ns) {
    uint64_t since_ns = now_ns - MIN(now_ns, w->trigger->for_ns + NEW_WAIT_NS);
    if (w->counted_ns)
        w->blocked_ns += (now_ns - w->counted_ns) *
                         waits_count(w->waits, w->trigger->wait_kind, &w->target, since_ns);
    w->counted_ns = now_ns;
    gauge_add(&w->gauge, now_ns, w->blocked_ns);
    problem_format(&w->problem, "%s", waits_stats(w->waits).problem ?: "");
}

void watch_poll(Watch *w, uint64_t now_ns) {
    if (w->trigger->condition == TRIGGER_BLOCKED) {
        count_blocked(w, now_ns);
        return;
    }
    const char *directory = w->target.term_count ? buffer_string(&w->directory) : NULL;
    uint64_t total_ns;
    int r = gauge_read_total(w->trigger->condition, directory, &total_ns);
    if (r >= 0) {
        gauge_add(&w->gauge, now_ns, total_ns);
        w->problem.text[0] = '\0';
        return;
    }
    w->gauge.count = 0;
    explain(w, directory, r);
    if (w->trigger->unit && !w->search && now_ns >= w->next_search_ns)
        search_for_unit(w);
}

double watch_percent(const Watch *w) {
    return gauge_percent(&w->gauge, w->trigger->for_ns);
}

const char *watch_problem(const Watch *w) {
    return w->problem.text[0] ? w->problem.text : NULL;
}

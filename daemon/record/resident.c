#include "daemon/record/resident.h"

#include <fcntl.h>

#include "common/base/clock.h"
#include "common/profile/extras.h"
#include "common/profile/memory.h"
#include "daemon/host/procfs.h"
#include "daemon/record/census.h"
#include "daemon/record/oom_kills.h"

#define LOOK_EVERY_NS NS_PER_SEC
/* The default gaps between looks at threads are within these. */
#define LOOK_EARLIEST_NS (700 * NS_PER_MS)
#define LOOK_LATEST_NS (1300 * NS_PER_MS)
#define LOOK_SLACK_NS (100 * NS_PER_MS)
#define LOOKS_APART_NS (100 * NS_PER_MS) /* however often a client flushes */
/* What one look may read. */
#define URGENT_MAX 48
#define CENSUS_STEPS_MAX 32
#define PROCESSES_MAX 65536
/* A level has moved when it differs by this much, and by this part of it. */
#define MOVE_BYTES_MIN (256 * KIB)
#define MOVE_PARTS 128

typedef struct Resident {
    uint32_t pid;
    uint64_t cgroup_id;
    uint64_t round;     /* in which it was last seen in the sampled cgroups */
    uint64_t absent_ns; /* the start of a round that did not have it */
    uint64_t read_ns, written_ns;
    uint64_t bytes; /* as written */
    bool is_urgent, was_killed;
} Resident;

struct Residents {
    ResidentsSettings uses;
    sd_event_source *timer;
    OomKills *oom_kills;
    bool has_started;
    Map by_pid;
    Census census;
    uint64_t round, round_ns, earlier_round_ns;
    uint64_t now_ns;             /* of the last look */
    uint32_t urgent[URGENT_MAX]; /* PIDs for the next look */
    size_t urgent_count;
};

static const EventType resident_type = {
    EXTRA_PREFIX RESIDENT_EVENT,
    {[RESIDENT_TOTAL] = {"resident", UNIT_BYTES}, [RESIDENT_ANONYMOUS] = {"anonymous", UNIT_BYTES}},
};
static const EventType oom_kill_type = {EXTRA_PREFIX OOM_KILL_EVENT, {{"resident", UNIT_BYTES}}};

/* statm takes no lock that the process can hold. All are 0 for one that has no memory. */
static void read_levels(uint32_t pid, uint64_t *levels) {
    char text[160] = "", *p = text;
    AUTO_CLOSE int fd = proc_open(pid, "statm", O_RDONLY);
    if (fd < 0 || read(fd, text, sizeof text - 1) < 0)
        *text = '\0';
    uint64_t bytes[3]; /* mapped, resident, and of that not anonymous */
    for (size_t i = 0; i < ARRAY_SIZE(bytes); i++)
        bytes[i] = strtoull(p, &p, 10) * getpagesize();
    levels[RESIDENT_TOTAL] = bytes[1];
    levels[RESIDENT_ANONYMOUS] = bytes[1] - MIN(bytes[1], bytes[2]);
}

static void write_sample(const Residents *r, const SampleContext *context, const EventType *type,
                         Sample sample) {
    Profile *profile = store_profile(r->uses.store);
    EventId event;
    if (profile_intern_event_type(profile, type, &event) < 0 ||
        sample_context_intern_task(context, profile, &sample.task) < 0) {
        store_count(r->uses.store, COUNTER_LOST_MEMORY, NULL, 1);
        return;
    }
    sample.event = event;
    sample.stack = STACK_NOT_SEEN;
    sample.cpu = SAMPLE_NO_CPU;
    sample.count = 1;
    store_add(r->uses.store, &sample);
}

static int identify(const Residents *r, const Resident *p, uint64_t time_ns, SampleContext *ret) {
    return tracker_identify(r->uses.tracker, p->pid, p->cgroup_id, time_ns, ret);
}

/* For one that has left the table. */
static void write_end(const Residents *r, Resident *p, uint64_t time_ns) {
    AUTO(sample_context_done) SampleContext context = {0};
    if (p && p->written_ns && identify(r, p, time_ns, &context) >= 0)
        write_sample(r, &context, &resident_type, (Sample){.time_ns = time_ns});
    free(p);
}

static void make_urgent(Residents *r, Resident *p) {
    if (p->is_urgent || r->urgent_count == URGENT_MAX)
        return;
    p->is_urgent = true;
    r->urgent[r->urgent_count++] = p->pid;
}

static void write_levels(Residents *r, Resident *p, const Sample *levels) {
    AUTO(sample_context_done) SampleContext context = {0};
    if (identify(r, p, r->now_ns, &context) < 0)
        return;
    if (!tracker_context_is_ready(r->uses.tracker, &context)) {
        make_urgent(r, p);
        return;
    }
    if (tracker_context_is_excluded(r->uses.tracker, &context))
        return;
    if (!p->written_ns && context.process->started_ns > p->absent_ns)
        write_sample(r, &context, &resident_type, (Sample){.time_ns = r->now_ns});
    write_sample(r, &context, &resident_type, *levels);
    p->bytes = levels->values[RESIDENT_TOTAL];
    p->written_ns = r->now_ns;
}

static void read_process(Residents *r, Resident *p) {
    if (p->read_ns == r->now_ns)
        return;
    p->read_ns = r->now_ns;
    Sample levels = {.time_ns = r->now_ns};
    read_levels(p->pid, levels.values);
    uint64_t bytes = levels.values[RESIDENT_TOTAL];
    if (!bytes) {
        /* The record of its end comes after that of a kill. */
        if (!p->written_ns)
            free(map_remove(&r->by_pid, p->pid));
        return;
    }
    bool has_moved =
        MAX(bytes, p->bytes) - MIN(bytes, p->bytes) >= MAX(MOVE_BYTES_MIN, p->bytes / MOVE_PARTS);
    if (has_moved && p->written_ns)
        make_urgent(r, p);
    if (has_moved || !p->written_ns || r->now_ns - p->written_ns >= RESIDENT_REPEAT_NS)
        write_levels(r, p, &levels);
}

static Resident *find_or_add(Residents *r, uint32_t pid, uint64_t cgroup_id) {
    Resident *p = map_get(&r->by_pid, pid);
    if (!p && pid && r->by_pid.count < PROCESSES_MAX &&
        (p = map_ensure(&r->by_pid, pid, sizeof *p)))
        *p = (Resident){.pid = pid, .cgroup_id = cgroup_id, .absent_ns = r->earlier_round_ns};
    if (p)
        p->round = r->round;
    return p;
}

void residents_note(Residents *r, uint32_t pid, uint64_t cgroup_id) {
    Resident *p = r->uses.config->memory_history ? find_or_add(r, pid, cgroup_id) : NULL;
    if (p)
        make_urgent(r, p);
}

void residents_add_record(Residents *r, const PerfRecord *record) {
    if (record->type != PERF_RECORD_EXIT || record->pid != record->tid)
        return;
    Resident *p = map_remove(&r->by_pid, record->pid);
    /* Short processes must not keep the others from their turn. */
    for (size_t i = 0; p && p->is_urgent && i < r->urgent_count; i++)
        if (r->urgent[i] == p->pid)
            r->urgent[i] = r->urgent[--r->urgent_count];
    write_end(r, p, MAX(record->time_ns, p ? p->written_ns : 0));
}

static void on_oom_kill(void *userdata, uint32_t tid, uint64_t bytes, uint64_t time_ns) {
    Residents *r = userdata;
    AUTO(sample_context_done) SampleContext thread = {0}, context = {0};
    Resident *p = tracker_peek(r->uses.tracker, tid, &thread)
                      ? map_get(&r->by_pid, thread.process->pid)
                      : NULL;
    if (!p || p->was_killed || identify(r, p, time_ns, &context) < 0 ||
        tracker_context_is_excluded(r->uses.tracker, &context))
        return;
    p->was_killed = true; /* each of its threads may be marked */
    write_sample(r, &context, &oom_kill_type,
                 (Sample){.time_ns = time_ns, .values = {bytes ?: p->bytes}});
}

/* One round can miss a process that moves between cgroups. */
static bool drop_if_gone(void *value, void *userdata) {
    Resident *p = value;
    const Residents *r = userdata;
    if (p->round + 2 > r->round)
        return false;
    write_end(r, p, r->now_ns);
    return true;
}

static void start_round(Residents *r) {
    map_drop_if(&r->by_pid, drop_if_gone, r);
    r->round++;
    r->earlier_round_ns = r->round_ns;
    r->round_ns = r->now_ns;
    census_start(&r->census, r->uses.config->cgroup);
}

static void read_urgent(Residents *r) {
    uint32_t pids[URGENT_MAX];
    size_t count = r->urgent_count;
    memcpy(pids, r->urgent, sizeof pids);
    r->urgent_count = 0;
    for (size_t i = 0; i < count; i++) {
        Resident *p = map_get(&r->by_pid, pids[i]);
        if (!p)
            continue;
        p->is_urgent = false;
        read_process(r, p);
    }
}

static void read_others(Residents *r) {
    for (unsigned steps = 0; steps < CENSUS_STEPS_MAX; steps++) {
        uint32_t pid;
        CensusStep step = census_step(&r->census, &r->uses.config->exclude_cgroups, &pid);
        if (step == CENSUS_ROUND_ENDED && steps > 0)
            return;
        if (step == CENSUS_ROUND_ENDED)
            start_round(r);
        Resident *p = step == CENSUS_FOUND_PROCESS ? find_or_add(r, pid, 0) : NULL;
        if (p) {
            p->cgroup_id = r->census.cgroup_id;
            read_process(r, p);
        }
    }
}

static void stop(Residents *r) {
    oom_kills_free(TAKE(r->oom_kills));
    size_t position = 0;
    for (Resident *p; (p = map_next(&r->by_pid, &position));)
        free(p);
    map_done(&r->by_pid);
    census_done(&r->census);
    r->urgent_count = 0;
    r->round_ns = r->now_ns;
    r->has_started = false;
}

void residents_look(Residents *r) {
    uint64_t now_ns = clock_now_ns();
    if (now_ns - r->now_ns < LOOKS_APART_NS)
        return;
    r->now_ns = now_ns;
    if (!r->uses.config->memory_history) {
        stop(r);
        return;
    }
    Problem problem;
    if (!r->has_started && oom_kills_new(r->uses.live, on_oom_kill, r, &r->oom_kills, &problem) < 0)
        log_info("History will lack OOM kills. %s", problem.text);
    r->has_started = true;
    read_urgent(r);
    read_others(r);
}

static int look_until(Residents *r, uint64_t next_in_ns) {
    residents_look(r);
    sd_event_source_set_time_relative(r->timer, next_in_ns / NS_PER_US);
    return sd_event_source_set_enabled(r->timer, SD_EVENT_ONESHOT);
}

void residents_look_if_due(Residents *r) {
    if (clock_now_ns() - r->now_ns >= LOOK_EARLIEST_NS)
        look_until(r, LOOK_LATEST_NS);
}

static int on_timer(sd_event_source *source, uint64_t usec, void *userdata) {
    (void)source, (void)usec;
    return look_until(userdata, LOOK_EVERY_NS);
}

int residents_new(sd_event *loop, const ResidentsSettings *settings, Residents **ret) {
    AUTO_FREE Residents *r = calloc(1, sizeof *r);
    if (!r)
        return -ENOMEM;
    r->uses = *settings;
    int result = sd_event_add_time(loop, &r->timer, CLOCK_MONOTONIC, 0, LOOK_SLACK_NS / NS_PER_US,
                                   on_timer, r);
    if (result >= 0)
        *ret = TAKE(r);
    return result;
}

void residents_free(Residents *r) {
    if (!r)
        return;
    stop(r);
    sd_event_source_disable_unref(r->timer);
    free(r);
}

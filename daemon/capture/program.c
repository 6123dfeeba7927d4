#include "daemon/capture/program.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/cgroup.h"
#include "common/base/clock.h"
#include "common/base/pid_namespace.h"
#include "daemon/source/bpf/program.h"

#define STACK_RECORD_EXTRA_BYTES 512
#define HELD_UP_PAUSE_NS (5 * NS_PER_MS)

static void select_pids(Controls *controls, const Selector *s) {
    for (size_t i = 0; i < s->term_count; i++) {
        if (s->terms[i].key != SELECT_PID)
            continue;
        if (controls->pid_count == PROGRAM_PIDS_MAX) {
            controls->pid_count = 0;
            return;
        }
        controls->pids[controls->pid_count++] = strtoul(s->terms[i].value, NULL, 10);
    }
}

int program_init(Program *p, const CollectorKind *kind, const CollectorHost *host,
                 const char *purpose) {
    const Config *config = host->stages->config;
    *p = (Program){
        .collector = {.kind = kind, .host = host},
        .purpose = purpose,
        .initial.start_ns = UINT64_MAX,
        .memory_bytes = config->capture_memory_bytes,
    };
    select_pids(&p->initial, &host->request->selector);
    p->scope = strdup(host->stages->origin->scope);
    return p->scope ? 0 : -ENOMEM;
}

static int explain(const Program *p, int error, Problem *problem) {
    return problem_set(problem, -EOPNOTSUPP,
                       "%s needs a BPF program, which the kernel refused: %s. It takes Linux 5.15 "
                       "or later with BTF, and CAP_BPF; PERFD_DEBUG=1 logs the details",
                       p->purpose, strerror(-error));
}

/* A cgroup's ID is its inode number. */
static int find_scope(Program *p, Problem *problem) {
    p->initial.pid_namespace = pid_namespace_own();
    if (!*p->scope)
        return 0;
    AUTO(buffer_done) Buffer directory = {0};
    struct stat st;
    int r = cgroup_mount_point(&directory);
    buffer_puts(&directory, p->scope);
    if (r < 0 || stat(buffer_string(&directory), &st) < 0)
        return problem_set(problem, -ESRCH, "The cgroup %s, which perfd samples, is gone",
                           p->scope);
    p->initial.cgroup_id = st.st_ino;
    return 0;
}

int program_map_fd(const Program *p, const char *name) {
    return bpf_object__find_map_fd_by_name(p->object, name);
}

int program_load(Program *p, const void *object, size_t size, uint32_t table_entries,
                 ring_buffer_sample_fn on_message, Problem *problem) {
    int r = find_scope(p, problem);
    if (r < 0)
        return r;
    p->object = bpf_object_open(object, size);
    if (!p->object)
        return explain(p, -errno, problem);
    bpf_map__set_max_entries(bpf_object__find_map_by_name(p->object, "table"), table_entries);
    r = bpf_object__load(p->object);
    if (r < 0)
        return explain(p, r, problem);

    void *controls = mmap(NULL, sizeof(Controls), PROT_READ | PROT_WRITE, MAP_SHARED,
                          program_map_fd(p, ".bss"), 0);
    if (controls == MAP_FAILED)
        return explain(p, -errno, problem);
    p->controls = memcpy(controls, &p->initial, sizeof p->initial);
    p->messages = ring_buffer__new(program_map_fd(p, "messages"), on_message, p, NULL);
    return p->messages ? 0 : explain(p, -errno, problem);
}

int program_keep_link(Program *p, struct bpf_link *link, Problem *problem) {
    if (!link)
        return explain(p, -errno, problem);
    assert(p->link_count < PROGRAM_LINKS_MAX);
    p->links[p->link_count++] = link;
    return 0;
}

void program_done(Program *p) {
    while (p->link_count > 0)
        bpf_link__destroy(p->links[--p->link_count]);
    ring_buffer__free(p->messages);
    if (p->controls)
        munmap((void *)p->controls, sizeof(Controls));
    bpf_object__close(p->object);
    free(p->scope);
}

static int on_opened(void *userdata, unsigned cpu, int fd) {
    return bpf_map_update_elem(program_map_fd(userdata, "stacks"), &cpu, &fd, BPF_ANY);
}

static void set_budget(Program *p) {
    uint64_t hz = MIN(collector_config(&p->collector)->capture_frequency_hz,
                      collector_affordable_hz(&p->collector));
    p->controls->is_frugal = p->is_short_of_memory || collector_queue_exceeds(&p->collector, 8);
    p->controls->interval_ns = NS_PER_SEC / hz;
    p->controls->burst_ns = p->burst_stacks * NS_PER_SEC / hz;
}

/* The program learns when a ring is full, and keeps those events for its next stack. So the
 * stream's LOST records are no loss. */
int program_start(Program *p, const EventType *event,
                  void (*on_sample)(void *, RawSample *, const PerfRecord *), Problem *problem) {
    Live *live = p->collector.host->stages->live;
    StreamSettings settings = collector_stream_settings(&p->collector);
    settings.type = PERF_TYPE_SOFTWARE;
    settings.config = PERF_COUNT_SW_BPF_OUTPUT;
    settings.period = 1;
    settings.with_raw = true;
    settings.event = event;
    settings.opened = on_opened;
    settings.sink.sample = on_sample;
    int r = live_stream_open(live, &settings, &p->collector.stream, problem);
    if (r < 0)
        return r;
    p->burst_stacks = settings.ring_bytes * live_stats(live).cpus /
                      (settings.stack_bytes + STACK_RECORD_EXTRA_BYTES);
    set_budget(p);
    p->controls->end_ns = UINT64_MAX;
    return 0;
}

void program_set_window(Collector *collector, uint64_t start_ns, uint64_t end_ns) {
    Program *p = (Program *)collector;
    p->controls->start_ns = start_ns;
    p->controls->end_ns = end_ns;
}

void program_unwind(Program *p, const RawSample *sample) {
    collector_unwind(&p->collector, sample);
    if (collector_queue_exceeds(&p->collector, 8))
        p->controls->is_frugal = true;
    if (collector_queue_exceeds(&p->collector, 2))
        p->controls->paid_ns = clock_now_ns() + p->controls->burst_ns + HELD_UP_PAUSE_NS;
}

void program_poll(Program *p) {
    ring_buffer__consume(p->messages);
    uint64_t lost = p->controls->lost;
    collector_count(&p->collector, COUNTER_LOST_MEMORY, lost - p->lost_counted);
    p->lost_counted = lost;
    set_budget(p);
}

RawSample program_bare_sample(const Identity *who, const EventType *event, uint64_t time_ns) {
    return (RawSample){
        .time_ns = time_ns,
        .pid = who->pid,
        .tid = who->tid,
        .cpu = UINT32_MAX,
        .cgroup_id = who->cgroup_id,
        .event = event,
    };
}

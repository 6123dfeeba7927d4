/* Slab allocations, live. */
#include <sys/syscall.h>

#include "common/base/text.h"
#include "daemon/capture/program.h"
#include "daemon/capture/slab_layout.h"
#include "daemon/capture/slab_ledger.h"
#include "daemon/source/tracefs.h"

/* In the program's table and in the ledger. */
#define OBJECT_BYTES 384

static const uint8_t object[] = {
#include "daemon/capture/bpf/kmem.bpf.h"
};

typedef struct Kmem {
    Program program;
    SlabLedger ledger;
    size_t objects_max;
    uint64_t skipped_earlier;
    Buffer releases; /* of SlabRelease, until their allocations have been drained */
    bool is_scaled;  /* since the last tick */
} Kmem;

static void on_settled(void *userdata, const Sample *sample, uint64_t lineage) {
    collector_add(userdata, sample, lineage);
}

static void on_unwound(void *userdata, const Sample *sample, uint64_t lineage) {
    slab_ledger_unwound(&((Kmem *)userdata)->ledger, sample, lineage);
}

static void add_allocation(Kmem *k, const SlabAllocation *allocation, RawSample *sample) {
    Collector *p = &k->program.collector;
    k->is_scaled |= allocation->hits > 1;
    /* The table cannot be cleared while the ledger refers to it. */
    if (collector_table_is_full(p))
        sample->kernel_chain.count = 0;
    if (k->ledger.entries.count >= k->objects_max ||
        slab_ledger_allocate(&k->ledger, allocation, sample) < 0)
        collector_count(p, COUNTER_LOST_MEMORY, allocation->hits);
    else
        program_unwind(&k->program, sample);
}

static void on_stack(void *userdata, RawSample *sample, const PerfRecord *record) {
    Cursor payload = cursor_make(record->sample.raw, record->sample.raw_size);
    SlabReport r;
    cursor_read(&payload, &r, sizeof r);
    sample->time_ns = MIN(sample->time_ns, ((Program *)userdata)->controls->end_ns - 1);
    add_allocation(userdata, &(SlabAllocation){r.id, r.call_site, r.hits, r.requested, r.allocated},
                   sample);
}

static int on_message(void *userdata, void *data, size_t size) {
    buffer_append(&((Kmem *)userdata)->releases, data, size);
    return 0;
}

/* The event only counts, and only holds the program, which then runs on every CPU. */
static int open_tracepoint(uint64_t id) {
    struct perf_event_attr attr = {.size = sizeof attr, .type = PERF_TYPE_TRACEPOINT, .config = id};
    return syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

static int make_cookie(const SlabLayout *layout, __u64 *ret) {
    *ret = 0;
    for (size_t i = 0; i < (layout->allocates ? SLAB_FIELD_COUNT : 1); i++) {
        if (layout->fields[i].offset > UINT8_MAX || layout->fields[i].size != sizeof(uint64_t))
            return -EBADMSG;
        *ret |= (uint64_t)layout->fields[i].offset << (8 * i);
    }
    return 0;
}

static int attach(Kmem *k, int tracefs, const char *name, Problem *problem) {
    char tracepoint[64];
    snprintf(tracepoint, sizeof tracepoint, "kmem:%s", name);
    AUTO(buffer_done) Buffer format = {0};
    LIBBPF_OPTS(bpf_perf_event_opts, options);
    SlabLayout layout;
    uint64_t id;
    int r = tracefs_read_id(tracefs, tracepoint, &id);
    if (r == -ENOENT && text_ends_with(name, "_node"))
        return 0;
    if (r >= 0)
        r = tracefs_read(tracefs, tracepoint, "format", &format);
    if (r >= 0)
        r = slab_layout_parse(buffer_string(&format), format.size, &layout);
    if (r >= 0)
        r = make_cookie(&layout, &options.bpf_cookie);
    AUTO_CLOSE int fd = r < 0 ? -1 : open_tracepoint(id);
    if (fd < 0)
        return problem_set(problem, -EIO, "Cannot use the tracepoint %s: %s", tracepoint,
                           strerror(r < 0 ? -r : errno));

    struct bpf_program *program = bpf_object__find_program_by_name(
        k->program.object, layout.allocates ? "perfd_allocate" : "perfd_free");
    r = program_keep_link(&k->program, bpf_program__attach_perf_event_opts(program, fd, &options),
                          problem);
    if (r >= 0)
        take_fd(&fd);
    return r;
}

static int kmem_prepare(Collector *p, Problem *problem) {
    Kmem *k = (Kmem *)p;
    AUTO_CLOSE int tracefs = tracefs_open(problem);
    if (tracefs < 0)
        return tracefs;
    int r = program_load(&k->program, object, sizeof object, k->objects_max, on_message, problem);
    for (const char *const *name = slab_tracepoints; r >= 0 && *name; name++)
        r = attach(k, tracefs, *name, problem);
    return r;
}

/* The kernel skips a program while another is running, or was preempted, on the same CPU. */
static uint64_t count_skipped_allocations(const Kmem *k) {
    struct bpf_prog_info info = {0};
    uint32_t size = sizeof info;
    int fd = bpf_program__fd(bpf_object__find_program_by_name(k->program.object, "perfd_allocate"));
    return bpf_obj_get_info_by_fd(fd, &info, &size) == 0 ? info.recursion_misses : 0;
}

static int kmem_start(Collector *p, Problem *problem) {
    if (!collector_config(p)->kernel_frames)
        return problem_set(problem, -EINVAL,
                           "A kmem capture shows kernel functions, which Sampling.Kernel=no "
                           "forbids. Change that in perfd.conf and reload");
    int r = collector_open_unwinding(p, on_unwound, problem);
    return r < 0 ? r : program_start((Program *)p, &event_type_kmem, on_stack, problem);
}

static void kmem_set_window(Collector *p, uint64_t start_ns, uint64_t end_ns) {
    Kmem *k = (Kmem *)p;
    if (k->program.controls->start_ns != start_ns)
        k->skipped_earlier = count_skipped_allocations(k);
    program_set_window(p, start_ns, end_ns);
}

static void kmem_tick(Collector *p, uint64_t now_ns) {
    Kmem *k = (Kmem *)p;
    (void)now_ns;
    program_poll(&k->program);
    live_drain(p->host->stages->live);
    Cursor releases = cursor_make(k->releases.data, k->releases.size);
    for (SlabRelease release; cursor_left(&releases) > 0;) {
        cursor_read(&releases, &release, sizeof release);
        slab_ledger_release(&k->ledger, release.id, release.cpu);
    }
    collector_count(p, COUNTER_LOST_MEMORY, k->releases.failed);
    buffer_clear(&k->releases);
    collector_count(p, COUNTER_RATE_LOWERED, k->is_scaled);
    k->is_scaled = false;
    k->program.is_short_of_memory = k->ledger.entries.count > k->objects_max / 4;
}

/* The allocations since each site's last stack have only their call site. They count as kept if
 * that last one is, under an odd key, which no release has. */
static void add_remainders(Kmem *k, uint64_t call_site, const SlabSite *sites, int cpus) {
    uint64_t last_id = 0;
    for (const SlabSite *s = sites; s < sites + cpus; s++)
        last_id = MAX(last_id, s->sampled_id);
    bool is_kept = last_id && map_get(&k->ledger.living, last_id);
    for (const SlabSite *s = sites; s < sites + cpus; s++) {
        RawSample sample = program_bare_sample(&s->who, &event_type_kmem, s->last_ns);
        uint64_t key = is_kept ? 2 * k->ledger.last_serial + 1 : 0;
        SlabAllocation allocation = {key, call_site, s->hits, s->requested, s->allocated};
        if (s->hits > 0)
            add_allocation(k, &allocation, &sample);
    }
}

static void kmem_stop(Collector *p) {
    Kmem *k = (Kmem *)p;
    collector_count(p, COUNTER_LOST_RING, count_skipped_allocations(k) - k->skipped_earlier);
    int cpus = libbpf_num_possible_cpus(), map = program_map_fd(&k->program, "sites");
    AUTO_FREE SlabSite *sites = calloc(MAX(cpus, 1), sizeof *sites);
    uint64_t key;
    kmem_tick(p, 0);
    for (int r = bpf_map_get_next_key(map, NULL, &key); sites && cpus > 0 && r == 0;
         r = bpf_map_get_next_key(map, &key, &key))
        if (bpf_map_lookup_elem(map, &key, sites) == 0)
            add_remainders(k, key, sites, cpus);
    collector_count(p, COUNTER_RATE_LOWERED, k->is_scaled);
}

static void kmem_finish(Collector *p) {
    slab_ledger_finish(&((Kmem *)p)->ledger);
}

static void kmem_free(Collector *p) {
    Kmem *k = (Kmem *)p;
    slab_ledger_done(&k->ledger);
    buffer_done(&k->releases);
    program_done(&k->program);
    free(k);
}

Collector *kmem_new(const CollectorHost *host) {
    static const CollectorKind kind = {
        .prepare = kmem_prepare,
        .start = kmem_start,
        .set_window = kmem_set_window,
        .tick = kmem_tick,
        .stop = kmem_stop,
        .finish = kmem_finish,
        .free = kmem_free,
    };
    AUTO_FREE Kmem *k = calloc(1, sizeof *k);
    if (!k || program_init(&k->program, &kind, host, "A kmem capture") < 0)
        return NULL;
    k->ledger = (SlabLedger){.userdata = k, .settled = on_settled};
    k->objects_max = MIN(k->program.memory_bytes / OBJECT_BYTES, 1 << 22);
    return &TAKE(k)->program.collector;
}

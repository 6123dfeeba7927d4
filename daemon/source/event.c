#include "daemon/source/event.h"

#include <sys/syscall.h>

#include "common/base/cgroup.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/perf/events.h"

#define TRACKING_RING_BYTES (256 * KIB)
#define SAMPLE_RING_MIN_BYTES (256 * KIB)
#define SAMPLE_RING_MAX_BYTES (16 * MIB)
#define SAMPLE_RING_MIN_RECORDS 15
#define SAMPLE_RING_MIN_LIVE_STACKS 4ULL
#define SAMPLE_RING_SPAN_NS (50 * NS_PER_MS)
#define SAMPLE_FIXED_BYTES 512 /* registers, IDs and a typical kernel chain */
#define UNKNOWN_RATE_HZ 4000

static struct perf_event_attr common_attr(void) {
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .sample_type =
            PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_CPU,
        .sample_id_all = 1,
        .disabled = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
        .watermark = 1,
    };
}

uint64_t event_record_time_ns(const Ring *ring) {
    /* A sample starts with its header, IP and IDs. Any other record ends with time, ID and CPU. */
    struct perf_event_header header = ring_header(ring);
    size_t word = sizeof(uint64_t);
    return ring_word(ring, header.type == PERF_RECORD_SAMPLE ? 3 * word : header.size - 3 * word);
}

uint64_t event_sample_id(const Ring *ring) {
    return ring_header(ring).type == PERF_RECORD_SAMPLE ? ring_word(ring, 4 * sizeof(uint64_t)) : 0;
}

EventPlan event_plan_tracking(void) {
    EventPlan plan = {.attr = common_attr(), .ring_bytes = TRACKING_RING_BYTES};
    plan.attr.type = PERF_TYPE_SOFTWARE;
    plan.attr.config = PERF_COUNT_SW_DUMMY;
    plan.attr.mmap = plan.attr.mmap2 = 1;
    plan.attr.comm = plan.attr.comm_exec = plan.attr.task = 1;
    plan.attr.ksymbol = 1;
    /* Records would name the IDs of cgroup v1, which collide with cgroup2's in looks. */
    plan.attr.cgroup = cgroup_is_in_samples();
    plan.attr.wakeup_watermark = TRACKING_RING_BYTES / 2;
    return plan;
}

EventPlan event_plan_alert(void) {
    EventPlan plan = event_plan_tracking();
    plan.attr.ksymbol = plan.attr.cgroup = 0;
    plan.attr.wakeup_watermark = 1;
    plan.ring_bytes = getpagesize();
    return plan;
}

/* Returns false for the rarer kinds of record. */
static bool decode_tracked(Cursor *c, PerfRecord *r) {
    r->pid = cursor_u32(c);
    r->tid = cursor_u32(c);
    if (r->type == PERF_RECORD_FORK || r->type == PERF_RECORD_EXIT) {
        r->task.parent_pid = r->tid;
        r->tid = cursor_u32(c);
        r->task.parent_tid = cursor_u32(c);
    } else if (r->type == PERF_RECORD_COMM) {
        r->comm.name = cursor_string(c);
    } else if (r->type == PERF_RECORD_MMAP2 && !(r->misc & PERF_RECORD_MISC_MMAP_BUILD_ID)) {
        PerfMmap *m = &r->mmap;
        m->start = cursor_u64(c);
        m->size = cursor_u64(c);
        m->offset = cursor_u64(c);
        m->major = cursor_u32(c);
        m->minor = cursor_u32(c);
        m->inode = cursor_u64(c);
        m->inode_generation = cursor_u64(c);
        m->prot = cursor_u32(c);
        m->flags = cursor_u32(c);
        m->path = cursor_string(c);
    } else {
        return false;
    }
    return !c->failed;
}

int event_decode(const struct perf_event_attr *attr, const Ring *ring, void *scratch,
                 PerfRecord *ret) {
    struct perf_event_header header = ring_header(ring);
    Cursor c = cursor_make(ring_record(ring, scratch), header.size);
    if (attr->mmap2) {
        *ret = (PerfRecord){.type = header.type,
                            .misc = header.misc,
                            .cpu = ring_word(ring, header.size - sizeof(uint64_t)),
                            .time_ns = event_record_time_ns(ring)};
        cursor_seek(&c, sizeof header);
        if (decode_tracked(&c, ret))
            return 0;
    }
    return perf_record_decode(attr, c.data, c.size, ret);
}

/* Since Linux 6.0 an event can be asked how many of its samples were lost. */
static uint64_t lost_format(void) {
    struct perf_event_attr attr = {.size = sizeof attr,
                                   .type = PERF_TYPE_SOFTWARE,
                                   .config = PERF_COUNT_SW_DUMMY,
                                   .read_format = PERF_FORMAT_LOST,
                                   .disabled = 1};
    AUTO_CLOSE int fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    return fd >= 0 ? PERF_FORMAT_LOST : 0;
}

EventCounts event_read(int fd) {
    EventCounts counts = {0};
    return read(fd, &counts, sizeof counts) > 0 ? counts : (EventCounts){0};
}

static size_t sample_ring_bytes(const StreamSettings *s, uint64_t rate_hz) {
    uint64_t records = MAX(rate_hz * SAMPLE_RING_SPAN_NS / NS_PER_SEC, SAMPLE_RING_MIN_RECORDS);
    uint64_t needed = MAX(records * (s->stack_bytes + SAMPLE_FIXED_BYTES),
                          SAMPLE_RING_MIN_LIVE_STACKS * s->live_stack_bytes);
    size_t size = SAMPLE_RING_MIN_BYTES;
    while (size < needed && size < SAMPLE_RING_MAX_BYTES)
        size *= 2;
    return size;
}

EventPlan event_plan_sampling(const StreamSettings *s) {
    EventPlan plan = {.attr = common_attr()};
    struct perf_event_attr *attr = &plan.attr;
    attr->type = s->type;
    attr->config = s->config;
    bool is_clock = perf_event_is_clock(attr);
    attr->read_format = lost_format();
    attr->exclude_idle = is_clock;
    attr->exclude_user = s->exclude_user;
    attr->exclude_kernel = s->exclude_kernel;
    attr->sample_type |= PERF_SAMPLE_CGROUP | (s->with_raw ? PERF_SAMPLE_RAW : 0) |
                         (s->with_count ? PERF_SAMPLE_READ : 0) |
                         (s->with_address ? PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_PAGE_SIZE : 0);

    /* A fixed period is not put in samples: that makes a software event sample every time. */
    uint64_t rate_hz = s->frequency_hz;
    if (s->period) {
        attr->sample_period = s->period;
        rate_hz = is_clock ? NS_PER_SEC / s->period : UNKNOWN_RATE_HZ;
    } else if (is_clock) {
        attr->sample_period = NS_PER_SEC / MAX(rate_hz, 1);
    } else {
        attr->freq = 1;
        attr->sample_freq = rate_hz;
        attr->sample_type |= PERF_SAMPLE_PERIOD;
    }

    if (s->kernel_frames) {
        attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
        attr->exclude_callchain_user = 1;
    }
    if (s->stack_bytes) {
        attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
        attr->sample_regs_user = registers_perf_mask(ARCH_NATIVE);
        attr->sample_stack_user = s->stack_bytes;
    }
    plan.ring_bytes = s->ring_bytes ? s->ring_bytes : sample_ring_bytes(s, rate_hz);
    /* Each wake-up starts with cold caches. Live stacks are small, so half a ring is ample room. */
    attr->wakeup_watermark = plan.ring_bytes / (s->live_stack_bytes ? 2 : 4);
    attachment_output_attrs(attr, plan.outputs);
    return plan;
}

EventPlan event_plan_counting(const EventPlan *sampling) {
    return (EventPlan){.attr = {.size = sizeof(struct perf_event_attr),
                                .type = sampling->attr.type,
                                .config = sampling->attr.config,
                                .exclude_user = sampling->attr.exclude_user,
                                .exclude_kernel = sampling->attr.exclude_kernel,
                                .disabled = 1}};
}

static long read_sysctl(const char *path) {
    AUTO(buffer_done) Buffer text = {0};
    return file_read(AT_FDCWD, path, KIB, &text) < 0 ? 0 : strtol(buffer_string(&text), NULL, 10);
}

static int explain(int error, const EventPlan *plan, bool has_cgroup, Problem *problem) {
    const char *refused = "The kernel refused the perf event";
    if (error == -EACCES || error == -EPERM) {
        long paranoid = read_sysctl("/proc/sys/kernel/perf_event_paranoid");
        return problem_set(problem, error,
                           "%s: kernel.perf_event_paranoid is %ld, so perfd needs %s. Run it as "
                           "root; in a container, also allow the perf_event_open system call",
                           refused, paranoid, paranoid > 2 ? "CAP_SYS_ADMIN" : "CAP_PERFMON");
    }
    if (error == -ENOSYS)
        return problem_set(problem, error,
                           "%s: it lacks CONFIG_PERF_EVENTS, or a seccomp filter forbids "
                           "perf_event_open",
                           refused);
    if (error == -EMFILE || error == -ENFILE)
        return problem_set(problem, error, "%s: too many open files. Raise LimitNOFILE", refused);

    bool always_there = plan->attr.type == PERF_TYPE_SOFTWARE;
    if (error == -ENOENT && has_cgroup && always_there)
        return problem_set(problem, error,
                           "%s: the cgroup is gone, or the perf_event controller is bound to "
                           "cgroup v1. Boot with cgroup_no_v1=perf_event, or leave out --cgroup",
                           refused);
    if ((error == -ENOENT || error == -EOPNOTSUPP) && !always_there)
        return problem_set(problem, error,
                           "This machine cannot sample that event; virtual machines often have no "
                           "hardware counters. 'perfctl events' lists what it has");
    long most_hz = read_sysctl("/proc/sys/kernel/perf_event_max_sample_rate");
    if (error == -EINVAL && plan->attr.freq && plan->attr.sample_freq > (uint64_t)most_hz)
        return problem_set(problem, error, "%s: kernel.perf_event_max_sample_rate allows %ld Hz",
                           refused, most_hz);
    if (error == -EINVAL || error == -E2BIG)
        return problem_set(problem, error,
                           "%s as invalid. perfd needs Linux 5.9 or later with CONFIG_CGROUP_PERF",
                           refused);
    return problem_set(problem, error, "%s: %s", refused, strerror(-error));
}

int event_open(const EventPlan *plan, int cgroup_fd, unsigned cpu, Problem *problem) {
    unsigned long flags = PERF_FLAG_FD_CLOEXEC | (cgroup_fd >= 0 ? PERF_FLAG_PID_CGROUP : 0);
    int fd = syscall(SYS_perf_event_open, &plan->attr, cgroup_fd, cpu, -1, flags);
    return fd >= 0 ? fd : explain(-errno, plan, cgroup_fd >= 0, problem);
}

#include "daemon/source/channel.h"

#include <sys/ioctl.h>

int channel_open(Channel *c, const EventPlan *plan, size_t ring_bytes, int cgroup_fd, unsigned cpu,
                 Problem *problem) {
    *c = (Channel){.plan = plan, .cpu = cpu, .counter_fd = -1};
    c->fd = event_open(plan, cgroup_fd, cpu, problem);
    if (c->fd < 0)
        return c->fd;
    if (plan->attr.sample_type & PERF_SAMPLE_READ) {
        EventPlan counting = event_plan_counting(plan);
        c->counter_fd = event_open(&counting, cgroup_fd, cpu, problem);
        if (c->counter_fd < 0)
            return c->counter_fd;
    }
    int r = ring_map(&c->ring, c->fd, ring_bytes);
    if (r < 0)
        return problem_set(problem, r, "Cannot map a perf ring of %zu KiB: %s", ring_bytes / KIB,
                           r == -EPERM ? "perfd needs CAP_IPC_LOCK, or a higher RLIMIT_MEMLOCK or "
                                         "kernel.perf_event_mlock_kb"
                                       : strerror(-r));
    return 0;
}

void channel_close(Channel *c) {
    attachment_free(TAKE(c->attachment));
    ring_unmap(&c->ring);
    close_at(&c->counter_fd);
    close_at(&c->fd);
}

int channel_enable(Channel *c, bool is_on) {
    unsigned long request = is_on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE;
    if (ioctl(c->fd, request, 0) < 0 ||
        (c->counter_fd >= 0 && ioctl(c->counter_fd, request, 0) < 0))
        return -errno;
    return 0;
}

static bool is_from_output(const Channel *c, const Ring *ring, BpfOutput output) {
    return c->attachment && event_sample_id(ring) == c->attachment->ids[output];
}

/* Pieces stay in the ring until the record after them is there: their sample's last, or the report
 * of its loss. So a sample is put together in one go, and one assembly serves all rings. */
bool channel_has_record_until(Channel *c, uint64_t time_ns) {
    Ring ahead = c->ring;
    while (!ring_is_empty(&ahead) && is_from_output(c, &ahead, OUTPUT_PIECES))
        ring_skip(&ahead);
    if (ring_is_empty(&ahead))
        return false;
    c->next_ns = event_record_time_ns(&ahead);
    return c->next_ns <= time_ns;
}

static int decode(const Channel *c, ChannelReader *reader, const struct perf_event_attr *attr,
                  PerfRecord *ret) {
    return event_decode(attr, &c->ring, reader->scratch, ret);
}

static int read_ordinary_record(Channel *c, ChannelReader *reader, PerfRecord *record,
                                RawSample *sample) {
    int r = decode(c, reader, &c->plan->attr, record);
    if (r >= 0 && record->type == PERF_RECORD_SAMPLE) {
        raw_sample_from_perf(record, ARCH_NATIVE, sample);
        reader->fixed_copies += record->sample.stack_capacity > 0;
    }
    return r;
}

static int read_bpf_sample(Channel *c, ChannelReader *reader, PerfRecord *record,
                           RawSample *sample) {
    PerfSample *fields = &record->sample;
    int r = decode(c, reader, &c->plan->outputs[OUTPUT_SAMPLES], record);
    if (r < 0)
        return r;
    raw_sample_from_perf(record, ARCH_NATIVE, sample);
    r = assembly_finish(&reader->assembly, fields->raw, fields->raw_size, sample);
    if (r < 0)
        return r;
    fields->period = c->plan->attr.freq ? reader->assembly.period : c->plan->attr.sample_period;
    fields->counters = &reader->assembly.count;
    fields->counter_count = c->attachment->cookie.is_counted;
    sample->stack_capacity = c->attachment->cookie.stack_cap_bytes;
    reader->live_copies++;
    return 0;
}

static void read_pieces(Channel *c, ChannelReader *reader) {
    for (PerfRecord piece; is_from_output(c, &c->ring, OUTPUT_PIECES); ring_consume(&c->ring))
        if (decode(c, reader, &c->plan->outputs[OUTPUT_PIECES], &piece) >= 0)
            assembly_add(&reader->assembly, piece.sample.raw, piece.sample.raw_size);
}

/* How many of this total of losses have not been passed on yet. */
static uint64_t take_new_losses(Channel *c, uint64_t total) {
    uint64_t count = total - MIN(total, c->lost_passed_on);
    c->lost_passed_on += count;
    return count;
}

void channel_read(Channel *c, ChannelReader *reader, PerfRecord *record, RawSample *sample) {
    read_pieces(c, reader);
    int r = is_from_output(c, &c->ring, OUTPUT_SAMPLES)
                ? read_bpf_sample(c, reader, record, sample)
                : read_ordinary_record(c, reader, record, sample);
    if (r < 0)
        *record = (PerfRecord){.type = PERF_RECORD_LOST, .time_ns = c->next_ns, .lost.count = 1};
    else if (record->type == PERF_RECORD_LOST)
        record->lost.count = take_new_losses(c, c->lost_by_records += record->lost.count);
}

uint64_t channel_take_losses(Channel *c) {
    uint64_t total = event_read(c->fd).lost;
    for (BpfOutput output = 0; c->attachment && output < OUTPUT_COUNT; output++)
        total += event_read(c->attachment->fds[output]).lost;
    return take_new_losses(c, total);
}

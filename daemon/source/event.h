/* What perfd asks of perf_event_open, and what a refusal means. */
#pragma once

#include "daemon/source/bpf/program.h"
#include "daemon/source/live.h"
#include "daemon/source/ring.h"

typedef struct EventPlan {
    struct perf_event_attr attr;
    size_t ring_bytes;
    bool relies_on_idle_filter; /* the BPF program drops the samples of the idle loop */
    struct perf_event_attr outputs[OUTPUT_COUNT]; /* for the copy of live stacks */
} EventPlan;

/* Counts nothing, and reports mappings, processes, cgroups and kernel symbols. */
EventPlan event_plan_tracking(void);

/* The tracking records again, in a ring that only wakes perfd. Each wake-up costs the program an
 * interrupt, and this ring stops them by being full. */
EventPlan event_plan_alert(void);

/* The ring's next record, as perf_record_decode gives it but for `id`, and sooner. `scratch` is
 * ring_record's. */
int event_decode(const struct perf_event_attr *attr, const Ring *ring, void *scratch,
                 PerfRecord *ret);
EventPlan event_plan_sampling(const StreamSettings *settings);

/* Only counts what `sampling` samples. The kernel never throttles such an event. */
EventPlan event_plan_counting(const EventPlan *sampling);

/* The time of the next record in the ring of either kind of event. */
uint64_t event_record_time_ns(const Ring *ring);

/* The ID of the event that wrote the next record, if that is a sample; else 0. */
uint64_t event_sample_id(const Ring *ring);

typedef struct EventCounts {
    uint64_t events;
    uint64_t lost; /* of its records; 0 where the kernel cannot say */
} EventCounts;

EventCounts event_read(int fd);

/* Opens the event, disabled, on one CPU, for a cgroup or (with -1) for all tasks. */
int event_open(const EventPlan *plan, int cgroup_fd, unsigned cpu, Problem *problem);

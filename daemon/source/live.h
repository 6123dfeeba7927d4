/* The live source: per-CPU perf rings, merged by time. */
#pragma once

#include <systemd/sd-event.h>

#include "common/base/cpus.h"
#include "common/base/log.h"
#include "common/bpf/format.h"
#include "daemon/source/source.h"

typedef struct Live Live;

/* One sampled event, open on every CPU. */
typedef struct LiveStream LiveStream;

typedef struct LiveSettings {
    const char *cgroup_directory; /* NULL for the whole machine */
    const CpuSet *excluded_cpus;
    void *userdata;
    /* Mapping, process, cgroup and kernel symbol records, and LOST where some of those were. */
    void (*record)(void *userdata, const PerfRecord *record);
    /* Everything up to this time has been delivered. */
    void (*drained)(void *userdata, uint64_t time_ns);
} LiveSettings;

typedef struct StreamSettings {
    uint32_t type; /* of perf_event_attr, as is `config` */
    uint64_t config;
    uint64_t period;       /* events per sample, which for a clock are nanoseconds; or */
    uint32_t frequency_hz; /* samples per second */
    uint32_t stack_bytes;  /* of user stack to copy; 0 for none */
    /* If not 0, the live part of a stack is copied instead, up to this, wherever that can be done.
     * Not for tracepoints, nor with a payload. */
    uint32_t live_stack_bytes;
    bool may_grow_copy; /* past that, on the CPUs where a thread needs it */
    bool kernel_frames;
    bool exclude_user, exclude_kernel; /* events that happen there are not counted */
    bool with_raw;                     /* samples have the event's own payload */
    bool with_address; /* samples have the data's address and page size; not with live stacks */
    bool with_count;   /* samples have the count of events on their CPU so far */
    size_t ring_bytes; /* a power of two; 0 for what the rate needs */
    /* Optional: sees each CPU's event before it is enabled. It gets the sink's userdata. */
    int (*opened)(void *userdata, unsigned cpu, int fd);
    const EventType *event;
    SourceSink sink; /* its records are the stream's own: LOST, THROTTLE, SWITCH */
} StreamSettings;

/* `problem` says which setting or capability is missing when the kernel refuses. */
int live_new(sd_event *loop, const LiveSettings *settings, Live **ret, Problem *problem);
void live_free(Live *l);

int live_stream_open(Live *l, const StreamSettings *settings, LiveStream **ret, Problem *problem);

/* Stops the event; what it has sampled is still delivered by the next drain. */
void live_stream_stop(LiveStream *s);

/* Drops what has not been drained. Not from within a sink. */
void live_stream_close(LiveStream *s);

/* Changes the rate of a stream that has a period. Each sample carries its true weight. */
int live_stream_set_period(LiveStream *s, uint64_t period);

/* Likewise on one CPU, for a stream with counts: only they tell what a sample stands for. */
int live_stream_set_cpu_period(LiveStream *s, unsigned cpu, uint64_t period);

/* For a stream with counts: how many events have happened on a CPU; 0 where it is not open. Unlike
 * the samples' counts, this includes those while the kernel throttled the stream. */
uint64_t live_stream_count(const LiveStream *s, unsigned cpu);

/* Why the stream has only the kernel's fixed-size copies; NULL if it copies live stacks. */
const char *live_stream_fixed_copy_reason(const LiveStream *s);

/* NULL if it is not loaded. */
struct StackProgram *live_stack_program(const Live *l);

/* For a while, processes may start that cannot wait, and that the BPF program does not report. */
void live_stay_prompt(Live *l);

/* Has the next drain come within this time. */
void live_drain_within(Live *l, uint64_t delay_ns);

/* Delivers all that happened up to now, and returns that time. Not from within a sink. */
uint64_t live_drain(Live *l);

/* Follows CPUs that came online or were newly excluded. */
void live_update_cpus(Live *l, const CpuSet *excluded_cpus);

/* A CPU that goes offline takes its events with it for good, even if it is back before anyone
 * looks. This opens those of some CPUs again, or with NULL of all. */
void live_reopen_cpus(Live *l, const CpuSet *cpus);

/* A service that restarts gets a new cgroup at the same path. This moves the events there. */
void live_update_cgroup(Live *l);

typedef struct LiveStats {
    unsigned cpus;       /* that are sampled */
    uint64_t ring_bytes; /* of kernel memory */
    uint64_t bpf_bytes;  /* likewise */
    uint64_t wakeups;
    uint64_t live_copies, fixed_copies; /* samples, by how their stack was copied */
} LiveStats;

LiveStats live_stats(const Live *l);

/* One event on one CPU, and the reading of its perf ring. */
#pragma once

#include "daemon/source/bpf/assembly.h"
#include "daemon/source/event.h"

typedef struct Channel {
    const EventPlan *plan;
    unsigned cpu;
    int fd;
    int counter_fd; /* or -1 */
    Ring ring;
    BpfAttachment *attachment; /* or NULL */
    uint64_t next_ns;          /* of its next record */
    uint64_t lost_by_records, lost_passed_on;
} Channel;

/* What the channels that are read in turn share. A record points into it until the next read. */
typedef struct ChannelReader {
    void *scratch; /* of RING_RECORD_MAX bytes */
    Assembly assembly;
    uint64_t live_copies, fixed_copies; /* samples, by how their stack was copied */
} ChannelReader;

/* The event starts disabled. `plan` outlives the channel, which is closed even if this fails. */
int channel_open(Channel *c, const EventPlan *plan, size_t ring_bytes, int cgroup_fd, unsigned cpu,
                 Problem *problem);
void channel_close(Channel *c);

int channel_enable(Channel *c, bool is_on);

/* Whether, as last refreshed, it has a record up to this time. Sets `next_ns`. */
bool channel_has_record_until(Channel *c, uint64_t time_ns);

/* That record, and its sample if it is one; a damaged record reads as one loss. Both last
 * until it is consumed. */
void channel_read(Channel *c, ChannelReader *reader, PerfRecord *record, RawSample *sample);

/* The losses that the kernel has counted and no record has told of yet. */
uint64_t channel_take_losses(Channel *c);

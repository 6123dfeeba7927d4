/* The replayed source: the records of a perf.data file in time order, as the stages expect them
 * from a ring. */
#pragma once

#include "common/perf/info.h"
#include "daemon/source/source.h"

typedef struct Recording Recording;

/* Reads ahead to the first sample, so that the events and the machine are known. "-" is standard
 * input. Here and below `problem` does not name the file. */
int recording_open(const char *path, Recording **ret, Problem *problem);
void recording_free(Recording *r);
DEFINE_AUTO(Recording, recording_free)

/* Gives the next record to the sink (1), or finds the end (0). A sample that has read a group of
 * counters becomes one sample for each that has moved. */
int recording_step(Recording *r, const SourceSink *sink, Problem *problem);

/* The info grows as records are read, so other threads, and all who change it, take turns. */
PerfInfo *recording_lock_info(Recording *r);
void recording_unlock_info(Recording *r);

typedef struct RecordedEvent {
    EventType type; /* RawSample.event points here, so it converts to a RecordedEvent */
    const PerfEvent *perf;
} RecordedEvent;

/* NULL past the last. It lasts as long as the recording. */
const RecordedEvent *recording_event(const Recording *r, size_t index);

/* When the file was last written; for a stream, when it was opened. */
uint64_t recording_written_wall_ns(const Recording *r);

/* Whether the recording is known to have been running at that time. */
bool recording_was_running(Recording *r, uint64_t wall_ns);

/* Add to a record's time for wall-clock time. Unless the recording says, the file's own time stands
 * for that of its last sample or, if that is not known beforehand, of its first. */
int64_t recording_wall_offset_ns(const Recording *r);

/* Logs what was wrong with a file that could still be read. */
void recording_warn(const Recording *r, const char *name);

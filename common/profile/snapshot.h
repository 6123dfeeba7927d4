/* Writes and reads NAME.perfd.zst. docs/snapshot-format.md specifies the bytes. */
#pragma once

#include "common/base/log.h"
#include "common/profile/extras.h"

#define SNAPSHOT_SUFFIX ".perfd.zst"

#define STATE_DEFAULT_DIRECTORY "/var/lib/perfd"
/* Its subdirectories: snapshots that repeat part of the history, and two caches. */
#define STATE_INCIDENTS "incidents"
#define STATE_INDEXES "indexes"
#define STATE_SUMS "sums"
#define STATE_RUNTIMES ".runtimes"

/* After the socket's path: a link to the state directory, for when perfd does not answer. */
#define STATE_LINK_SUFFIX ".state"
/* An extended attribute of a state directory: when its first snapshot ever began, in decimal
 * nanoseconds since 1970. It tells history that has expired from history that never was. */
#define STATE_BEGAN_ATTRIBUTE "user.perfd.began"

/* Writes a whole snapshot to a stream, on the calling thread. */
typedef struct SnapshotWriter SnapshotWriter;

/* Writes the header. The stream stays the caller's. */
int snapshot_writer_new(FILE *stream, const Origin *origin, SnapshotWriter **ret);
void snapshot_writer_free(SnapshotWriter *w);
DEFINE_AUTO(SnapshotWriter, snapshot_writer_free)

/* Appends the batch, and those rows of the profile that it is the first to use. Rows are numbered
 * anew, samples are reordered, and their wall-clock times are rounded down to the millisecond. A
 * large batch becomes several chunks, of which the first has its span and its counters. A profile
 * of another generation starts a new segment. */
int snapshot_writer_add(SnapshotWriter *w, const Profile *profile, const Batch *batch);

/* Ends the file with its summary. One without it reads as a file that is still being written. */
int snapshot_writer_finish(SnapshotWriter *w);

typedef struct SnapshotReader SnapshotReader;

/* What is known of a chunk without decompressing it. Times are wall-clock. */
typedef struct ChunkInfo {
    uint64_t number;                      /* from 0 in its file */
    uint64_t start_wall_ns, end_wall_ns;  /* the span in which sampling ran */
    uint64_t first_wall_ns, last_wall_ns; /* its samples lie within, ends included */
    uint64_t sample_count, extra_count;   /* the first does not include the second */
    uint64_t offset, size;                /* in the file */
} ChunkInfo;

/* What a whole file holds. */
typedef struct SnapshotSummary {
    uint64_t first_wall_ns, last_wall_ns; /* its spans and samples lie within; 0 with no chunks */
    uint64_t chunk_count, sample_count;
    bool finished;        /* else it is still open, its writer was killed, or it was cut */
    uint64_t next_offset; /* of a snapshot that follows in the same file, or 0 */
} SnapshotSummary;

/* Reads the header at `offset`, which is 0 unless snapshots were joined, as by cat. The descriptor,
 * of a regular file, stays the caller's. -EBADMSG: not a snapshot. -EPROTONOSUPPORT: a later
 * format. -ENODATA: cut within its header. */
int snapshot_reader_new(int fd, uint64_t offset, SnapshotReader **ret, Problem *problem);
void snapshot_reader_free(SnapshotReader *r);
DEFINE_AUTO(SnapshotReader, snapshot_reader_free)

/* Before the first load: asks for these extras, which are otherwise left out. */
void snapshot_reader_include(SnapshotReader *r, unsigned extras);

/* The first member of its owner's struct. Several readers may call it at once. */
typedef struct FunctionNamer {
    /* For a native function of an object with a build ID: its name, which lasts, or NULL. */
    const char *(*name)(struct FunctionNamer *namer, const Profile *profile,
                        const ProfileFunction *function);
} FunctionNamer;

/* Asks the namer about the functions from `first` on, and returns how many it has named. They
 * change in place, so the profile must be one whose functions are never looked up by content. */
int profile_name_functions(Profile *p, FunctionNamer *namer, FunctionId first);

/* Before the first load: has it name the functions that were recorded without a name. */
void snapshot_reader_name_with(SnapshotReader *r, FunctionNamer *namer);

const Origin *snapshot_reader_origin(const SnapshotReader *r);

/* 32 hex digits, chosen at random when the file was created: copies share them. */
const char *snapshot_reader_id(const SnapshotReader *r);

/* Sums up the chunks' headers. Unless it is `thorough`, a finished file takes two reads, and then
 * one that is joined to a snapshot of the same starting time is taken for that. */
SnapshotSummary snapshot_reader_summary(const SnapshotReader *r, bool thorough);

/* Moves to the next chunk (1), or finds the end (0). -ENODATA: the snapshot is cut here. -EBADMSG:
 * it is damaged here, and the next call goes on with whatever is whole. */
int snapshot_reader_next(SnapshotReader *r, ChunkInfo *ret, Problem *problem);

/* Decodes the current chunk's samples, and only now the rows of the segment's chunks so far. Every
 * ID has been checked. The results are the reader's, and last until its next load. The profile only
 * grows, until a new segment changes its generation. Samples come in runs of one event and CPU.
 * -EBADMSG: the chunk is damaged, or needs the rows of one that is. Later ones may be whole. */
int snapshot_reader_load(SnapshotReader *r, const Profile **ret_profile, const Batch **ret_batch,
                         Problem *problem);

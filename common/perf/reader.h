/* Reads a perf.data file of perf or simpleperf, in file or pipe mode, one record at a time, in the
 * order of the file. Compressed and split records are opened: what comes out is their contents. */
#pragma once

#include "common/perf/header.h"

typedef struct PerfReader PerfReader;

/* One record, whose fields have been checked against its size. */
typedef struct PerfEntry {
    uint32_t type;
    uint16_t misc;
    uint64_t offset; /* in the file: its own, or that of the record that held its end */
    Cursor bytes;    /* all of it, aligned to 8 */
    Cursor body;     /* without header and sample ID; of FEATURE, the section's bytes */
    Cursor sample_id;
    Cursor payload;           /* what follows AUXTRACE and TRACING_DATA, outside their size */
    const PerfLayout *layout; /* one that the body fits */
    uint64_t feature;         /* FEATURE: the section's type */
    size_t split_size;        /* of the first piece, if it came in pieces */
    bool is_mapped; /* `bytes` lasts as long as the reader, not just until its next call */
    bool is_event_known;
    const PerfEvent *event; /* a blank one where the file has none yet */
    PerfRecord record;
} PerfEntry;

/* Reads the header. "-" is standard input. Here and below `problem` does not name the file. */
int perf_reader_open(const char *path, PerfReader **ret, Problem *problem);

/* The same for a descriptor, which stays the caller's. */
int perf_reader_new(int fd, PerfReader **ret, Problem *problem);
void perf_reader_free(PerfReader *r);
DEFINE_AUTO(PerfReader, perf_reader_free)

const PerfHeader *perf_reader_header(const PerfReader *r);

/* In pipe mode they grow as records are read. */
PerfEvents *perf_reader_events(PerfReader *r);

/* When the file was last written; 0 for a stream. */
uint64_t perf_reader_modified_wall_ns(const PerfReader *r);

/* Gives the next record (1), or finds the end (0), which may be a cut. */
int perf_reader_next(PerfReader *r, PerfEntry *ret, Problem *problem);

/* After the end: what was wrong with a file that could still be read, or NULL. */
const char *perf_reader_warning(const PerfReader *r);

/* How many bytes follow a record, outside its size. */
uint64_t perf_payload_size(uint32_t type, Cursor record);

/* Allows perf_reader_rewind, by copying a stream to a temporary file. Before the first record. */
int perf_reader_keep(PerfReader *r);

/* Goes back to the first record. */
void perf_reader_rewind(PerfReader *r);

/* Tells the reader that mapped bytes were read again, so that it bounds their memory too. */
void perf_reader_touch(PerfReader *r, size_t size);

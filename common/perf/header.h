/* What a perf.data file has around its records. */
#pragma once

#include "common/base/log.h"
#include "common/perf/events.h"
#include "common/perf/input.h"
#include "common/perf/layout.h"

#define PERF_MAGIC "PERFILE2"
#define PERF_PIPE_HEADER_SIZE 16
#define PERF_FEATURES 256

typedef struct PerfSpan {
    uint64_t offset, size;
} PerfSpan;

/* As it is in the file. In pipe mode it ends after `size`. */
typedef struct PerfFileHeader {
    char magic[8];
    uint64_t size;
    uint64_t attr_size; /* with the span of its IDs */
    PerfSpan attrs, data, event_types;
    uint8_t features[PERF_FEATURES / 8];
} PerfFileHeader;

typedef struct PerfSection {
    uint32_t type;
    uint64_t offset;
    Cursor bytes;
    const PerfLayout *layout; /* one that the bytes fit */
} PerfSection;

typedef struct PerfHeader {
    bool is_pipe;
    uint64_t data_offset;
    uint64_t data_end; /* UINT64_MAX: the records go on to the end of the input */
    PerfSection sections[SECTION_LIMIT];
    size_t section_count;
    Problem warning; /* "" unless the file is cut, unfinished or joined to another */
} PerfHeader;

/* Checks every offset and size. `problem` gives the position of a bad one. */
int perf_header_read(PerfInput *in, PerfHeader *header, PerfEvents *events, Problem *problem);

/* Finds the layout of a section's bytes, or says why they are damaged. */
int perf_section_check(PerfSection *section, Problem *problem);

/* Whether another recording starts with these bytes, as after cat. If so, sets the warning. */
bool perf_header_note_second(PerfHeader *header, Cursor bytes, uint64_t offset);

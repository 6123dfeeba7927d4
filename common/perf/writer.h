/* Writes a perf.data file. In file mode the events come first, then records and sections in any
 * order. In pipe mode there are only records, of which ATTR gives the events. */
#pragma once

#include "common/perf/facts.h"
#include "common/perf/header.h"

typedef struct PerfWriter PerfWriter;

/* The stream stays the caller's. File mode goes back to the header at the end, so where the stream
 * cannot seek, the file is built in a temporary one. */
int perf_writer_new(FILE *stream, bool is_pipe, PerfWriter **ret);
void perf_writer_free(PerfWriter *w);
DEFINE_AUTO(PerfWriter, perf_writer_free)

const PerfEvents *perf_writer_events(const PerfWriter *w);

/* The usual way. A file names the event. Its records must carry `id` if there are several. */
int perf_writer_add_event(PerfWriter *w, const struct perf_event_attr *attr, uint64_t id,
                          const char *name);

/* Encodes a record of the event with this index, by perf_record_encode. */
int perf_writer_add_record(PerfWriter *w, size_t event, const PerfRecord *record);

/* Tells readers that no later record is older than those before the previous call. */
int perf_writer_end_round(PerfWriter *w);

/* `build_id` is hex. One that is empty or too long for the format is left out. */
int perf_writer_add_build_id(PerfWriter *w, const char *path, const char *build_id, bool is_kernel);

/* Sets a section that is one string, such as SECTION_HOSTNAME. */
int perf_writer_set_text(PerfWriter *w, uint32_t section, const char *text);

/* Sets one that has other fields, such as SECTION_NRCPUS. */
int perf_writer_set_facts(PerfWriter *w, uint32_t section, const PerfFacts *facts);

/* Sets a mapping's build ID from hex, unless that is empty or too long for the format. */
bool perf_build_id_parse(const char *hex, PerfMmap *mmap);

/* The same things as bytes. An event after a record gives -EBUSY, and one whose attribute differs
 * in size from the first -EINVAL. Payloads are added as if they were records, with type 0. */
int perf_writer_add_event_bytes(PerfWriter *w, Cursor attr, Cursor ids);
int perf_writer_add_bytes(PerfWriter *w, uint32_t type, Cursor bytes);

/* The section's bytes, to append to. Asking for it makes it part of the file. */
Buffer *perf_writer_section(PerfWriter *w, uint32_t section);

/* Writes the sections and the header. */
int perf_writer_finish(PerfWriter *w);

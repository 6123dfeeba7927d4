/* perf.data as text or JSON, and back. docs/perf-data.md describes the JSON. */
#pragma once

#include "common/export/anonymizer.h"
#include "common/perf/reader.h"

typedef struct DumpSettings {
    bool json;
    const Anonymizer *anonymizer; /* or NULL */
} DumpSettings;

/* Returns how many records and sections were left out because they cannot be anonymized. With an
 * error, `problem` is "" if it was the output that failed. */
int64_t perf_dump(PerfReader *reader, const DumpSettings *settings, FILE *out, Problem *problem);

/* `problem` names the line and the field, and is "" if it was the output that failed. */
int perf_pack(FILE *json, FILE *out, Problem *problem);

/* An event of a file's header: its attribute, then its IDs. */
extern const Field dump_event_fields[];

/* What a record has besides its own fields. */
extern const Field dump_misc_field, dump_split_field, dump_payload_field, dump_sample_id_field;

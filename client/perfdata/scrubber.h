/* Passes fields on to another visitor without what they give away. */
#pragma once

#include "common/export/anonymizer.h"
#include "common/perf/reader.h"

typedef struct AddressRange {
    uint64_t start, last;
    uint64_t new_start;
} AddressRange;

/* Works when zeroed, once `anonymizer` and `next` are set. */
typedef struct Scrubber {
    FieldVisitor visitor;
    FieldVisitor *next;
    Anonymizer anonymizer;
    const PerfEntry *entry; /* whose fields are visited; NULL for the header's */
    unsigned hidden_depth;
    Buffer text;
    Table ranges; /* of AddressRange; after the survey, in order and apart */
    uint64_t kernel_lowest, kernel_highest;
} Scrubber;

/* Reads the whole file for its mappings, and rewinds. Mappings that overlap, in whichever process,
 * move together, so that one table serves whatever the order of the records. */
int scrubber_survey(Scrubber *s, PerfReader *reader, Problem *problem);
void scrubber_done(Scrubber *s);
